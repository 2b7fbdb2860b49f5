//! Threads that stay alive and share the numbered tasks of one job at a time.
//!
//! Each thread is dealt a run of adjacent tasks, so that it streams adjacent memory, and takes from the far end of the
//! others' runs when its own is done. A job ends when its *tasks* are done: nobody waits for a thread that is asleep or
//! has lost its core, unless it is in the middle of a task.

#[cfg_attr(all(target_family = "wasm", target_feature = "atomics"), path = "lent.rs")]
#[cfg_attr(not(all(target_family = "wasm", target_feature = "atomics")), path = "spawned.rs")]
pub mod threads;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Condvar, Mutex,
        atomic::{
            AtomicBool, AtomicPtr, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release, SeqCst},
        },
    },
};

use blueshift_graph::BackendError;

use self::threads::Worker;
use crate::memory::Disjoint;

/// Light work on fewer values than this is done sooner than it is handed over.
const VALUES_PER_TASK: usize = 8192;

/// Takes a task's number and the number of the thread that runs it.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<Worker>,
}

struct Shared {
    /// One for each thread. The caller's is the first.
    queues: Box<[Queue]>,
    /// Valid while any task is unfinished.
    job: AtomicPtr<Job<'static>>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

/// Aligned to a pair of cache lines, which processors fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Queue {
    /// The first unclaimed task in the low half, and the end of the run in the high half.
    tasks: AtomicU64,
    asleep: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Queue {
    fn claim(&self, own: bool) -> Option<usize> {
        let rest = |tasks| (!is_empty(tasks)).then(|| if own { tasks + 1 } else { tasks - (1 << 32) });
        let tasks = self.tasks.try_update(Acquire, Relaxed, rest).ok()?;
        Some(if own { tasks as u32 as usize } else { (tasks >> 32) as usize - 1 })
    }

    /// Keeps this queue's thread until `ready` or until it is woken: first looking, then asleep.
    fn wait(&self, ready: impl Fn() -> bool) {
        for look in 0..threads::LOOKS {
            if ready() {
                return;
            }
            threads::pause(look);
        }
        let bed = self.bed.lock().unwrap();
        self.asleep.store(true, SeqCst);
        if !ready() {
            drop(self.alarm.wait(bed));
        }
        self.asleep.store(false, Relaxed);
    }

    /// This cannot miss a thread that is falling asleep if what it waits for is written and read with [`SeqCst`].
    fn wake(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, Relaxed) {
            drop(self.bed.lock());
            self.alarm.notify_one();
        }
    }
}

fn is_empty(tasks: u64) -> bool {
    tasks as u32 == (tasks >> 32) as u32
}

impl Pool {
    /// Starts all of `threads` but the caller's own.
    pub fn new(threads: usize) -> Result<Self, BackendError> {
        const MOST: usize = 1024;
        if !(1..=MOST).contains(&threads) {
            return Err(BackendError::Device(format!("cannot run on {threads} threads; choose from 1 to {MOST}")));
        }
        let shared = Arc::new(Shared {
            queues: (0..threads).map(|_| Queue::default()).collect(),
            job: AtomicPtr::default(),
            unfinished: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let mut pool = Self { shared, workers: Vec::new() };
        for index in 1..threads {
            let worker = Worker::start(pool.shared.clone(), index);
            let refused = |error| BackendError::Device(format!("cannot start {threads} threads ({error}); use fewer"));
            pool.workers.push(worker.map_err(refused)?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have.
    pub fn run(&mut self, tasks: usize, task: impl Fn(usize) + Sync) {
        self.deal(tasks, &|index, _| task(index));
    }

    /// As [`run`](Self::run), and lends each call the element of `scratch` that belongs to its thread.
    pub fn run_with<T: Send>(&mut self, scratch: &mut [T], tasks: usize, task: impl Fn(usize, &mut T) + Sync) {
        let scratch = Disjoint::new(scratch);
        // SAFETY: each thread has its own number, and runs one task at a time.
        self.deal(tasks, &|index, thread| task(index, unsafe { &mut scratch.part(thread, 1)[0] }));
    }

    /// Calls `fill` with the number and the elements of each row of `out`.
    pub fn rows<T: Send>(&mut self, out: &mut [T], width: usize, fill: impl Fn(usize, &mut [T]) + Sync) {
        let (rows, rows_per_task) = (out.len() / width, VALUES_PER_TASK.div_ceil(width));
        let out = Disjoint::new(out);
        self.run(rows.div_ceil(rows_per_task), |task| {
            for row in (task * rows_per_task..rows).take(rows_per_task) {
                // SAFETY: a row belongs to one task.
                fill(row, unsafe { out.part(row * width, width) });
            }
        });
    }

    fn deal(&mut self, tasks: usize, job: Job) {
        let (shared, threads) = (&*self.shared, self.threads().min(tasks));
        if threads <= 1 {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        assert!(u32::try_from(tasks).is_ok());
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        let start = |thread: usize| tasks as u64 * thread as u64 / threads as u64;
        for (thread, queue) in shared.queues[..threads].iter().enumerate() {
            queue.tasks.store(start(thread) | start(thread + 1) << 32, Release);
        }
        // A worker that falls asleep just now is missed. The others then do its share, and the next job wakes it.
        shared.queues[1..threads].iter().for_each(Queue::wake);
        shared.work(0);
        let finished = || shared.unfinished.load(SeqCst) == 0 || shared.closed.load(SeqCst);
        while !finished() {
            shared.queues[0].wait(finished);
        }
        assert!(!shared.panicked.swap(false, Relaxed), "a task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.shared.queues.iter().for_each(Queue::wake);
        self.workers.drain(..).for_each(Worker::release);
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let (queue, closed) = (&self.queues[thread], || self.closed.load(SeqCst));
        while !closed() {
            queue.wait(|| !is_empty(queue.tasks.load(Relaxed)) || closed());
            self.work(thread);
        }
    }

    /// Runs tasks until none is left to claim.
    fn work(&self, thread: usize) {
        for owner in (thread..self.queues.len()).chain(0..thread) {
            let mut finished = 0;
            while let Some(task) = self.queues[owner].claim(owner == thread) {
                // SAFETY: the job was stored before this task was dealt, and `deal` keeps it alive until the task is
                // counted as finished below. Only an abandoned pool stops waiting sooner, and it then aborts in `deal`.
                let job = unsafe { *self.job.load(Relaxed) };
                if catch_unwind(AssertUnwindSafe(|| job(task, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
            if finished > 0 && self.unfinished.fetch_sub(finished, SeqCst) == finished {
                return self.queues[0].wake();
            }
        }
    }
}

#[cfg(all(test, not(target_family = "wasm")))]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whatever_the_number_of_threads() {
        for threads in [1, 2, 7] {
            let mut pool = Pool::new(threads).unwrap();
            for tasks in (0..40).cycle().take(400) {
                let mut seen = vec![Vec::new(); threads];
                pool.run_with(&mut seen, tasks, |task, seen| seen.push(task));
                let mut seen = seen.concat();
                seen.sort_unstable();
                assert!(seen.into_iter().eq(0..tasks));
            }
        }
    }

    #[test]
    fn threads_that_have_fallen_asleep_are_woken() {
        let mut pool = Pool::new(2).unwrap();
        let fall_asleep = |queue: &Queue| {
            while !queue.asleep.load(SeqCst) {
                std::thread::yield_now();
            }
        };
        let (shared, both) = (pool.shared.clone(), std::sync::Barrier::new(2));
        fall_asleep(&shared.queues[1]);
        pool.deal(2, &|_, thread| {
            both.wait();
            if thread == 1 {
                fall_asleep(&shared.queues[0]);
            }
        });
        fall_asleep(&shared.queues[1]);
        drop(pool);
        assert_eq!(Arc::strong_count(&shared), 1, "the worker has ended");
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let mut pool = Pool::new(3).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(9, |task| assert_ne!(task, 7)))).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(9, |task| _ = sum.fetch_add(task, Relaxed));
        assert_eq!(sum.into_inner(), 36);
    }

    #[test]
    fn an_absurd_number_of_threads_is_refused() {
        for threads in [0, usize::MAX] {
            assert!(Pool::new(threads).is_err_and(|error| error.to_string().contains("choose from 1 to")));
        }
    }
}

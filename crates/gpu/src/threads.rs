//! Loading on several threads. Where none can be had, as in a browser, the caller's own does the work.

#[cfg(target_family = "wasm")]
pub use alone::{Meanwhile, map};
#[cfg(not(target_family = "wasm"))]
pub use spawned::{Meanwhile, map};

#[cfg(target_family = "wasm")]
mod alone {
    pub fn map<I, T>(items: impl Iterator<Item = I>, work: impl Fn(I) -> T) -> Vec<T> {
        items.map(work).collect()
    }

    pub struct Meanwhile<T>(T);

    impl<T> Meanwhile<T> {
        pub fn start(work: impl Fn() -> T) -> Self {
            Self(work())
        }

        pub fn finish(self) -> T {
            self.0
        }
    }
}

#[cfg(not(target_family = "wasm"))]
mod spawned {
    use std::{
        iter,
        panic::resume_unwind,
        sync::{Arc, LazyLock, Mutex},
        thread::{self, Builder, JoinHandle},
    };

    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

    /// The results are in the order of the items.
    pub fn map<I, T: Send>(items: impl ExactSizeIterator<Item = I> + Send, work: impl Fn(I) -> T + Sync) -> Vec<T> {
        let (threads, queue) = (items.len().min(*CORES), Mutex::new(items.enumerate()));
        let next = || queue.lock().expect("nothing panics with the lock").next();
        let serve = || Vec::from_iter(iter::from_fn(next).map(|(index, item)| (index, work(item))));
        let mut done = thread::scope(|scope| {
            let others = Vec::from_iter((1..threads).filter_map(|_| Builder::new().spawn_scoped(scope, serve).ok()));
            let mut done = serve();
            done.extend(others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
            done
        });
        done.sort_unstable_by_key(|&(index, _)| index);
        done.into_iter().map(|(_, result)| result).collect()
    }

    /// Work under way. Dropping it waits too, so that no thread is in the driver when the process ends.
    pub struct Meanwhile<T> {
        work: Arc<dyn Fn() -> T + Send + Sync>,
        thread: Option<JoinHandle<T>>,
    }

    impl<T: Send + 'static> Meanwhile<T> {
        pub fn start(work: impl Fn() -> T + Send + Sync + 'static) -> Self {
            let work = Arc::new(work);
            Self { work: work.clone(), thread: Builder::new().spawn(move || work()).ok() }
        }

        pub fn finish(mut self) -> T {
            match self.thread.take() {
                Some(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                None => (self.work)(),
            }
        }
    }

    impl<T> Drop for Meanwhile<T> {
        fn drop(&mut self) {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

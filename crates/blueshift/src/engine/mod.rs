//! One back end, shared by any number of requests.
//!
//! There is no thread of its own. Whoever waits for a request runs the steps, for all requests, unless someone else is
//! doing so. The books have a lock of their own that is never held during a step, so a request can come, be cancelled
//! or be dropped at any time.

mod drafting;
mod handles;
mod looking;
mod transfer;
mod watching;

use std::{
    collections::VecDeque,
    mem,
    ops::{Deref, DerefMut},
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use blueshift_graph::{Backend, BackendError, Outcome, Ticket};
pub use drafting::Drafter;
use drafting::Drafters;
use event_listener::Event;
pub use handles::{Adaptation, Pin, Remote, Resident, Task};
pub use transfer::Parcel;

use crate::{
    Error, Result,
    cache::Pool,
    schedule::{Activity, Errand, Interest, JobId, Scheduler},
    vision::Vision,
    watch::Anatomy,
};

pub struct Engine {
    device: async_lock::Mutex<Device>,
    books: Mutex<Books>,
    drafters: Drafters,
    /// Set once the model has loaded, if its family sees.
    pub vision: OnceLock<Vision>,
    pub anatomy: Anatomy,
    /// The device or the tower has become free, or a request was cancelled.
    changed: Event,
    now: fn() -> Duration,
}

struct Device {
    backend: Box<dyn Backend>,
    /// Of the steps in flight, oldest first.
    tickets: VecDeque<Ticket>,
}

struct Books {
    scheduler: Scheduler,
    adapters: Pool,
    /// Adapters that nobody holds, and that the back end still has.
    retired: Vec<u32>,
    /// The ids that have been given to pins, adapters and imports.
    ids: u64,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, scheduler: Scheduler, anatomy: Anatomy, now: fn() -> Duration) -> Self {
        let books = Books { scheduler, adapters: Pool::default(), retired: Vec::new(), ids: 0 };
        let device = Device { backend, tickets: VecDeque::new() }.into();
        let (drafters, vision) = Default::default();
        Self { device, books: books.into(), drafters, vision, anatomy, changed: Event::new(), now }
    }

    /// Frees what finished requests have left.
    pub fn clear(&self) {
        self.books().scheduler.cache.forget(|_| true);
    }

    /// Whether a sequence can go back to any of its tokens.
    pub fn rewinds(&self) -> bool {
        self.books().scheduler.cache.stock.layout.rewinds()
    }

    pub fn activity(&self) -> Activity {
        self.books().scheduler.activity()
    }

    /// See [`Backend::keep_experts`].
    pub async fn keep_experts(&self, layer: usize, experts: &[usize], pin: bool) -> Result<()> {
        self.device().await.backend.keep_experts(layer, experts, pin).await.map_err(Error::backend)
    }

    /// A number that this engine gives only once.
    pub fn fresh_id(&self) -> u64 {
        let mut books = self.books();
        books.ids += 1;
        books.ids
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn device(&self) -> Turn<'_> {
        Turn { device: Some(self.device.lock().await), engine: self }
    }

    fn free_device(&self) -> Option<Turn<'_>> {
        self.device.try_lock().map(|device| Turn { device: Some(device), engine: self })
    }

    /// Runs a step for the sake of a job, or waits for the one that is being run, unless `is_needless` by then.
    async fn work(&self, job: JobId, is_needless: impl Fn(&Scheduler) -> bool) {
        let changed = self.changed.listen();
        if is_needless(&self.books().scheduler) {
            return;
        }
        let Some(mut device) = self.free_device() else { return changed.await };
        self.books().scheduler.driver = Some(job);
        self.step(&mut device).await;
    }

    /// Submits the steps that are due, and finishes the oldest.
    async fn step(&self, Device { backend, tickets }: &mut Device) {
        if self.books().scheduler.in_flight() > tickets.len() {
            // Someone stopped waiting for it, and took its ticket along.
            self.books().scheduler.conclude(Err(BackendError::Interrupted), (self.now)());
        }
        loop {
            let Some(step) = self.books().scheduler.plan(&mut **backend, (self.now)()) else { break };
            let mut interests = self.books().scheduler.interests();
            if interests.iter().any(Interest::is_any) {
                let outcomes = self.watch(&mut **backend, &step, &mut interests).await;
                let mut books = self.books();
                books.scheduler.report(interests);
                outcomes.iter().for_each(|_| books.scheduler.cache.stock.confirm());
                drop(books);
                return self.conclude(outcomes);
            }
            match backend.submit(&step) {
                Ok(ticket) => {
                    tickets.push_back(ticket);
                    self.books().scheduler.cache.stock.confirm();
                }
                Err(error) => {
                    self.books().scheduler.refused(error);
                    break;
                }
            }
        }
        if let Some(ticket) = tickets.pop_front() {
            self.conclude(backend.finish(ticket).await);
        }
    }

    /// Hands in the outcomes of the oldest step.
    fn conclude(&self, mut outcomes: std::result::Result<Vec<Outcome>, BackendError>) {
        // An id that only a faulty driver could give counts as a failed draw, which the guard repeats.
        let vocab = self.anatomy.nodes.last().map_or(0, |logits| logits.width);
        outcomes.iter_mut().flatten().for_each(|outcome| _ = outcome.token.take_if(|id| *id as usize >= vocab));
        let mut books = self.books();
        let mut errands = books.scheduler.lend_guides(outcomes.as_deref().unwrap_or_default());
        if !errands.is_empty() {
            drop(books);
            errands.iter_mut().for_each(Errand::run);
            books = self.books();
            books.scheduler.take_back(errands);
        }
        books.scheduler.conclude(outcomes, (self.now)());
    }
}

/// Every task and pin has gone before, so a test that leaks a page or a slot fails here.
#[cfg(debug_assertions)]
impl Drop for Engine {
    fn drop(&mut self) {
        self.clear();
        let is_empty = self.books().scheduler.cache.stock.pools.iter().all(|pool| pool.taken() == 0);
        assert!(is_empty || std::thread::panicking(), "a page or a slot has leaked");
    }
}

/// The use of the device. Giving it up wakes those who wait.
struct Turn<'a> {
    device: Option<async_lock::MutexGuard<'a, Device>>,
    engine: &'a Engine,
}

impl Deref for Turn<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.device.as_ref().expect("it is held until the turn is dropped")
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Device {
        self.device.as_mut().expect("it is held until the turn is dropped")
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut books = self.engine.books();
        let retired = mem::take(&mut books.retired);
        retired.iter().for_each(|&number| self.backend.unload_adapter(number));
        books.adapters.give(retired);
        books.scheduler.driver = None;
        self.device = None;
        drop(books);
        self.engine.changed.notify(usize::MAX);
    }
}

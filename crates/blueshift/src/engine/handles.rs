//! What callers hold of an engine. Dropping a handle frees what it stands for.

use std::sync::{Arc, Weak};

use blueshift_graph::{Adapted, Adapter};

use super::{Drafter, Engine};
use crate::{
    Error, Result,
    cache::{History, Origin, PinId},
    schedule::{Ending, JobId, News, Request, Tally},
};

/// A request at work.
pub struct Task {
    pub(super) engine: Arc<Engine>,
    pub(super) id: JobId,
    _adapter: Option<Adaptation>,
}

impl Engine {
    pub fn submit(self: &Arc<Self>, mut request: Request, adapter: Option<Adaptation>) -> Task {
        request.origin.adapter = adapter.as_ref().map(Adaptation::origin);
        request.adapter = adapter.as_ref().map(|own| Adapted { number: own.resident.number, scale: own.scale });
        Task { engine: self.clone(), id: self.books().scheduler.submit(request), _adapter: adapter }
    }
}

impl Task {
    /// Has a draft model make this request's guesses.
    pub fn draft_with(&self, drafter: Drafter) {
        self.engine.drafters.lock().insert(self.id, drafter);
    }

    pub fn tally(&self) -> Tally {
        self.engine.books().scheduler.tally(self.id)
    }

    /// What there is to tell. If that is nothing, it first lets one step pass, which may be for others.
    pub async fn advance(&self) -> News {
        let Self { engine, id, .. } = self;
        if !engine.books().scheduler.has_news(*id) {
            engine.look(*id).await;
            engine.draft(*id).await;
            engine.work(*id, |scheduler| scheduler.has_news(*id)).await;
        }
        let news = engine.books().scheduler.news(*id);
        news.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        news
    }

    /// Runs a request that reads, and gives `each` its rows. It asks `go_on` before each step, and says whether it got
    /// to the end.
    pub async fn read(self, go_on: impl AsyncFn() -> bool, each: &mut dyn FnMut(Vec<f32>)) -> Result<bool> {
        while go_on().await {
            let News { rows, ending, .. } = self.advance().await;
            rows.into_iter().for_each(&mut *each);
            if let Some(ending) = ending {
                return Ok(ending? == Ending::Done);
            }
        }
        Ok(false)
    }

    /// Something that cancels it from anywhere, and keeps neither it nor the engine alive.
    pub fn remote(&self) -> Remote {
        Remote { engine: Arc::downgrade(&self.engine), id: self.id }
    }
}

#[derive(Clone, Debug)]
pub struct Remote {
    engine: Weak<Engine>,
    id: JobId,
}

impl Remote {
    pub fn cancel(&self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.books().scheduler.cancel(self.id);
            engine.changed.notify(usize::MAX);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.engine.books().scheduler.remove(self.id);
        let drafter = self.engine.drafters.lock().remove(&self.id);
        drop(drafter);
    }
}

/// Keeps a history between requests.
pub struct Pin {
    pub(super) engine: Arc<Engine>,
    pub id: PinId,
}

impl Engine {
    /// A pin with nothing in it.
    pub fn pin(self: &Arc<Self>) -> Pin {
        let id = self.fresh_id();
        let cache = &mut self.books().scheduler.cache;
        cache.pinned.insert(id, History::new(&cache.stock.layout, Origin::default()));
        Pin { engine: self.clone(), id }
    }
}

impl Pin {
    /// Another pin with the same history. It copies no page and no slot.
    pub fn fork(&self) -> Self {
        let fork = self.engine.pin();
        let cache = &mut self.engine.books().scheduler.cache;
        let history = &cache.pinned[&self.id];
        let history = history.fork(&mut cache.stock, history.len());
        cache.pin(fork.id, history);
        fork
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.engine.books().scheduler.cache.unpin(self.id);
    }
}

/// An adapter on the device.
pub struct Resident {
    engine: Arc<Engine>,
    id: u64,
    number: u32,
    pub bytes: u64,
    /// Of its contents. A saved snapshot names it so.
    pub fingerprint: [u8; 32],
}

/// A choice of adapter.
#[derive(Clone)]
pub struct Adaptation {
    pub resident: Arc<Resident>,
    pub scale: f32,
}

impl Adaptation {
    pub(super) fn origin(&self) -> (u64, f32) {
        (self.resident.id, self.scale)
    }
}

impl Engine {
    /// Puts an adapter on the device. Its memory comes out of that for caches.
    pub async fn load_adapter(self: &Arc<Self>, adapter: &Adapter, fingerprint: [u8; 32]) -> Result<Arc<Resident>> {
        let bytes = adapter.updates.iter().map(|update| 2 * (update.a.len() + update.b.len()) as u64).sum();
        let (mut device, id) = (self.device().await, self.fresh_id());
        while self.books().scheduler.is_abandoned() {
            self.step(&mut device).await;
        }
        self.books().scheduler.set_aside(bytes, &mut *device.backend)?;
        let resident = Resident { engine: self.clone(), id, number: self.books().adapters.take(), bytes, fingerprint };
        device.backend.load_adapter(resident.number, adapter).await.map_err(Error::backend)?;
        Ok(resident.into())
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        let mut books = self.engine.books();
        books.scheduler.cache.forget(|history| history.origin.adapter.is_some_and(|(id, _)| id == self.id));
        books.scheduler.cache.stock.budget_bytes += self.bytes;
        books.retired.push(self.number);
        drop(books);
        // The end of a turn unloads it: of this one, or of the one that has the device.
        drop(self.engine.free_device());
    }
}

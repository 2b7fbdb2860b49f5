//! One model's place, and who is using it.

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use blueshift::{Draft, Model};
use tokio::{
    sync::{Notify, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock},
    time::Instant,
};

use super::{Loaded, Offer};
use crate::error::blocking;

pub struct Slot {
    pub offer: Offer,
    pub is_named: bool,
    pub is_offered: AtomicBool,
    /// It is to be loaded, whether or not a request asks for it.
    pub is_due: AtomicBool,
    /// Those who wait for a lease.
    pub waiting: AtomicUsize,
    /// Shared by its users, and taken alone to unload it. Later users wait behind that, so it cannot be put off for ever.
    pub(super) users: Arc<RwLock<()>>,
    /// Held by the user who loads it for all.
    pub(super) loading: Arc<tokio::sync::Mutex<()>>,
    /// A user has left.
    pub(super) left: Notify,
    state: Mutex<State>,
}

struct State {
    resident: Option<Arc<Loaded>>,
    used_at: Instant,
}

/// Keeps a model loaded.
pub struct Lease {
    /// It goes first, so that whoever unloads the model holds the last of it.
    pub loaded: Arc<Loaded>,
    pub(super) _user: User,
}

pub(super) struct User {
    slot: Arc<Slot>,
    share: Option<OwnedRwLockReadGuard<()>>,
}

impl Drop for User {
    fn drop(&mut self) {
        self.slot.state().used_at = Instant::now();
        self.share = None;
        self.slot.left.notify_one();
    }
}

/// Counts as waiting while it lives.
pub(super) struct Waiter<'a>(&'a Slot);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl Slot {
    pub(super) fn new(offer: Offer, is_named: bool) -> Arc<Self> {
        Arc::new(Self {
            offer,
            is_named,
            is_offered: true.into(),
            is_due: is_named.into(),
            waiting: 0.into(),
            users: Arc::default(),
            loading: Arc::default(),
            left: Notify::new(),
            state: State { resident: None, used_at: Instant::now() }.into(),
        })
    }

    /// For a look. Only a [`Lease`] may hold it across an `await`.
    pub fn resident(&self) -> Option<Arc<Loaded>> {
        self.state().resident.clone()
    }

    /// Whether it is loaded on a device that has failed.
    pub(super) fn is_lost(&self) -> bool {
        self.resident().is_some_and(|loaded| loaded.models().any(|model| model.activity().is_lost))
    }

    pub(super) fn used_at(&self) -> Instant {
        self.state().used_at
    }

    pub(super) fn is_busy(&self) -> bool {
        self.users.try_write().is_err()
    }

    pub(super) fn wait(&self) -> Waiter<'_> {
        self.waiting.fetch_add(1, Relaxed);
        Waiter(self)
    }

    pub(super) async fn enter(self: &Arc<Self>) -> User {
        User { slot: self.clone(), share: Some(self.users.clone().read_owned().await) }
    }

    pub(super) fn fill(&self, loaded: Arc<Loaded>) {
        self.state().resident = Some(loaded);
        self.is_due.store(false, Relaxed);
    }

    /// Returns when the memory is free.
    pub(super) async fn unload(&self, alone: OwnedRwLockWriteGuard<()>) {
        self.is_due.fetch_or(self.is_named && self.is_lost(), Relaxed);
        let resident = self.state().resident.take();
        self.left.notify_one();
        let free = move || {
            drop((resident, alone));
            Ok(())
        };
        _ = blocking(free).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Loaded {
    /// The model, and its draft model if it has one.
    pub(super) fn models(&self) -> impl Iterator<Item = &Model> {
        let draft = if let Some(Draft::Model(draft)) = &self.draft { Some(draft) } else { None };
        [&self.model].into_iter().chain(draft)
    }
}

//! The models on offer, and which of them a request means. Its `model` is only ever compared with their names.

mod residence;
mod room;
mod slot;

use std::{
    collections::HashSet,
    iter,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use blueshift::{Draft, Loader, Model, Options};
pub use slot::{Lease, Slot};

use crate::{
    Failure, Settings,
    error::{Result, blocking, quoted, refusal},
    metrics::Metrics,
};

/// What a server offers.
pub enum Catalog {
    /// These, which it loads at its start. The first answers requests that name no model.
    Named(Vec<Offer>),
    /// Whatever this lists at the time, loaded on request.
    Listed(List),
}

type List = Arc<dyn Fn() -> Result<Vec<Offer>, Failure> + Send + Sync>;

/// A model that can be loaded.
pub struct Offer {
    /// What requests call it.
    pub name: String,
    /// The adapters that its recipe loads, with their scales. Requests call them as they do models.
    pub adapters: Vec<(String, f32)>,
    /// How it is loaded, each time.
    pub recipe: Box<dyn Recipe>,
}

/// How to load a model.
pub trait Recipe: Send + Sync {
    /// What the server plans its memory with.
    fn loader(&self) -> Result<Loader, Failure>;

    /// Loads the model, and all that goes with it. The server may have given the loader a budget.
    fn load(&self, loader: &Loader) -> Result<Loaded, Failure> {
        Ok(Loaded { model: loader.load()?, draft: None })
    }
}

/// A model that is ready to answer.
pub struct Loaded {
    /// With the adapters of its offer.
    pub model: Model,
    /// For all its replies.
    pub draft: Option<Draft>,
}

pub struct Models {
    /// One that is no longer listed stays, and is not offered.
    slots: Mutex<Vec<Arc<Slot>>>,
    /// With the time at which it last began.
    list: Option<(List, tokio::sync::Mutex<Option<Instant>>)>,
    /// Held to load or unload any model, so that memory is counted by one at a time.
    gate: Arc<tokio::sync::Mutex<()>>,
    idle: Option<Duration>,
    memory_bytes: Option<u64>,
    metrics: Arc<Metrics>,
}

/// A model or an adapter, as a request has chosen it.
pub struct Choice {
    pub slot: Arc<Slot>,
    pub name: String,
}

impl Choice {
    /// What the request's own options are added to.
    pub fn options(&self, loaded: &Loaded) -> Options {
        let options = loaded.draft.iter().cloned().fold(Options::new(), Options::draft);
        let adapter = self.slot.offer.adapters.iter().find(|(name, _)| *name == self.name);
        adapter.into_iter().fold(options, |options, (name, scale)| options.adapter(name, *scale))
    }
}

impl Models {
    pub fn new(catalog: Catalog, settings: &Settings, metrics: Arc<Metrics>) -> Result<Arc<Self>, Failure> {
        let (offers, list) = match catalog {
            Catalog::Named(offers) => (offers, None),
            Catalog::Listed(list) => (Vec::new(), Some((list, None.into()))),
        };
        let slots = Mutex::new(offers.into_iter().map(|offer| Slot::new(offer, true)).collect());
        let Settings { idle, memory_bytes, .. } = *settings;
        let (models, mut names) =
            (Self { slots, list, gate: Arc::default(), idle, memory_bytes, metrics }, HashSet::new());
        match models.choices().iter().find(|choice| !names.insert(&choice.name)) {
            Some(Choice { name, .. }) => Err(format!("{name:?} is the name of two models; give each its own").into()),
            None => Ok(models.into()),
        }
    }

    /// Loads the named models, and gives the names of all.
    pub async fn start(self: &Arc<Self>) -> Result<Vec<String>, Failure> {
        let named = self.slots().iter().filter(|slot| slot.is_named).cloned().collect::<Vec<_>>();
        for slot in named {
            self.lease(&slot).await?;
            tokio::spawn(self.clone().tend(slot));
        }
        Ok(self.offered().await?.into_iter().map(|choice| choice.name).collect())
    }

    pub fn slots(&self) -> MutexGuard<'_, Vec<Arc<Slot>>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails while a named model has yet to load, at the start or after its device was lost.
    pub fn check_ready(&self) -> Result<()> {
        if self.slots().iter().any(|slot| slot.is_due.load(Relaxed) || slot.is_named && slot.is_lost()) {
            return Err(refusal(503, "loading", "a model is loading"));
        }
        Ok(())
    }

    /// All that is on offer now.
    pub async fn offered(self: &Arc<Self>) -> Result<Vec<Choice>> {
        let (asked, Some((list, listed))) = (Instant::now(), &self.list) else { return Ok(self.choices()) };
        let mut listed = listed.lock().await;
        // All who have waited for one listing share the next.
        if listed.is_none_or(|began| began < asked) {
            let (began, list) = (Instant::now(), list.clone());
            let offers = blocking(move || list().map_err(|cause| refusal(500, "store_unreadable", cause))).await?;
            self.update(offers);
            *listed = Some(began);
        }
        Ok(self.choices())
    }

    /// The one with exactly that name.
    pub async fn find(self: &Arc<Self>, name: &str) -> Result<Choice> {
        let is_loaded = |choice: &Choice| choice.name == name && choice.slot.resident().is_some();
        if let Some(choice) = self.choices().into_iter().find(is_loaded) {
            return Ok(choice);
        }
        self.offered().await?.into_iter().find(|choice| choice.name == name).ok_or_else(|| {
            refusal(404, "model_not_found", format!("there is no model {}; /v1/models lists those here", quoted(name)))
        })
    }

    /// The one that a request gets. Where there is nothing to choose from, any name will do.
    pub async fn choose(self: &Arc<Self>, name: Option<&str>) -> Result<Choice> {
        let mut named = if self.list.is_none() { self.choices() } else { Vec::new() };
        match name.filter(|name| !name.is_empty() && named.len() != 1) {
            Some(name) => self.find(name).await,
            None if named.is_empty() => {
                Err(refusal(400, "model_required", "the request names no model; /v1/models lists those here"))
            }
            None => Ok(named.swap_remove(0)),
        }
    }

    fn choices(&self) -> Vec<Choice> {
        let slots = self.slots();
        let choices = slots.iter().filter(|slot| slot.is_offered.load(Relaxed)).flat_map(|slot| {
            let names = iter::once(&slot.offer.name).chain(slot.offer.adapters.iter().map(|(name, _)| name));
            names.map(|name| Choice { slot: slot.clone(), name: name.clone() })
        });
        choices.collect()
    }

    fn update(self: &Arc<Self>, mut offers: Vec<Offer>) {
        let mut slots = self.slots();
        for slot in &*slots {
            let is_listed = offers.extract_if(.., |offer| offer.name == slot.offer.name).count() > 0;
            slot.is_offered.store(is_listed, Relaxed);
        }
        for slot in offers.into_iter().map(|offer| Slot::new(offer, false)) {
            tokio::spawn(self.clone().tend(slot.clone()));
            slots.push(slot);
        }
    }
}

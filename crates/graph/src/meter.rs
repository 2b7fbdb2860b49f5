//! What a back end holds, by kind. Back ends write here, and anyone may read at any time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    /// Weights that stay.
    Weights,
    /// The seats of experts that come and go.
    Experts,
    /// Pages and slots.
    Cache,
    /// Activations, and whatever is on its way to somewhere else.
    Working,
}

/// A number of bytes, and the most that it has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Gauge {
    pub current: u64,
    pub peak: u64,
}

impl Gauge {
    fn set(&mut self, bytes: u64) {
        *self = Self { current: bytes, peak: self.peak.max(bytes) };
    }
}

/// The figures of one side of one model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readings {
    /// In the order of [`Held`].
    pub kinds: [Gauge; 4],
    /// Their sum.
    pub total: Gauge,
    /// How often a step found an expert that it needed in a seat.
    pub hits: u64,
    /// How often one had to be read.
    pub misses: u64,
    /// How often one lost its seat.
    pub evictions: u64,
}

/// Clones share the figures.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Readings>>);

impl Meter {
    /// Records what is held now.
    pub fn set(&self, kind: Held, bytes: u64) {
        let mut readings = self.lock();
        readings.kinds[kind as usize].set(bytes);
        let total = readings.kinds.iter().map(|gauge| gauge.current).sum();
        readings.total.set(total);
    }

    /// Records that something of one size has given way to something of another.
    pub fn exchange(&self, kind: Held, before: u64, after: u64) {
        self.set(kind, self.read().kinds[kind as usize].current + after - before);
    }

    /// Records that so much more was held for a moment.
    pub fn borrow(&self, kind: Held, bytes: u64) {
        let current = self.read().kinds[kind as usize].current;
        self.set(kind, current + bytes);
        self.set(kind, current);
    }

    /// The figures.
    pub fn read(&self) -> Readings {
        *self.lock()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

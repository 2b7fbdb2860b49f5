//! What each part has of the things that the engine takes as wholes.

use std::ops::Range;

use crate::{Division, Graph, PAGE_TOKENS, Place};

/// The device's layers lie between those of the host.
pub struct Shares {
    /// The host's state before the device's, and the device's.
    states: [Graph; 2],
}

impl Shares {
    pub fn new(Division { device, host, nodes, .. }: &Division) -> Self {
        let before = host.as_ref().unwrap_or(device).state_of(&|node| node < nodes.start);
        Self { states: [before, device.state_of(&|_| true)] }
    }

    /// The values of a place that the device has.
    pub fn values(&self, place: Place) -> Range<usize> {
        let [before, own] = self.states.each_ref().map(|state| match place {
            Place::Page { kind, .. } => {
                let caches = state.caches.iter().filter(|cache| cache.kind == kind);
                caches.map(|cache| 2 * PAGE_TOKENS * cache.kv_heads * cache.head_dim).sum::<usize>()
            }
            Place::Slot(_) => state.states.iter().sum(),
        });
        before..before + own
    }
}

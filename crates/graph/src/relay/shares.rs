//! What each part has of the things that the engine takes as wholes.

use std::{borrow::Cow, ops::Range};

use crate::{Adapter, Division, Graph, PAGE_TOKENS, Place};

/// The device's layers lie between those of the host.
pub struct Shares {
    /// The host's state before the device's, and the device's.
    states: [Graph; 2],
    pub numbers: Numbers,
}

/// The banks that have a node for their seats before them, by their numbers in the parts.
#[derive(Clone)]
pub struct Numbers(Vec<usize>);

impl Numbers {
    /// The number that a node has in the parts.
    pub fn divided(&self, node: usize) -> usize {
        node + self.0.iter().zip(1..).take_while(|&(bank, added)| bank - added <= node).count()
    }

    pub fn undivided(&self, node: usize) -> usize {
        node - self.0.partition_point(|&bank| bank <= node)
    }
}

impl Shares {
    pub fn new(Division { device, host, nodes, banks }: &Division) -> Self {
        let before = host.as_ref().unwrap_or(device).state_of(&|node| node < nodes.start);
        let numbers = Numbers(banks.iter().map(|bank| bank.node).collect());
        Self { states: [before, device.state_of(&|_| true)], numbers }
    }

    /// An adapter for the undivided graph, as one for the parts.
    pub fn renumbered<'a>(&self, adapter: &'a Adapter) -> Cow<'a, Adapter> {
        let mut adapter = Cow::Borrowed(adapter);
        if !self.numbers.0.is_empty() {
            for update in &mut adapter.to_mut().updates {
                update.node = self.numbers.divided(update.node);
            }
        }
        adapter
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

//! Who has which page, slot and cell, and which finished sequences are kept for later turns. There are no tensors here.
//!
//! Every number is either in the [`Stock`] or held by exactly one [`Sequence`].

mod sequence;
mod stock;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use blueshift_graph::PAGE_TOKENS;
use sequence::Resumption;
pub use sequence::Sequence;
pub use stock::{Layout, Stock};

/// Chunks of a prompt in flight: enough to keep a device busy, and few, since cancelling cannot take them back.
pub const CHUNKS_IN_FLIGHT: usize = 2;

/// How far a sliding layer can be wound back from the end of a reply, which a template may trim.
const SLACK_TOKENS: usize = PAGE_TOKENS;

/// With two, a conversation survives another request between its turns.
const KEPT_SEQUENCES: usize = 2;

#[derive(Debug)]
pub struct Cache {
    pub stock: Stock,
    /// Oldest first.
    kept: VecDeque<Sequence>,
}

impl Cache {
    pub fn new(stock: Stock) -> Self {
        Self { stock, kept: VecDeque::new() }
    }

    /// A sequence that holds a proper prefix of `prompt`: the best of the kept ones, or else an empty one.
    pub fn resume(&mut self, prompt: &[u32]) -> Sequence {
        let best = self.kept.iter().map(|sequence| sequence.resumption(&self.stock, prompt)).zip(0..).max();
        let Some((resumption, at)) = best.filter(|(resumption, _)| *resumption > Resumption::default()) else {
            return Sequence::default();
        };
        let mut sequence = self.kept.remove(at).expect("the index is one of a kept sequence");
        sequence.truncate(&mut self.stock, resumption.len);
        sequence
    }

    /// Takes a sequence back, and keeps its committed steps for a later request.
    pub fn keep(&mut self, mut sequence: Sequence) {
        sequence.truncate(&mut self.stock, sequence.committed());
        if sequence.committed() > 0 {
            self.kept.push_back(sequence);
        }
        if self.kept.len() > KEPT_SEQUENCES {
            self.evict();
        }
    }

    /// Takes a sequence back, and frees all that it holds.
    pub fn free(&mut self, mut sequence: Sequence) {
        sequence.truncate(&mut self.stock, 0);
    }

    /// Frees the oldest kept sequence, and says whether there was one.
    pub fn evict(&mut self) -> bool {
        self.kept.pop_front().map(|sequence| self.free(sequence)).is_some()
    }
}

//! A snapshot is the state after its last token and the one before it, from which that token's logits can be had.

use std::ops::Range;

use blueshift_graph::{PAGE_TOKENS, Place};

use super::{Checkpoint, History, Origin, Purpose, Rotation, page, seen_pages};
use crate::cache::{Layout, Stock};

impl History {
    /// What one of `len` tokens takes from each pool.
    pub fn snapshot_needs(layout: &Layout, len: usize) -> Vec<usize> {
        let pages = layout.kinds.iter().map(|kind| snapshot_pages(len, kind.window).len());
        pages.chain([if layout.is_recurrent() { snapshot_lens(len).count() } else { 0 }]).collect()
    }

    /// Takes the pages and slots for one, which are then to be filled.
    pub fn blank(stock: &mut Stock, origin: Origin, rotation: Rotation, tokens: &[u32]) -> Self {
        let (len, is_recurrent) = (tokens.len(), stock.layout.is_recurrent());
        let pages = stock.layout.kinds.iter().zip(&mut stock.pools).map(|(kind, pool)| {
            let held = snapshot_pages(len, kind.window);
            (0..held.end).map(|at| held.contains(&at).then(|| pool.take())).collect()
        });
        let pages = pages.collect();
        let checkpoint =
            |len| Checkpoint { len, slot: is_recurrent.then(|| stock.slots().take()), purpose: Purpose::Passing };
        let checkpoints = snapshot_lens(len).map(checkpoint).collect();
        Self { origin, rotation, tokens: tokens.to_vec(), pages, checkpoints, ..Self::default() }
    }

    /// The pages and slots of a snapshot of all its tokens, if it holds them. A page comes with how many tokens it has.
    pub fn places(&self, layout: &Layout) -> Option<Vec<(Place, usize)>> {
        let (len, mut places) = (self.len(), Vec::new());
        for (kind, (pages, sizes)) in self.pages.iter().zip(&layout.kinds).enumerate() {
            for at in snapshot_pages(len, sizes.window) {
                places.push((Place::Page { kind, number: page(pages, at)? }, PAGE_TOKENS.min(len - at * PAGE_TOKENS)));
            }
        }
        for len in snapshot_lens(len).filter(|_| layout.is_recurrent()) {
            places.push((Place::Slot(self.checkpoints.iter().find(|checkpoint| checkpoint.len == len)?.slot?), 0));
        }
        Some(places)
    }
}

fn snapshot_lens(len: usize) -> impl Iterator<Item = usize> {
    len.saturating_sub(1).max(1)..=len
}

fn snapshot_pages(len: usize, window: Option<usize>) -> Range<usize> {
    seen_pages(len.saturating_sub(1), window).start..len.div_ceil(PAGE_TOKENS)
}

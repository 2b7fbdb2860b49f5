//! The numbers of pages, slots and cells, and what they cost.
//!
//! A back end grows to the highest number that a step names, so the lowest free one is always given first.

use std::{cmp::Reverse, collections::BinaryHeap};

use blueshift_graph::{CELLS, CacheType, Graph, Limits, PAGE_TOKENS, Stretches};

use super::{CHUNKS_IN_FLIGHT, SLACK_TOKENS};

/// The sizes of a model's state.
#[derive(Clone, Debug)]
pub struct Layout {
    pub kinds: Vec<Kind>,
    /// Zero if the model has no recurrent layer.
    pub slot_bytes: u64,
    pub stretches: Stretches,
}

/// One kind of page.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub window: Option<usize>,
    pub page_bytes: u64,
}

impl Layout {
    pub fn of(graph: &Graph, cache_type: CacheType) -> Self {
        let kind = |(kind, &window)| Kind { window, page_bytes: graph.page_bytes(kind, cache_type) };
        let slot_values: u64 = graph.states.iter().map(|&values| values as u64).sum();
        Self {
            kinds: graph.windows.iter().enumerate().map(kind).collect(),
            slot_bytes: 4 * slot_values,
            stretches: graph.stretches(),
        }
    }

    /// The most that one sequence holds at any time on its way to `tokens`.
    pub fn peak_bytes(&self, tokens: usize, limits: &Limits) -> u64 {
        let pages =
            self.kinds.iter().map(|kind| kind.page_bytes.saturating_mul(kind.peak_pages(tokens, limits) as u64));
        pages.fold(peak_slots(limits) * self.slot_bytes, u64::saturating_add)
    }

    /// Spends `bytes` on pages of each kind and on slots, in the proportions that a sequence of `tokens` needs them.
    #[cfg(feature = "gpu")]
    pub fn apportion(&self, bytes: u64, tokens: usize, limits: &Limits) -> (Vec<u64>, u64) {
        let peak = u128::from(self.peak_bytes(tokens, limits).max(1));
        let scaled = |count: u64| (u128::from(count) * u128::from(bytes) / peak).min(u32::MAX.into()) as u64;
        let pages = self.kinds.iter().map(|kind| scaled(kind.peak_pages(tokens, limits) as u64));
        (pages.collect(), scaled(peak_slots(limits)))
    }

    /// The longest sequence, up to `most` tokens, that fits in `bytes` and within the limits. It may be zero.
    pub fn longest(&self, most: usize, bytes: u64, limits: &Limits) -> usize {
        let fits = |tokens| {
            let addressable = self.kinds.iter().all(|kind| kind.peak_pages(tokens, limits) <= limits.pages);
            addressable && self.peak_bytes(tokens, limits) <= bytes
        };
        let (mut longest, mut too_long) = (0, most + 1);
        while too_long - longest > 1 {
            let middle = longest.midpoint(too_long);
            *(if fits(middle) { &mut longest } else { &mut too_long }) = middle;
        }
        longest
    }
}

/// Both ends of the prompt's last chunk, the newest finished step, and those in flight.
fn peak_slots(limits: &Limits) -> u64 {
    3 + limits.steps_in_flight as u64
}

impl Kind {
    fn peak_pages(&self, tokens: usize, limits: &Limits) -> usize {
        let all = tokens.div_ceil(PAGE_TOKENS);
        let Some(window) = self.window else { return all };
        let spanned = |tokens: usize| tokens.div_ceil(PAGE_TOKENS) + 1;
        let last_chunk = spanned(window + limits.rows);
        let newest = spanned(window + SLACK_TOKENS + CHUNKS_IN_FLIGHT * limits.rows + limits.steps_in_flight);
        all.min(last_chunk + newest)
    }
}

/// Hands out numbers from zero.
#[derive(Debug, Default)]
pub struct Pool {
    free: BinaryHeap<Reverse<u32>>,
    next: u32,
}

impl Pool {
    pub fn take(&mut self) -> u32 {
        self.free.pop().map(|Reverse(number)| number).unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        })
    }

    pub fn give(&mut self, numbers: impl IntoIterator<Item = u32>) {
        self.free.extend(numbers.into_iter().map(Reverse));
    }

    pub fn taken(&self) -> usize {
        self.next as usize - self.free.len()
    }
}

/// All the pools of one back end.
#[derive(Debug)]
pub struct Stock {
    pub layout: Layout,
    /// One pool for each kind.
    pub pages: Vec<Pool>,
    pub slots: Pool,
    pub cells: Pool,
    most_pages: usize,
    budget_bytes: u64,
}

impl Stock {
    /// `most_pages` bounds each kind, and `budget_bytes` the pages and slots together.
    pub fn new(layout: Layout, most_pages: usize, budget_bytes: u64) -> Self {
        let pages = layout.kinds.iter().map(|_| Pool::default()).collect();
        Self { layout, pages, slots: Pool::default(), cells: Pool::default(), most_pages, budget_bytes }
    }

    /// Whether there is room for a slot, a cell, and so many more pages of each kind.
    pub fn has_room(&self, more_pages: impl Iterator<Item = usize>) -> bool {
        let mut bytes = (self.slots.taken() as u64 + 1) * self.layout.slot_bytes;
        for ((pool, kind), more) in self.pages.iter().zip(&self.layout.kinds).zip(more_pages) {
            if pool.taken() + more > self.most_pages {
                return false;
            }
            bytes += (pool.taken() + more) as u64 * kind.page_bytes;
        }
        bytes <= self.budget_bytes && self.cells.taken() < CELLS
    }
}

//! One call of a model: a flat list of rows from any number of sequences.
//!
//! Prefill, decode and a mix of both are all steps. The engine decides which pages, slots and cells a step uses, and a
//! back end only obeys. Steps take effect in the order they were submitted, so whatever one step has named is free for
//! any later step to reuse.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::{Adapted, BackendError, Rows, sampling::Rules};

/// Tokens in a page of attention state.
pub const PAGE_TOKENS: usize = 64;

/// The number of cells. A cell holds a sampled id on the device, so that later steps can use it before the host knows it.
pub const CELLS: usize = 4096;

/// The rows to compute, and what to return.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// At least one row.
    pub rows: Vec<Row>,
    /// The vectors of the rows that have one, end to end.
    pub vectors: Vec<f32>,
    /// The owners of the rows, in order. A sequence appears at most once.
    pub sequences: Vec<Sequence>,
    /// The rows whose logits are needed.
    pub outputs: Vec<Output>,
    /// Whether it must take kernels that round no activation to f16 or int8, where the usual ones have given NaN.
    pub is_wide: bool,
    /// Whether its kernels are listed and timed. It is then [watched](crate::Backend::watch).
    pub is_profiled: bool,
    /// Once this is set, a back end that is still at work may give up with
    /// [`Interrupted`](BackendError::Interrupted).
    pub interrupt: Arc<AtomicBool>,
}

impl Step {
    /// How many rows a set has.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.rows.len(),
            Rows::Outputs => self.outputs.len(),
        }
    }

    /// Whether its [`interrupt`](Self::interrupt) has been set.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
    }

    /// Gives up if so.
    pub fn heed(&self) -> Result<(), BackendError> {
        if self.is_interrupted() { Err(BackendError::Interrupted) } else { Ok(()) }
    }
}

/// A token id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// One that the host knows, within the vocabulary.
    Id(u32),
    /// The one that an earlier step sampled into this cell.
    Cell(u32),
}

/// One token of one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// What is embedded.
    pub token: Token,
    /// Its place in its sequence's cache. A sequence's rows have consecutive indices.
    pub index: u32,
    /// Its place in time, height and width, for rotary embeddings. Learned ones go by the first.
    pub position: [u32; 3],
    /// Where in [`Step::vectors`] its own begins, if it is part of a picture. [`Op::Supply`](crate::Op::Supply) reads that.
    pub vector: Option<usize>,
}

impl Row {
    /// A token whose position on every axis is its index.
    pub fn new(token: Token, index: u32) -> Self {
        Self { token, index, position: [index; 3], vector: None }
    }

    /// The cache indices that this row attends to.
    pub fn visible(&self, window: Option<usize>) -> Range<usize> {
        let end = self.index as usize + 1;
        window.map_or(0, |window| end.saturating_sub(window))..end
    }

    /// The same in an encoder, where its sequence has `length` rows.
    pub fn visible_both_ways(&self, window: Option<usize>, length: usize) -> Range<usize> {
        self.visible(window).start
            ..window.map_or(length, |window| length.min(window.saturating_add(self.index as usize)))
    }
}

/// A sequence's share of a step.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Its rows. There is at least one.
    pub rows: Range<usize>,
    /// The length that a [`Stretch`](crate::Stretch) goes by: the whole prompt's while that is read, and then all tokens'.
    pub length: usize,
    /// A table for each of [`Graph::windows`](crate::Graph::windows), covering every index that its rows see.
    pub pages: Vec<PageTable>,
    /// Its recurrent state. A graph with none ignores this.
    pub slots: Slots,
    /// What changes its products.
    pub adapter: Option<Adapted>,
}

/// Where a stretch of a sequence's attention state is kept.
///
/// Each kind numbers its pages from zero, and a back end grows to the highest number that a step names. A page holds
/// anything at all, NaN included, at the indices that its sequence has not written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PageTable {
    /// How many pages at the start of the sequence have left the window and are not listed.
    pub skipped: usize,
    /// The pages that follow.
    pub pages: Vec<u32>,
}

impl PageTable {
    /// The page that holds a cache index, at `index % PAGE_TOKENS`.
    pub fn page(&self, index: usize) -> u32 {
        self.pages[index / PAGE_TOKENS - self.skipped]
    }
}

/// Recurrent state cannot be wound back, so a step reads one slot and writes another. Slots are numbered like pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// The state before the rows, or `None` for zeros at the start of a sequence.
    pub read: Option<u32>,
    /// Receives the state after the rows. No sequence in the step reads it.
    pub write: u32,
}

/// What is wanted from one row's logits.
#[derive(Clone, Debug)]
pub struct Output {
    /// An index into [`Step::rows`].
    pub row: usize,
    /// Whether to return the logits, untouched by any sampling rule.
    pub logits: bool,
    /// Whether to return the input of the [head](crate::Graph::head), before the norm that may be fused into it.
    pub hidden: bool,
    /// Whether and how to draw a token.
    pub sample: Option<Sample>,
}

/// One draw. [`sampling::draw`](crate::sampling::draw) defines it.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The request's settings.
    pub rules: Arc<Rules>,
    /// With the seed, selects the random numbers.
    pub position: u32,
    /// The tokens under the repetition penalty. Empty if that is off.
    pub recent: Vec<Token>,
    /// The tokens under the presence and frequency penalties. Empty if those are off.
    pub generated: Vec<Token>,
    /// Bit `id % 32` of word `id / 32` is set for each token that may be drawn. Tokens beyond its end may not.
    pub mask: Option<Arc<[u32]>>,
    /// Receives the id. No token of this step names it.
    pub cell: u32,
}

//! Low-rank changes to a graph's products, which each sequence of a step picks for itself (Hu et al., 2021).

use std::ops::Range;

/// An adapter, fitted to the graph that a back end has loaded.
#[derive(Clone, Debug, Default)]
pub struct Adapter {
    /// In order of node and then of rows. No two change the same row of a node.
    pub updates: Vec<Update>,
}

/// Adds `scale · B · (A · norm(x))` to some results of a [`Linear`](crate::Linear) with no bank, before its epilogue.
#[derive(Clone, Debug)]
pub struct Update {
    /// The product's index in the graph.
    pub node: usize,
    /// The rows of its weight, counted through all segments. They are those of whole segments.
    pub rows: Range<usize>,
    /// From 1 to [`MOST_RANK`](Self::MOST_RANK).
    pub rank: usize,
    /// `[rank, in]`.
    pub a: Vec<f32>,
    /// `[rows, rank]`, with the adapter's own factor multiplied in.
    pub b: Vec<f32>,
}

impl Update {
    /// The highest rank.
    pub const MOST_RANK: usize = blueshift_formats::adapter::MOST_RANK;
}

/// A sequence's choice of adapter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adapted {
    /// What it was loaded as. Numbers are handed out from zero, like those of pages.
    pub number: u32,
    /// Multiplies all its changes.
    pub scale: f32,
}

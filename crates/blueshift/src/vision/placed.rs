//! A picture among some tokens, and the positions that it gives to them and to those after it.

use std::{ops::Range, sync::Arc};

use crate::{cache::Stamp, picture::Fitted};

#[derive(Clone)]
pub struct Placed {
    pub pixels: Arc<Fitted>,
    /// The indices of its tokens, which go row by row.
    pub tokens: Range<usize>,
    /// How many make a row.
    across: usize,
    /// That of its first token, on every axis.
    position: usize,
}

impl Placed {
    /// A picture whose tokens have `side` pixels along their side, and begin at `start`, after the `earlier` ones.
    pub fn new(pixels: Arc<Fitted>, side: usize, start: usize, earlier: &[Self]) -> Self {
        let [across, down] = pixels.size.map(|pixels| pixels / side);
        Self { pixels, tokens: start..start + across * down, across, position: position(earlier, start)[0] as usize }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { start: self.tokens.start, digest: self.pixels.digest }
    }
}

/// The time, height and width of the token at `index`, for M-RoPE. A picture is one moment, and text goes on from the
/// highest position in it.
pub fn position(pictures: &[Placed], index: usize) -> [u32; 3] {
    let begun = &pictures[..pictures.partition_point(|picture| picture.tokens.start <= index)];
    let Some(Placed { tokens, across, position, .. }) = begun.last() else { return [index as u32; 3] };
    let offsets = match index.checked_sub(tokens.end) {
        Some(after) => [(tokens.len() / across).max(*across) + after; 3],
        None => [0, (index - tokens.start) / across, (index - tokens.start) % across],
    };
    offsets.map(|offset| (position + offset) as u32)
}

//! How each weight format unpacks, with one row of weights in each band. `blueshift_formats::DType` draws the layouts.

#![allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "the names are GGUF's")]

mod floats;
mod large;
mod small;

use blueshift_formats::{DType, fields::IQ4_LEVELS};

pub use self::{floats::*, large::*, small::*};
use super::groups::Grouping;
use crate::simd::{Bands, Simd, unroll};

/// The index of a zero in [`Simd::shuffle`].
const O: u8 = 0x80;

/// Stored weights, of which each band sees those of one row.
#[derive(Clone, Copy)]
pub struct Cursor<S> {
    pub simd: S,
    rows: Bands,
    len: usize,
}

impl<S: Simd> Cursor<S> {
    /// # Safety
    /// While the cursor is in use, the `len` bytes at `offset` from each row's address must be readable.
    #[inline(always)]
    pub unsafe fn new(simd: S, mut rows: Bands, offset: usize, len: usize) -> Self {
        unroll!(for band in 0..S::BANDS => rows[band] = simd.anchor(rows[band].wrapping_add(offset)));
        Self { simd, rows, len }
    }

    /// 16 bytes of each row.
    #[inline(always)]
    fn at(self, offset: usize) -> S::Ints {
        assert!(offset + 16 <= self.len);
        // SAFETY: the bytes are among those that `new` was promised.
        unsafe { self.simd.gather(self.rows, offset) }
    }
}

/// A format of floats, whose products are computed in f32.
pub trait FloatFormat {
    const DTYPE: DType;

    /// Weights `8·index..8·index + 8` of a span of 32.
    fn unpack<S: Simd>(weights: Cursor<S>, index: usize) -> [S::Floats; 2];

    /// The same weights of four sets of rows, a column in each vector. Band `b` of `sets[i]` goes to lane `4b + i`.
    #[inline(always)]
    fn columns<S: Simd>(sets: [Cursor<S>; 4], index: usize) -> [S::Floats; 8] {
        let s = sets[0].simd;
        let (mut quads, mut columns) = ([[s.splat_int(0); 4]; 2], [s.splat(0.0); 8]);
        unroll!(for set in 0..4 => {
            let [first, later] = Self::unpack(sets[set], index);
            (quads[0][set], quads[1][set]) = (s.bits(first), s.bits(later));
        });
        let quads = [s.transpose(quads[0]), s.transpose(quads[1])];
        unroll!(for col in 0..8 => columns[col] = s.with_bits(quads[col / 4][col % 4]));
        columns
    }
}

/// A format whose weights are `scale · q − offset`, with a scale and an offset for each group.
///
/// It is read a *span* of whole blocks at a time, and a span is unpacked in pieces.
pub trait BlockFormat {
    const DTYPE: DType;
    /// The size of a group and the range of `q`.
    type Groups: Grouping;
    const GROUP_LEN: usize = Self::Groups::LEN;
    const SPAN_LEN: usize = Self::DTYPE.block_len();
    /// The same format with spans of one block, for the end of a row.
    type Single: BlockFormat;

    const PIECES: usize = Self::SPAN_LEN.div_ceil(128);
    const PIECE_LEN: usize = Self::SPAN_LEN / Self::PIECES;
    /// Groups in a piece.
    const GROUPS: usize = Self::PIECE_LEN / Self::GROUP_LEN;

    fn unpack<S: Simd>(span: Cursor<S>, piece: usize) -> Piece<S>;
}

/// Up to 128 weights of each row. What a format leaves unused is zero.
#[derive(Clone, Copy)]
pub struct Piece<S: Simd> {
    /// The values of `q`, 16 at a time.
    pub runs: [S::Ints; 8],
    /// For four groups at a time.
    pub scales: [S::Floats; 2],
    pub offsets: [S::Floats; 2],
}

impl<S: Simd> Piece<S> {
    #[inline(always)]
    pub fn zero(s: S) -> Self {
        Self { runs: [s.splat_int(0); 8], scales: [s.splat(0.0); 2], offsets: [s.splat(0.0); 2] }
    }

    /// Makes the weights of four groups `scale · (q − zero)`.
    #[inline(always)]
    fn centre(&mut self, s: S, quad: usize, scales: S::Floats, zero: u8) {
        (self.scales[quad], self.offsets[quad]) = (scales, s.mul(scales, s.splat(zero.into())));
    }
}

/// The low and the high half of each byte.
#[inline(always)]
fn nibbles<S: Simd>(s: S, bytes: S::Ints) -> [S::Ints; 2] {
    [s.and(bytes, s.splat_byte(15)), s.and(s.shift_right(bytes, 4), s.splat_byte(15))]
}

/// The levels that the low and the high half of each byte stand for.
#[inline(always)]
fn levels<S: Simd>(s: S, table: [u8; 16], bytes: S::Ints) -> [S::Ints; 2] {
    let [low, high] = nibbles(s, bytes);
    [s.pick(s.constant(table), low), s.pick(s.constant(table), high)]
}

/// Whole signed bytes, counted from −128.
#[inline(always)]
fn unsigned<S: Simd>(s: S, bytes: S::Ints) -> S::Ints {
    s.xor(bytes, s.splat_byte(0x80))
}

const UNSIGNED_IQ4_LEVELS: [u8; 16] = counted_from(128, IQ4_LEVELS);

/// Adds `zero` to each level.
const fn counted_from(zero: u8, levels: [i8; 16]) -> [u8; 16] {
    let (mut table, mut i) = ([0; 16], 0);
    while i < 16 {
        table[i] = zero.wrapping_add_signed(levels[i]);
        i += 1;
    }
    table
}

//! How each weight format unpacks, with one row of weights in each band. `blueshift_formats::DType` draws the layouts.

#![allow(non_camel_case_types, reason = "the names are GGUF's")]

use std::marker::PhantomData;

use blueshift_formats::DType;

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

/// A format of plain floats.
pub trait FloatFormat {
    const DTYPE: DType;

    /// Weights `8·index..8·index + 8`.
    fn unpack<S: Simd>(weights: Cursor<S>, index: usize) -> [S::Floats; 2];
}

/// A format whose weights are `scale · q − offset`, with a scale and an offset for each group.
///
/// It is read a *span* of whole blocks at a time, and a span is unpacked in pieces.
pub trait BlockFormat {
    const DTYPE: DType;
    /// Weights in a group: 16 or 32.
    const GROUP_LEN: usize;
    /// The largest `q`. None is negative.
    const LARGEST: usize;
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
}

/// A format with blocks of 32 weights `d · (q − ZERO)`, each of which starts with its `d`.
pub trait SmallFormat {
    const DTYPE: DType;
    /// Half way through the range of `q`.
    const ZERO: u8;

    /// The values of `q` in the block at `start`, whose first bytes are `head`.
    fn runs<S: Simd>(span: Cursor<S>, start: usize, head: S::Ints) -> [S::Ints; 2];
}

/// Up to four small blocks, whose scales are converted together.
pub struct Small<F, const BLOCKS: usize = 4>(PhantomData<F>);

impl<F: SmallFormat, const BLOCKS: usize> BlockFormat for Small<F, BLOCKS> {
    const DTYPE: DType = F::DTYPE;
    const GROUP_LEN: usize = 32;
    const LARGEST: usize = 2 * F::ZERO as usize - 1;
    const SPAN_LEN: usize = 32 * BLOCKS;
    type Single = Small<F, 1>;

    #[inline(always)]
    fn unpack<S: Simd>(span: Cursor<S>, _: usize) -> Piece<S> {
        let s = span.simd;
        let (mut piece, mut heads) = (Piece::zero(s), [s.splat_int(0); 4]);
        unroll!(for block in 0..BLOCKS => {
            let start = block * F::DTYPE.block_bytes();
            heads[block] = span.at(start);
            [piece.runs[2 * block], piece.runs[2 * block + 1]] = F::runs(span, start, heads[block]);
        });
        let halves = s.shuffle(s.transpose(heads)[0], [0, 1, 4, 5, 8, 9, 12, 13, O, O, O, O, O, O, O, O]);
        piece.scales[0] = s.convert_halves(halves);
        piece.offsets[0] = s.mul(piece.scales[0], s.splat(F::ZERO.into()));
        piece
    }
}

pub struct F32;

impl FloatFormat for F32 {
    const DTYPE: DType = DType::F32;

    #[inline(always)]
    fn unpack<S: Simd>(weights: Cursor<S>, index: usize) -> [S::Floats; 2] {
        [weights.simd.with_bits(weights.at(32 * index)), weights.simd.with_bits(weights.at(32 * index + 16))]
    }
}

pub struct F16;

impl FloatFormat for F16 {
    const DTYPE: DType = DType::F16;

    #[inline(always)]
    fn unpack<S: Simd>(weights: Cursor<S>, index: usize) -> [S::Floats; 2] {
        let (s, halves) = (weights.simd, weights.at(16 * index));
        let later = s.shuffle(halves, [8, 9, 10, 11, 12, 13, 14, 15, O, O, O, O, O, O, O, O]);
        [s.convert_halves(halves), s.convert_halves(later)]
    }
}

pub struct BF16;

impl FloatFormat for BF16 {
    const DTYPE: DType = DType::BF16;

    #[inline(always)]
    fn unpack<S: Simd>(weights: Cursor<S>, index: usize) -> [S::Floats; 2] {
        let (s, [first, later]) = (weights.simd, weights.simd.raise_halves(weights.at(16 * index)));
        [s.with_bits(first), s.with_bits(later)]
    }
}

pub struct Q8_0;

impl SmallFormat for Q8_0 {
    const DTYPE: DType = DType::Q8_0;
    const ZERO: u8 = 128;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        let (s, sign) = (span.simd, span.simd.splat_byte(0x80));
        [s.xor(span.at(start + 2), sign), s.xor(span.at(start + 18), sign)]
    }
}

pub struct Q4_0;

impl SmallFormat for Q4_0 {
    const DTYPE: DType = DType::Q4_0;
    const ZERO: u8 = 8;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        nibbles(span.simd, span.at(start + 2))
    }
}

pub struct Q5_0;

impl SmallFormat for Q5_0 {
    const DTYPE: DType = DType::Q5_0;
    const ZERO: u8 = 16;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, head: S::Ints) -> [S::Ints; 2] {
        const FIFTH_BITS: [[u8; 16]; 2] =
            [[2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3], [4, 4, 4, 4, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 5, 5]];
        let s = span.simd;
        let own_bit = s.constant([1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
        let mut runs = nibbles(s, span.at(start + 6));
        unroll!(for i in 0..2 => {
            runs[i] = s.add_where(runs[i], s.splat_byte(16), s.shuffle(head, FIFTH_BITS[i]), own_bit);
        });
        runs
    }
}

pub struct Q4_K;

impl BlockFormat for Q4_K {
    const DTYPE: DType = DType::Q4_K;
    const GROUP_LEN: usize = 32;
    const LARGEST: usize = 15;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, head) = (block.simd, block.at(0));
        // Each lane gets the three bytes that hold the scales and minimums of groups `i` and `i + 4`.
        let packed = s.shuffle(head, [4, 8, 12, O, 5, 9, 13, O, 6, 10, 14, O, 7, 11, 15, O]);
        let (scales, minimums) = if index == 0 {
            (field(s, packed, 0, 63), field(s, packed, 8, 63))
        } else {
            (
                s.or(field(s, packed, 16, 15), field(s, packed, 2, 48)),
                s.or(s.shift_right(packed, 20), field(s, packed, 10, 48)),
            )
        };
        let (mut piece, factors) = (Piece::zero(s), s.convert_halves(head));
        piece.scales[0] = s.mul(s.convert(scales), s.spread(factors, 0));
        piece.offsets[0] = s.mul(s.convert(minimums), s.spread(factors, 1));
        unroll!(for i in 0..4 => {
            let run = i / 2 * 4 + i % 2;
            [piece.runs[run], piece.runs[run + 2]] = nibbles(s, block.at(16 + 64 * index + 16 * i));
        });
        piece
    }
}

pub struct Q6_K;

impl BlockFormat for Q6_K {
    const DTYPE: DType = DType::Q6_K;
    const GROUP_LEN: usize = 16;
    const LARGEST: usize = 63;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (block.simd, Piece::zero(block.simd));
        let d = s.convert_halves(s.shuffle(block.at(194), [14, 15, 14, 15, 14, 15, 14, 15, O, O, O, O, O, O, O, O]));
        // A scale goes to the top of its lane, to keep its sign, which makes it 2²⁴ times too large.
        let d = s.mul(d, s.splat(1.0 / (1 << 24) as f32));
        unroll!(for i in 0..2 => {
            let at = (8 * index + 4 * i) as u8;
            let scales = s.shuffle(block.at(192), [O, O, O, at, O, O, O, at + 1, O, O, O, at + 2, O, O, O, at + 3]);
            piece.scales[i] = s.mul(s.convert(scales), d);
            piece.offsets[i] = s.mul(piece.scales[i], s.splat(32.0));
        });
        unroll!(for run in 0..8 => {
            let low = nibbles(s, block.at(64 * index + 16 * (run % 4)))[run / 4];
            let (pairs, bit) = (block.at(128 + 32 * index + 16 * (run % 2)), run as i32 / 2 * 2);
            let high = if bit < 4 { s.shift_left(pairs, 4 - bit) } else { s.shift_right(pairs, bit - 4) };
            piece.runs[run] = s.or(low, s.and(high, s.splat_byte(48)));
        });
        piece
    }
}

/// The low and the high half of each byte.
#[inline(always)]
fn nibbles<S: Simd>(s: S, bytes: S::Ints) -> [S::Ints; 2] {
    [s.and(bytes, s.splat_byte(15)), s.and(s.shift_right(bytes, 4), s.splat_byte(15))]
}

/// `lanes >> shift & mask`.
#[inline(always)]
fn field<S: Simd>(s: S, lanes: S::Ints, shift: i32, mask: i32) -> S::Ints {
    s.and(s.shift_right(lanes, shift), s.splat_int(mask))
}

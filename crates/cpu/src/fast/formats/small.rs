//! Formats with blocks of 32 weights.

use std::marker::PhantomData;

use blueshift_formats::{DType, fields::MXFP4_LEVELS};

use super::{BlockFormat, Cursor, O, Piece, UNSIGNED_IQ4_LEVELS, counted_from, levels, nibbles, unsigned};
use crate::{
    fast::groups::{Grouping, Groups},
    simd::{Simd, unroll},
};

/// How the first four bytes of a block turn its `q` into weights.
pub enum Head {
    /// `d · (q − zero)`.
    Scale { zero: u8 },
    /// `d · q + m`.
    ScaleAndMinimum,
    /// `2^(e − 128) · (q − zero)`.
    Exponent { zero: u8 },
}

/// A format whose block is one group.
pub trait SmallFormat {
    const DTYPE: DType;
    const HEAD: Head;
    type Groups: Grouping;

    /// The values of `q` in the block at `start`, whose first bytes are `head`.
    fn runs<S: Simd>(span: Cursor<S>, start: usize, head: S::Ints) -> [S::Ints; 2];
}

/// Up to four small blocks, whose scales are converted together.
pub struct Small<F, const BLOCKS: usize = 4>(PhantomData<F>);

impl<F: SmallFormat, const BLOCKS: usize> BlockFormat for Small<F, BLOCKS> {
    const DTYPE: DType = F::DTYPE;
    const SPAN_LEN: usize = 32 * BLOCKS;
    type Groups = F::Groups;
    type Single = Small<F, 1>;

    #[inline(always)]
    fn unpack<S: Simd>(span: Cursor<S>, _: usize) -> Piece<S> {
        let s = span.simd;
        let (mut piece, mut heads) = (Piece::zero(s), [s.splat_int(0); 4]);
        unroll!(for block in 0..BLOCKS => {
            let start = block * const { F::DTYPE.block_bytes() };
            heads[block] = span.at(start);
            [piece.runs[2 * block], piece.runs[2 * block + 1]] = F::runs(span, start, heads[block]);
        });
        let heads = s.transpose(heads)[0];
        match F::HEAD {
            Head::Scale { zero } => piece.centre(s, 0, halves(s, heads, 0), zero),
            Head::ScaleAndMinimum => {
                piece.scales[0] = halves(s, heads, 0);
                piece.offsets[0] = s.sub(s.splat(0.0), halves(s, heads, 2));
            }
            // The smallest scale, 2⁻¹²⁸, becomes zero. Blocks of zeros have it, and subnormal numbers are slow.
            Head::Exponent { zero } => {
                let doubled = s.with_bits(s.shift_left(s.and(heads, s.splat_int(255)), 23));
                piece.centre(s, 0, s.mul(doubled, s.splat(0.5)), zero);
            }
        }
        piece
    }
}

/// Converts the f16 at byte `at` of each lane.
#[inline(always)]
fn halves<S: Simd>(s: S, lanes: S::Ints, at: u8) -> S::Floats {
    let indices = [at, at + 1, at + 4, at + 5, at + 8, at + 9, at + 12, at + 13, O, O, O, O, O, O, O, O];
    s.convert_halves(s.shuffle(lanes, indices))
}

/// Nibbles, with the fifth bits that are at byte `at` of `head`.
#[inline(always)]
fn five_bits<S: Simd>(s: S, bytes: S::Ints, head: S::Ints, at: u8) -> [S::Ints; 2] {
    let own_bit = s.constant([1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
    let mut runs = nibbles(s, bytes);
    unroll!(for i in 0..2 => {
        let (a, b) = (at + 2 * i as u8, at + 2 * i as u8 + 1);
        let flags = s.shuffle(head, [a, a, a, a, a, a, a, a, b, b, b, b, b, b, b, b]);
        runs[i] = s.add_where(runs[i], s.splat_byte(16), flags, own_bit);
    });
    runs
}

pub struct Q8_0;

impl SmallFormat for Q8_0 {
    const DTYPE: DType = DType::Q8_0;
    const HEAD: Head = Head::Scale { zero: 128 };
    type Groups = Groups<32, 8>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        [unsigned(span.simd, span.at(start + 2)), unsigned(span.simd, span.at(start + 18))]
    }
}

pub struct Q4_0;

impl SmallFormat for Q4_0 {
    const DTYPE: DType = DType::Q4_0;
    const HEAD: Head = Head::Scale { zero: 8 };
    type Groups = Groups<32, 4>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        nibbles(span.simd, span.at(start + 2))
    }
}

pub struct Q4_1;

impl SmallFormat for Q4_1 {
    const DTYPE: DType = DType::Q4_1;
    const HEAD: Head = Head::ScaleAndMinimum;
    type Groups = Groups<32, 4>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        nibbles(span.simd, span.at(start + 4))
    }
}

pub struct Q5_0;

impl SmallFormat for Q5_0 {
    const DTYPE: DType = DType::Q5_0;
    const HEAD: Head = Head::Scale { zero: 16 };
    type Groups = Groups<32, 5>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, head: S::Ints) -> [S::Ints; 2] {
        five_bits(span.simd, span.at(start + 6), head, 2)
    }
}

pub struct Q5_1;

impl SmallFormat for Q5_1 {
    const DTYPE: DType = DType::Q5_1;
    const HEAD: Head = Head::ScaleAndMinimum;
    type Groups = Groups<32, 5>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, head: S::Ints) -> [S::Ints; 2] {
        five_bits(span.simd, span.at(start + 8), head, 4)
    }
}

pub struct IQ4_NL;

impl SmallFormat for IQ4_NL {
    const DTYPE: DType = DType::IQ4_NL;
    const HEAD: Head = Head::Scale { zero: 128 };
    type Groups = Groups<32, 8>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        levels(span.simd, UNSIGNED_IQ4_LEVELS, span.at(start + 2))
    }
}

pub struct MXFP4;

impl SmallFormat for MXFP4 {
    const DTYPE: DType = DType::MXFP4;
    const HEAD: Head = Head::Exponent { zero: 12 };
    type Groups = Groups<32, 5>;

    #[inline(always)]
    fn runs<S: Simd>(span: Cursor<S>, start: usize, _: S::Ints) -> [S::Ints; 2] {
        levels(span.simd, const { counted_from(12, MXFP4_LEVELS) }, span.at(start + 1))
    }
}

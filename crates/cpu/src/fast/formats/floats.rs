//! Formats of floats.

use blueshift_formats::DType;

use super::{Cursor, FloatFormat, O};
use crate::simd::{Simd, unroll};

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
        eight_halves(weights.simd, weights.at(16 * index))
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

    /// Transposes pairs of weights before it widens them, which takes a third of the shuffles.
    #[inline(always)]
    fn columns<S: Simd>([a, b, c, d]: [Cursor<S>; 4], index: usize) -> [S::Floats; 8] {
        let (s, at) = (a.simd, 16 * index);
        let (pairs, mut columns) = (s.transpose([a.at(at), b.at(at), c.at(at), d.at(at)]), [s.splat(0.0); 8]);
        unroll!(for pair in 0..4 => {
            columns[2 * pair] = s.with_bits(s.shift_left(pairs[pair], 16));
            columns[2 * pair + 1] = s.with_bits(s.and(pairs[pair], s.splat_int(-1 << 16)));
        });
        columns
    }
}

pub struct FP8;

impl FloatFormat for FP8 {
    const DTYPE: DType = DType::FP8;

    /// The bits of an E4M3 number make an f16 that is 256 times too small.
    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> [S::Floats; 2] {
        let (s, at) = (block.simd, index as u8 % 2 * 8);
        let both = |bits: u32| s.splat_int((bits << 16 | bits) as i32);
        let indices = [O, at, O, at + 1, O, at + 2, O, at + 3, O, at + 4, O, at + 5, O, at + 6, O, at + 7];
        let bytes = s.shuffle(block.at(4 + index / 2 * 16), indices);
        let magnitudes = s.and(s.shift_right(bytes, 1), both(0x3f80));
        // Only NaN, which has all bits set, carries into the top of the exponent.
        let carries = s.and(s.add_ints(magnitudes, both(0x0080)), both(0x4000));
        let [first, later] = eight_halves(s, s.or(s.or(magnitudes, carries), s.and(bytes, both(0x8000))));
        let scale = s.mul(s.spread(s.with_bits(block.at(0)), 0), s.splat(256.0));
        [s.mul(first, scale), s.mul(later, scale)]
    }
}

#[inline(always)]
fn eight_halves<S: Simd>(s: S, halves: S::Ints) -> [S::Floats; 2] {
    let later = s.shuffle(halves, [8, 9, 10, 11, 12, 13, 14, 15, O, O, O, O, O, O, O, O]);
    [s.convert_halves(halves), s.convert_halves(later)]
}

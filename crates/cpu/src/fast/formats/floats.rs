//! Formats of floats.

use blueshift_formats::DType;

use super::{Cursor, FloatFormat, O};
use crate::simd::Simd;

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

//! Seeded numbers and tensors, for the self-check and the tests.
//!
//! `tools/seeded.py` makes the very same bytes. So that it can, every float here comes from integers by single
//! correctly rounded operations, and no draw depends on an earlier one.

use half::{bf16, f16};

use crate::{DType, Tensor};

/// SplitMix64 (Steele, Lea and Flood, 2014).
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// A stream that depends only on `seed`.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// A stream seeded with the FNV-1a hash of `name`.
    pub fn named(name: &str) -> Self {
        Self(
            name.bytes()
                .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
        )
    }

    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// An integer in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    /// A number in `0.0..1.0`.
    pub fn uniform(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / (1 << 24) as f32
    }

    /// A roughly normal number, with mean 0 and deviation 1: the sum of four uniform ones.
    pub fn normal(&mut self) -> f32 {
        let bits = self.bits();
        let sum: u64 = [0, 16, 32, 48].iter().map(|shift| bits >> shift & 0xffff).sum();
        (sum as f32 - 131_070.0) / 37_837.0
    }

    /// `len` draws of [`normal`](Self::normal).
    pub fn normals(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.normal()).collect()
    }

    /// `len` stored weights of about the given deviation. Only float types can have a mean.
    pub fn weights(&mut self, dtype: DType, len: usize, mean: f32, deviation: f32) -> Vec<u8> {
        assert!(len.is_multiple_of(dtype.block_len()), "{len} weights are no whole number of {dtype} blocks");
        let mut bytes = vec![0; dtype.bytes(len)];
        for block in bytes.chunks_exact_mut(dtype.block_bytes()) {
            match scales(dtype) {
                [] => encode(dtype, self.normal() * deviation + mean, block),
                _ => self.block(dtype, deviation, block),
            }
        }
        bytes
    }

    /// Random bytes but for the scales, which share a sign, and a factor from 0.5 to 1.5.
    fn block(&mut self, dtype: DType, deviation: f32, block: &mut [u8]) {
        let sign = if self.bits() & 1 == 0 { 1.0 } else { -1.0 };
        let factor = sign * (self.uniform() + 0.5);
        for chunk in block.chunks_mut(8) {
            chunk.copy_from_slice(&self.bits().to_le_bytes()[..chunk.len()]);
        }
        if dtype == DType::FP8 {
            // NaN becomes the largest number.
            block.iter_mut().for_each(|byte| *byte -= u8::from(*byte & 127 == 127));
        }
        for &(offset, spread) in scales(dtype) {
            let (scale, field) = (factor * (deviation / spread), &mut block[offset..]);
            match dtype {
                DType::MXFP4 => field[0] = ((scale.to_bits() >> 23) + 1) as u8,
                DType::FP8 | DType::Q8_K => encode(DType::F32, scale, &mut field[..4]),
                _ => encode(DType::F16, scale, &mut field[..2]),
            }
        }
    }
}

/// Where a block's scales lie, and what the deviation of the weights is divided by to give each. A second scale is that
/// of the minimums, and centres the weights on zero.
fn scales(dtype: DType) -> &'static [(usize, f32)] {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => &[],
        DType::FP8 => &[(0, 107.0)],
        DType::Q8_0 | DType::Q8_K => &[(0, 74.0)],
        DType::Q4_0 => &[(0, 4.6)],
        DType::Q4_1 => &[(0, 4.6), (2, -0.613)],
        DType::Q5_0 => &[(0, 9.2)],
        DType::Q5_1 => &[(0, 9.2), (2, -0.594)],
        DType::IQ4_NL => &[(0, 67.4)],
        DType::MXFP4 => &[(0, 4.3)],
        DType::Q2_K => &[(80, 13.9), (82, 9.25)],
        DType::Q3_K => &[(108, 43.3)],
        DType::Q4_K => &[(0, 258.0), (2, 34.4)],
        DType::Q5_K => &[(0, 527.0), (2, 34.0)],
        DType::Q6_K => &[(208, 1367.0)],
        DType::IQ4_XS => &[(0, 1246.0)],
    }
}

fn encode(dtype: DType, value: f32, into: &mut [u8]) {
    match dtype {
        DType::F16 => into.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
        DType::BF16 => into.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
        _ => into.copy_from_slice(&value.to_le_bytes()),
    }
}

/// A matrix whose values are about `1 / sqrt(cols)`, so that it keeps the size of what it multiplies.
///
/// Blocks use every bit pattern, and scales of varied size and sign. Padding is as random as the weights.
pub fn random_tensor(dtype: DType, [rows, cols]: [usize; 2], seed: u64) -> Tensor {
    let len = rows * cols.next_multiple_of(dtype.block_len());
    let bytes = Rng::new(seed).weights(dtype, len, 0.0, 1.0 / (cols as f32).sqrt());
    Tensor::from_bytes(dtype, &[rows, cols], bytes)
}

//! Internal to Blueshift: weight types and their scalar definitions, against which every kernel is tested.
//!
//! A *block* is the unit of storage. All fields are little-endian, and `d`, `m` and `dmin` are f16 unless marked.
//!
//! ```text
//! Blocks of 32
//! FP8      d, f32 | 32 × E4M3                                            d·q
//! Q8_0     d | 32 × i8                                                   d·q
//! Q4_0     d | 32 nibbles                                                d·(q − 8)
//! Q4_1     d | m | 32 nibbles                                            d·q + m
//! Q5_0     d | 32 fifth bits | 32 nibbles                                d·(q − 16)
//! Q5_1     d | m | 32 fifth bits | 32 nibbles                            d·q + m
//! IQ4_NL   d | 32 nibbles                                                d·level[q]
//! MXFP4    e, u8 | 32 nibbles                                            2^(e − 128)·level[q]
//!
//! Blocks of 256
//! Q2_K     16 × (4-bit scale, 4-bit min) | 256 pairs | d | dmin          d·scale·q − dmin·min
//! Q3_K     256 third bits | 256 pairs | 16 × 6-bit scale | d             d·(scale − 32)·(q − 4)
//! Q4_K     d | dmin | 8 × (6-bit scale, 6-bit min) | 256 nibbles         d·scale·q − dmin·min
//! Q5_K     the same, with 256 fifth bits before the nibbles              d·scale·q − dmin·min
//! Q6_K     256 nibbles | 256 high pairs | 16 × i8 | d                    d·scale·(q − 32)
//! Q8_K     d, f32 | 256 × i8 | 16 sums, unused                           d·q
//! IQ4_XS   d | 8 × 6-bit scale | 256 nibbles                             d·(scale − 32)·level[q]
//! ```
//!
//! All but FP8 are GGUF's. FP8 is how the engine holds 8-bit floats whose scales a checkpoint keeps in another tensor.
//!
//! Each *row*, a run along a tensor's last axis, starts a new block. Its last block may be partly *padding*, which
//! decodes to finite numbers of no meaning, and so must be left out or meet zeros.

mod decode;
mod encode;
pub mod fields;

use std::fmt;

pub use decode::e4m3;
pub use encode::{Unfit, widen};

/// How the elements of a tensor are stored.
#[allow(non_camel_case_types, missing_docs, reason = "the names are the usual ones, and the module describes each")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    F32,
    F16,
    BF16,
    FP8,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    IQ4_NL,
    MXFP4,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    Q8_K,
    IQ4_XS,
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 18] = {
        use DType::*;
        [F32, F16, BF16, FP8, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL, MXFP4, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K, IQ4_XS]
    };

    /// The weights and the bytes in one block.
    const fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::BF16 => (1, 2),
            Self::FP8 => (32, 36),
            Self::Q8_0 => (32, 34),
            Self::Q4_0 | Self::IQ4_NL => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::MXFP4 => (32, 17),
            Self::Q2_K => (256, 84),
            Self::Q3_K => (256, 110),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
            Self::Q8_K => (256, 292),
            Self::IQ4_XS => (256, 136),
        }
    }

    /// Weights in one block.
    pub const fn block_len(self) -> usize {
        self.block().0
    }

    /// Bytes in one block.
    pub const fn block_bytes(self) -> usize {
        self.block().1
    }

    /// Whether a row is under 512 columns and ends in a partial block. Only very small models have such rows, and
    /// rounding their inputs to int8 moves the logits by 3 to 8%. So kernels keep more of them, which costs little there.
    pub const fn is_narrow_and_padded(self, cols: usize) -> bool {
        cols < 512 && !cols.is_multiple_of(self.block_len())
    }

    /// Whether weights are small integers that share scales.
    pub const fn is_quantized(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::BF16 | Self::FP8)
    }

    /// The bytes that one row of `len` weights takes, with its padding.
    pub const fn bytes(self, len: usize) -> usize {
        len.div_ceil(self.block_len()) * self.block_bytes()
    }

    /// The bytes that a tensor of this shape takes, or `u64::MAX` if that is more.
    pub fn tensor_bytes(self, shape: &[usize]) -> u64 {
        let (cols, outer) = shape.split_last().unwrap_or((&1, &[]));
        let factors = [cols.div_ceil(self.block_len()), self.block_bytes()];
        outer.iter().chain(&factors).fold(1, |bytes, &factor| bytes.saturating_mul(factor as u64))
    }

    /// Decodes one row.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        assert_eq!(bytes.len(), self.bytes(out.len()));
        let decode_block = decode::decoder(self);
        for (block, out) in bytes.chunks_exact(self.block_bytes()).zip(out.chunks_mut(self.block_len())) {
            decode_block(block, out);
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

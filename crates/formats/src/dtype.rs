//! Weight types and their scalar definitions, against which every kernel is tested.
//!
//! A *block* is the unit of storage. All fields are little-endian, and scales `d` and `dmin` are f16.
//!
//! ```text
//! Q8_0   32 weights   d | 32 × i8                                      d·q
//! Q4_0   32           d | 16 bytes of nibbles                          d·(q − 8)
//! Q5_0   32           d | 32 fifth bits | 16 bytes of nibbles          d·(q − 16)
//! Q4_K  256           d | dmin | 8 × (6-bit scale, 6-bit min) | 128    d·scale·q − dmin·min
//! Q6_K  256           128 low nibbles | 64 high pairs | 16 × i8 | d    d·scale·(q − 32)
//! ```

use std::fmt;

use half::{bf16, f16};

/// How the elements of a tensor are stored.
#[allow(non_camel_case_types, missing_docs, reason = "the names are GGUF's, and the module describes each")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q5_0,
    Q4_K,
    Q6_K,
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 8] =
        [Self::F32, Self::F16, Self::BF16, Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4_K, Self::Q6_K];

    /// Weights in one block.
    pub const fn block_len(self) -> usize {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => 1,
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 => 32,
            Self::Q4_K | Self::Q6_K => 256,
        }
    }

    /// Bytes in one block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q5_0 => 22,
            Self::Q4_K => 144,
            Self::Q6_K => 210,
        }
    }

    /// Whether weights are small integers that share scales.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// The bytes that `len` weights take, where `len` is a whole number of blocks.
    pub const fn bytes(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }

    /// Decodes whole blocks.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        assert_eq!(bytes.len(), self.bytes(out.len()));
        let decode_block: fn(&[u8], &mut [f32]) = match self {
            Self::F32 => |b, out| out[0] = f32::from_le_bytes([b[0], b[1], b[2], b[3]]),
            Self::F16 => |b, out| out[0] = half_at(b, 0),
            Self::BF16 => |b, out| out[0] = bf16::from_le_bytes([b[0], b[1]]).to_f32(),
            Self::Q8_0 => |b, out| fill(out, |i| half_at(b, 0) * f32::from(b[2 + i] as i8)),
            Self::Q4_0 => |b, out| fill(out, |i| half_at(b, 0) * (f32::from(nibble(&b[2..], 16, i)) - 8.0)),
            Self::Q5_0 => |b, out| {
                let fifth = |i: usize| (b[2 + i / 8] >> (i % 8)) & 1;
                fill(out, |i| half_at(b, 0) * (f32::from(nibble(&b[6..], 16, i) | fifth(i) << 4) - 16.0));
            },
            Self::Q4_K => decode_q4_k,
            Self::Q6_K => decode_q6_k,
        };
        for (block, out) in bytes.chunks_exact(self.block_bytes()).zip(out.chunks_exact_mut(self.block_len())) {
            decode_block(block, out);
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The 6-bit scale and minimum of one of the eight groups of a Q4_K block, from its 12 packed bytes.
#[inline]
pub fn q4_k_scale_and_min(packed: &[u8], group: usize) -> (u8, u8) {
    if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        (packed[group + 4] & 15 | packed[group - 4] >> 6 << 4, packed[group + 4] >> 4 | packed[group] >> 6 << 4)
    }
}

fn decode_q4_k(block: &[u8], out: &mut [f32]) {
    let (d, dmin) = (half_at(block, 0), half_at(block, 2));
    fill(out, |i| {
        let (scale, min) = q4_k_scale_and_min(&block[4..16], i / 32);
        d * f32::from(scale) * f32::from(nibble(&block[16..], 32, i)) - dmin * f32::from(min)
    });
}

fn decode_q6_k(block: &[u8], out: &mut [f32]) {
    let d = half_at(block, 208);
    fill(out, |i| {
        let high = (block[128 + i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2)) & 3;
        d * f32::from(block[192 + i / 16] as i8) * (f32::from(nibble(block, 64, i) | high << 4) - 32.0)
    });
}

/// Nibble `i`, where each `run` bytes hold `run` weights in their low halves and the next `run` in their high halves.
fn nibble(bytes: &[u8], run: usize, i: usize) -> u8 {
    (bytes[i / (2 * run) * run + i % run] >> (i / run % 2 * 4)) & 15
}

fn half_at(bytes: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([bytes[offset], bytes[offset + 1]]).to_f32()
}

fn fill(out: &mut [f32], weight: impl Fn(usize) -> f32) {
    for (i, out) in out.iter_mut().enumerate() {
        *out = weight(i);
    }
}

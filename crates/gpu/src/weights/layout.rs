//! How a row of weights is laid out on the device.
//!
//! GGUF blocks are unaligned, and scatter a run of weights over the block. On upload their bits are rearranged, without
//! any change of value, so that a *group* of 32 adjacent weights is a few aligned loads, and adjacent threads that take
//! adjacent groups read adjacent memory. A row is a series of planes, each with one item for every group:
//!
//! ```text
//!         quads of 16 bytes     words of bits         own bits         a word for 8 groups
//! F32     8 × 4 floats
//! F16     4 × 8 floats
//! FP8     2 × 16 floats                               d, f32
//! Q8_0    2 × 16 bytes                                d
//! Q4_0    32 nibbles                                  d                                       also IQ4_NL
//! Q4_1    32 nibbles                                  d, m
//! Q5_0    32 nibbles            32 × 1                d
//! Q5_1    32 nibbles            32 × 1                d, m
//! MXFP4   32 nibbles                                  scale, bf16
//! Q2_K                          2 × 16 × 2            two scale | min  d, dmin
//! Q3_K                          2 × 16 × 2, 32 × 1    two scales       d
//! Q4_K    32 nibbles                                  scale, min       d, dmin
//! Q5_K    32 nibbles            32 × 1                scale, min       d, dmin
//! Q6_K    32 nibbles            2 × 16 × 2            two scales       d
//! Q8_K    2 × 16 bytes                                                 d, f32
//! IQ4_XS  32 nibbles                                  scale, twice     d
//! ```
//!
//! Byte `i` of the nibbles has weight `i` below weight `16 + i`. In a word of bits, byte `b` has those of the weights
//! `b`, `4 + b`, `8 + b` and so on, from the lowest bit up. So a shift and a mask give four adjacent weights as bytes.
//! A row has whole groups: floats are padded with zeros, and a partial block loses the groups that are all padding.
//! Kernels take the activations beyond a row's end as zeros.

use std::ops::Range;

use blueshift_formats::{
    DType,
    fields::{IQ4_LEVELS, iq4_xs_scale, mxfp4_scale, q3_k_scale, q4_k_scale_and_min},
};
use half::{bf16, f16};
use minijinja::{Value, context};

/// Weights in a group.
pub const GROUP: usize = 32;

/// The planes of a row of one type and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub dtype: DType,
    pub groups: usize,
    /// Planes of quads.
    pub quads: usize,
    /// Planes of words: two for pairs of bits, and then one for single bits.
    bit_words: usize,
    own_bytes: usize,
}

impl Layout {
    pub fn new(dtype: DType, cols: usize) -> Self {
        let (quads, bit_words, own_bytes) = match dtype {
            DType::F32 => (8, 0, 0),
            DType::F16 | DType::BF16 => (4, 0, 0),
            DType::FP8 => (2, 0, 4),
            DType::Q8_0 => (2, 0, 2),
            DType::Q4_0 | DType::IQ4_NL | DType::MXFP4 | DType::Q4_K | DType::IQ4_XS => (1, 0, 2),
            DType::Q4_1 => (1, 0, 4),
            DType::Q5_0 | DType::Q5_K => (1, 1, 2),
            DType::Q5_1 => (1, 1, 4),
            DType::Q2_K => (0, 2, 2),
            DType::Q3_K => (0, 3, 2),
            DType::Q6_K => (1, 2, 2),
            DType::Q8_K => (2, 0, 0),
        };
        Self { dtype, groups: cols.div_ceil(GROUP), quads, bit_words, own_bytes }
    }

    /// Where the planes of bits, of own bits and of common words start, and where they end, in words.
    fn offsets(&self) -> [usize; 4] {
        let bits = self.groups * self.quads * 4;
        let own = bits + self.groups * self.bit_words;
        let common = own + (self.groups * self.own_bytes).div_ceil(4);
        [bits, own, common, common + if self.dtype.block_len() > GROUP { self.groups.div_ceil(8) } else { 0 }]
    }

    /// The size of a row: whole 32-byte sectors, which is what a GPU's caches fetch.
    pub fn row_bytes(&self) -> usize {
        (self.offsets()[3] * 4).next_multiple_of(32)
    }

    /// What `formats.wgsl` needs to know.
    pub fn params(&self) -> Value {
        let [bits_at, own_at, common_at, end] = self.offsets();
        let levels = matches!(self.dtype, DType::IQ4_NL | DType::IQ4_XS).then(|| IQ4_LEVELS.map(|q| q as u8).to_vec());
        context! {
            dtype => self.dtype.to_string(), quantized => self.dtype.is_quantized(), groups => self.groups,
            quads => self.quads, bit_words => self.bit_words, own_bytes => self.own_bytes, levels,
            bits_at, own_at, common_at, has_common => end > common_at,
            row_quads => self.row_bytes() / 16,
        }
    }

    /// A bound on the magnitude of a stored row's weights, which is exact for plain floats. Of blocks it reads only
    /// the common scales, so it does not depend on the padding, and holds for that too.
    pub fn peak(&self, stored: &[u8]) -> f32 {
        // Without their signs, the bits of floats are in the order of their magnitudes.
        let magnitude = |field: &[u8]| u16::from_le_bytes([field[0], field[1]]) & 0x7fff;
        let halves = || stored.chunks_exact(2).map(magnitude).fold(0, u16::max);
        let blocks = || stored.chunks_exact(self.dtype.block_bytes());
        let scale =
            |at: usize| f16::from_bits(blocks().map(|block| magnitude(&block[at..])).fold(0, u16::max)).to_f32();
        let float = |step| f32::from_bits(stored.chunks_exact(step).map(|w| word(w) & 0x7fff_ffff).fold(0, u32::max));
        match self.dtype {
            DType::F32 => float(4),
            DType::F16 => f16::from_bits(halves()).to_f32(),
            DType::BF16 => bf16::from_bits(halves()).to_f32(),
            DType::FP8 => float(self.dtype.block_bytes()) * 448.0,
            DType::Q8_0 | DType::IQ4_NL => scale(0) * 128.0,
            DType::Q4_0 => scale(0) * 8.0,
            DType::Q4_1 => scale(0) * 15.0 + scale(2),
            DType::Q5_0 => scale(0) * 16.0,
            DType::Q5_1 => scale(0) * 31.0 + scale(2),
            DType::MXFP4 => mxfp4_scale(blocks().map(|block| block[0]).fold(0, u8::max)) * 16.0,
            DType::Q2_K => scale(80) * 15.0 * 3.0 + scale(82) * 15.0,
            DType::Q3_K => scale(108) * 32.0 * 4.0,
            DType::Q4_K => scale(0) * 63.0 * 15.0 + scale(2) * 63.0,
            DType::Q5_K => scale(0) * 63.0 * 31.0 + scale(2) * 63.0,
            DType::Q6_K => scale(208) * 128.0 * 32.0,
            DType::Q8_K => float(self.dtype.block_bytes()) * 128.0,
            DType::IQ4_XS => scale(0) * 32.0 * 128.0,
        }
    }

    /// Rearranges one stored row into `out`, which is zeroed.
    pub fn repack(&self, stored: &[u8], out: &mut [u8]) {
        let [bits, own, common, _] = self.offsets().map(|words| words * 4);
        let mut row = Planes { out, groups: self.groups, bits, own, common };
        let blocks = stored.chunks_exact(self.dtype.block_bytes()).enumerate();
        match self.dtype {
            DType::F32 | DType::F16 | DType::BF16 => {
                for (group, floats) in stored.chunks(self.quads * 16).enumerate() {
                    row.quads(group, floats);
                }
            }
            DType::Q8_0 | DType::Q4_0 | DType::IQ4_NL => blocks.for_each(|(group, block)| {
                let quants = row.head::<2>(group, block);
                row.quads(group, quants);
            }),
            DType::FP8 | DType::Q4_1 => blocks.for_each(|(group, block)| {
                let quants = row.head::<4>(group, block);
                row.quads(group, quants);
            }),
            DType::Q5_0 | DType::Q5_1 => blocks.for_each(|(group, block)| {
                let rest = if self.own_bytes == 2 { row.head::<2>(group, block) } else { row.head::<4>(group, block) };
                let spread = |j: usize| (((word(rest) >> (4 * j) & 15) * 0x0020_4081) & 0x0101_0101) << j;
                row.bits(group, 0, (0..8).map(spread).sum());
                row.quads(group, &rest[4..]);
            }),
            DType::MXFP4 => blocks.for_each(|(group, block)| {
                let [_, _, upper @ ..] = mxfp4_scale(block[0]).to_le_bytes();
                row.own(group, upper);
                row.quads(group, &block[1..]);
            }),
            DType::Q2_K => row.large(blocks, 80..84, |row, group, block, g| {
                row.head::<2>(group, &block[2 * g..]);
                row.pairs(group, &block[16..], g);
            }),
            DType::Q3_K => row.large(blocks, 108..110, |row, group, block, g| {
                row.own(group, [q3_k_scale(block, 2 * g) as u8, q3_k_scale(block, 2 * g + 1) as u8]);
                row.pairs(group, &block[32..], g);
                row.bits(group, 2, single_bits(block, g));
            }),
            DType::Q4_K => row.large(blocks, 0..4, |row, group, block, g| {
                row.own::<2>(group, q4_k_scale_and_min(block, g).into());
                row.quads(group, &nibbles(&block[16 + g / 2 * 32..], g % 2));
            }),
            DType::Q5_K => row.large(blocks, 0..4, |row, group, block, g| {
                row.own::<2>(group, q4_k_scale_and_min(block, g).into());
                row.quads(group, &nibbles(&block[48 + g / 2 * 32..], g % 2));
                row.bits(group, 0, single_bits(&block[16..], g));
            }),
            DType::Q6_K => row.large(blocks, 208..210, |row, group, block, g| {
                row.head::<2>(group, &block[192 + 2 * g..]);
                row.quads(group, &nibbles(&block[g / 4 * 64 + g % 2 * 32..], g / 2 % 2));
                row.pairs(group, &block[128..], g);
            }),
            DType::Q8_K => row.large(blocks, 0..4, |row, group, block, g| row.quads(group, &block[4 + 32 * g..][..32])),
            DType::IQ4_XS => row.large(blocks, 0..2, |row, group, block, g| {
                row.own(group, [iq4_xs_scale(block, g) as u8; 2]);
                row.quads(group, &block[8 + 16 * g..][..16]);
            }),
        }
    }
}

/// A row being written, with the starts of its planes in bytes.
struct Planes<'a> {
    out: &'a mut [u8],
    groups: usize,
    bits: usize,
    own: usize,
    common: usize,
}

impl Planes<'_> {
    #[inline]
    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.out[at..][..bytes.len()].copy_from_slice(bytes);
    }

    #[inline]
    fn quads(&mut self, group: usize, bytes: &[u8]) {
        let (quads, rest) = bytes.as_chunks::<16>();
        for (plane, quad) in quads.iter().enumerate() {
            self.put((plane * self.groups + group) * 16, quad);
        }
        if !rest.is_empty() {
            self.put((quads.len() * self.groups + group) * 16, rest);
        }
    }

    #[inline]
    fn bits(&mut self, group: usize, plane: usize, bits: u32) {
        self.put(self.bits + (plane * self.groups + group) * 4, &bits.to_le_bytes());
    }

    /// Takes group `g` of the 256 pairs of bits that start `bytes`.
    #[inline]
    fn pairs(&mut self, group: usize, bytes: &[u8], g: usize) {
        for half in 0..2 {
            let pairs = &bytes[g / 4 * 32 + half * 16..];
            let gather = |j: usize| (word(&pairs[4 * j..]) >> (g % 4 * 2) & 0x0303_0303) << (2 * j);
            self.bits(group, half, (0..4).map(gather).sum());
        }
    }

    #[inline]
    fn own<const BYTES: usize>(&mut self, group: usize, bits: [u8; BYTES]) {
        self.put(self.own + group * BYTES, &bits);
    }

    /// Takes the first bytes as the group's own bits, and gives the rest.
    #[inline]
    fn head<'a, const BYTES: usize>(&mut self, group: usize, bytes: &'a [u8]) -> &'a [u8] {
        self.own::<BYTES>(group, bytes.as_chunks().0[0]);
        &bytes[BYTES..]
    }

    /// Takes the `common` bytes of each block of 256, and calls `each` with every group's number in the row, its
    /// block, and its number in that.
    #[inline]
    fn large<'a>(
        &mut self,
        blocks: impl Iterator<Item = (usize, &'a [u8])>,
        common: Range<usize>,
        each: impl Fn(&mut Self, usize, &[u8], usize),
    ) {
        for (index, block) in blocks {
            self.put(self.common + index * 4, &block[common.clone()]);
            (0..(self.groups - index * 8).min(8)).for_each(|g| each(self, index * 8 + g, block, g));
        }
    }
}

/// Bit `bit` of each of 32 bytes.
#[inline]
fn single_bits(bytes: &[u8], bit: usize) -> u32 {
    (0..8).map(|j| (word(&bytes[4 * j..]) >> bit & 0x0101_0101) << j).sum()
}

#[inline]
fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// Packs the low (0) or high (1) halves of 32 bytes into 16.
#[inline]
fn nibbles(bytes: &[u8], which: usize) -> [u8; 16] {
    const LOW: u128 = u128::from_ne_bytes([15; 16]);
    let half = |i: usize| u128::from_le_bytes(bytes.as_chunks().0[i]) >> (4 * which) & LOW;
    (half(0) | half(1) << 4).to_le_bytes()
}

//! How a row of weights is laid out on the device.
//!
//! GGUF blocks are unaligned, and scatter a run of weights over the block. On upload their bits are rearranged, without
//! any change of value, so that a *group* of 32 adjacent weights is a few aligned loads, and adjacent threads that take
//! adjacent groups read adjacent memory. A row is a series of planes, each with one item for every group:
//!
//! ```text
//!         quads of 16 bytes     words of high bits    own 16 bits      a word for 8 groups
//! F32     8 × 4 floats
//! F16     4 × 8 floats
//! Q8_0    2 × 16 bytes                                d
//! Q4_0    32 nibbles                                  d
//! Q5_0    32 nibbles            32 × 1                d
//! Q4_K    32 nibbles                                  scale, min       d, dmin
//! Q6_K    32 nibbles            2 × 16 × 2            two scales       d
//! ```
//!
//! Byte `i` of the nibbles has weight `i` below weight `16 + i`. In a word of high bits, byte `b` has those of the weights
//! `b`, `4 + b`, `8 + b` and so on, from the lowest bit up. So a shift and a mask give four adjacent weights as bytes.
//! Rows of floats are padded with zeros to whole groups.

use blueshift_formats::{DType, q4_k_scale_and_min};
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
    high_words: usize,
}

impl Layout {
    pub fn new(dtype: DType, cols: usize) -> Self {
        let (quads, high_words) = match dtype {
            DType::F32 => (8, 0),
            DType::F16 | DType::BF16 => (4, 0),
            DType::Q8_0 => (2, 0),
            DType::Q4_0 | DType::Q4_K => (1, 0),
            DType::Q5_0 => (1, 1),
            DType::Q6_K => (1, 2),
        };
        Self { dtype, groups: cols.div_ceil(GROUP), quads, high_words }
    }

    /// Where the planes of high bits, of own bits and of common words start, and where they end, in words.
    fn offsets(&self) -> [usize; 4] {
        let high = self.groups * self.quads * 4;
        let own = high + self.groups * self.high_words;
        let common = own + if self.dtype.is_quantized() { self.groups.div_ceil(2) } else { 0 };
        [high, own, common, common + if self.dtype.block_len() > GROUP { self.groups / 8 } else { 0 }]
    }

    /// The size of a row: whole 32-byte sectors, which is what a GPU's caches fetch.
    pub fn row_bytes(&self) -> usize {
        (self.offsets()[3] * 4).next_multiple_of(32)
    }

    /// What `formats.wgsl` needs to know.
    pub fn params(&self) -> Value {
        let [high_at, own_at, common_at, end] = self.offsets();
        context! {
            dtype => self.dtype.to_string(), quantized => self.dtype.is_quantized(), groups => self.groups,
            quads => self.quads, high_words => self.high_words, high_at, own_at, common_at, has_common => end > common_at,
            row_quads => self.row_bytes() / 16,
        }
    }

    /// A bound on the magnitude of a stored row's weights, which is exact for floats.
    pub fn peak(&self, stored: &[u8]) -> f32 {
        // Without their signs, the bits of floats are in the order of their magnitudes.
        let magnitude = |field: &[u8]| u16::from_le_bytes([field[0], field[1]]) & 0x7fff;
        let halves = || stored.chunks_exact(2).map(magnitude).fold(0, u16::max);
        let scale = |at: usize| {
            let scales = stored.chunks_exact(self.dtype.block_bytes()).map(|block| magnitude(&block[at..]));
            f16::from_bits(scales.fold(0, u16::max)).to_f32()
        };
        match self.dtype {
            DType::F32 => f32::from_bits(stored.chunks_exact(4).map(|w| word(w) & 0x7fff_ffff).fold(0, u32::max)),
            DType::F16 => f16::from_bits(halves()).to_f32(),
            DType::BF16 => bf16::from_bits(halves()).to_f32(),
            DType::Q8_0 => scale(0) * 128.0,
            DType::Q4_0 => scale(0) * 8.0,
            DType::Q5_0 => scale(0) * 16.0,
            DType::Q4_K => scale(0) * 63.0 * 15.0 + scale(2) * 63.0,
            DType::Q6_K => scale(208) * 128.0 * 32.0,
        }
    }

    /// Rearranges one stored row into `out`, which is zeroed.
    pub fn repack(&self, stored: &[u8], out: &mut [u8]) {
        let [high, own, common, _] = self.offsets().map(|words| words * 4);
        let mut row = Planes { out, groups: self.groups, high, own, common };
        let blocks = stored.chunks_exact(self.dtype.block_bytes()).enumerate();
        match self.dtype {
            DType::F32 | DType::F16 | DType::BF16 => {
                for (group, floats) in stored.chunks(self.quads * 16).enumerate() {
                    row.quads(group, floats);
                }
            }
            DType::Q8_0 | DType::Q4_0 => blocks.for_each(|(group, block)| {
                row.own(group, [block[0], block[1]]);
                row.quads(group, &block[2..]);
            }),
            DType::Q5_0 => blocks.for_each(|(group, block)| {
                let spread = |j: usize| (((word(&block[2..]) >> (4 * j) & 15) * 0x0020_4081) & 0x0101_0101) << j;
                row.own(group, [block[0], block[1]]);
                row.high(group, 0, (0..8).map(spread).sum());
                row.quads(group, &block[6..]);
            }),
            DType::Q4_K => blocks.for_each(|(index, block)| {
                row.common(index, &block[..4]);
                for g in 0..8 {
                    row.own(index * 8 + g, q4_k_scale_and_min(&block[4..16], g).into());
                    row.quads(index * 8 + g, &nibbles(&block[16 + g / 2 * 32..], g % 2));
                }
            }),
            DType::Q6_K => blocks.for_each(|(index, block)| {
                row.common(index, &block[208..]);
                for g in 0..8 {
                    row.own(index * 8 + g, [block[192 + 2 * g], block[193 + 2 * g]]);
                    row.quads(index * 8 + g, &nibbles(&block[g / 4 * 64 + g % 2 * 32..], g / 2 % 2));
                    for half in 0..2 {
                        let pairs = &block[128 + g / 4 * 32 + half * 16..];
                        let gather = |j: usize| (word(&pairs[4 * j..]) >> (g % 4 * 2) & 0x0303_0303) << (2 * j);
                        row.high(index * 8 + g, half, (0..4).map(gather).sum());
                    }
                }
            }),
        }
    }
}

/// A row being written, with the starts of its planes in bytes.
struct Planes<'a> {
    out: &'a mut [u8],
    groups: usize,
    high: usize,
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
    fn high(&mut self, group: usize, plane: usize, bits: u32) {
        self.put(self.high + (plane * self.groups + group) * 4, &bits.to_le_bytes());
    }

    #[inline]
    fn own(&mut self, group: usize, bits: [u8; 2]) {
        self.put(self.own + group * 2, &bits);
    }

    #[inline]
    fn common(&mut self, block: usize, bytes: &[u8]) {
        self.put(self.common + block * 4, bytes);
    }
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

//! Formats with blocks of 256 weights, which are unpacked in two pieces.

use blueshift_formats::DType;
use bytemuck::cast;

use super::{BlockFormat, Cursor, O, Piece, UNSIGNED_IQ4_LEVELS, levels, nibbles, unsigned};
use crate::{
    fast::groups::Groups,
    simd::{Simd, unroll},
};

pub struct Q2_K;

impl BlockFormat for Q2_K {
    const DTYPE: DType = DType::Q2_K;
    type Groups = Groups<16, 3>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (block.simd, Piece::zero(block.simd));
        let factors = s.convert_halves(s.shuffle(block.at(68), [12, 13, 14, 15, O, O, O, O, O, O, O, O, O, O, O, O]));
        unroll!(for quad in 0..2 => {
            let packed = four_bytes(s, block.at(0), 8 * index + 4 * quad);
            piece.scales[quad] = s.mul(s.convert(field(s, packed, 0, 15)), s.spread(factors, 0));
            piece.offsets[quad] = s.mul(s.convert(s.shift_right(packed, 4)), s.spread(factors, 1));
        });
        unroll!(for run in 0..8 => piece.runs[run] = pairs(block, 16 + 32 * index, run, 0));
        piece
    }
}

pub struct Q3_K;

impl BlockFormat for Q3_K {
    const DTYPE: DType = DType::Q3_K;
    type Groups = Groups<16, 3>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece, tail) = (block.simd, Piece::zero(block.simd), block.at(94));
        let (d, highs) = (last_half(s, tail), four_bytes(s, tail, 10));
        unroll!(for quad in 0..2 => {
            let low = field(s, four_bytes(s, tail, 2 + 4 * quad), 4 * index as i32, 15);
            let scales = s.or(low, moved(s, highs, 4 * index + 2 * quad, 4, 3));
            piece.centre(s, quad, s.mul(s.sub(s.convert(scales), s.splat(32.0)), d), 4);
        });
        unroll!(for run in 0..8 => {
            piece.runs[run] = s.or(pairs(block, 32 + 32 * index, run, 0), top_bits(block, 0, index, run, 2));
        });
        piece
    }
}

pub struct Q4_K;

impl BlockFormat for Q4_K {
    const DTYPE: DType = DType::Q4_K;
    type Groups = Groups<32, 4>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        nibbles_with_minimums(block, 16, index)
    }
}

pub struct Q5_K;

impl BlockFormat for Q5_K {
    const DTYPE: DType = DType::Q5_K;
    type Groups = Groups<32, 5>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (block.simd, nibbles_with_minimums(block, 48, index));
        unroll!(for run in 0..8 => piece.runs[run] = s.or(piece.runs[run], top_bits(block, 16, index, run, 4)));
        piece
    }
}

pub struct Q6_K;

impl BlockFormat for Q6_K {
    const DTYPE: DType = DType::Q6_K;
    type Groups = Groups<16, 6>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (block.simd, Piece::zero(block.simd));
        // A scale goes to the top of its lane, to keep its sign, which makes it 2²⁴ times too large.
        let d = s.mul(last_half(s, block.at(194)), s.splat(1.0 / (1 << 24) as f32));
        unroll!(for quad in 0..2 => {
            let at = (8 * index + 4 * quad) as u8;
            let scales = s.shuffle(block.at(192), [O, O, O, at, O, O, O, at + 1, O, O, O, at + 2, O, O, O, at + 3]);
            piece.centre(s, quad, s.mul(s.convert(scales), d), 32);
        });
        unroll!(for run in 0..8 => {
            let low = nibbles(s, block.at(64 * index + 16 * (run % 4)))[run / 4];
            piece.runs[run] = s.or(low, pairs(block, 128 + 32 * index, run, 4));
        });
        piece
    }
}

pub struct Q8_K;

impl BlockFormat for Q8_K {
    const DTYPE: DType = DType::Q8_K;
    type Groups = Groups<32, 8>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (block.simd, Piece::zero(block.simd));
        piece.centre(s, 0, s.spread(s.with_bits(block.at(0)), 0), 128);
        unroll!(for run in 0..8 => piece.runs[run] = unsigned(s, block.at(4 + 128 * index + 16 * run)));
        piece
    }
}

pub struct IQ4_XS;

impl BlockFormat for IQ4_XS {
    const DTYPE: DType = DType::IQ4_XS;
    type Groups = Groups<32, 8>;
    type Single = Self;

    #[inline(always)]
    fn unpack<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece, head) = (block.simd, Piece::zero(block.simd), block.at(0));
        // Lanes cannot shift by different amounts, so a scale's bits are masked where they lie, and scaled as floats.
        let (low, high) = (4 + 2 * index as u8, 2 + index as u8);
        let lows = s.shuffle(head, [low, O, O, O, low, O, O, O, low + 1, O, O, O, low + 1, O, O, O]);
        let highs = s.shuffle(head, [high, O, O, O, high, O, O, O, high, O, O, O, high, O, O, O]);
        let mut scales = s.splat(-32.0);
        unroll!(for part in 0..2 => {
            let (bytes, masks, factors): (_, [u32; 4], [f32; 4]) = match part {
                0 => (lows, [0x0f, 0xf0, 0x0f, 0xf0], [1.0, 0.0625, 1.0, 0.0625]),
                _ => (highs, [0x03, 0x0c, 0x30, 0xc0], [16.0, 4.0, 1.0, 0.25]),
            };
            let bits = s.convert(s.and(bytes, s.constant(cast(masks))));
            scales = s.mul_add(bits, s.with_bits(s.constant(cast(factors))), scales);
        });
        piece.centre(s, 0, s.mul(scales, s.spread(s.convert_halves(head), 0)), 128);
        unroll!(for group in 0..4 => {
            let bytes = block.at(8 + 64 * index + 16 * group);
            [piece.runs[2 * group], piece.runs[2 * group + 1]] = levels(s, UNSIGNED_IQ4_LEVELS, bytes);
        });
        piece
    }
}

/// A piece of Q4_K, or of Q5_K without its fifth bits. The nibbles are at `start`.
#[inline(always)]
fn nibbles_with_minimums<S: Simd>(block: Cursor<S>, start: usize, index: usize) -> Piece<S> {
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
        [piece.runs[run], piece.runs[run + 2]] = nibbles(s, block.at(start + 64 * index + 16 * i));
    });
    piece
}

/// A run of two bits from the 32 bytes at `start`, moved to bit `to`.
#[inline(always)]
fn pairs<S: Simd>(block: Cursor<S>, start: usize, run: usize, to: usize) -> S::Ints {
    moved(block.simd, block.at(start + 16 * (run % 2)), run / 2 * 2, to, 3)
}

/// A run of single bits from the 32 bytes at `start`, which serve both pieces, moved to bit `to`.
#[inline(always)]
fn top_bits<S: Simd>(block: Cursor<S>, start: usize, piece: usize, run: usize, to: usize) -> S::Ints {
    moved(block.simd, block.at(start + 16 * (run % 2)), 4 * piece + run / 2, to, 1)
}

/// `(byte >> from & mask) << to` of each byte.
#[inline(always)]
fn moved<S: Simd>(s: S, bytes: S::Ints, from: usize, to: usize, mask: u8) -> S::Ints {
    let left = to as i32 - from as i32;
    s.and(if left > 0 { s.shift_left(bytes, left) } else { s.shift_right(bytes, -left) }, s.splat_byte(mask << to))
}

/// `lanes >> shift & mask`.
#[inline(always)]
fn field<S: Simd>(s: S, lanes: S::Ints, shift: i32, mask: i32) -> S::Ints {
    s.and(s.shift_right(lanes, shift), s.splat_int(mask))
}

/// The bytes from `at` on, one in each lane.
#[inline(always)]
fn four_bytes<S: Simd>(s: S, bytes: S::Ints, at: usize) -> S::Ints {
    let at = at as u8;
    s.shuffle(bytes, [at, O, O, O, at + 1, O, O, O, at + 2, O, O, O, at + 3, O, O, O])
}

/// The f16 that ends `bytes`, in every lane.
#[inline(always)]
fn last_half<S: Simd>(s: S, bytes: S::Ints) -> S::Floats {
    s.convert_halves(s.shuffle(bytes, [14, 15, 14, 15, 14, 15, 14, 15, O, O, O, O, O, O, O, O]))
}

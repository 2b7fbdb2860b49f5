//! Products with block formats: integer dot products within each group of weights, and f32 from there on.
//!
//! With weights `scale · q − offset` and inputs `step · x`, a group gives `scale · step · Σ q·x − offset · Σ step·x`.
//! A tile holds, for each group, pairs of vectors: the bytes of `q` four columns at a time, the scales, and the negated
//! offsets.

use std::{marker::PhantomData, ops::Range};

use super::{
    formats::{BlockFormat, Cursor, Piece},
    input::{self, Tokens},
    product::{BandRows, Method, prefetch},
};
use crate::{
    memory::LINE_BYTES,
    simd::{Simd, unroll},
};

const TILE_TOKENS: usize = 4;

pub struct Blocks<F>(PhantomData<F>);

/// A running `Σ q·x` that widens its sums before they can overflow.
#[derive(Clone, Copy)]
struct Dot<S: Simd> {
    wide: S::Ints,
    partial: S::Ints,
}

impl<F: BlockFormat> Blocks<F> {
    const BLOCK_LEN: usize = F::DTYPE.block_len();
    const BLOCK_BYTES: usize = F::DTYPE.block_bytes();
    /// Pairs of vectors that a group takes in a tile.
    const GROUP_PAIRS: usize = F::GROUP_LEN / 4 + 2;
    /// How many calls of [`Simd::dot`] a 16-bit sum is sure to survive.
    const NARROW_DEPTH: usize = i16::MAX as usize / (2 * F::LARGEST * input::LARGEST);

    /// Whole bytes overflow a 16-bit sum at once. They are made signed, and their signs moved to the input.
    const fn signed<S: Simd>() -> bool {
        S::NARROW_SUMS && Self::NARROW_DEPTH == 0
    }

    #[inline(always)]
    fn piece<S: Simd>(block: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (block.simd, F::unpack(block, index));
        if Self::signed::<S>() {
            unroll!(for run in 0..F::PIECE_LEN / 16 => piece.runs[run] = s.xor(piece.runs[run], s.splat_byte(0x80)));
            unroll!(for i in 0..2 => piece.offsets[i] = s.mul_add(piece.scales[i], s.splat(-128.0), piece.offsets[i]));
        }
        piece
    }

    /// Adds the products of round `round` of `rounds`. After the last, the total is in `dot.wide`.
    #[inline(always)]
    fn accumulate<S: Simd>(s: S, dot: &mut Dot<S>, q: S::Ints, x: S::Ints, round: usize, rounds: usize) {
        let [q, x] = if Self::signed::<S>() { s.move_signs(q, x) } else { [q, x] };
        dot.partial = s.pin(s.dot(dot.partial, q, x));
        if round + 1 == rounds || S::NARROW_SUMS && (round + 1).is_multiple_of(Self::NARROW_DEPTH.max(1)) {
            *dot = Dot { wide: s.add_ints(dot.wide, s.widen(dot.partial)), partial: s.splat_int(0) };
        }
    }

    #[inline(always)]
    fn multiply_tokens<S: Simd, const TOKENS: usize>(
        s: S,
        tile: &[f32],
        cols: &Range<usize>,
        input: &Tokens,
        first: usize,
        sums: &mut [f32],
    ) {
        assert!(cols.end <= input.cols);
        let (x, layout) = input.quantized(first, TOKENS);
        let (x, stride) = (x.as_ptr(), layout.stride());
        let (steps, x_sums) = (layout.scales(F::GROUP_LEN), layout.sums(F::GROUP_LEN));
        let (sums, mut totals) = (&mut sums[..TOKENS * 2 * S::LANES], [[s.splat(0.0); 2]; TOKENS]);
        let groups = cols.start / F::GROUP_LEN..cols.end / F::GROUP_LEN;
        for (group, tile) in groups.zip(tile.chunks_exact(Self::GROUP_PAIRS * 2 * S::LANES)) {
            // SAFETY: callers name a token and a place that are within the rows, since the group is within the columns.
            let word = |token: usize, at: usize| unsafe { x.add(token * stride + at).cast::<i32>().read() };
            let vector = |pair: usize, half: usize| &tile[(2 * pair + half) * S::LANES..];
            let mut dots = [[Dot { wide: s.splat_int(0), partial: s.splat_int(0) }; 2]; TOKENS];
            unroll!(for quad in 0..F::GROUP_LEN / 4 => {
                let q = [s.bits(s.read(vector(quad, 0))), s.bits(s.read(vector(quad, 1)))];
                unroll!(for token in 0..TOKENS => {
                    let x = s.splat_int(word(token, group * F::GROUP_LEN + 4 * quad));
                    unroll!(for half in 0..2 => {
                        Self::accumulate(s, &mut dots[token][half], q[half], x, quad, F::GROUP_LEN / 4);
                    });
                });
            });
            unroll!(for token in 0..TOKENS => unroll!(for half in 0..2 => {
                let step = s.with_bits(s.splat_int(word(token, steps + 4 * group)));
                let x_sum = s.with_bits(s.splat_int(word(token, x_sums + 4 * group)));
                let scaled = s.mul(s.convert(dots[token][half].wide), s.read(vector(F::GROUP_LEN / 4, half)));
                let total = s.mul_add(s.read(vector(F::GROUP_LEN / 4 + 1, half)), x_sum, totals[token][half]);
                totals[token][half] = s.mul_add(scaled, step, total);
            }));
        }
        unroll!(for token in 0..TOKENS => unroll!(for half in 0..2 => {
            let sums = &mut sums[(2 * token + half) * S::LANES..];
            s.write(sums, s.add(s.read(sums), totals[token][half]));
        }));
    }
}

impl<F: BlockFormat> Method for Blocks<F> {
    const TILE_COLS: usize = 512;

    fn tile_tokens<S: Simd>() -> usize {
        TILE_TOKENS
    }

    #[inline(always)]
    fn dot<S: Simd>(s: S, rows: BandRows, input: &Tokens, ahead: *const u8) -> S::Floats {
        let blocks = input.cols / Self::BLOCK_LEN;
        let rows = rows.addresses(blocks * Self::BLOCK_BYTES);
        let (x, layout) = input.quantized(0, 1);
        let (x, steps, x_sums) = (x.as_ptr(), layout.scales(F::GROUP_LEN), layout.sums(F::GROUP_LEN));
        let (mut totals, mut offsets) = ([s.splat(0.0); 2], s.splat(0.0));
        for block in 0..blocks {
            // SAFETY: `addresses` checked the length of the rows.
            let cursor = unsafe { Cursor::new(s, rows, block * Self::BLOCK_BYTES, Self::BLOCK_BYTES) };
            unroll!(for index in 0..F::PIECES => {
                let number = block * F::PIECES + index;
                let (piece, mut scales) = (Self::piece(cursor, index), s.splat(0.0));
                unroll!(for group in 0..F::GROUPS => {
                    // A line or two at a time, so that the waits for memory overlap with the arithmetic.
                    let lines = (S::BANDS * Self::BLOCK_BYTES).div_ceil(LINE_BYTES);
                    let line = |group: usize| ((index * F::GROUPS + group) * lines).div_ceil(F::PIECES * F::GROUPS);
                    prefetch(s, ahead.wrapping_add(block * S::BANDS * Self::BLOCK_BYTES), line(group)..line(group + 1));

                    let (quad, first) = (group / 4, number * F::GROUPS + group / 4 * 4);
                    // SAFETY: the groups are within the columns, and so are their factors.
                    let (step, x_sum) =
                        unsafe { (factors::<S, F>(s, x.add(steps), first), factors::<S, F>(s, x.add(x_sums), first)) };
                    if group.is_multiple_of(4) {
                        offsets = s.mul_add(piece.offsets[quad], x_sum, offsets);
                        scales = s.with_bits(s.pin(s.bits(s.mul(piece.scales[quad], step))));
                    }
                    let mut dot = Dot { wide: s.splat_int(0), partial: s.splat_int(0) };
                    unroll!(for round in 0..F::GROUP_LEN / 16 => {
                        let run = group * F::GROUP_LEN / 16 + round;
                        // SAFETY: the run is within the columns.
                        let x = unsafe { s.broadcast(x.add(number * F::PIECE_LEN + 16 * run)) };
                        Self::accumulate(s, &mut dot, piece.runs[run], x, round, F::GROUP_LEN / 16);
                    });
                    let scale = s.spread(scales, group % 4);
                    totals[group % 2] = s.mul_add(s.convert(dot.wide), scale, totals[group % 2]);
                });
            });
        }
        s.sub(s.add(totals[0], totals[1]), offsets)
    }

    #[inline(always)]
    fn unpack<S: Simd>(s: S, rows: &[BandRows; 4], cols: Range<usize>, half: usize, tile: &mut [f32]) {
        let blocks = cols.start / Self::BLOCK_LEN..cols.end / Self::BLOCK_LEN;

        let piece_len = F::GROUPS * Self::GROUP_PAIRS * 2 * S::LANES;
        let tile = &mut tile[..blocks.len() * F::PIECES * piece_len];
        let mut sets = [Piece::zero(s); 4];
        for (block, tile) in blocks.zip(tile.chunks_exact_mut(F::PIECES * piece_len)) {
            unroll!(for index in 0..F::PIECES => {
                for (set, rows) in sets.iter_mut().zip(rows) {
                    let rows = rows.addresses((block + 1) * Self::BLOCK_BYTES);
                    // SAFETY: `addresses` checked the length of the rows.
                    let cursor = unsafe { Cursor::new(s, rows, block * Self::BLOCK_BYTES, Self::BLOCK_BYTES) };
                    *set = Self::piece(cursor, index);
                }
                let (tile, [a, b, c, d]) = (&mut tile[index * piece_len..], &sets);
                let place = |group: usize, pair: usize| ((group * Self::GROUP_PAIRS + pair) * 2 + half % 2) * S::LANES;
                for run in 0..F::PIECE_LEN / 16 {
                    let quads = s.transpose([a.runs[run], b.runs[run], c.runs[run], d.runs[run]]);
                    let (group, pair) = (16 * run / F::GROUP_LEN, 16 * run % F::GROUP_LEN / 4);
                    unroll!(for i in 0..4 => s.write(&mut tile[place(group, pair + i)..], s.with_bits(quads[i])));
                }
                unroll!(for quad in 0..F::GROUPS.div_ceil(4) => {
                    let scales = transpose(s, [a.scales[quad], b.scales[quad], c.scales[quad], d.scales[quad]]);
                    let offsets = transpose(s, [a.offsets[quad], b.offsets[quad], c.offsets[quad], d.offsets[quad]]);
                    for i in 0..F::GROUPS.min(4) {
                        let negated = s.xor(offsets[i], s.splat_int(i32::MIN));
                        s.write(&mut tile[place(4 * quad + i, F::GROUP_LEN / 4)..], s.with_bits(scales[i]));
                        s.write(&mut tile[place(4 * quad + i, F::GROUP_LEN / 4 + 1)..], s.with_bits(negated));
                    }
                });
            });
        }
    }

    #[inline(always)]
    fn multiply<S: Simd>(
        s: S,
        tile: &[f32],
        cols: Range<usize>,
        input: &Tokens,
        tokens: Range<usize>,
        sums: &mut [f32],
    ) {
        if tokens.len() == TILE_TOKENS {
            return Self::multiply_tokens::<S, TILE_TOKENS>(s, tile, &cols, input, tokens.start, sums);
        }
        for (token, sums) in tokens.zip(sums.chunks_exact_mut(2 * S::LANES)) {
            Self::multiply_tokens::<S, 1>(s, tile, &cols, input, token, sums);
        }
    }
}

/// In every band, the factors of the input for the groups of a piece from `first` on: four, or the only one.
///
/// # Safety
/// `factors` must point to the f32 of all groups.
#[inline(always)]
unsafe fn factors<S: Simd, F: BlockFormat>(s: S, factors: *const u8, first: usize) -> S::Floats {
    // SAFETY: the caller vouches for the pointer.
    unsafe {
        let first = factors.cast::<f32>().add(first);
        if F::GROUPS == 1 { s.splat(*first) } else { s.with_bits(s.broadcast(first.cast())) }
    }
}

#[inline(always)]
fn transpose<S: Simd>(s: S, [a, b, c, d]: [S::Floats; 4]) -> [S::Ints; 4] {
    s.transpose([s.bits(a), s.bits(b), s.bits(c), s.bits(d)])
}

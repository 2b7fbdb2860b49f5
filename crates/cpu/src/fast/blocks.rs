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

pub struct Blocks<F>(PhantomData<F>);

/// A running `Σ q·x` that widens its sums before they can overflow.
#[derive(Clone, Copy)]
struct Dot<S: Simd> {
    wide: S::Ints,
    partial: S::Ints,
}

impl<F: BlockFormat> Blocks<F> {
    const SPAN_BYTES: usize = F::DTYPE.bytes(F::SPAN_LEN);
    /// Whether a row may end within a span.
    const RAGGED: bool = F::SPAN_LEN > F::DTYPE.block_len();
    /// Pairs of vectors that a group takes in a tile.
    const GROUP_PAIRS: usize = F::GROUP_LEN / 4 + 2;
    /// How many calls of [`Simd::dot`] a 16-bit sum is sure to survive.
    const NARROW_DEPTH: usize = i16::MAX as usize / (2 * F::LARGEST * input::LARGEST);

    /// Whole bytes overflow a 16-bit sum at once. They are made signed, and their signs moved to the input.
    const fn signed<S: Simd>() -> bool {
        S::NARROW_SUMS && Self::NARROW_DEPTH == 0
    }

    #[inline(always)]
    fn piece<S: Simd>(span: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (span.simd, F::unpack(span, index));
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
    fn dot_spans<S: Simd>(s: S, rows: BandRows, cols: Range<usize>, input: &Tokens, ahead: *const u8) -> S::Floats {
        assert!(cols.end <= input.cols);
        let spans = cols.start / F::SPAN_LEN..cols.end / F::SPAN_LEN;
        let rows = rows.addresses(spans.end * Self::SPAN_BYTES);
        let (x, layout) = input.quantized(0, 1);
        let (x, steps, x_sums) = (x.as_ptr(), layout.scales(F::GROUP_LEN), layout.sums(F::GROUP_LEN));
        let (mut totals, mut offsets) = ([s.splat(0.0); 2], s.splat(0.0));
        for span in spans {
            // SAFETY: `addresses` checked the length of the rows.
            let cursor = unsafe { Cursor::new(s, rows, span * Self::SPAN_BYTES, Self::SPAN_BYTES) };
            let ahead = ahead.wrapping_add(span * S::BANDS * Self::SPAN_BYTES);
            unroll!(for index in 0..F::PIECES => {
                let (piece, mut scales) = (Self::piece(cursor, index), s.splat(0.0));
                unroll!(for group in 0..F::GROUPS => {
                    // A line or two at a time, so that the waits for memory overlap with the arithmetic.
                    let lines = (S::BANDS * Self::SPAN_BYTES).div_ceil(LINE_BYTES);
                    let line = |group: usize| ((index * F::GROUPS + group) * lines).div_ceil(F::PIECES * F::GROUPS);
                    prefetch(s, ahead, line(group)..line(group + 1));

                    let number = (span * F::PIECES + index) * F::GROUPS + group;
                    if group.is_multiple_of(4) {
                        // SAFETY: the group is within the columns. If fewer than four are left, other factors of
                        // the row follow, and meet zeros.
                        let (step, x_sum) = unsafe {
                            (s.broadcast(x.add(steps + 4 * number)), s.broadcast(x.add(x_sums + 4 * number)))
                        };
                        offsets = s.mul_add(piece.offsets[group / 4], s.with_bits(x_sum), offsets);
                        scales = s.with_bits(s.pin(s.bits(s.mul(piece.scales[group / 4], s.with_bits(step)))));
                    }
                    let mut dot = Dot { wide: s.splat_int(0), partial: s.splat_int(0) };
                    unroll!(for round in 0..F::GROUP_LEN / 16 => {
                        // SAFETY: the group is within the columns.
                        let x = unsafe { s.broadcast(x.add(number * F::GROUP_LEN + 16 * round)) };
                        let q = piece.runs[group * F::GROUP_LEN / 16 + round];
                        Self::accumulate(s, &mut dot, q, x, round, F::GROUP_LEN / 16);
                    });
                    totals[group % 2] = s.mul_add(s.convert(dot.wide), s.spread(scales, group % 4), totals[group % 2]);
                });
            });
        }
        s.sub(s.add(totals[0], totals[1]), offsets)
    }

    #[inline(always)]
    fn unpack_spans<S: Simd>(s: S, rows: &[BandRows; 4], cols: Range<usize>, half: usize, tile: &mut [f32]) {
        let spans = cols.start / F::SPAN_LEN..cols.end / F::SPAN_LEN;
        let piece_len = F::GROUPS * Self::GROUP_PAIRS * 2 * S::LANES;
        let tile = &mut tile[..spans.len() * F::PIECES * piece_len];
        let mut sets = [Piece::zero(s); 4];
        for (span, tile) in spans.zip(tile.chunks_exact_mut(F::PIECES * piece_len)) {
            unroll!(for index in 0..F::PIECES => {
                for (set, rows) in sets.iter_mut().zip(rows) {
                    let rows = rows.addresses((span + 1) * Self::SPAN_BYTES);
                    // SAFETY: `addresses` checked the length of the rows.
                    let cursor = unsafe { Cursor::new(s, rows, span * Self::SPAN_BYTES, Self::SPAN_BYTES) };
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
                let offset = s.read(vector(F::GROUP_LEN / 4 + 1, half));
                let total = s.mul_add(offset, x_sum, totals[token][half]);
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
        S::INT_TILE_TOKENS
    }

    #[inline(always)]
    fn dot<S: Simd>(s: S, rows: BandRows, input: &Tokens, ahead: *const u8) -> S::Floats {
        let whole = input.cols - input.cols % F::SPAN_LEN;
        let sums = Self::dot_spans(s, rows, 0..whole, input, ahead);
        if Self::RAGGED {
            s.add(sums, Blocks::<F::Single>::dot_spans(s, rows, whole..input.cols, input, ahead))
        } else {
            sums
        }
    }

    #[inline(always)]
    fn unpack<S: Simd>(s: S, rows: &[BandRows; 4], cols: Range<usize>, half: usize, tile: &mut [f32]) {
        let whole = cols.end - cols.end % F::SPAN_LEN;
        Self::unpack_spans(s, rows, cols.start..whole, half, tile);
        if Self::RAGGED {
            let rest = &mut tile[(whole - cols.start) / F::GROUP_LEN * Self::GROUP_PAIRS * 2 * S::LANES..];
            Blocks::<F::Single>::unpack_spans(s, rows, whole..cols.end, half, rest);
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
        if const { S::INT_TILE_TOKENS == 4 } && tokens.len() == 4 {
            return Self::multiply_tokens::<S, 4>(s, tile, &cols, input, tokens.start, sums);
        }
        for (token, sums) in tokens.zip(sums.chunks_exact_mut(2 * S::LANES)) {
            Self::multiply_tokens::<S, 1>(s, tile, &cols, input, token, sums);
        }
    }
}

#[inline(always)]
fn transpose<S: Simd>(s: S, [a, b, c, d]: [S::Floats; 4]) -> [S::Ints; 4] {
    s.transpose([s.bits(a), s.bits(b), s.bits(c), s.bits(d)])
}

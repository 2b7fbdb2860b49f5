//! Products with block formats: integer dot products within each group of weights, and f32 from there on.
//!
//! With weights `scale · q − offset` and inputs `step · x`, a group gives `scale · step · Σ q·x − offset · Σ step·x`.
//! A tile holds, for each group, pairs of vectors: the bytes of `q` four columns at a time, the scales, and the negated
//! offsets.

use std::{marker::PhantomData, ops::Range};

use super::{
    formats::{BlockFormat, Cursor, Piece},
    input::{self, MASK_COLS, REMAINDER_SCALE, SCALED_TOGETHER, Tokens},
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

    /// Whole bytes overflow a 16-bit sum at once. They are made signed, which halves them.
    const fn signed<S: Simd>() -> bool {
        S::NARROW_SUMS && F::LARGEST > 127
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
        dot.partial = s.pin(if Self::signed::<S>() { s.dot_signed(q, x) } else { s.dot(dot.partial, q, x) });
        if round + 1 == rounds || S::NARROW_SUMS && (round + 1).is_multiple_of(Self::NARROW_DEPTH.max(1)) {
            *dot = Dot { wide: s.add_ints(dot.wide, s.widen(dot.partial)), partial: s.splat_int(0) };
        }
    }

    /// `Σ q·x` of one group, spread over each band.
    ///
    /// # Safety
    /// `x` must point to a group of values.
    #[inline(always)]
    unsafe fn dot_runs<S: Simd>(s: S, runs: &[S::Ints], x: *const u8) -> S::Floats {
        let mut dot = Dot { wide: s.splat_int(0), partial: s.splat_int(0) };
        unroll!(for run in 0..F::GROUP_LEN / 16 => {
            // SAFETY: the caller vouches for the pointer.
            let x = unsafe { s.broadcast(x.add(16 * run)) };
            Self::accumulate(s, &mut dot, runs[run], x, run, F::GROUP_LEN / 16);
        });
        s.convert(dot.wide)
    }

    #[inline(always)]
    fn dot_spans<S: Simd>(s: S, rows: BandRows, cols: Range<usize>, input: &Tokens, ahead: *const u8) -> S::Floats {
        assert!(cols.end <= input.cols);
        let spans = cols.start / F::SPAN_LEN..cols.end / F::SPAN_LEN;
        let rows = rows.addresses(spans.end * Self::SPAN_BYTES);
        let (row, layout) = input.quantized(0, 1);
        let (mut totals, mut offsets) = ([s.splat(0.0); 2], s.splat(0.0));
        for span in spans {
            // SAFETY: `addresses` checked the length of the rows.
            let cursor = unsafe { Cursor::new(s, rows, span * Self::SPAN_BYTES, Self::SPAN_BYTES) };
            let ahead = ahead.wrapping_add(span * S::BANDS * Self::SPAN_BYTES);
            let refined = layout.refined(row, span * F::SPAN_LEN);
            let at = |start: usize, len: usize| s.anchor(row.as_ptr().wrapping_add(start + span * len));
            let (x, remainders) = (at(0, F::SPAN_LEN), at(layout.remainders(), F::SPAN_LEN));
            let factor_bytes = F::SPAN_LEN / F::GROUP_LEN * size_of::<f32>();
            let steps = at(layout.scales(F::GROUP_LEN), factor_bytes);
            let x_sums = at(layout.sums(F::GROUP_LEN), factor_bytes);
            unroll!(for index in 0..F::PIECES => {
                let (piece, mut scales) = (Self::piece(cursor, index), s.splat(0.0));
                unroll!(for group in 0..F::GROUPS => {
                    // A line or two at a time, so that the waits for memory overlap with the arithmetic.
                    let lines = (S::BANDS * Self::SPAN_BYTES).div_ceil(LINE_BYTES);
                    let line = |group: usize| ((index * F::GROUPS + group) * lines).div_ceil(F::PIECES * F::GROUPS);
                    prefetch(s, ahead, line(group)..line(group + 1));

                    let number = index * F::GROUPS + group;
                    if group.is_multiple_of(4) {
                        // SAFETY: the group is within the columns. If fewer than four are left, other factors of
                        // the row follow, and meet zeros.
                        let (step, x_sum) = unsafe {
                            (s.broadcast(steps.add(4 * number)), s.broadcast(x_sums.add(4 * number)))
                        };
                        offsets = s.mul_add(piece.offsets[group / 4], s.with_bits(x_sum), offsets);
                        scales = s.with_bits(s.pin(s.bits(s.mul(piece.scales[group / 4], s.with_bits(step)))));
                    }
                    let (runs, col) = (&piece.runs[group * F::GROUP_LEN / 16..], number * F::GROUP_LEN);
                    // SAFETY: the group is within the columns.
                    let mut sum = unsafe { Self::dot_runs(s, runs, x.add(col)) };
                    if refined >> (col / SCALED_TOGETHER) & 1 == 1 {
                        std::hint::cold_path();
                        // SAFETY: the remainders are laid out as the values are.
                        let rest = unsafe { Self::dot_runs(s, runs, remainders.add(col)) };
                        sum = s.mul_add(rest, s.splat(REMAINDER_SCALE), sum);
                    }
                    totals[group % 2] = s.mul_add(sum, s.spread(scales, group % 4), totals[group % 2]);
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

    /// `scale · Σ q·x` of one group of a tile, for tokens that are `stride` apart.
    ///
    /// # Safety
    /// `x` must point to a group of values in each token.
    #[inline(always)]
    unsafe fn multiply_group<S: Simd, const TOKENS: usize>(
        s: S,
        tile: &[f32],
        x: *const u8,
        stride: usize,
    ) -> [[S::Floats; 2]; TOKENS] {
        let mut dots = [[Dot { wide: s.splat_int(0), partial: s.splat_int(0) }; 2]; TOKENS];
        let mut tokens = [x; TOKENS];
        unroll!(for token in 0..TOKENS => tokens[token] = s.anchor(x.wrapping_add(token * stride)));
        unroll!(for quad in 0..F::GROUP_LEN / 4 => {
            let q = pair(s, tile, quad);
            unroll!(for token in 0..TOKENS => {
                // SAFETY: the caller vouches for the pointer.
                let x = s.splat_int(unsafe { tokens[token].add(4 * quad).cast::<i32>().read_unaligned() });
                unroll!(for half in 0..2 => {
                    Self::accumulate(s, &mut dots[token][half], s.bits(q[half]), x, quad, F::GROUP_LEN / 4);
                });
            });
            s.settle(dots);
        });
        let mut products = [pair(s, tile, F::GROUP_LEN / 4); TOKENS];
        unroll!(for token in 0..TOKENS => unroll!(for half in 0..2 => {
            products[token][half] = s.mul(products[token][half], s.convert(dots[token][half].wide));
        }));
        products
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
        let mut totals = [[s.splat(0.0); 2]; TOKENS];
        let groups = cols.start / F::GROUP_LEN..cols.end / F::GROUP_LEN;
        for (group, tile) in groups.zip(tile.chunks_exact(Self::GROUP_PAIRS * 2 * S::LANES)) {
            let tile = s.anchored(tile);
            // SAFETY: the group is within the columns.
            let products = unsafe { Self::multiply_group::<S, TOKENS>(s, tile, x.add(group * F::GROUP_LEN), stride) };
            let offsets = pair(s, tile, F::GROUP_LEN / 4 + 1);
            unroll!(for token in 0..TOKENS => unroll!(for half in 0..2 => {
                // SAFETY: so are its factors, which are aligned.
                let factor = |start: usize| unsafe { *x.add(token * stride + start).cast::<f32>().add(group) };
                let total = s.mul_add(offsets[half], s.splat(factor(x_sums)), totals[token][half]);
                totals[token][half] = s.mul_add(products[token][half], s.splat(factor(steps)), total);
            }));
        }
        let sums = &mut sums[..TOKENS * 2 * S::LANES];
        unroll!(for token in 0..TOKENS => add_pair(s, &mut sums[token * 2 * S::LANES..], totals[token]));
    }

    /// Adds the products with the remainders of one token.
    #[inline(always)]
    fn refine<S: Simd>(s: S, tile: &[f32], first_col: usize, input: &Tokens, token: usize, sums: &mut [f32]) {
        let (row, layout) = input.quantized(token, 1);
        let (mut refined, mut totals) = (layout.refined(row, first_col), [s.splat(0.0); 2]);
        if refined == 0 {
            return;
        }
        while refined != 0 {
            let start = refined.trailing_zeros() as usize * SCALED_TOGETHER;
            let step = row[layout.scales(SCALED_TOGETHER)..].as_chunks().0[(first_col + start) / SCALED_TOGETHER];
            let step = s.splat(f32::from_ne_bytes(step) * REMAINDER_SCALE);
            for col in (start..start + SCALED_TOGETHER).step_by(F::GROUP_LEN) {
                let group_len = Self::GROUP_PAIRS * 2 * S::LANES;
                let tile = s.anchored(&tile[col / F::GROUP_LEN * group_len..][..group_len]);
                let x = &row[layout.remainders() + first_col + col..][..F::GROUP_LEN];
                // SAFETY: the slice is a group.
                let [products] = unsafe { Self::multiply_group(s, tile, x.as_ptr(), 0) };
                unroll!(for half in 0..2 => totals[half] = s.mul_add(products[half], step, totals[half]));
            }
            refined &= refined - 1;
        }
        add_pair(s, sums, totals);
    }
}

impl<F: BlockFormat> Method for Blocks<F> {
    const TILE_COLS: usize = MASK_COLS;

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
        let together = const { S::INT_TILE_TOKENS > 1 } && tokens.len() == S::INT_TILE_TOKENS;
        if together && const { S::INT_TILE_TOKENS == 4 } {
            Self::multiply_tokens::<S, 4>(s, tile, &cols, input, tokens.start, sums);
        } else if together && const { S::INT_TILE_TOKENS == 2 } {
            Self::multiply_tokens::<S, 2>(s, tile, &cols, input, tokens.start, sums);
        }
        for (token, sums) in tokens.zip(sums.chunks_exact_mut(2 * S::LANES)) {
            if !together {
                Self::multiply_tokens::<S, 1>(s, tile, &cols, input, token, sums);
            }
            Self::refine(s, tile, cols.start, input, token, sums);
        }
    }
}

#[inline(always)]
fn pair<S: Simd>(s: S, pairs: &[f32], index: usize) -> [S::Floats; 2] {
    [s.read(&pairs[2 * index * S::LANES..]), s.read(&pairs[(2 * index + 1) * S::LANES..])]
}

#[inline(always)]
fn add_pair<S: Simd>(s: S, sums: &mut [f32], terms: [S::Floats; 2]) {
    let before = pair(s, sums, 0);
    unroll!(for half in 0..2 => s.write(&mut sums[half * S::LANES..], s.add(before[half], terms[half])));
}

#[inline(always)]
fn transpose<S: Simd>(s: S, [a, b, c, d]: [S::Floats; 4]) -> [S::Ints; 4] {
    s.transpose([s.bits(a), s.bits(b), s.bits(c), s.bits(d)])
}

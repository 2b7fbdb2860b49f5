//! Products with block formats: spans are unpacked into groups, which meet one token at once or are laid into a tile.

use std::{marker::PhantomData, ops::Range};

use super::{
    ahead::Ahead,
    formats::{BlockFormat, Cursor, Piece},
    groups::Grouping,
    input::{REMAINDER_SCALE, SCALED_TOGETHER, Tokens},
    product::{BandRows, Method, prefetch},
};
use crate::{
    memory::LINE_BYTES,
    simd::{Simd, unroll},
};

pub struct Blocks<F>(PhantomData<F>);

impl<F: BlockFormat> Blocks<F> {
    const SPAN_BYTES: usize = F::DTYPE.bytes(F::SPAN_LEN);
    /// Whether a row may end within a span.
    const RAGGED: bool = F::SPAN_LEN > F::DTYPE.block_len();

    /// For a row that ends at `col`: where its whole spans end, and where its blocks do.
    #[inline(always)]
    fn ends(col: usize) -> (usize, usize) {
        let end = col.next_multiple_of(F::DTYPE.block_len());
        (end - end % F::SPAN_LEN, end)
    }

    #[inline(always)]
    fn piece<S: Simd>(span: Cursor<S>, index: usize) -> Piece<S> {
        let (s, mut piece) = (span.simd, F::unpack(span, index));
        if F::Groups::signed::<S>() {
            unroll!(for run in 0..F::PIECE_LEN / 16 => piece.runs[run] = s.xor(piece.runs[run], s.splat_byte(0x80)));
            unroll!(for i in 0..2 => piece.offsets[i] = s.mul_add(piece.scales[i], s.splat(-128.0), piece.offsets[i]));
        }
        piece
    }

    #[inline(always)]
    fn dot_spans<S: Simd>(s: S, rows: BandRows, cols: Range<usize>, input: &Tokens, ahead: *const u8) -> S::Floats {
        let spans = cols.start / F::SPAN_LEN..cols.end / F::SPAN_LEN;
        let rows = rows.addresses(spans.end * Self::SPAN_BYTES);
        let (row, layout) = input.quantized(0, 1);
        assert!(cols.end <= layout.cols);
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
                    let mut sum = unsafe { F::Groups::dot_runs(s, runs, x.add(col)) };
                    if refined >> (col / SCALED_TOGETHER) & 1 == 1 {
                        std::hint::cold_path();
                        // SAFETY: the remainders are laid out as the values are.
                        let rest = unsafe { F::Groups::dot_runs(s, runs, remainders.add(col)) };
                        sum = s.mul_add(rest, s.splat(REMAINDER_SCALE), sum);
                    }
                    totals[group % 2] = s.mul_add(sum, s.spread(scales, group % 4), totals[group % 2]);
                });
            });
        }
        s.sub(s.add(totals[0], totals[1]), offsets)
    }

    #[inline(always)]
    fn unpack_spans<S: Simd>(
        s: S,
        rows: &[BandRows; 4],
        cols: Range<usize>,
        half: usize,
        tile: &mut [f32],
        mut ahead: Ahead,
    ) {
        let spans = cols.start / F::SPAN_LEN..cols.end / F::SPAN_LEN;
        let piece_len = F::GROUPS * F::Groups::PAIRS * 2 * S::LANES;
        let tile = &mut tile[..spans.len() * F::PIECES * piece_len];
        let mut sets = [Piece::zero(s); 4];
        for (span, tile) in spans.zip(tile.chunks_exact_mut(F::PIECES * piece_len)) {
            unroll!(for index in 0..F::PIECES => {
                for (set, rows) in sets.iter_mut().zip(rows) {
                    let rows = rows.addresses((span + 1) * Self::SPAN_BYTES);
                    // SAFETY: `addresses` checked the length of the rows.
                    let cursor = unsafe { Cursor::new(s, rows, span * Self::SPAN_BYTES, Self::SPAN_BYTES) };
                    *set = Self::piece(cursor, index);
                    unroll!(for _beat in 0..F::PIECE_LEN / 64 => ahead.beat(s));
                }
                let (tile, [a, b, c, d]) = (&mut tile[index * piece_len..], &sets);
                let place = |group: usize, pair: usize| ((group * F::Groups::PAIRS + pair) * 2 + half % 2) * S::LANES;
                for run in 0..F::PIECE_LEN / 16 {
                    ahead.beat(s);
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
}

impl<F: BlockFormat> Method for Blocks<F> {
    type Tile = F::Groups;

    #[inline(always)]
    fn dot<S: Simd>(s: S, rows: BandRows, input: &Tokens, ahead: *const u8) -> S::Floats {
        let (whole, end) = Self::ends(input.cols);
        let sums = Self::dot_spans(s, rows, 0..whole, input, ahead);
        if Self::RAGGED { s.add(sums, Blocks::<F::Single>::dot_spans(s, rows, whole..end, input, ahead)) } else { sums }
    }

    #[inline(always)]
    fn unpack<S: Simd>(
        s: S,
        rows: &[BandRows; 4],
        cols: Range<usize>,
        half: usize,
        tile: &mut [f32],
        mut ahead: Ahead,
    ) {
        let (whole, end) = Self::ends(cols.end);
        Self::unpack_spans(s, rows, cols.start..whole, half, tile, ahead.lend((whole - cols.start) / 8));
        if Self::RAGGED {
            let rest = &mut tile[(whole - cols.start) / F::GROUP_LEN * F::Groups::PAIRS * 2 * S::LANES..];
            Blocks::<F::Single>::unpack_spans(s, rows, whole..end, half, rest, ahead);
        }
    }
}

#[inline(always)]
fn transpose<S: Simd>(s: S, [a, b, c, d]: [S::Floats; 4]) -> [S::Ints; 4] {
    s.transpose([s.bits(a), s.bits(b), s.bits(c), s.bits(d)])
}

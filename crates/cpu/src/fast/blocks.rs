//! Products with block formats: spans are unpacked into groups, which meet a few tokens at once or are laid into a tile.

use std::{marker::PhantomData, ops::Range};

use super::{
    ahead::Ahead,
    formats::{BlockFormat, Cursor, Piece},
    groups::Grouping,
    input::{Layout, REMAINDER_SCALE, SCALED_TOGETHER, Tokens},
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
        let end = col.next_multiple_of(const { F::DTYPE.block_len() });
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
    fn dot_spans<S: Simd, const LONE: bool>(
        s: S,
        rows: BandRows,
        cols: Range<usize>,
        input: &Tokens,
        totals: &mut [S::Floats],
        ahead: *const u8,
    ) {
        let spans = cols.start / F::SPAN_LEN..cols.end / F::SPAN_LEN;
        let rows = rows.addresses(spans.end * Self::SPAN_BYTES);
        let (x, layout) = input.quantized(0, totals.len());
        assert!(cols.end <= layout.cols);
        for span in spans {
            // SAFETY: `addresses` checked the length of the rows.
            let cursor = unsafe { Cursor::new(s, rows, span * Self::SPAN_BYTES, Self::SPAN_BYTES) };
            let ahead = ahead.wrapping_add(span * S::BANDS * Self::SPAN_BYTES);
            unroll!(for index in 0..F::PIECES => {
                let lines = (S::BANDS * Self::SPAN_BYTES).div_ceil(LINE_BYTES);
                let line = |group: usize| ((index * F::GROUPS + group) * lines).div_ceil(F::PIECES * F::GROUPS);
                // A lone token waits for memory, so it asks for a line or two at a time, amid its arithmetic.
                let beat = std::convert::identity(
                    #[inline(always)]
                    |group: usize| prefetch(s, ahead, line(group)..line(group + usize::from(LONE))),
                );
                if !LONE {
                    prefetch(s, ahead, line(0)..line(F::GROUPS));
                }
                let (mut piece, col) = (Self::piece(cursor, index), span * F::SPAN_LEN + index * F::PIECE_LEN);
                unroll!(for i in 0..2 => piece.offsets[i] = s.with_bits(negated(s, s.bits(piece.offsets[i]))));
                let mut row = x.as_ptr();
                for total in &mut *totals {
                    // SAFETY: there is a row for each total, and the piece is within the columns.
                    *total = s.add(*total, unsafe { Self::dot_piece(s, &piece, row, layout, col, beat) });
                    row = row.wrapping_add(layout.stride());
                }
            });
        }
    }

    /// Multiplies a piece, whose offsets are negated, with the values from `col` on. Each group takes a `beat`.
    ///
    /// # Safety
    /// `row` must point to a quantised row that has those columns.
    #[inline(always)]
    unsafe fn dot_piece<S: Simd>(
        s: S,
        piece: &Piece<S>,
        row: *const u8,
        layout: Layout,
        col: usize,
        beat: impl Fn(usize),
    ) -> S::Floats {
        let (x, factors) = (s.anchor(row.wrapping_add(col)), row.wrapping_add(col / F::GROUP_LEN * size_of::<f32>()));
        let (mut total, mut scales) = (s.splat(0.0), s.splat(0.0));
        // SAFETY: the caller vouches for the row. If fewer than four groups are left, other factors of the row follow,
        // and meet zeros.
        unsafe {
            let refined = layout.refined(row, col);
            unroll!(for group in 0..F::GROUPS => {
                beat(group);
                if group.is_multiple_of(4) {
                    let four = |start: usize| factors.add(start + group * size_of::<f32>());
                    let steps = s.with_bits(s.broadcast(four(layout.scales(F::GROUP_LEN))));
                    let sums = s.with_bits(s.broadcast(four(layout.sums(F::GROUP_LEN))));
                    total = s.mul_add(piece.offsets[group / 4], sums, total);
                    scales = s.with_bits(s.pin(s.bits(s.mul(piece.scales[group / 4], steps))));
                }
                let (runs, start) = (&piece.runs[group * F::GROUP_LEN / 16..], group * F::GROUP_LEN);
                let mut sum = F::Groups::dot_runs(s, runs, x.add(start));
                if refined >> (start / SCALED_TOGETHER) & 1 == 1 {
                    std::hint::cold_path();
                    let rest = F::Groups::dot_runs(s, runs, x.add(layout.remainders() + start));
                    sum = s.mul_add(rest, s.splat(REMAINDER_SCALE), sum);
                }
                total = s.mul_add(sum, s.spread(scales, group % 4), total);
            });
        }
        total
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
                        let negated = negated(s, offsets[i]);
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
    fn dot<S: Simd, const LONE: bool>(
        s: S,
        rows: BandRows,
        input: &Tokens,
        totals: &mut [S::Floats],
        ahead: *const u8,
    ) {
        let (whole, end) = Self::ends(input.cols);
        Self::dot_spans::<S, LONE>(s, rows, 0..whole, input, totals, ahead);
        if Self::RAGGED {
            Blocks::<F::Single>::dot_spans::<S, LONE>(s, rows, whole..end, input, totals, ahead);
        }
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

/// Of floats.
#[inline(always)]
fn negated<S: Simd>(s: S, bits: S::Ints) -> S::Ints {
    s.xor(bits, s.splat_int(i32::MIN))
}

#[inline(always)]
fn transpose<S: Simd>(s: S, [a, b, c, d]: [S::Floats; 4]) -> [S::Ints; 4] {
    s.transpose([s.bits(a), s.bits(b), s.bits(c), s.bits(d)])
}

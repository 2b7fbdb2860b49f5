//! Products with float weights, in f32. A tile is `[cols, 2 · LANES]`.

use std::{marker::PhantomData, ops::Range};

use super::{
    ahead::Ahead,
    formats::{Cursor, FloatFormat},
    gemm::{self, Load},
    input::Tokens,
    product::{BandRows, Method, Tile, prefetch},
};
use crate::{
    memory::{LINE_BYTES, Matrix},
    simd::{Simd, unroll},
};

/// Columns in one round of a loop. The input is padded to a multiple of this.
const SPAN: usize = 32;
const MOST_SPAN_BYTES: usize = SPAN * size_of::<f32>();

pub struct Floats<F>(PhantomData<F>);

impl<F: FloatFormat> Floats<F> {
    const SPAN_BYTES: usize = F::DTYPE.bytes(SPAN);

    /// Calls `visit` with the number and the weights of each span of `cols`. A last, short span is read from a copy.
    #[inline(always)]
    fn spans<S: Simd>(s: S, rows: BandRows, cols: Range<usize>, mut visit: impl FnMut(usize, Cursor<S>)) {
        let whole = cols.start / SPAN..cols.end / SPAN;
        let addresses = rows.addresses(whole.end * Self::SPAN_BYTES);
        for span in whole.clone() {
            // SAFETY: `addresses` checked the length of the rows.
            visit(span, unsafe { Cursor::new(s, addresses, span * Self::SPAN_BYTES, Self::SPAN_BYTES) });
        }
        if !cols.end.is_multiple_of(SPAN) {
            let copies = rows.padded::<MOST_SPAN_BYTES>(whole.end * Self::SPAN_BYTES);
            // SAFETY: a copy is as long as any span.
            visit(whole.end, unsafe { Cursor::new(s, copies.each_ref().map(|row| row.as_ptr()), 0, MOST_SPAN_BYTES) });
        }
    }
}

impl<F: FloatFormat> Method for Floats<F> {
    type Tile = FloatTile<f32>;

    #[inline(always)]
    fn dot<S: Simd, const LONE: bool>(
        s: S,
        rows: BandRows,
        input: &Tokens,
        totals: &mut [S::Floats],
        ahead: *const u8,
    ) {
        let Matrix { data, stride, .. } = input.floats;
        let x = data[..(totals.len() - 1) * stride + input.cols.next_multiple_of(SPAN)].as_ptr();
        Self::spans(
            s,
            rows,
            0..input.cols,
            #[inline(always)]
            |span, weights| {
                let (bytes, mut quads) = (S::BANDS * Self::SPAN_BYTES, [[s.splat(0.0); 2]; SPAN / 8]);
                unroll!(for index in 0..SPAN / 8 => {
                    let line = |index: usize| (index * bytes.div_ceil(LINE_BYTES)).div_ceil(SPAN / 8);
                    prefetch(s, ahead.wrapping_add(span * bytes), line(index)..line(index + 1));
                    quads[index] = F::unpack(weights, index);
                });
                for (token, total) in totals.iter_mut().enumerate() {
                    let (x, mut sums) = (s.anchor(x.wrapping_add(token * stride + span * SPAN)), [s.splat(0.0); 2]);
                    unroll!(for quad in 0..SPAN / 4 => {
                        // SAFETY: the input was cut to whole spans of these tokens.
                        let x = s.with_bits(unsafe { s.broadcast(x.add(4 * quad).cast()) });
                        let (weights, sum) = (quads[quad / 2][quad % 2], &mut sums[quad % 2]);
                        *sum = if quad < 2 { s.mul(weights, x) } else { s.mul_add(weights, x, *sum) };
                    });
                    *total = s.add(*total, s.add(sums[0], sums[1]));
                }
            },
        );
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
        let whole = cols.end / SPAN;
        let mut addresses = [[std::ptr::null(); 4]; 4];
        unroll!(for set in 0..4 => addresses[set] = rows[set].addresses(whole * Self::SPAN_BYTES));
        let padded = || rows.map(|rows| rows.padded::<MOST_SPAN_BYTES>(whole * Self::SPAN_BYTES));
        let copies = (!cols.end.is_multiple_of(SPAN)).then(padded);
        for (span, tile) in (cols.start / SPAN..cols.end.div_ceil(SPAN)).zip(tile.chunks_exact_mut(SPAN * 2 * S::LANES))
        {
            let mut offset = span * Self::SPAN_BYTES;
            if let Some(copies) = copies.as_ref().filter(|_| span == whole) {
                std::hint::cold_path();
                (addresses, offset) = (copies.each_ref().map(|set| set.each_ref().map(|row| row.as_ptr())), 0);
            }
            // SAFETY: `addresses` checked the length of the rows, and a copy is as long as any span.
            let mut sets = [unsafe { Cursor::new(s, addresses[0], offset, Self::SPAN_BYTES) }; 4];
            // SAFETY: as above.
            unroll!(for set in 0..4 => sets[set] = unsafe { Cursor::new(s, addresses[set], offset, Self::SPAN_BYTES) });
            unroll!(for index in 0..SPAN / 8 => {
                let columns = F::columns(sets, index);
                unroll!(for col in 0..8 => {
                    if col.is_multiple_of(2) {
                        ahead.beat(s);
                    }
                    s.write(&mut tile[((8 * index + col) * 2 + half % 2) * S::LANES..], columns[col]);
                });
            });
        }
    }
}

pub struct FloatTile<E>(PhantomData<E>);

impl<E: Load> Tile for FloatTile<E> {
    const COLS: usize = 128;
    const BEAT_COLS: usize = 1;

    fn tokens<S: Simd>() -> usize {
        S::FLOAT_TILE_ROWS
    }

    #[inline(always)]
    fn multiply<S: Simd>(
        s: S,
        tile: &[f32],
        cols: Range<usize>,
        input: &Tokens,
        tokens: Range<usize>,
        sums: &mut [f32],
        ahead: Ahead,
    ) {
        let tile = gemm::Strip { data: bytemuck::cast_slice::<_, E>(tile), stride: 2 * S::LANES, ahead };
        gemm::accumulate(s, input.floats.part(tokens, cols), tile, (sums, 2 * S::LANES));
    }
}

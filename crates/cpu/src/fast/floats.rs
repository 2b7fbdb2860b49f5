//! Products with float weights, in f32. A tile is `[cols, 2 · LANES]`.

use std::{marker::PhantomData, ops::Range};

use super::{
    formats::{Cursor, FloatFormat},
    gemm,
    input::Tokens,
    product::{BandRows, Method, Tile, prefetch},
};
use crate::{
    memory::LINE_BYTES,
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
    type Tile = FloatTile;

    #[inline(always)]
    fn dot<S: Simd>(s: S, rows: BandRows, input: &Tokens, ahead: *const u8) -> S::Floats {
        let x = input.floats.row(0).as_chunks::<SPAN>().0;
        let mut sums = [s.splat(0.0); 4];
        Self::spans(
            s,
            rows,
            0..input.cols,
            #[inline(always)]
            |span, weights| {
                let (bytes, mut quads) = (S::BANDS * Self::SPAN_BYTES, [s.splat(0.0); 2]);
                let x = s.anchored(&x[span]);
                unroll!(for quad in 0..SPAN / 4 => {
                    let line = |quad: usize| (quad * bytes / LINE_BYTES).div_ceil(SPAN / 4);
                    prefetch(s, ahead.wrapping_add(span * bytes), line(quad)..line(quad + 1));
                    // SAFETY: the slice has four floats.
                    let x = s.with_bits(unsafe { s.broadcast(x[4 * quad..][..4].as_ptr().cast()) });
                    if quad.is_multiple_of(2) {
                        quads = F::unpack(weights, quad / 2);
                    }
                    sums[quad % 4] = s.mul_add(quads[quad % 2], x, sums[quad % 4]);
                });
            },
        );
        s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3]))
    }

    #[inline(always)]
    fn unpack<S: Simd>(s: S, rows: &[BandRows; 4], cols: Range<usize>, half: usize, tile: &mut [f32]) {
        let place = |col: usize| ((col - cols.start) * 2 + half) * S::LANES;
        // Each set of rows first goes where it will be transposed.
        for (set, &rows) in rows.iter().enumerate() {
            Self::spans(
                s,
                rows,
                cols.clone(),
                #[inline(always)]
                |span, weights| {
                    let tile = &mut tile[place(span * SPAN + set)..][..(2 * (SPAN - 4) + 1) * S::LANES];
                    unroll!(for i in 0..SPAN / 8 => {
                        let quads = F::unpack(weights, i);
                        unroll!(for j in 0..2 => s.write(&mut tile[(2 * i + j) * 8 * S::LANES..], quads[j]));
                    });
                },
            );
        }
        for col in cols.clone().step_by(4) {
            let (tile, mut sets) = (&mut tile[place(col)..][..7 * S::LANES], [s.splat_int(0); 4]);
            unroll!(for i in 0..4 => sets[i] = s.bits(s.read(&tile[2 * i * S::LANES..])));
            let cols = s.transpose(sets);
            unroll!(for i in 0..4 => s.write(&mut tile[2 * i * S::LANES..], s.with_bits(cols[i])));
        }
    }
}

pub struct FloatTile;

impl Tile for FloatTile {
    const COLS: usize = 128;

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
    ) {
        let tile = gemm::Strip { data: tile, stride: 2 * S::LANES, next: tile };
        gemm::accumulate(s, input.floats.part(tokens, cols), tile, (sums, 2 * S::LANES));
    }
}

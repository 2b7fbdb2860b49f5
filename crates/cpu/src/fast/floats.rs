//! Products with float weights, in f32. A tile is `[cols, 2 · LANES]`.

use std::{marker::PhantomData, ops::Range};

use super::{
    ahead::Ahead,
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

pub struct FloatTile;

impl Tile for FloatTile {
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
        let tile = gemm::Strip { data: tile, stride: 2 * S::LANES, ahead };
        gemm::accumulate(s, input.floats.part(tokens, cols), tile, (sums, 2 * S::LANES));
    }
}

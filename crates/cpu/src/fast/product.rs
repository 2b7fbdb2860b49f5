//! Matrix products: the loops that all formats share. A *token* is a row of the input.
//!
//! A few tokens *stream* the weights, straight from where they are stored: each piece meets them all while it is in
//! registers. For more, a *tile* of weights is unpacked into the first-level cache with one row in each lane, so that
//! nothing is ever summed across lanes, and then meets a block of tokens. Weights are never repacked as a whole.

use std::{marker::PhantomData, ops::Range};

use blueshift_formats::DType;
use blueshift_graph::Function;

use super::{
    ahead::Ahead,
    blocks::Blocks,
    floats::{FloatTile, Floats},
    formats,
    gemm::Pair,
    input::Tokens,
    low_rank::Up,
    math,
    tasks::{MOST_STREAMED_TOKENS, TOKENS_PER_TASK, Task, Tasks},
};
use crate::{
    elements::add_to,
    kernels::Operands,
    memory::{Buffer, Disjoint, LINE_BYTES},
    pool::Pool,
    program::{Product, Segment},
    simd::{Bands, MOST_LANES, Simd, unroll, vectorized},
};

/// The most sums that a task makes from one segment.
const SUMS_LEN: usize = TOKENS_PER_TASK * 2 * MOST_LANES;
/// 24 KiB.
pub const TILE_LEN: usize = 6144;
pub const SCRATCH_LEN: usize = TILE_LEN + 2 * SUMS_LEN;
/// How far beyond the rows in hand a stream of weights is prefetched.
const PREFETCH_BYTES: usize = 2048;

/// The arithmetic for one kind of weights.
pub trait Method {
    type Tile: Tile;

    /// Multiplies the first tokens with the row in each band, and adds each result, spread over its band, to the token's
    /// total. It prefetches from `ahead` as many bytes as it reads. `LONE` says that there is one token, and changes
    /// no bit of its result.
    fn dot<S: Simd, const LONE: bool>(s: S, rows: BandRows, input: &Tokens, totals: &mut [S::Floats], ahead: *const u8);

    /// Fills one half of a tile from a vector's worth of rows. Band `b` of `rows[i]` goes to lane `4b + i`.
    /// It takes half as many beats as [`Tile::multiply`].
    fn unpack<S: Simd>(s: S, rows: &[BandRows; 4], cols: Range<usize>, half: usize, tile: &mut [f32], ahead: Ahead);
}

/// Unpacked weights. Formats that unpack alike share the code that multiplies them.
pub trait Tile {
    /// Columns in a tile.
    const COLS: usize;
    /// Columns that [`multiply`](Self::multiply) does in a beat.
    const BEAT_COLS: usize;

    /// The most tokens that [`multiply`](Self::multiply) holds in registers.
    fn tokens<S: Simd>() -> usize;

    /// Adds the products with a tile to `sums`, which has two vectors for each token.
    fn multiply<S: Simd>(
        s: S,
        tile: &[f32],
        cols: Range<usize>,
        input: &Tokens,
        tokens: Range<usize>,
        sums: &mut [f32],
        ahead: Ahead,
    );
}

/// Adjacent rows of stored weights. There is at least one.
#[derive(Clone, Copy)]
struct Rows<'a> {
    bytes: &'a [u8],
    count: usize,
    row_bytes: usize,
}

/// A row of stored weights for each band.
#[derive(Clone, Copy)]
pub struct BandRows<'a> {
    starts: Bands,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Rows<'a> {
    fn of(segment: &'a Segment, rows: &Range<usize>) -> Self {
        assert!(!rows.is_empty());
        let row_bytes = segment.dtype.bytes(segment.cols);
        Self { bytes: &segment.bytes()[rows.start * row_bytes..rows.end * row_bytes], count: rows.len(), row_bytes }
    }

    /// Bands past the last row repeat it.
    #[inline(always)]
    fn bands(self, first: usize, step: usize) -> BandRows<'a> {
        let start =
            |band: usize| self.bytes.as_ptr().wrapping_add((first + band * step).min(self.count - 1) * self.row_bytes);
        BandRows { starts: [start(0), start(1), start(2), start(3)], len: self.row_bytes, borrow: PhantomData }
    }
}

impl BandRows<'_> {
    /// The addresses of the rows, which are checked to have `len` bytes.
    #[inline(always)]
    pub fn addresses(self, len: usize) -> Bands {
        assert!(len <= self.len);
        self.starts
    }

    /// A copy of each row from `start` on, padded with zeros.
    pub fn padded<const LEN: usize>(self, start: usize) -> [[u8; LEN]; MOST_LANES / 4] {
        self.starts.map(|row| {
            // SAFETY: each address is that of a whole row among the borrowed ones.
            let rest = unsafe { &std::slice::from_raw_parts(row, self.len)[start..] };
            let mut copy = [0; LEN];
            copy[..rest.len()].copy_from_slice(rest);
            copy
        })
    }
}

pub struct Job<'a, S> {
    pub simd: S,
    pub operands: &'a Operands<'a>,
    pub tasks: &'a Tasks,
    /// In the order of the tasks.
    pub input: Tokens<'a>,
    pub up: Up<'a>,
}

impl<S: Simd> Job<'_, S> {
    pub fn run(&self, pool: &mut Pool, scratch: &mut [Buffer<f32>], out: &mut [f32]) {
        let (width, out) = (out.len() / self.operands.tokens(), Disjoint::new(out));
        pool.run_with(scratch, self.tasks.count(), |task, scratch| {
            if !self.operands.step.is_interrupted() {
                self.compute(&self.tasks.get(task), scratch, &out, width);
            }
        });
    }

    fn compute(&self, task: &Task, scratch: &mut [f32], out: &Disjoint<f32>, width: usize) {
        let (s, Product { segments, gate, .. }) = (self.simd, self.operands.product);
        let (tile, sums) = scratch.split_at_mut(TILE_LEN);
        let (sums, up) = sums.split_at_mut(SUMS_LEN);
        let (len, stride) = (task.rows.len(), task.rows.len().next_multiple_of(2 * S::LANES));
        let sums = &mut sums[..task.tokens.len() * stride];
        let mut multiply = |segment: usize, first_row: usize, out: &mut [f32]| {
            self::sums(s, &segments[segment], task, &self.input, tile, out);
            self.up.add(s, &task.tokens, first_row..first_row + len, tile, out);
        };
        multiply(task.segment, task.col, sums);
        if gate.is_some() {
            multiply(task.segment + 1, segments[task.segment].rows + task.col, &mut up[..sums.len()]);
        }
        vectorized!(s, {
            if let Some(activation) = *gate {
                math::apply(s, Function::Activation(activation), sums);
                sums.iter_mut().zip(&*up).for_each(|(gate, &up)| *gate *= activation.gated(up));
            }
            for (&token, sums) in self.tasks.order[task.tokens.clone()].iter().zip(sums.chunks_exact_mut(stride)) {
                if let Some(add) = self.operands.add {
                    add_to(&mut sums[..len], &add.row(token)[task.col..]);
                }
                // SAFETY: these columns of these tokens belong to this task.
                unsafe { out.part(token * width + task.col, len) }.copy_from_slice(&sums[..len]);
            }
        });
    }
}

/// Gives `[tokens, rows]` with the bias, the rows padded to a pair of vectors.
pub fn sums<S: Simd>(s: S, segment: &Segment, task: &Task, input: &Tokens, tile: &mut [f32], sums: &mut [f32]) {
    let multiply = match segment.dtype {
        DType::F32 => multiply::<S, Floats<formats::F32>>,
        DType::F16 => multiply::<S, Floats<formats::F16>>,
        DType::BF16 if const { S::MAY_PAIR } && !task.streamed && input.paired().is_some() => multiply_pairs::<S>,
        DType::BF16 => multiply::<S, Floats<formats::BF16>>,
        DType::FP8 => multiply::<S, Floats<formats::FP8>>,
        DType::Q8_0 => multiply::<S, Blocks<formats::Small<formats::Q8_0>>>,
        DType::Q4_0 => multiply::<S, Blocks<formats::Small<formats::Q4_0>>>,
        DType::Q4_1 => multiply::<S, Blocks<formats::Small<formats::Q4_1>>>,
        DType::Q5_0 => multiply::<S, Blocks<formats::Small<formats::Q5_0>>>,
        DType::Q5_1 => multiply::<S, Blocks<formats::Small<formats::Q5_1>>>,
        DType::IQ4_NL => multiply::<S, Blocks<formats::Small<formats::IQ4_NL>>>,
        DType::MXFP4 => multiply::<S, Blocks<formats::Small<formats::MXFP4>>>,
        DType::Q2_K => multiply::<S, Blocks<formats::Q2_K>>,
        DType::Q3_K => multiply::<S, Blocks<formats::Q3_K>>,
        DType::Q4_K => multiply::<S, Blocks<formats::Q4_K>>,
        DType::Q5_K => multiply::<S, Blocks<formats::Q5_K>>,
        DType::Q6_K => multiply::<S, Blocks<formats::Q6_K>>,
        DType::Q8_K => multiply::<S, Blocks<formats::Q8_K>>,
        DType::IQ4_XS => multiply::<S, Blocks<formats::IQ4_XS>>,
    };
    sums.fill(0.0);
    if let Some(bias) = &segment.bias {
        let tokens = sums.chunks_exact_mut(sums.len() / task.tokens.len());
        tokens.for_each(|sums| add_to(sums, &bias[task.rows.clone()]));
    }
    multiply(s, Rows::of(segment, &task.rows), input, task, tile, sums);
}

fn multiply<S: Simd, M: Method>(s: S, rows: Rows, input: &Tokens, task: &Task, tile: &mut [f32], sums: &mut [f32]) {
    if task.streamed && task.tokens.len() == 1 {
        vectorized!(s, stream::<S, M, true>(s, rows, input.skip(task.tokens.start), &mut [s.splat(0.0)], sums));
    } else if task.streamed {
        let (stride, together) = (sums.len() / task.tokens.len(), MOST_STREAMED_TOKENS);
        for (first, sums) in task.tokens.clone().step_by(together).zip(sums.chunks_mut(together * stride)) {
            vectorized!(s, {
                let totals = &mut [s.splat(0.0); MOST_STREAMED_TOKENS][..sums.len() / stride];
                stream::<S, M, false>(s, rows, input.skip(first), totals, sums);
            });
        }
    } else {
        multiply_tiles::<S, M::Tile>(s, rows, unpack::<S, M>, input, &task.tokens, tile, sums);
    }
}

/// A row of bf16 is laid into a tile as if it were half as many f32.
fn multiply_pairs<S: Simd>(s: S, rows: Rows, input: &Tokens, task: &Task, tile: &mut [f32], sums: &mut [f32]) {
    let (unpack, input) = (unpack::<S, Floats<formats::F32>>, input.paired().expect("the caller has checked"));
    multiply_tiles::<S, FloatTile<Pair>>(s, rows, unpack, &input, &task.tokens, tile, sums);
}

type Unpack<S> = fn(S, &[BandRows; 4], Range<usize>, usize, &mut [f32], Ahead);

fn unpack<S: Simd, M: Method>(
    s: S,
    rows: &[BandRows; 4],
    cols: Range<usize>,
    half: usize,
    to: &mut [f32],
    ahead: Ahead,
) {
    vectorized!(s, M::unpack(s, rows, cols, half, to, ahead));
}

#[inline(never)]
fn multiply_tiles<S: Simd, T: Tile>(
    s: S,
    rows: Rows,
    unpack: Unpack<S>,
    input: &Tokens,
    tokens: &Range<usize>,
    tile: &mut [f32],
    sums: &mut [f32],
) {
    vectorized!(s, tiles::<S, T>(s, rows, unpack, *input, tokens.clone(), tile, sums));
}

/// Takes a token for each of `totals`, which must be zeros.
#[inline(always)]
fn stream<S: Simd, M: Method, const LONE: bool>(
    s: S,
    rows: Rows,
    input: Tokens,
    totals: &mut [S::Floats],
    sums: &mut [f32],
) {
    let stride = sums.len() / totals.len();
    for first in (0..rows.count).step_by(S::BANDS) {
        let ahead = rows.bytes.as_ptr().wrapping_add((first + S::BANDS) * rows.row_bytes + PREFETCH_BYTES);
        M::dot::<S, LONE>(s, rows.bands(first, 1), &input, totals, ahead);
        for (token, total) in totals.iter_mut().enumerate() {
            let spread = std::mem::replace(total, s.splat(0.0));
            let pairs = s.add(s.add(spread, s.spread(spread, 1)), s.add(s.spread(spread, 2), s.spread(spread, 3)));
            let (mut lanes, sums) = ([0.0; MOST_LANES], &mut sums[token * stride + first..][..S::BANDS]);
            s.write(&mut lanes, pairs);
            unroll!(for band in 0..S::BANDS => sums[band] += lanes[4 * band]);
        }
    }
}

#[inline(always)]
fn tiles<S: Simd, T: Tile>(
    s: S,
    rows: Rows,
    unpack: Unpack<S>,
    input: Tokens,
    tokens: Range<usize>,
    tile: &mut [f32],
    sums: &mut [f32],
) {
    let mut halves = [[rows.bands(0, 0); 4]; 2];
    unroll!(for i in 0..8 => halves[i / 4][i % 4] = rows.bands(i / 4 * S::LANES + i % 4, 4));
    // The next task's rows follow these.
    let all_beats = input.cols.div_ceil(T::BEAT_COLS) * (1 + tokens.len().div_ceil(T::tokens::<S>()));
    let mut ahead = Ahead { address: rows.bytes.as_ptr_range().end, pace: rows.bytes.len().div_ceil(all_beats) };
    for start in (0..input.cols).step_by(T::COLS) {
        let cols = start..input.cols.min(start + T::COLS);
        let beats = cols.len() / T::BEAT_COLS;
        for (half, rows) in halves.iter().enumerate() {
            unpack(s, rows, cols.clone(), half, tile, ahead.lend(beats / 2));
        }
        for first in tokens.clone().step_by(T::tokens::<S>()) {
            let sums = &mut sums[(first - tokens.start) * 2 * S::LANES..];
            let tokens = first..tokens.end.min(first + T::tokens::<S>());
            T::multiply(s, tile, cols.clone(), &input, tokens, sums, ahead.lend(beats));
        }
    }
}

/// Prefetches cache lines, counted from `start`.
#[inline(always)]
pub fn prefetch<S: Simd>(s: S, start: *const u8, lines: Range<usize>) {
    for line in lines {
        s.prefetch(start.wrapping_add(line * LINE_BYTES));
    }
}

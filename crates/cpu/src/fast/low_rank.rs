//! Adapters, in f16. One job multiplies the input *down* with each `A`, and the product's own tasks then multiply that
//! *up* with their rows of `B`, just before the epilogue.
//!
//! `A` is an ordinary matrix. `B` is cut into strips of a tile's rows, each transposed: `[strips, rank, 2 · LANES]`.

use std::ops::Range;

use blueshift_formats::DType;
use blueshift_graph::{BackendError, Update};
use half::{f16, slice::HalfFloatSliceExt};

use super::{
    ahead::Ahead,
    gemm::{self, Strip},
    input::Tokens,
    product::{self, TILE_LEN},
    tasks::{TOKENS_PER_TASK, Task},
};
use crate::{
    adapters::{Changes, LowRank},
    elements::add_to,
    memory::{Buffer, Disjoint, Matrix},
    pool::Pool,
    program::Extremes,
    simd::Simd,
};

pub fn hold<S: Simd>(Update { rows, rank, a, b, .. }: &Update) -> Result<LowRank, BackendError> {
    let (rank, width, [a_unit, b_unit]) = (*rank, 2 * S::LANES, [a, b].map(|values| unit(values)));
    let a = LowRank::matrix(DType::F16, [rank, a.len() / rank], |out: &mut [f16]| {
        out.convert_from_f32_slice(&a.iter().map(|value| value / a_unit).collect::<Vec<_>>());
    })?;
    let b = LowRank::matrix(DType::F16, [rows.len().div_ceil(width) * rank, width], |out: &mut [f16]| {
        let mut strip = vec![0.0; rank * width];
        for (out, rows) in out.chunks_exact_mut(rank * width).zip(b.chunks(rank * width)) {
            for (lane, row) in rows.chunks_exact(rank).enumerate() {
                strip[lane..].iter_mut().step_by(width).zip(row).for_each(|(out, value)| *out = value / b_unit);
            }
            out.convert_from_f32_slice(&strip);
        }
    })?;
    Ok(LowRank { rows: rows.clone(), a, b, factor: a_unit * b_unit })
}

/// The power of two that brings the largest value to between 256 and 512, well within the range of f16.
fn unit(values: &[f32]) -> f32 {
    let largest = values.iter().fold(1e-12, |largest: f32, value| largest.max(value.abs()));
    f32::from_bits(largest.to_bits() >> 23 << 23) / 256.0
}

#[derive(Default)]
pub struct Down {
    /// For each token, `scale · factor · A · x` of each of its updates in turn.
    values: Buffer<f32>,
    stride: usize,
    /// Each with the number of its change. A task's segment is the number of an update.
    tasks: Vec<(usize, Task)>,
}

/// What [`Down`] has left for a product's tasks.
pub struct Up<'a> {
    changes: Changes<'a>,
    values: Matrix<'a>,
}

impl Down {
    pub fn reserve(&mut self, extremes: &Extremes, rows: usize) -> Result<(), BackendError> {
        self.stride = extremes.ranks;
        self.values.reserve(rows.saturating_mul(self.stride), "the activations")
    }

    /// Up to `streamed_tokens` tokens need no tile.
    pub fn run<'a, S: Simd>(
        &'a mut self,
        s: S,
        pool: &mut Pool,
        scratch: &mut [Buffer<f32>],
        changes: Changes<'a>,
        input: &Tokens,
        streamed_tokens: usize,
    ) -> Up<'a> {
        self.plan(changes, streamed_tokens, 2 * S::LANES);
        let values = Disjoint::new(&mut self.values);
        pool.run_with(scratch, self.tasks.len(), |index, scratch| {
            let (change, task) = &self.tasks[index];
            let change = changes.iter().nth(*change).expect("it was planned");
            let (update, (tile, sums)) = (&change.updates[task.segment], scratch.split_at_mut(TILE_LEN));
            let sums = &mut sums[..task.tokens.len() * 2 * S::LANES];
            product::sums(s, &update.a, task, input, tile, sums);
            for (token, sums) in task.tokens.clone().zip(sums.chunks_exact(2 * S::LANES)) {
                // SAFETY: these columns of these tokens belong to this task.
                let out = unsafe { values.part(token * self.stride + task.col, task.rows.len()) };
                out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * update.factor * change.scale);
            }
        });
        Up {
            changes,
            values: Matrix { data: &self.values, rows: input.floats.rows, width: self.stride, stride: self.stride },
        }
    }

    fn plan(&mut self, changes: Changes, streamed_tokens: usize, tile_rows: usize) {
        self.tasks.clear();
        for (number, change) in changes.iter().enumerate() {
            for first in change.tokens.clone().step_by(TOKENS_PER_TASK) {
                let (tokens, mut col) = (first..change.tokens.end.min(first + TOKENS_PER_TASK), 0);
                let streamed = tokens.len() <= streamed_tokens;
                // Few enough that two threads share the usual rank of 16.
                let most_rows = if streamed { 8 } else { tile_rows };
                for (segment, update) in change.updates.iter().enumerate() {
                    for start in (0..update.rank()).step_by(most_rows) {
                        let rows = start..update.rank().min(start + most_rows);
                        self.tasks
                            .push((number, Task { segment, rows, tokens: tokens.clone(), col: col + start, streamed }));
                    }
                    col += update.rank();
                }
            }
        }
    }
}

impl Up<'_> {
    /// Adds the changes of some rows of the whole weight to `sums`, which is `[tokens, rows]` with padding.
    pub fn add<S: Simd>(&self, s: S, tokens: &Range<usize>, rows: Range<usize>, scratch: &mut [f32], sums: &mut [f32]) {
        let (width, stride) = (2 * S::LANES, sums.len() / tokens.len());
        for change in self.changes.iter() {
            let (changed, mut col) = (overlap(&change.tokens, tokens), 0);
            if changed.is_empty() {
                continue;
            }
            let sums = &mut sums[(changed.start - tokens.start) * stride..];
            let products = &mut scratch[..changed.len() * width];
            for update in change.updates {
                let (down, mut left) =
                    (self.values.part(changed.clone(), col..col + update.rank()), overlap(&update.rows, &rows));
                col += update.rank();
                while !left.is_empty() {
                    let (strip, lane) =
                        ((left.start - update.rows.start) / width, (left.start - update.rows.start) % width);
                    let strips: &[f16] = bytemuck::cast_slice(update.b.bytes());
                    let (data, later) = strips[strip * update.rank() * width..].split_at(update.rank() * width);
                    products.fill(0.0);
                    gemm::accumulate(
                        s,
                        down,
                        Strip { data, stride: width, ahead: Ahead::over(later, width) },
                        (products, width),
                    );
                    let len = left.len().min(width - lane);
                    for (sums, products) in sums.chunks_exact_mut(stride).zip(products.chunks_exact(width)) {
                        add_to(&mut sums[left.start - rows.start..][..len], &products[lane..]);
                    }
                    left.start += len;
                }
            }
        }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

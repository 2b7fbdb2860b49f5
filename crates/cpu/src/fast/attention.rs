//! Attention with an online softmax (Milakov and Gimelshein, 2018), a page of keys at a time.
//!
//! A task takes all the queries that a few rows have for one cache head, so that it streams the cache once for them.
//! When that makes too few tasks for the threads, as in decode, the pages are split into parts whose results are
//! merged.

use std::{f32::consts::LOG2_E, ops::Range};

use blueshift_graph::{BackendError, Function, KvType, PAGE_TOKENS};
use bytemuck::cast_slice;
use half::f16;

use super::{
    ahead::Ahead,
    gemm::{self, Load, Strip},
    math::{self, exp2},
};
use crate::{
    attention::Layer,
    cached::{Order, expand},
    memory::{Buffer, Disjoint, Matrix},
    pool::Pool,
    program::Extremes,
    simd::{MOST_LANES, Simd, vectorized},
};

/// Queries in a task, unless one row has more. It is a multiple of the usual group sizes and of the register tiles.
const QUERIES: usize = 48;
/// Tasks that each thread should get, so that they can even out.
const TASKS_PER_THREAD: usize = 2;
/// Fewer pages are not worth a part.
const PAGES_PER_PART: usize = 2;

/// The state of one query's softmax: the weighted sum of values, padded, and then two numbers.
const fn state_len(head_dim: usize) -> usize {
    head_dim.next_multiple_of(2 * MOST_LANES) + MOST_LANES
}

/// Splits a state into the weighted sum, the largest score so far, and the sum of the weights.
#[inline(always)]
fn split(state: &mut [f32]) -> (&mut [f32], &mut f32, &mut f32) {
    let (values, [max, total, ..]) = state.split_at_mut(state.len() - MOST_LANES) else { unreachable!() };
    (values, max, total)
}

pub fn scratch_len(extremes: &Extremes) -> usize {
    let expanded_page = 2 * PAGE_TOKENS * extremes.head_dim + 2 * MOST_LANES;
    QUERIES.max(extremes.group) * (PAGE_TOKENS + state_len(extremes.head_dim) + extremes.head_dim) + expanded_page
}

#[derive(Default)]
pub struct Plan {
    /// A few rows each, with their sequence.
    blocks: Vec<(usize, Range<usize>)>,
    /// The states of each task's queries, when there are parts to merge.
    partial: Buffer<f32>,
}

struct Task<'a> {
    layer: &'a Layer<'a>,
    sequence: usize,
    rows: Range<usize>,
    kv_head: usize,
}

impl Plan {
    pub fn reserve(&mut self, extremes: &Extremes, threads: usize) -> Result<(), BackendError> {
        let states = 2 * TASKS_PER_THREAD * threads * QUERIES.max(extremes.group);
        self.partial.reserve(states * state_len(extremes.head_dim), "attention")
    }

    /// Only if it `splits` do the results depend on the other rows of the step, and on the number of threads.
    pub fn run<S: Simd>(
        &mut self,
        s: S,
        pool: &mut Pool,
        scratch: &mut [Buffer<f32>],
        layer: &Layer,
        splits: bool,
        out: &mut [f32],
    ) {
        let rows_per_block = (QUERIES / layer.group()).max(1);
        self.blocks.clear();
        for (number, sequence) in layer.step.sequences.iter().enumerate() {
            let starts = sequence.rows.clone().step_by(rows_per_block);
            self.blocks.extend(starts.map(|start| (number, start..sequence.rows.end.min(start + rows_per_block))));
        }
        let task = |index: usize| {
            let (sequence, rows) = self.blocks[index % self.blocks.len()].clone();
            Task { layer, sequence, rows, kv_head: index / self.blocks.len() }
        };
        let tasks = self.blocks.len() * layer.layout.cache.kv_heads;
        let most_pages = (0..self.blocks.len()).map(|index| task(index).pages().len()).max().unwrap_or(0);
        let wanted =
            if pool.threads() == 1 || !splits { 1 } else { (TASKS_PER_THREAD * pool.threads()).div_ceil(tasks) };
        let parts = wanted.min(most_pages / PAGES_PER_PART).max(1);

        let part_len = rows_per_block * layer.group() * state_len(layer.layout.cache.head_dim);
        let (out, partial) = (Disjoint::new(out), Disjoint::new(&mut self.partial));
        pool.run_with(scratch, tasks * parts, |index, scratch| {
            if layer.step.is_interrupted() {
                return;
            }
            let (task, part) = (task(index / parts), index % parts);
            let pages = task.pages();
            let edge = |part: usize| pages.start + pages.len() * part / parts;
            let states = match layer.pages.kv_type {
                KvType::F16 => vectorized!(s, task.attend::<S, f16>(s, edge(part)..edge(part + 1), scratch)),
                KvType::F32 | KvType::Q8_0 => {
                    vectorized!(s, task.attend::<S, f32>(s, edge(part)..edge(part + 1), scratch))
                }
            };
            if parts == 1 {
                task.finish(states, &out);
            } else {
                // SAFETY: each part has its own place.
                unsafe { partial.part(index * part_len, states.len()) }.copy_from_slice(states);
            }
        });
        if parts > 1 {
            for (index, states) in self.partial.chunks_exact_mut(parts * part_len).take(tasks).enumerate() {
                let (task, (first, others)) = (task(index), states.split_at_mut(part_len));
                let first = &mut first[..task.queries() * task.state_len()];
                others.chunks_exact_mut(part_len).for_each(|other| merge(first, other, task.state_len()));
                task.finish(first, &out);
            }
        }
    }
}

impl Task<'_> {
    fn queries(&self) -> usize {
        self.rows.len() * self.layer.group()
    }

    fn state_len(&self) -> usize {
        state_len(self.layer.layout.cache.head_dim)
    }

    /// The keys that any of the rows sees. All of them have been written.
    fn keys(&self) -> Range<usize> {
        let visible = |row| self.layer.visible(self.sequence, row);
        visible(self.rows.start).start..visible(self.rows.end - 1).end
    }

    /// The pages of those keys, counted from the start of the sequence.
    fn pages(&self) -> Range<usize> {
        self.keys().start / PAGE_TOKENS..self.keys().end.div_ceil(PAGE_TOKENS)
    }

    /// Gives the state of each query after some of the pages.
    #[inline(always)]
    fn attend<'a, S: Simd, E: Load>(&self, s: S, pages: Range<usize>, scratch: &'a mut [f32]) -> &'a mut [f32] {
        let (layer, count, state_len) = (self.layer, self.queries(), self.state_len());
        let (head_dim, group) = (layer.layout.cache.head_dim, layer.group());
        let (scores, scratch) = scratch.split_at_mut(count * PAGE_TOKENS);
        let (states, scratch) = scratch.split_at_mut(count * state_len);
        let (queries, expanded) = scratch.split_at_mut(count * head_dim);
        states.fill(0.0);
        for (index, (query, state)) in queries.chunks_mut(head_dim).zip(states.chunks_mut(state_len)).enumerate() {
            let (row, head) = (self.rows.start + index / group, self.kv_head * group + index % group);
            layer.queries.read(row, head, query, |norm, x| vectorized!(s, math::normalize(s, norm, x)));
            // Scores are kept in base 2.
            query.iter_mut().for_each(|x| *x *= layer.scale * LOG2_E);
            *split(state).1 = f32::MIN;
        }
        let queries = Matrix { data: queries, rows: count, width: head_dim, stride: head_dim };

        let last = (pages.end.max(1) - 1) * PAGE_TOKENS;
        for first in pages.map(|page| page * PAGE_TOKENS) {
            let within = |keys: Range<usize>| {
                let place = |index: usize| index.saturating_sub(first).min(PAGE_TOKENS);
                place(keys.start)..place(keys.end)
            };
            let mut stored = layer.head(self.sequence, first, self.kv_head);
            if layer.pages.kv_type == KvType::Q8_0 {
                let halves = expanded.chunks_exact_mut(PAGE_TOKENS * head_dim).zip([Order::Keys, Order::Values]);
                for ((out, order), stored) in halves.zip(stored) {
                    expand(KvType::Q8_0, order, stored, out);
                }
                stored = [cast_slice(expanded), cast_slice(&expanded[PAGE_TOKENS * head_dim..])];
            }
            let (seen, [keys, values]) = (within(self.keys()), stored.map(cast_slice::<_, E>));
            let computed = seen.start - seen.start % (2 * S::LANES)..seen.end.next_multiple_of(2 * S::LANES);
            scores.fill(0.0);
            for key in computed.clone().step_by(2 * S::LANES) {
                let keys =
                    Strip { data: &keys[key..], stride: PAGE_TOKENS, ahead: Ahead::over(&values[key..], PAGE_TOKENS) };
                gemm::accumulate(s, queries, keys, (&mut scores[key..], PAGE_TOKENS));
            }
            if let Some(cap) = layer.cap {
                math::apply(s, Function::SoftCap(cap * LOG2_E), scores);
            }
            let by_row = scores.chunks_mut(group * PAGE_TOKENS).zip(states.chunks_mut(group * state_len));
            for (row, (scores, states)) in self.rows.clone().zip(by_row) {
                let visible = within(layer.visible(self.sequence, row));
                for (scores, state) in scores.chunks_mut(PAGE_TOKENS).zip(states.chunks_mut(state_len)) {
                    // This also covers what was computed from the stale part of a page.
                    scores[..visible.start].fill(f32::NEG_INFINITY);
                    scores[visible.end..].fill(f32::NEG_INFINITY);
                    weigh(s, &mut scores[computed.clone()], state);
                }
            }
            let weights = Matrix { data: &scores[seen.start..], rows: count, width: seen.len(), stride: PAGE_TOKENS };
            let next_keys: &[E] = cast_slice(layer.head(self.sequence, last.min(first + PAGE_TOKENS), self.kv_head)[0]);
            // Lanes past the end of a head sum whatever follows it, into the padding of the state.
            for col in (0..head_dim).step_by(2 * S::LANES) {
                let ahead = Ahead::over(&next_keys[col..], head_dim);
                let values = Strip { data: &values[seen.start * head_dim + col..], stride: head_dim, ahead };
                gemm::accumulate(s, weights, values, (&mut states[col..], state_len));
            }
        }
        states
    }

    fn finish(&self, states: &mut [f32], out: &Disjoint<f32>) {
        let (head_dim, group) = (self.layer.layout.cache.head_dim, self.layer.group());
        for (index, state) in states.chunks_exact_mut(self.state_len()).enumerate() {
            let (row, head) = (self.rows.start + index / group, self.kv_head * group + index % group);
            // SAFETY: this head of this row belongs to this task.
            let out = unsafe { out.part(row * self.layer.queries.values.width + head * head_dim, head_dim) };
            let (values, max, total) = split(state);
            let sunk = self.layer.sinks.map_or(0.0, |sinks| (sinks[head] * LOG2_E - *max).exp2());
            let reciprocal = (*total + sunk).recip();
            out.iter_mut().zip(values).for_each(|(out, value)| *out = *value * reciprocal);
        }
    }
}

/// Turns one query's scores into weights, and scales its state to match them.
#[inline(always)]
fn weigh<S: Simd>(s: S, scores: &mut [f32], state: &mut [f32]) {
    let (values, max, total) = split(state);
    let mut largest = s.splat(*max);
    for scores in scores.chunks_exact(S::LANES) {
        largest = s.max(s.read(scores), largest);
    }
    let largest = s.max_of_lanes(largest);
    let decay = exp2(s, s.splat(*max - largest));
    for values in values.chunks_exact_mut(S::LANES) {
        s.write(values, s.mul(s.read(values), decay));
    }
    let mut sum = s.mul(decay, s.splat(*total / S::LANES as f32));
    for scores in scores.chunks_exact_mut(S::LANES) {
        let weights = exp2(s, s.sub(s.read(scores), s.splat(largest)));
        s.write(scores, weights);
        sum = s.add(sum, weights);
    }
    (*max, *total) = (largest, s.sum_of_lanes(sum));
}

/// Adds to the states of some queries those that they have for other pages.
fn merge(states: &mut [f32], others: &mut [f32], state_len: usize) {
    for (state, other) in states.chunks_exact_mut(state_len).zip(others.chunks_exact_mut(state_len)) {
        let ((values, max, total), (other_values, other_max, other_total)) = (split(state), split(other));
        let largest = max.max(*other_max);
        let (ours, theirs) = ((*max - largest).exp2(), (*other_max - largest).exp2());
        values.iter_mut().zip(other_values).for_each(|(value, other)| *value = *value * ours + *other * theirs);
        (*max, *total) = (largest, *total * ours + *other_total * theirs);
    }
}

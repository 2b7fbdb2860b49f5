//! The scalar kernels, which follow the definitions of the ops word for word. All others are tested against them.

use std::{collections::BTreeMap, slice};

use blueshift_formats::DType;
use blueshift_graph::{self as graph, Activation, BackendError, Function, PAGE_TOKENS};

use crate::{
    adapters::{Change, LowRank},
    attention::Layer,
    cached::{Order, expand},
    kernels::{Kernels, Operands},
    pool::Pool,
    program::{Norm, Segment, locate},
    recurrent::Update,
};

pub struct Oracle;

impl Kernels for Oracle {
    fn hold(&self, graph::Update { rows, rank, a, b, .. }: &graph::Update) -> Result<LowRank, BackendError> {
        let copy = |values: &[f32], rows: usize| {
            LowRank::matrix(DType::F32, [rows, values.len() / rows], |out| out.copy_from_slice(values))
        };
        Ok(LowRank { rows: rows.clone(), a: copy(a, *rank)?, b: copy(b, rows.len())?, factor: 1.0 })
    }

    fn multiply(&mut self, pool: &mut Pool, operands: &Operands, out: &mut [f32]) {
        let Operands { product, add, .. } = *operands;
        let width = out.len() / operands.tokens();
        let mut by_matrix = BTreeMap::<_, Vec<_>>::new();
        operands.seated().for_each(|token| by_matrix.entry(operands.matrix(token)).or_default().push(token));
        for (matrix, tokens) in by_matrix {
            let mut inputs: Vec<_> = tokens.iter().map(|&token| operands.input(token).to_vec()).collect();
            if let Some(norm) = &product.norm {
                inputs.iter_mut().for_each(|input| self.normalize(norm, input));
            }
            let mut sums = sums(pool, &product.segments[product.matrix(matrix)], &inputs);
            operands.changes.iter().for_each(|change| adapt(pool, &change, &inputs, &mut sums));
            for (index, &token) in tokens.iter().enumerate() {
                let sum = |col: usize| sums[col * tokens.len() + index];
                for (col, out) in out[token * width..][..width].iter_mut().enumerate() {
                    *out = match product.gate {
                        Some(activation) => activate(activation, sum(col)) * activation.gated(sum(width + col)),
                        None => sum(col) + add.map_or(0.0, |add| add.row(token)[col]),
                    };
                }
            }
        }
    }

    fn attend(&mut self, pool: &mut Pool, layer: &Layer, out: &mut [f32]) {
        let head_dim = layer.layout.cache.head_dim;
        let heads = layer.queries.values.width / head_dim;
        pool.rows(out, head_dim, |index, out| attend(layer, index / heads, index % heads, out));
    }

    fn normalize(&self, norm: &Norm, x: &mut [f32]) {
        let rms = (dot(x, x) / x.len() as f32 + norm.eps).sqrt();
        x.iter_mut().zip(&norm.factors).for_each(|(x, factor)| *x = *x / rms * factor);
    }

    fn apply(&self, function: Function, x: &mut [f32]) {
        for x in x {
            *x = match function {
                Function::Activation(activation) => activate(activation, *x),
                Function::SoftCap(cap) => soft_cap(cap, *x),
                Function::Scale(factor) => factor * *x,
            };
        }
    }

    fn exp(&self, x: &mut [f32]) {
        x.iter_mut().for_each(|x| *x = x.exp());
    }

    fn remember(&self, update: Update, state: &mut [f32], out: &mut [f32]) {
        update.apply(state, out);
    }
}

/// `[out, inputs]`, so that a row of weights is decoded once.
fn sums(pool: &mut Pool, segments: &[Segment], inputs: &[Vec<f32>]) -> Vec<f32> {
    let mut sums = vec![0.0; segments.iter().map(|segment| segment.rows).sum::<usize>() * inputs.len()];
    pool.rows(&mut sums, inputs.len(), |col, sums| {
        let (segment, row) = locate(segments, col);
        let mut weights = vec![0.0; segment.cols];
        segment.decode_row(row, &mut weights);
        let bias = segment.bias.as_ref().map_or(0.0, |bias| bias[row]);
        sums.iter_mut().zip(inputs).for_each(|(sum, input)| *sum = dot(input, &weights) + bias);
    });
    sums
}

/// Adds an adapter's share to what [`sums`] gave.
fn adapt(pool: &mut Pool, Change { tokens, scale, updates }: &Change, inputs: &[Vec<f32>], out: &mut [f32]) {
    for LowRank { rows, a, b, factor } in *updates {
        for token in tokens.clone() {
            let down = sums(pool, slice::from_ref(a), &inputs[token..=token]);
            for (row, up) in rows.clone().zip(sums(pool, slice::from_ref(b), &[down])) {
                out[row * inputs.len() + token] += scale * factor * up;
            }
        }
    }
}

fn attend(layer: &Layer, row: usize, head: usize, out: &mut [f32]) {
    let head_dim = out.len();
    let sequence = layer.step.sequences.partition_point(|sequence| sequence.rows.end <= row);
    let visible = layer.visible(sequence, row);
    let pages = visible.start / PAGE_TOKENS..visible.end.div_ceil(PAGE_TOKENS);
    let mut cache = vec![[(); 2].map(|()| vec![0.0; PAGE_TOKENS * head_dim]); pages.len()];
    for (page, [keys, values]) in pages.clone().zip(&mut cache) {
        let [stored_keys, stored_values] = layer.head(sequence, page * PAGE_TOKENS, head / layer.group());
        expand(layer.pages.kv_type, Order::Keys, stored_keys, keys);
        expand(layer.pages.kv_type, Order::Values, stored_values, values);
    }
    let page = |index: usize| &cache[index / PAGE_TOKENS - pages.start];
    let key = |index| page(index)[0][index % PAGE_TOKENS..].iter().step_by(PAGE_TOKENS);
    let value = |index| &page(index)[1][index % PAGE_TOKENS * head_dim..];

    let mut query = vec![0.0; head_dim];
    layer.queries.read(row, head, &mut query, |norm, x| Oracle.normalize(norm, x));
    let score = |index| layer.scale * query.iter().zip(key(index)).map(|(q, k)| q * k).sum::<f32>();
    let capped = |score| layer.cap.map_or(score, |cap| soft_cap(cap, score));
    let sink = layer.sinks.map(|sinks| sinks[head]);
    let scores: Vec<f32> = visible.clone().map(score).map(capped).chain(sink).collect();
    let max = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = scores.iter().map(|score| (score - max).exp()).sum();
    out.fill(0.0);
    for (index, score) in visible.zip(scores) {
        let weight = (score - max).exp() / total;
        out.iter_mut().zip(value(index)).for_each(|(out, value)| *out += weight * value);
    }
}

fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => x / 2.0 * (1.0 + libm::erff(x / std::f32::consts::SQRT_2)),
        Activation::Relu => x.clamp(0.0, f32::INFINITY),
        Activation::Sigmoid => sigmoid(x),
        Activation::ClampedSilu { slope, limit } => {
            let bounded = x.clamp(f32::NEG_INFINITY, limit);
            bounded * sigmoid(slope * bounded)
        }
        Activation::GeluTanh => {
            x / 2.0 * (1.0 + (std::f32::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }
        _ => unreachable!("each activation has a kernel"),
    }
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// `ln(1 + eˣ)`.
pub fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { x.exp().ln_1p() }
}

fn soft_cap(cap: f32, x: f32) -> f32 {
    cap * (x / cap).tanh()
}

/// Sixteen running sums round less than one, and do not wait for each other.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    let mut add = |a: &[f32], b: &[f32]| sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += a * b);
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    a.iter().zip(b).for_each(|(a, b)| add(a, b));
    add(a_rest, b_rest);
    sums.iter().sum()
}

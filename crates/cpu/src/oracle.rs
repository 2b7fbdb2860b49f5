//! The scalar kernels, which follow the definitions of the ops word for word. All others are tested against them.

use blueshift_graph::{Activation, CacheType, Function, PAGE_TOKENS};
use half::f16;

use crate::{
    attention::{Element, Layer},
    kernels::Kernels,
    memory::Matrix,
    pool::Pool,
    program::{Norm, Product, locate},
};

pub struct Oracle;

impl Kernels for Oracle {
    fn multiply(&mut self, pool: &mut Pool, product: &Product, x: Matrix, add: Option<Matrix>, out: &mut [f32]) {
        let mut inputs: Vec<_> = (0..x.rows).map(|row| x.row(row).to_vec()).collect();
        if let Some(norm) = &product.norm {
            inputs.iter_mut().for_each(|input| self.normalize(norm, input));
        }
        // `[out, rows]`, so that a row of weights is decoded once.
        let mut sums = vec![0.0; product.segments.iter().map(|segment| segment.rows).sum::<usize>() * x.rows];
        pool.rows(&mut sums, x.rows, |col, sums| {
            let (segment, row) = locate(&product.segments, col);
            let mut weights = vec![0.0; x.width];
            segment.decode_row(row, &mut weights);
            let bias = segment.bias.as_ref().map_or(0.0, |bias| bias[row]);
            sums.iter_mut().zip(&inputs).for_each(|(sum, input)| *sum = dot(input, &weights) + bias);
        });
        let width = out.len() / x.rows;
        pool.rows(out, width, |row, out| {
            let sum = |col: usize| sums[col * x.rows + row];
            for (col, out) in out.iter_mut().enumerate() {
                *out = match product.gate {
                    Some(activation) => activate(activation, sum(col)) * sum(width + col),
                    None => sum(col) + add.map_or(0.0, |add| add.row(row)[col]),
                };
            }
        });
    }

    fn attend(&mut self, pool: &mut Pool, layer: &Layer, out: &mut [f32]) {
        let head_dim = layer.layout.cache.head_dim;
        let heads = layer.queries.values.width / head_dim;
        pool.rows(out, head_dim, |index, out| match layer.pages.cache_type {
            CacheType::F16 => attend::<f16>(layer, index / heads, index % heads, out),
            CacheType::F32 => attend::<f32>(layer, index / heads, index % heads, out),
        });
    }

    fn normalize(&self, norm: &Norm, x: &mut [f32]) {
        let rms = (dot(x, x) / x.len() as f32 + norm.eps).sqrt();
        x.iter_mut().zip(&norm.factors).for_each(|(x, factor)| *x = *x / rms * factor);
    }

    fn apply(&self, function: Function, x: &mut [f32]) {
        for x in x {
            *x = match function {
                Function::Activation(activation) => activate(activation, *x),
                Function::SoftCap(cap) => cap * (*x / cap).tanh(),
            };
        }
    }
}

fn attend<E: Element>(layer: &Layer, row: usize, head: usize, out: &mut [f32]) {
    let head_dim = out.len();
    let sequence = layer.step.sequences.partition_point(|sequence| sequence.rows.end <= row);
    let page = |index| layer.head::<E>(sequence, index, head / layer.group());
    let key = |index| page(index).0[index % PAGE_TOKENS..].iter().step_by(PAGE_TOKENS);
    let value = |index| &page(index).1[index % PAGE_TOKENS * head_dim..];

    let mut query = vec![0.0; head_dim];
    layer.queries.read(row, head, &mut query, |norm, x| Oracle.normalize(norm, x));
    let score = |index| layer.scale * query.iter().zip(key(index)).map(|(q, &k)| q * k.into()).sum::<f32>();
    let scores: Vec<f32> = layer.visible(row).map(score).collect();
    let max = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = scores.iter().map(|score| (score - max).exp()).sum();
    out.fill(0.0);
    for (index, score) in layer.visible(row).zip(scores) {
        let weight = (score - max).exp() / total;
        out.iter_mut().zip(value(index)).for_each(|(out, &value)| *out += weight * value.into());
    }
}

fn activate(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::GeluTanh => {
            x / 2.0 * (1.0 + (std::f32::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }
    }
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

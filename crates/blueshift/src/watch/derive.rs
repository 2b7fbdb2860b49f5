//! Works out rows of a stage from the values that a step has stored.

use std::{collections::BTreeMap, io, sync::Arc};

use blueshift_formats::Pending;
use blueshift_graph::{Origin, Step, Weight};

/// The rows of a weight that are decoded at a time.
const WEIGHT_ROWS: usize = 256;

type Rows = Vec<Vec<f32>>;

/// Some rows of some nodes, by node and by the row's index in the step.
pub type Stored = BTreeMap<(usize, usize), Vec<f32>>;

/// One sequence of a step that has run.
pub struct Deriver<'a> {
    pub step: &'a Step,
    pub sequence: usize,
    pub stored: &'a Stored,
}

impl Deriver<'_> {
    /// `keys` are the sequence's up to the end of this step. Only [`Origin::Scores`] needs them.
    pub fn rows<'a>(
        &'a self,
        source: &'a Origin,
        rows: &'a [usize],
        keys: &'a [Arc<[f32]>],
    ) -> Pending<'a, io::Result<Rows>> {
        let of = move |input| self.rows(input, rows, &[]);
        Box::pin(async move {
            let mut values = match source {
                Origin::Stored(x) => {
                    return Ok(rows
                        .iter()
                        .map(|&row| self.stored[&(x.node, row)][x.start..][..x.width].to_vec())
                        .collect());
                }
                Origin::Product(x, weight) => return multiply(&of(x).await?, weight).await,
                Origin::Less(both) | Origin::Scores { q_and_k: both, .. } => of(&both[0]).await?,
                Origin::Normed(x, _) | Origin::Rotated { x, .. } => of(x).await?,
            };
            let placed = values.iter_mut().zip(rows.iter().map(|&row| &self.step.rows[row]));
            match source {
                Origin::Less(both) => {
                    let others = of(&both[1]).await?;
                    values.iter_mut().flatten().zip(others.iter().flatten()).for_each(|(sum, other)| *sum -= other);
                }
                Origin::Normed(_, norm) => {
                    let factors = norm.factors().await?;
                    let heads = values.iter_mut().flat_map(|row| row.chunks_mut(factors.len()));
                    heads.for_each(|head| normalize(head, &factors, norm.eps));
                }
                Origin::Rotated { head_dim, rope, .. } => {
                    let (rotation, pairs) = (rope.at(self.step.sequences[self.sequence].length), rope.width() / 2);
                    for (values, row) in placed {
                        for (pair, [cos, sin]) in rotation.turns(row.position).enumerate() {
                            let (a, b) = if rope.pairing.is_adjacent() {
                                (2 * pair, 2 * pair + 1)
                            } else {
                                (pair, pair + pairs)
                            };
                            for head in values.chunks_mut(*head_dim) {
                                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
                            }
                        }
                    }
                }
                &Origin::Scores { head_dim, scale, cap, ref sinks, window, .. } => {
                    let sinks = if let Some(sinks) = sinks { sinks.to_f32().await? } else { Vec::new() };
                    for (queries, row) in placed {
                        let (seen, group) = (row.visible(window), queries.len() / keys[0].len());
                        let mut weights = vec![0.0; queries.len() / head_dim * seen.end];
                        for (head, (q, out)) in queries.chunks(head_dim).zip(weights.chunks_mut(seen.end)).enumerate() {
                            for key in seen.clone() {
                                let score = scale * dot(q, &keys[key][head / group * head_dim..][..head_dim]);
                                out[key] = cap.map_or(score, |cap| cap * (score / cap).tanh());
                            }
                            softmax(&mut out[seen.start..], sinks.get(head).copied().unwrap_or(f32::NEG_INFINITY));
                        }
                        *queries = weights;
                    }
                }
                Origin::Stored(_) | Origin::Product(..) => {}
            }
            Ok(values)
        })
    }
}

/// An RMS norm, in place.
pub fn normalize(x: &mut [f32], factors: &[f32], eps: f32) {
    let scale = (x.iter().map(|x| x * x).sum::<f32>() / x.len() as f32 + eps).sqrt().recip();
    x.iter_mut().zip(factors).for_each(|(x, factor)| *x *= scale * factor);
}

fn softmax(scores: &mut [f32], sink: f32) {
    let peak = scores.iter().copied().fold(sink, f32::max);
    scores.iter_mut().for_each(|score| *score = (*score - peak).exp());
    let mass = scores.iter().sum::<f32>() + (sink - peak).exp();
    scores.iter_mut().for_each(|weight| *weight /= mass);
}

/// In eight sums, which a compiler can keep in one vector.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(8).zip(b.chunks(8)) {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
    }
    sums.iter().sum()
}

async fn multiply(x: &[Vec<f32>], weight: &Weight) -> io::Result<Rows> {
    let mut out = vec![Vec::new(); x.len()];
    for segment in &weight.segments {
        let biases = if let Some(bias) = &segment.bias { bias.to_f32().await? } else { vec![0.0; segment.rows()] };
        for (first, biases) in (0..).step_by(WEIGHT_ROWS).zip(biases.chunks(WEIGHT_ROWS)) {
            let matrix = segment.tensor.rows(first..first + biases.len()).to_f32().await?;
            for (x, out) in x.iter().zip(&mut out) {
                out.extend(matrix.chunks(x.len()).zip(biases).map(|(row, bias)| dot(row, x) + bias));
            }
        }
    }
    Ok(out)
}

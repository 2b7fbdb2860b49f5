//! Attention in both directions, against its formula. The oracle has to pass this too.

use blueshift_graph::{Encoder, Graph, Heads, Part, Row, Token, describe_encoder};

use super::report;
use crate::{Rng, relative_l2};

/// The lengths of the sequences in each step: lone rows, the edges of pages, and more rows than a decoder's step has.
const STEPS: [&[usize]; 4] = [&[5, 1, 64, 3, 65], &[1, 1], &[2, 590], &[7]];

/// Holds the largest of those steps.
const ROWS: usize = 640;

#[derive(Clone, Copy, Debug)]
struct Shape {
    head_dim: usize,
    kv_heads: usize,
    group: usize,
    /// One for each layer. A layer's queries are the result of the one before, and it has keys and values of its own.
    windows: &'static [Option<usize>],
}

/// Checks a back end's encoders. `load` gets a graph and the rows that its steps need, and `wait` runs a future.
pub fn encoders(load: &dyn Fn(&Graph, usize) -> Box<dyn Part>, wait: Wait, tolerance: f32) {
    let shapes = [
        Shape { head_dim: 32, kv_heads: 2, group: 1, windows: &[None, None] },
        Shape { head_dim: 6, kv_heads: 1, group: 3, windows: &[Some(4), None, Some(4), Some(150)] },
        Shape { head_dim: 72, kv_heads: 1, group: 1, windows: &[Some(1), Some(65)] },
    ];
    report(shapes.into_iter().flat_map(|shape| {
        let (graph, mut rng) = (shape.graph(), Rng::named(&format!("{shape:?}")));
        let mut encoder = Encoder::new(&graph, load(&graph, ROWS), None);
        STEPS.into_iter().filter_map(move |lengths| {
            let (rows, kv_width) = (lengths.iter().sum::<usize>(), shape.kv_heads * shape.head_dim);
            let mut inputs = vec![rng.normals(rows * shape.width())];
            inputs.extend(shape.windows.iter().map(|_| rng.normals(rows * 2 * kv_width)));
            let row = |index| Row::new(Token::Id(0), index);
            let sequences = Vec::from_iter(lengths.iter().map(|&length| (0..length as u32).map(row).collect()));
            let given = Vec::from_iter(inputs.iter().map(Vec::as_slice));
            let actual =
                wait(Box::pin(async { encoder.encode(&sequences, &given, &Default::default()).await.unwrap() }));
            let layers = shape.windows.iter().zip(&inputs[1..]);
            let expected = layers.fold(inputs[0].clone(), |q, (&window, kv)| shape.attend(&q, kv, lengths, window));
            let pairs = actual.chunks(shape.width()).zip(expected.chunks(shape.width()));
            let error = pairs.map(|(actual, expected)| relative_l2(actual, expected)).max_by(f32::total_cmp)?;
            (error > tolerance || actual.len() != expected.len())
                .then(|| format!("{shape:?}, {lengths:?}: {error:.2e}"))
        })
    }));
}

type Wait = fn(blueshift_formats::Pending<'_, Vec<f32>>) -> Vec<f32>;

impl Shape {
    fn width(self) -> usize {
        self.group * self.kv_heads * self.head_dim
    }

    fn graph(self) -> Graph {
        let graph = describe_encoder(&|_| None, |g| {
            let q = g.input(self.width());
            self.windows.iter().try_fold(q, |q, &window| {
                let ([k, v], mut heads) =
                    (g.input(2 * self.kv_heads * self.head_dim).chunks(), Heads::new(self.head_dim));
                heads.window = window;
                g.attention(q, k, v, heads)
            })
        });
        graph.expect("the shape is valid").optimized()
    }

    /// `kv` is `[rows, 2, kv_heads, head_dim]`.
    fn attend(self, q: &[f32], kv: &[f32], lengths: &[usize], window: Option<usize>) -> Vec<f32> {
        let Self { head_dim, kv_heads, group, .. } = self;
        let stored =
            |row: usize, half: usize, head: usize| &kv[((2 * row + half) * kv_heads + head) * head_dim..][..head_dim];
        let (mut out, mut first) = (Vec::new(), 0);
        for length in lengths {
            let rows = first..first + length;
            first = rows.end;
            for (row, head) in rows.clone().flat_map(|row| (0..kv_heads * group).map(move |head| (row, head))) {
                let query = &q[row * self.width() + head * head_dim..][..head_dim];
                let (mut sums, mut total) = (vec![0.0; head_dim], 0.0);
                for key in rows.clone().filter(|key| window.is_none_or(|window| key.abs_diff(row) < window)) {
                    let score: f32 = query.iter().zip(stored(key, 0, head / group)).map(|(q, k)| q * k).sum();
                    let weight = (f64::from(score) / (head_dim as f64).sqrt()).exp();
                    sums.iter_mut()
                        .zip(stored(key, 1, head / group))
                        .for_each(|(sum, &v)| *sum += weight * f64::from(v));
                    total += weight;
                }
                out.extend(sums.iter().map(|sum| (sum / total) as f32));
            }
        }
        out
    }
}

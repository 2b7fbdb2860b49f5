//! Writes a graph node by node, so that a case says exactly what is fused.

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{Epilogue, Graph, Linear, Node, Norm, Op, Rows, Segment, Value, Weight};

use crate::{Rng, random_tensor, recipe::f32_tensor};

/// The number of rows in an embedding table.
pub const TOKENS: usize = 97;
/// The token whose embedding is NaN. Ordinary steps avoid it.
pub const POISON: u32 = 0;

pub struct Sketch {
    pub graph: Graph,
    pub rng: Rng,
}

impl Sketch {
    pub fn new(name: &str) -> Self {
        Self { graph: Graph::default(), rng: Rng::named(name) }
    }

    /// Embeds the tokens as values of about `size`, and cuts the result into views that start at odd columns.
    pub fn inputs<const N: usize>(&mut self, widths: [usize; N], size: f32) -> [Value; N] {
        self.inputs_from(widths, size, Rng::normals)
    }

    /// The same, with `row` giving each token's values.
    pub fn inputs_from<const N: usize>(
        &mut self,
        widths: [usize; N],
        size: f32,
        row: fn(&mut Rng, usize) -> Vec<f32>,
    ) -> [Value; N] {
        let width = widths.iter().map(|width| width.next_multiple_of(2)).sum::<usize>() + 5;
        let mut table: Vec<_> = (0..TOKENS).flat_map(|_| row(&mut self.rng, width)).collect();
        table[POISON as usize * width..][..width].fill(f32::NAN);
        let table = Segment { name: "table".into(), tensor: f32_tensor(&[TOKENS, width], &table), bias: None };
        let all =
            self.push(width, Op::Embed { table: Weight { segments: vec![table] }, scale: size, by_position: false });
        let mut start = 3;
        widths.map(|width| {
            let view = Value { start, width, ..all };
            start += width.next_multiple_of(2);
            view
        })
    }

    pub fn push(&mut self, width: usize, op: Op) -> Value {
        let node = self.graph.nodes.len();
        self.graph.nodes.push(Node { name: format!("node{node}"), op, width, rows: Rows::All });
        Value { node, start: 0, width }
    }

    /// Ends the graph, with `result` as its logits.
    pub fn finish(mut self, result: Value) -> Graph {
        let (name, op) = ("outputs".into(), Op::Gather(result));
        self.graph.nodes.push(Node { name, op, width: result.width, rows: Rows::Outputs });
        self.graph
    }

    pub fn segment(&mut self, dtype: DType, shape: [usize; 2], biased: bool) -> Segment {
        let seed = self.rng.bits();
        let bias = biased.then(|| self.normals(&shape[..1], 0.5));
        Segment { name: format!("weight{seed}"), tensor: random_tensor(dtype, shape, seed), bias }
    }

    /// A product with these types and numbers of rows. One that adds nothing has a norm, and every other one a bias.
    pub fn product(&mut self, x: Value, segments: &[(DType, usize)], epilogue: Epilogue) -> Value {
        let biased = self.graph.nodes.len().is_multiple_of(2);
        let segments = segments.iter().map(|&(dtype, rows)| self.segment(dtype, [rows, x.width], biased)).collect();
        let (weight, norm) = (Weight { segments }, (!matches!(epilogue, Epilogue::Add(_))).then(|| self.norm(x.width)));
        let width = weight.rows() / if matches!(epilogue, Epilogue::Gated(_)) { 2 } else { 1 };
        self.push(width, Op::Linear(Linear { x, norm, weight, bank: None, epilogue }))
    }

    pub fn norm(&mut self, width: usize) -> Norm {
        // Large enough that leaving it out shows.
        Norm { weight: self.normals(&[width], 0.2), offset: 1.0, eps: 0.05 }
    }

    /// Rates of decay, from slow to fast.
    pub fn rates(&mut self, shape: &[usize]) -> Tensor {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| -(1.5 * self.rng.normal() - 2.0).exp()).collect();
        f32_tensor(shape, &values)
    }

    pub fn normals(&mut self, shape: &[usize], deviation: f32) -> Tensor {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| self.rng.normal() * deviation).collect();
        f32_tensor(shape, &values)
    }
}

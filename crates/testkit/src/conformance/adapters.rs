//! Adapters, against the oracle on weights into which they were merged.

use std::ops::Range;

use blueshift_formats::DType;
use blueshift_graph::{Activation, Adapted, Adapter, Backend, Epilogue, Graph, Linear, Op, Rows, Update};

use super::{
    Case, Suite, report,
    script::{self, Plan, Script},
    sketch::Sketch,
};
use crate::{Rng, recipe::f32_tensor};

/// A back end may hold an adapter in f16.
const HALF_PRECISION: f32 = 3e-3;

const CHOICES: [Option<Adapted>; 5] = [
    None,
    Some(Adapted { number: 0, scale: 1.0 }),
    Some(Adapted { number: 1, scale: -0.5 }),
    Some(Adapted { number: 2, scale: 1.0 }),
    Some(Adapted { number: 0, scale: 2.0 }),
];
const PLAN: Plan = &[&[1], &[1], &[1], &[1], &[1, 1, 1, 1, 1], &[2, 3, 1], &[17, 1, 70, 5], &[140, 9], &[1, 4]];
/// For each sequence of each step, one of the choices.
const CHOSEN: Plan = &[&[1], &[2], &[3], &[0], &[1, 0, 2, 3, 4], &[1, 1, 4], &[0, 3, 2, 1], &[1, 3], &[0, 0]];

impl Suite<'_> {
    /// Products with everything fused, where the sequences of a step have different adapters and scales, or none.
    pub fn adapters(&self) {
        use DType::*;
        self.adapt([([BF16, F32], 41), ([Q4_K, Q6_K], 256), ([Q8_0, F16], 160)]);
    }

    /// The same on each type of weights.
    pub fn adapters_on_every_type(&self) {
        self.adapt(DType::ALL.map(|dtype| ([dtype; 2], 256)));
    }

    /// Takes two types of weights and the input's width for each case.
    fn adapt(&self, settings: impl IntoIterator<Item = ([DType; 2], usize)>) {
        report(self.share.take(settings).filter_map(|(dtypes, cols)| {
            let base =
                if dtypes[0].is_quantized() { 2.0 * self.tolerances.blocks } else { self.tolerances.of(dtypes[0]) };
            let case = Case::new(format!("adapted {dtypes:?}"), layer(dtypes, cols), PLAN, base + HALF_PRECISION);
            self.adapted(&Case { every: 2, ..case })
        }));
    }

    fn adapted(&self, case: &Case) -> Option<String> {
        let (graph, rng) = (&case.graph, &mut Rng::new(2));
        let mut some = |updates: &[(usize, Range<usize>, usize)]| Adapter {
            updates: updates.iter().map(|(node, rows, rank)| update(graph, *node, rows.clone(), *rank, rng)).collect(),
        };
        let mut adapters = [
            everywhere(graph, 16),
            some(&[(1, 33..64, 1), (2, 96..192, 5), (5, 0..150, 70)]),
            some(&[(1, 0..33, 8), (1, 49..64, 33), (2, 0..192, 3), (3, 0..64, Update::MOST_RANK)]),
        ];
        // Neither factor is then within the range of f16.
        let Update { a, b, .. } = &mut adapters[1].updates[1];
        a.iter_mut().for_each(|value| *value *= 1e-8);
        b.iter_mut().for_each(|value| *value *= 1e8);

        let mut oracles = CHOICES.map(|choice| {
            let changed = choice.map(|Adapted { number, scale }| merged(graph, &adapters[number as usize], scale));
            (self.oracle)(changed.as_ref().unwrap_or(graph))
        });
        let mut subject = (self.subject)(graph);
        // The first number is used twice.
        load(&mut *subject, 0, &adapters[2]);
        subject.unload_adapter(0);
        adapters.iter().zip(0..).for_each(|(adapter, number)| load(&mut *subject, number, adapter));

        let (mut script, mut faults) = (Script::new(graph, case.plan), Vec::new());
        for mut step in script.poison().into_iter().take(1) {
            step.sequences[0].adapter = CHOICES[1];
            script::logits(&mut *subject, &step, &[0]);
        }
        for (counts, chosen) in case.plan.iter().zip(CHOSEN) {
            let mut step = script.step(counts);
            let rows = case.rows(&step);
            // Rows count backwards, and so do the sequences here.
            let expected = step.sequences.iter().zip(*chosen).rev().flat_map(|(sequence, &choice)| {
                let own: Vec<_> = rows.iter().copied().filter(|row| sequence.rows.contains(row)).collect();
                script::logits(&mut *oracles[choice], &step, &own)
            });
            let expected: Vec<_> = expected.collect();
            step.sequences.iter_mut().zip(*chosen).for_each(|(sequence, &choice)| sequence.adapter = CHOICES[choice]);
            faults.extend(case.fault(&step, counts, &script::logits(&mut *subject, &step, &rows), &expected));
        }
        case.failure(&faults)
    }
}

/// Nodes 1, 2 and 3 are a joined, a gated and an adding product, and node 5 is a head for the outputs alone.
fn layer([dtype, other]: [DType; 2], cols: usize) -> Graph {
    let mut g = Sketch::new("adapters");
    let [x] = g.inputs([cols], 3.0);
    let joined = g.product(x, &[(dtype, 33), (dtype, 16), (other, 15)], Epilogue::None);
    let gated = g.product(joined, &[(dtype, 96); 2], Epilogue::Gated(Activation::Silu));
    let sum = g.product(gated, &[(other, 64)], Epilogue::Add(joined));
    let outputs = g.push(sum.width, Op::Gather(sum));
    g.product(outputs, &[(dtype, 150)], Epilogue::None);
    g.graph.nodes[outputs.node..].iter_mut().for_each(|node| node.rows = Rows::Outputs);
    g.graph
}

pub fn load(backend: &mut dyn Backend, number: u32, adapter: &Adapter) {
    pollster::block_on(backend.load_adapter(number, adapter)).expect("the adapter loads");
}

/// An adapter with an update for each segment of each product that has no bank.
pub fn everywhere(graph: &Graph, rank: usize) -> Adapter {
    let (mut rng, mut updates) = (Rng::new(rank as u64), Vec::new());
    for (index, node) in graph.nodes.iter().enumerate() {
        let Op::Linear(Linear { weight, bank: None, .. }) = &node.op else { continue };
        let mut first = 0;
        for segment in &weight.segments {
            updates.push(update(graph, index, first..first + segment.rows(), rank, &mut rng));
            first += segment.rows();
        }
    }
    Adapter { updates }
}

/// A change half as large as the product itself.
fn update(graph: &Graph, node: usize, rows: Range<usize>, rank: usize, rng: &mut Rng) -> Update {
    let cols = graph.nodes[node].op.weight().expect("the node is a product").cols();
    let mut factor = |rows: usize, cols: usize| -> Vec<f32> {
        rng.normals(rows * cols).into_iter().map(|value| value / (2.0 * cols as f32).sqrt()).collect()
    };
    Update { node, rank, a: factor(rank, cols), b: factor(rows.len(), rank), rows }
}

/// The graph with `W + scale · B · A`, in f32, in place of each `W`.
fn merged(graph: &Graph, adapter: &Adapter, scale: f32) -> Graph {
    let mut graph = graph.clone();
    for Update { node, rows, rank, a, b } in &adapter.updates {
        let Op::Linear(Linear { weight, .. }) = &mut graph.nodes[*node].op else { unreachable!("it is a product") };
        let (cols, mut first) = (weight.cols(), 0);
        for segment in &mut weight.segments {
            if rows.contains(&first) {
                let (dtype, stored) = (segment.tensor.dtype, segment.tensor.data.mapped().expect("it is in memory"));
                let (mut values, b) = (vec![0.0; segment.rows() * cols], &b[(first - rows.start) * rank..]);
                for ((row, stored), b) in
                    values.chunks_mut(cols).zip(stored.chunks(dtype.bytes(cols))).zip(b.chunks(*rank))
                {
                    dtype.decode(stored, row);
                    for (a, b) in a.chunks(cols).zip(b) {
                        row.iter_mut().zip(a).for_each(|(weight, a)| *weight += scale * b * a);
                    }
                }
                segment.tensor = f32_tensor(&[segment.rows(), cols], &values);
            }
            first += segment.rows();
        }
    }
    graph
}

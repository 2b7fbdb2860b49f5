//! In deterministic mode, a sequence's bits depend on nothing but its own tokens and adapter.

use std::collections::BTreeMap;

use blueshift_formats::DType;
use blueshift_graph::{
    Activation, Adapted, Attention, Backend, Cache, Conv, Delta, Epilogue, Graph, HeadOrder, Op, Pairing, Place, Rope,
    Scan, Token, Value,
};

use super::{
    Suite,
    adapters::{everywhere, load},
    experts::mixture,
    report,
    script::{self, Plan, Script},
    sketch::{Sketch, TOKENS},
};

const HIDDEN: usize = 64;

/// Ways to cut the second sequence, which is the one that is watched. The first way has it alone.
const SHORT: &[Plan] = &[
    &[&[0, 150]],
    &[&[3, 1], &[0, 1], &[1, 2, 1], &[0, 1], &[70, 59, 5], &[0, 1], &[1, 1, 1], &[0, 17], &[9, 64, 100], &[0, 3]],
    &[[0, 1].as_slice(); 24],
];
/// The same past 512 keys, where back ends split attention.
const LONG: &[Plan] = &[
    &[&[0, 192], &[0, 192], &[0, 192], &[0, 24]],
    &[&[0, 130], &[5, 187], &[0, 192], &[0, 2], &[0, 1], &[1, 1], &[0, 1], &[70, 80], &[0, 4], &[1, 1, 1], &[0, 1]],
];

#[derive(Clone, Copy, Debug)]
enum Layer {
    /// With its head's size and its window.
    Attention(usize, Option<usize>),
    Dense,
    Experts,
    Conv,
    Delta,
    Scan,
}

/// What a run leaves of the watched sequence.
#[derive(Default)]
struct Trace {
    /// By index.
    logits: BTreeMap<u32, Vec<u32>>,
    /// By the sequence's length.
    slots: BTreeMap<usize, Vec<u32>>,
}

impl Suite<'_> {
    /// Dense, sliding, sparse and hybrid models give the same bits however a sequence is cut, and whoever is beside it.
    pub fn determinism(&self) {
        use {
            DType::*,
            Layer::{Attention, Conv, Delta, Dense, Experts, Scan},
        };
        let dense: &[_] = &[Attention(32, None), Dense, Attention(16, None), Dense];
        let sliding: &[_] = &[Attention(16, Some(20)), Dense, Attention(80, Some(100))];
        let sparse: &[_] = &[Experts, Attention(16, None), Experts];
        let hybrid: &[_] = &[Conv, Delta, Attention(16, None), Scan, Dense];
        let deep: &[_] = &[Attention(16, None), Attention(16, Some(530))];
        let cases = [
            (dense, BF16, true, SHORT),
            (dense, Q4_K, false, SHORT),
            (sliding, F32, false, SHORT),
            (sliding, Q6_K, true, SHORT),
            (sparse, F16, false, SHORT),
            (sparse, Q4_0, false, SHORT),
            (hybrid, BF16, false, SHORT),
            (hybrid, Q8_0, true, SHORT),
            (deep, F16, false, LONG),
        ];
        report(self.share.take(cases).flat_map(|(layers, dtype, adapted, plans)| {
            let graph = model(layers, dtype);
            let mut subject = (self.subject)(&graph);
            load(&mut *subject, 0, &everywhere(&graph, 4));
            load(&mut *subject, 1, &everywhere(&graph, 9));
            let first = trace(&mut *subject, &graph, plans[0], adapted, 1);
            plans[1..].iter().filter_map(move |&plan| {
                let other = trace(&mut *subject, &graph, plan, adapted, 3);
                let row = other.logits.iter().find(|(index, bits)| first.logits[index] != **bits);
                let slot = other.slots.iter().find(|(len, bits)| first.slots.get(len).is_some_and(|own| own != *bits));
                let fault = row.map(|(index, _)| format!("the logits at index {index}"));
                let fault = fault.or(slot.map(|(len, _)| format!("the slots after {len} tokens")))?;
                Some(format!("{layers:?} of {dtype}, adapted {adapted}: {fault} differ under {plan:?}"))
            })
        }));
    }
}

/// Takes the logits of rows that are `every` apart.
fn trace(backend: &mut dyn Backend, graph: &Graph, plan: Plan, adapted: bool, every: usize) -> Trace {
    let bits = |values: Vec<f32>| -> Vec<u32> {
        assert!(values.iter().all(|value| value.is_finite()), "the model gives numbers");
        values.into_iter().map(f32::to_bits).collect()
    };
    let (mut script, mut trace) = (Script::new(graph, plan), Trace::default());
    for (turn, counts) in plan.iter().enumerate() {
        let mut step = script.step(counts);
        let neighbour = (turn % 3 < 2).then_some(Adapted { number: turn as u32 % 3, scale: 0.7 });
        step.sequences.iter_mut().for_each(|sequence| sequence.adapter = neighbour);
        let watched = &mut step.sequences[usize::from(counts[0] > 0)];
        watched.adapter = adapted.then_some(Adapted { number: 0, scale: 0.7 });
        let (own, length, slot) = (watched.rows.clone(), watched.length, watched.slots.write);
        for row in &mut step.rows[own.clone()] {
            row.token = Token::Id(1 + row.index * 37 % (TOKENS as u32 - 1));
        }
        let rows: Vec<_> = (0..own.start.min(2)).chain(own.clone().rev().step_by(every)).collect();
        for (row, logits) in rows.iter().zip(script::logits(backend, &step, &rows)).filter(|(row, _)| own.contains(row))
        {
            trace.logits.insert(step.rows[*row].index, bits(logits));
        }
        if !graph.states.is_empty() {
            let state = pollster::block_on(backend.read_state(Place::Slot(slot))).expect("the state is read");
            trace.slots.insert(length, bits(state));
        }
    }
    trace
}

fn model(layers: &[Layer], dtype: DType) -> Graph {
    let mut g = Sketch::new("determinism");
    let [mut x] = g.inputs([HIDDEN], 1.0);
    for &layer in layers {
        let y = mixed(&mut g, x, layer, dtype);
        x = g.product(y, &[(dtype, HIDDEN)], Epilogue::Add(x));
    }
    g.product(x, &[(dtype, TOKENS)], Epilogue::None);
    g.graph.narrowed()
}

/// A layer up to its last product.
fn mixed(g: &mut Sketch, x: Value, layer: Layer, dtype: DType) -> Value {
    let project = |g: &mut Sketch, widths: &[usize]| {
        g.product(x, &widths.iter().map(|&width| (dtype, width)).collect::<Vec<_>>(), Epilogue::None)
    };
    let state = g.graph.states.len();
    match layer {
        Layer::Attention(head_dim, window) => {
            let widths = [2 * head_dim, head_dim, head_dim];
            let [q, k, v] = project(g, &widths).split(widths);
            if !g.graph.windows.contains(&window) {
                g.graph.windows.push(window);
            }
            let kind = g.graph.windows.iter().position(|&known| known == window).expect("it was just added");
            let (cache, [q_norm, k_norm]) = (g.graph.caches.len(), [(); 2].map(|()| window.map(|_| g.norm(head_dim))));
            g.graph.caches.push(Cache { kv_heads: 1, head_dim, kind });
            g.graph.ropes.push(Rope::new(Rope::frequencies(1e4, head_dim), Pairing::Halves));
            let op =
                Attention { q, k, v, q_norm, k_norm, rope: Some(cache), scale: 0.2, cap: None, sinks: None, cache };
            g.push(q.width, Op::Attention(Box::new(op)))
        }
        // Wide enough that the next product takes several tiles.
        Layer::Dense => g.product(x, &[(dtype, 544); 2], Epilogue::Gated(Activation::Silu)),
        Layer::Experts => {
            let logits = g.product(x, &[(DType::F32, 5)], Epilogue::None);
            mixture(g, [x, logits], dtype, 96, 3, Activation::Silu)
        }
        Layer::Conv => {
            let [x, gate_in, gate_out] = project(g, &[3 * HIDDEN]).chunks();
            g.graph.states.push(3 * HIDDEN);
            let (kernel, bias, activation) = (g.normals(&[HIDDEN, 4], 0.5), None, Some(Activation::Silu));
            let op = Conv { x, gate_in: Some(gate_in), gate_out: Some(gate_out), kernel, bias, activation, state };
            g.push(HIDDEN, Op::Conv(Box::new(op)))
        }
        Layer::Delta => {
            let widths = [32, 32, HIDDEN, 4, 4];
            let [q, k, v, interval, strength] = project(g, &widths).split(widths);
            g.graph.states.push(16 * HIDDEN);
            let (rate, interval_bias, order) = (g.rates(&[4]), g.normals(&[4], 1.0), HeadOrder::Grouped);
            let op = Delta { q, k, v, interval, strength, rate, interval_bias, key_dim: 16, order, state };
            g.push(HIDDEN, Op::Delta(Box::new(op)))
        }
        Layer::Scan => {
            let widths = [HIDDEN, HIDDEN, 8, 8];
            let [x, interval, b, c] = project(g, &widths).split(widths);
            g.graph.states.push(8 * HIDDEN);
            let (rate, skip) = (g.rates(&[HIDDEN, 8]), g.normals(&[HIDDEN], 1.0));
            g.push(HIDDEN, Op::Scan(Box::new(Scan { x, interval, b, c, rate, skip, state })))
        }
    }
}

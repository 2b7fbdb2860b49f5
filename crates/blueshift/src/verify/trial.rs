//! Runs steps on a device and on the oracle, op by op.
//!
//! After each op the oracle takes over the device's result. So rounding does not add up, bounds can be tight, and the op that
//! is blamed is the one at fault.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use blueshift_formats::seeded::Rng;
use blueshift_graph::{
    Adapted, Backend, BackendError, Graph, Op, Origin, Output, PAGE_TOKENS, PageTable, Row, Sample, Sequence, Slots,
    Step, Token, Value, Watch, sampling::Rules,
};

use super::{Check, distance, length};

/// Activations may be rounded to int8 for blocks, and to f16 or bf16 for floats and in attention.
const BLOCKS_BOUND: f32 = 0.08;
const FLOATS_BOUND: f32 = 0.01;
const ATTENTION_BOUND: f32 = 0.03;
const EXACT_BOUND: f32 = 0.001;

/// Some more tokens of one sequence.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    pub rows: usize,
    pub is_wide: bool,
    /// Whether it uses adapter 0.
    pub is_adapted: bool,
    /// Whether its draw is random, under every rule.
    pub samples: bool,
}

pub struct Trial<'a> {
    pub graph: &'a Graph,
    pub device: &'a mut dyn Backend,
    pub oracle: &'a mut dyn Backend,
    pub now: fn() -> Duration,
}

impl Trial<'_> {
    /// A pass that is too long for a step is cut.
    pub async fn run(&mut self, passes: &[Pass]) -> Result<Vec<Check>, BackendError> {
        let most = self.device.limits().rows.min(self.oracle.limits().rows);
        let (mut checks, mut rng, mut len) = (Vec::new(), Rng::new(1), 0);
        let cut = |pass: &Pass| {
            Vec::from_iter((0..pass.rows).step_by(most).map(|done| Pass { rows: most.min(pass.rows - done), ..*pass }))
        };
        for (number, pass) in (0..).zip(passes.iter().flat_map(cut)) {
            let step = self.step(pass, if self.graph.is_encoder { 0 } else { len }, number, &mut rng);
            checks.extend(self.compare(&step, &mut rng).await?);
            len += pass.rows;
        }
        Ok(checks)
    }

    fn step(&self, pass: Pass, start: usize, number: u32, rng: &mut Rng) -> Step {
        let (graph, length) = (self.graph, start + pass.rows);
        let ids = graph.nodes.iter().find_map(|node| node.op.weight()).map_or(1, |table| table.rows());
        let rows =
            Vec::from_iter((start..length).map(|index| Row::new(Token::Id(rng.below(ids) as u32), index as u32)));
        let pages = PageTable { skipped: 0, pages: (0..length.div_ceil(PAGE_TOKENS) as u32).collect() };
        let slots = Slots { read: (start > 0).then_some(1 - number % 2), write: number % 2 };
        let adapter = pass.is_adapted.then_some(Adapted { number: 0, scale: 1.0 });
        let sequence = Sequence { rows: 0..pass.rows, length, pages: vec![pages; graph.windows.len()], slots, adapter };

        let mut sample = Sample {
            rules: Rules::GREEDY.into(),
            position: number,
            recent: Vec::new(),
            generated: Vec::new(),
            mask: None,
            cell: 0,
        };
        if pass.samples {
            sample.rules =
                Rules { temperature: 0.8, top_k: 20, top_p: 0.9, repetition_penalty: 1.3, ..Rules::GREEDY }.into();
            sample.recent = rows.iter().map(|row| row.token).collect();
            sample.mask = Some(Arc::from(vec![0x7777_7777; ids.div_ceil(32)]));
        }
        let output = Output { row: pass.rows - 1, logits: false, hidden: false, sample: Some(sample) };
        let outputs = Vec::from_iter((!graph.is_encoder).then_some(output));
        Step { rows, sequences: vec![sequence], outputs, is_wide: pass.is_wide, is_profiled: true, ..Step::default() }
    }

    async fn compare(&mut self, step: &Step, rng: &mut Rng) -> Result<Vec<Check>, BackendError> {
        let graph = self.graph;
        let lens = graph.nodes.iter().map(|node| step.count(node.rows) * node.width);
        let (nodes, mut actual) = (BTreeMap::from_iter(lens.enumerate()), vec![Vec::new(); graph.nodes.len()]);
        let is_input = |node: usize| matches!(graph.nodes[node].op, Op::Elsewhere(_));
        let mut keep = |node: usize, values: &mut [f32]| {
            values.iter_mut().filter(|_| is_input(node)).for_each(|value| *value = rng.normal());
            actual[node] = values.to_vec();
            is_input(node)
        };
        let mut watch =
            Watch { nodes: nodes.clone(), see: Some(&mut keep), clock: Some(self.now), launches: Vec::new() };
        let (drawn, launches) = (self.device.watch(step, &mut watch).await?, watch.launches);
        let kernel = |node| {
            let own = launches.iter().filter(|launch| launch.node == node);
            Vec::from_iter(own.map(|launch| launch.kernel.as_str())).join(" + ")
        };

        let (mut checks, rows) = (Vec::new(), step.rows.len());
        let mut check = |node: usize, expected: &mut [f32]| {
            let facts = &graph.nodes[node];
            for (stage, part) in parts(graph, node).into_iter().filter(|_| !is_input(node)) {
                let (op, layer, error) = (facts.name.clone(), facts.layer(), error(graph, part, &actual, expected));
                checks.push(Check { rows, layer, stage, op, kernel: kernel(node), error, bound: bound(&facts.op) });
            }
            expected.copy_from_slice(&actual[node]);
            true
        };
        let plain = Step { is_profiled: false, ..step.clone() };
        let expected =
            self.oracle.watch(&plain, &mut Watch { nodes, see: Some(&mut check), ..Watch::default() }).await?;
        checks.extend(drawn.iter().zip(expected).map(|(drawn, expected)| {
            let (error, kernel) = (f32::from(drawn.token != expected.token), kernel(graph.nodes.len()));
            Check { rows, layer: None, stage: None, op: "sampling".into(), kernel, error, bound: EXACT_BOUND }
        }));
        Ok(checks)
    }
}

/// The columns of a node that are checked, each with the first stage that they reach. Joined products have several.
fn parts(graph: &Graph, node: usize) -> Vec<(Option<crate::Stage>, Value)> {
    let homes = graph.taps.iter().filter_map(|tap| match &tap.source {
        Origin::Stored(_) | Origin::Less(_) => Some((Some(tap.stage), tap.source.values()[0])),
        _ => None,
    });
    let whole = Value { node, start: 0, width: graph.nodes[node].width };
    let mut parts = Vec::from_iter(homes.clone().filter(|(_, home)| home.node == node));
    parts.dedup_by_key(|(_, home)| *home);
    if parts.iter().map(|(_, home)| home.width).sum::<usize>() < whole.width {
        parts.push((homes.into_iter().find(|(_, home)| home.node > node).and_then(|(stage, _)| stage), whole));
    }
    parts
}

/// Of the worst row. It is relative to what the op itself adds, which a large residual would hide.
fn error(graph: &Graph, part: Value, actual: &[Vec<f32>], expected: &[f32]) -> f32 {
    fn rows<'a>(graph: &Graph, of: Value, all: &'a [f32]) -> impl Iterator<Item = &'a [f32]> + use<'a> {
        all.chunks(graph.nodes[of.node].width).map(move |row| &row[of.start..][..of.width])
    }
    let node = &graph.nodes[part.node];
    let addend = node.op.addend().filter(|addend| addend.width == part.width);
    let mut addends = addend.into_iter().flat_map(|addend| rows(graph, addend, &actual[addend.node]));
    let errors = rows(graph, part, &actual[part.node]).zip(rows(graph, part, expected)).map(|(actual, expected)| {
        let all = length(expected.iter().copied());
        let own = addends.next().map(|addend| length(expected.iter().zip(addend).map(|(sum, addend)| sum - addend)));
        distance(actual, expected, own.map_or(all, |own| own + 1e-3 * all))
    });
    errors.fold(0.0, f32::max)
}

fn bound(op: &Op) -> f32 {
    match op {
        Op::Linear(product) if product.weight.segments.iter().any(|run| run.tensor.dtype.is_quantized()) => {
            BLOCKS_BOUND
        }
        Op::Linear(_) => FLOATS_BOUND,
        Op::Attention(_) => ATTENTION_BOUND,
        _ => EXACT_BOUND,
    }
}

//! The checks that every back end must pass. Each runs small graphs on it and on the oracle, and compares every row.
//!
//! A graph here starts with an embedding, which supplies the input, and ends with the op under test, whose result comes
//! back as logits. Before the real steps, a step of NaN runs through the pages, slots and buffers that they will use.

mod adapters;
mod attention;
mod determinism;
mod encoders;
mod experts;
mod light;
mod models;
mod products;
mod recurrent;
mod script;
mod sketch;
mod state;
mod steps;

use blueshift_formats::DType;
use blueshift_graph::{Backend, Graph, Step};

use self::script::{Plan, Script};
pub use self::{adapters::everywhere, encoders::encoders};
use crate::relative_l2;

/// Loads a graph on a back end.
pub type Load<'a> = &'a dyn Fn(&Graph) -> Box<dyn Backend>;

/// A back end and what it is held to. Each method is one check, and panics with a list of the cases that failed.
pub struct Suite<'a> {
    /// The back end under test. It must take steps of 192 rows.
    pub subject: Load<'a>,
    /// The scalar oracle.
    pub oracle: Load<'a>,
    /// How far they may differ.
    pub tolerances: Tolerances,
    /// The cases of each check that it runs.
    pub share: Share,
}

/// One of several turns in which back ends that are slow to load divide a check's cases among them.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// From zero.
    pub turn: usize,
    /// How many turns there are.
    pub of: usize,
}

impl Share {
    /// Every case.
    pub const ALL: Self = Self { turn: 0, of: 1 };

    /// Where there are fewer cases than turns, it still takes one.
    fn take<T>(self, cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let cases = Vec::from_iter(cases);
        let first = self.turn % cases.len();
        cases.into_iter().skip(first).step_by(self.of)
    }
}

/// Bounds on the relative L2 error of any one row.
#[derive(Clone, Copy, Debug)]
pub struct Tolerances {
    /// For light ops, and products with float weights.
    pub floats: f32,
    /// For products with bf16 weights, if that is more.
    pub bf16: f32,
    /// For products with block formats.
    pub blocks: f32,
    /// For attention.
    pub attention: f32,
}

impl Tolerances {
    /// Everything is computed and cached in f32.
    pub const EXACT: Self = Self { floats: 1e-4, bf16: 1e-4, blocks: 1e-4, attention: 1e-4 };
    /// Blocks are multiplied with int8 activations, and the cache is f16.
    pub const FAST: Self = Self { floats: 1e-4, bf16: 1e-4, blocks: 0.03, attention: 0.004 };
    /// The same, with an int8 cache.
    pub const QUANTIZED_CACHE: Self = Self { attention: 0.04, ..Self::FAST };

    /// For a product with weights of one type.
    fn of(&self, dtype: DType) -> f32 {
        match dtype {
            DType::BF16 => self.floats.max(self.bf16),
            _ if dtype.is_quantized() => self.blocks,
            _ => self.floats,
        }
    }
}

/// One sequence's steps: a single row, a few, and numbers on either side of the usual tile sizes.
const ROW_COUNTS: Plan = &[&[1], &[2], &[3], &[5], &[8], &[11], &[17], &[64], &[70], &[130]];
/// Three sequences that prefill and decode side by side, across the edges of pages.
const RAGGED: Plan = &[&[1], &[2, 70], &[1, 1], &[5, 17, 3], &[0, 1], &[130, 1, 61], &[1, 1, 1], &[0, 64, 2], &[1]];

impl Suite<'_> {
    /// Runs every check but [`determinism`](Self::determinism), which needs a back end in that mode.
    pub fn all(&self) {
        self.light_ops();
        self.products();
        self.joined_products();
        self.padded_products();
        self.attention();
        self.deep_attention();
        self.convolutions();
        self.recurrences();
        self.experts();
        self.models();
        self.steps();
        self.hidden_states();
        self.interruptions();
        self.moved_state();
        self.adapters_on_every_type();
        self.adapters();
    }

    fn compare(&self, cases: impl IntoIterator<Item = Case>) {
        report(self.share.take(cases).filter_map(|case| self.failure(&case)));
    }

    fn failure(&self, case: &Case) -> Option<String> {
        let mut subject = (self.subject)(&case.graph);
        let mut oracle = (self.oracle)(case.reference.as_ref().unwrap_or(&case.graph));
        let mut script = Script::new(&case.graph, case.plan);
        for step in script.poison() {
            script::logits(&mut *subject, &step, &[]);
        }
        let mut faults = Vec::new();
        for counts in case.plan {
            let step = script.step(counts);
            let rows = case.rows(&step);
            let [actual, expected] = [&mut subject, &mut oracle].map(|end| script::logits(&mut **end, &step, &rows));
            faults.extend(case.fault(&step, counts, &actual, &expected));
        }
        case.failure(&faults)
    }
}

fn report(failures: impl IntoIterator<Item = String>) {
    let failures: Vec<_> = failures.into_iter().collect();
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

struct Case {
    name: String,
    graph: Graph,
    /// What the oracle runs, if not the same graph.
    reference: Option<Graph>,
    plan: Plan,
    /// The distance between the rows that are compared, counting back from a step's last.
    every: usize,
    tolerance: f32,
}

impl Case {
    fn new(name: impl Into<String>, graph: Graph, plan: Plan, tolerance: f32) -> Self {
        Self { name: name.into(), graph, reference: None, plan, every: 1, tolerance }
    }

    /// The rows of a step that are compared.
    fn rows(&self, step: &Step) -> Vec<usize> {
        (0..step.rows.len()).rev().step_by(self.every).collect()
    }

    /// Describes the worst of those rows, if it is beyond the tolerance.
    fn fault(&self, step: &Step, counts: &[usize], actual: &[Vec<f32>], expected: &[Vec<f32>]) -> Option<String> {
        let errors = actual.iter().zip(expected).map(|(actual, expected)| relative_l2(actual, expected));
        let (error, row) = errors.zip(self.rows(step)).max_by(|a, b| a.0.total_cmp(&b.0)).expect("a step has rows");
        (error > self.tolerance)
            .then(|| format!("{error:.2e} in row {row} (index {}) of {counts:?}", step.rows[row].index))
    }

    fn failure(&self, faults: &[String]) -> Option<String> {
        (!faults.is_empty()).then(|| format!("{}, allowed {:.0e}: {}", self.name, self.tolerance, faults.join("; ")))
    }
}

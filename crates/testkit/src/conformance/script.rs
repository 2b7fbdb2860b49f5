//! Stands in for the engine: turns row counts into steps, with pages in no order and slots that alternate.

use blueshift_graph::{Backend, Graph, Op, Outcome, Output, PAGE_TOKENS, PageTable, Row, Sequence, Slots, Step, Token};

use super::sketch::{POISON, TOKENS};
use crate::Rng;

/// For each step, the number of rows that each sequence adds.
pub type Plan = &'static [&'static [usize]];

pub struct Script {
    windows: Vec<Option<usize>>,
    sequences: Vec<Progress>,
    /// The values in a row's own vector, if the graph reads any.
    supplied: Option<usize>,
    rng: Rng,
}

struct Progress {
    len: usize,
    steps: u32,
    /// For each kind, all the pages that the sequence will need.
    pages: Vec<Vec<u32>>,
}

impl Script {
    pub fn new(graph: &Graph, plan: Plan) -> Self {
        let mut rng = Rng::new(1);
        let count = plan.iter().map(|counts| counts.len()).max().unwrap_or(0);
        let pages =
            |sequence| plan.iter().filter_map(|counts| counts.get(sequence)).sum::<usize>().div_ceil(PAGE_TOKENS);
        let mut free = vec![(0..(0..count).map(pages).sum::<usize>() as u32).collect::<Vec<_>>(); graph.windows.len()];
        let sequences = (0..count).map(|sequence| {
            let take =
                |free: &mut Vec<u32>| (0..pages(sequence)).map(|_| free.swap_remove(rng.below(free.len()))).collect();
            Progress { len: 0, steps: 0, pages: free.iter_mut().map(take).collect() }
        });
        let ends = graph.nodes.iter().filter_map(|node| match node.op {
            Op::Supply { x, start, .. } => Some(start + x.width),
            _ => None,
        });
        Self { windows: graph.windows.clone(), sequences: sequences.collect(), supplied: ends.max(), rng }
    }

    /// Steps that leave NaN in the first pages of each sequence, and in its slots.
    ///
    /// Later pages are left alone, so that a back end must also grow while it holds state.
    pub fn poison(&self) -> Vec<Step> {
        let row = |index| Row::new(Token::Id(POISON), index);
        let steps = self.sequences.iter().zip(0..).map(|(progress, number)| {
            let count = progress.pages.first().map_or(1, |pages| pages.len().min(3));
            let table = |pages: &Vec<u32>| PageTable { skipped: 0, pages: pages[..count].to_vec() };
            let (rows, slots) = (0..count * PAGE_TOKENS, Slots { read: None, write: 2 * number });
            Step {
                rows: (0..rows.end as u32).map(row).collect(),
                sequences: vec![Sequence {
                    length: rows.end,
                    rows,
                    pages: progress.pages.iter().map(table).collect(),
                    slots,
                    adapter: None,
                }],
                outputs: Vec::new(),
                ..Step::default()
            }
        });
        steps.collect()
    }

    /// The next step, with random tokens and no outputs.
    pub fn step(&mut self, counts: &[usize]) -> Step {
        let mut step = Step::default();
        for ((progress, &count), number) in self.sequences.iter_mut().zip(counts).zip(0..).filter(|(s, _)| *s.1 > 0) {
            let rows = step.rows.len()..step.rows.len() + count;
            step.rows.extend((progress.len..progress.len + count).map(|index| Row {
                token: Token::Id(1 + self.rng.below(TOKENS - 1) as u32),
                index: index as u32,
                // Rotation is relative, so only a different pace tells a position from an index.
                position: [1, 2, 3].map(|pace| index as u32 * (pace + number)),
                vector: None,
            }));
            for row in step.rows[rows.clone()].iter_mut().filter(|row| row.index % 3 != 1) {
                row.vector = self.supplied.map(|_| step.vectors.len());
                step.vectors.extend((0..self.supplied.unwrap_or(0)).map(|_| self.rng.below(200) as f32 - 99.5));
            }
            progress.len += count;
            let pages = self.windows.iter().zip(&progress.pages).map(|(&window, pages)| {
                let skipped = step.rows[rows.start].visible(window).start / PAGE_TOKENS;
                PageTable { skipped, pages: pages[skipped..progress.len.div_ceil(PAGE_TOKENS)].to_vec() }
            });
            let slot = |steps: u32| 2 * number + steps % 2;
            let slots = Slots { read: progress.steps.checked_sub(1).map(slot), write: slot(progress.steps) };
            step.sequences.push(Sequence { length: progress.len, pages: pages.collect(), rows, slots, adapter: None });
            progress.steps += 1;
        }
        step
    }
}

/// Runs a step for the logits of `rows`. Where they are too many for one step it is repeated, which changes no state.
pub fn logits(backend: &mut dyn Backend, step: &Step, rows: &[usize]) -> Vec<Vec<f32>> {
    let mut shares: Vec<_> = rows.chunks(backend.limits().outputs).collect();
    shares.resize(shares.len().max(1), &[]);
    let outcomes = shares.into_iter().flat_map(|rows| {
        let outputs = rows.iter().map(|&row| Output { row, logits: true, hidden: false, sample: None }).collect();
        run(backend, &Step { outputs, ..step.clone() })
    });
    outcomes.map(|outcome| outcome.logits.expect("logits were asked for")).collect()
}

pub fn run(backend: &mut dyn Backend, step: &Step) -> Vec<Outcome> {
    assert!(step.rows.len() <= backend.limits().rows, "the suite needs steps of {} rows", step.rows.len());
    let ticket = backend.submit(step).expect("the step starts");
    let outcomes = pollster::block_on(backend.finish(ticket)).expect("the step finishes");
    assert_eq!(outcomes.len(), step.outputs.len());
    outcomes
}

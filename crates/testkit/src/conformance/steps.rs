//! The protocol of steps: cells, tickets, hidden states and interruptions.

use std::sync::{Arc, atomic::AtomicBool};

use blueshift_formats::DType;
use blueshift_graph::{BackendError, Epilogue, Function, Op, Output, Sample, Step, Token, sampling::Rules};

use super::{
    Suite, report,
    script::{self, Script},
    sketch::{POISON, Sketch, TOKENS},
};
use crate::relative_l2;

impl Suite<'_> {
    /// A chain of steps in flight, each embedding what the one before it drew.
    pub fn steps(&self) {
        let mut g = Sketch::new("steps");
        let [logits] = g.inputs([TOKENS], 2.0);
        let graph = g.finish(logits);
        let mut script = Script::new(&graph, &[&[1, 1, 1]]);
        let warm = Rules { temperature: 0.9, top_k: 20, top_p: 0.9, frequency_penalty: 1.0, seed: 3, ..Rules::GREEDY };
        let steps = (0..4).map(|position| {
            let mut step = script.step(&[1, 1, 1]);
            let cell = |position: u32, row: usize| 3 * position + row as u32;
            // The last sequence first has no finite logit, and so leaves no valid id in its cell.
            step.rows[2].token = Token::Id(POISON);
            for (row, rules) in [Rules::GREEDY, warm.clone(), Rules::GREEDY].into_iter().enumerate() {
                let earlier: Vec<_> = (0..position).map(|position| Token::Cell(cell(position, row))).collect();
                step.rows[row].token = earlier.last().copied().unwrap_or(step.rows[row].token);
                let generated = if row == 1 { earlier } else { Vec::new() };
                let (rules, cell) = (rules.into(), cell(position, row));
                let mask = (row == 1 && position % 2 == 1).then(|| [0x5a5a_5a5a].into());
                let sample = Sample { rules, position, recent: Vec::new(), generated, mask, cell };
                step.outputs.push(Output { row, logits: row == 1, hidden: false, sample: Some(sample) });
            }
            step
        });
        let steps: Vec<Step> = steps.collect();
        let [actual, expected] = [self.subject, self.oracle].map(|load| {
            let mut backend = load(&graph);
            let tickets: Vec<_> = steps.iter().map(|step| backend.submit(step).expect("the step starts")).collect();
            let finish = |ticket| pollster::block_on(backend.finish(ticket)).expect("the step finishes");
            tickets.into_iter().rev().map(finish).collect::<Vec<_>>()
        });
        assert_eq!(actual, expected);
        let drawn = expected.iter().map(|outcomes| outcomes[2].token.is_some());
        assert!(drawn.eq([true, true, true, false]));
    }

    /// The head's input, with logits and without. The head is square, so that what follows it may take that buffer.
    pub fn hidden_states(&self) {
        let start = || {
            let mut g = Sketch::new("hidden");
            let [x] = g.inputs([40], 3.0);
            (g, x)
        };
        let ((mut g, x), (before, input)) = (start(), start());
        let head = g.product(x, &[(DType::F32, 40)], Epilogue::None);
        g.push(40, Op::Map { x: head, function: Function::SoftCap(2.0) });
        let mut subject = (self.subject)(&g.graph.clone().narrowed());
        let [mut inputs, mut whole] = [before.finish(input), g.graph.clone()].map(|graph| (self.oracle)(&graph));
        let mut script = Script::new(&g.graph, &[&[5, 3]]);
        // The row of each output, and whether it wants the hidden state and the logits.
        let wishes: [&[_]; 3] =
            [&[(7, true, false)], &[(6, true, true), (0, false, true), (4, true, false)], &[(2, true, false); 2]];
        for wishes in wishes {
            let outputs = wishes.iter().map(|&(row, hidden, logits)| Output { row, logits, hidden, sample: None });
            let step = Step { outputs: outputs.collect(), ..script.step(&[5, 3]) };
            for (output, outcome) in step.outputs.iter().zip(script::run(&mut *subject, &step)) {
                let parts = [(output.hidden, outcome.hidden, &mut inputs), (output.logits, outcome.logits, &mut whole)];
                for (wanted, actual, oracle) in parts {
                    let expected = script::logits(&mut **oracle, &step, &[output.row]).remove(0);
                    let right = actual.map(|actual| relative_l2(&actual, &expected) <= self.tolerances.floats);
                    assert_eq!(right, wanted.then_some(true), "row {} of {wishes:?}", output.row);
                }
            }
        }
    }

    /// A step that is interrupted may give up, and can then be run again.
    pub fn interruptions(&self) {
        let cases = self.paged_cases().into_iter().take(1).chain(self.convolution_cases().into_iter().take(1));
        report(cases.filter_map(|case| {
            let [mut subject, mut oracle] = [self.subject, self.oracle].map(|load| load(&case.graph));
            let (mut script, mut faults) = (Script::new(&case.graph, case.plan), Vec::new());
            for counts in &case.plan[..4] {
                let step = script.step(counts);
                let ticket = subject.submit(&Step { interrupt: Arc::new(AtomicBool::new(true)), ..step.clone() });
                let ended = ticket.and_then(|ticket| pollster::block_on(subject.finish(ticket)));
                assert!(matches!(ended, Ok(_) | Err(BackendError::Interrupted)), "{ended:?}");
                let rows = case.rows(&step);
                let [actual, expected] =
                    [&mut subject, &mut oracle].map(|end| script::logits(&mut **end, &step, &rows));
                faults.extend(case.fault(&step, counts, &actual, &expected));
            }
            case.failure(&faults)
        }));
    }
}

//! The protocol of steps: cells, and tickets that are finished out of order or never.

use blueshift_graph::{Output, Sample, Step, Token, sampling::Rules};

use super::{
    Suite,
    script::Script,
    sketch::{POISON, Sketch, TOKENS},
};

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
                let sample = Sample { rules, position, recent: Vec::new(), generated, cell };
                step.outputs.push(Output { row, logits: row == 1, hidden: false, sample: Some(sample) });
            }
            step
        });
        let steps: Vec<Step> = steps.collect();
        let [actual, expected] = [self.subject, self.oracle].map(|load| {
            let mut backend = load(&graph);
            let mut tickets: Vec<_> = steps.iter().map(|step| backend.submit(step).expect("the step starts")).collect();
            backend.discard(tickets.remove(1));
            let finish = |ticket| pollster::block_on(backend.finish(ticket)).expect("the step finishes");
            tickets.into_iter().rev().map(finish).collect::<Vec<_>>()
        });
        assert_eq!(actual, expected);
        let drawn = expected.iter().map(|outcomes| outcomes[2].token.is_some());
        assert!(drawn.eq([true, true, false]));
    }
}

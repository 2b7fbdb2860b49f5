//! Drives a back end directly, with no engine.

use blueshift_graph::{
    Backend, Graph, Launch, Output, PAGE_TOKENS, PageTable, Row, Sample, Sequence, Slots, Step, Token, Watch,
    sampling::Rules,
};

use crate::{Expected, Tolerance};

/// Rows `start..start + len` of one sequence, with a draw after the last. Its recurrent state starts from zeros.
pub fn drawing_step(graph: &Graph, start: usize, len: usize, rules: Rules) -> Step {
    let ids = graph.vocab() - 1;
    let row = |i: usize| Row::new(Token::Id((i * 37 % ids + 1) as u32), i as u32);
    let table = PageTable { skipped: 0, pages: (0..(start + len).div_ceil(PAGE_TOKENS) as u32).collect() };
    let pages = vec![table; graph.windows.len()];
    let (rules, position) = (rules.into(), start as u32);
    let sample = Sample { rules, position, recent: vec![], generated: vec![], mask: None, cell: 0 };
    Step {
        rows: (start..start + len).map(row).collect(),
        sequences: vec![Sequence { rows: 0..len, length: start + len, pages, slots: Slots::default(), adapter: None }],
        outputs: vec![Output { row: len - 1, logits: false, hidden: false, sample: Some(sample) }],
        ..Step::default()
    }
}

/// A step of one sequence, for so many sequences, each with pages, slots and cells of its own.
pub fn side_by_side(one: &Step, sequences: u32) -> Step {
    let mut all = Step::default();
    for number in 0..sequences {
        let (first, mut copy) = (all.rows.len(), one.clone());
        let sequence = &mut copy.sequences[0];
        sequence.rows = first..first + one.rows.len();
        for table in &mut sequence.pages {
            let before = number * table.pages.len() as u32;
            table.pages.iter_mut().for_each(|page| *page += before);
        }
        sequence.slots.write += number;
        for output in &mut copy.outputs {
            output.row += first;
            output.sample.iter_mut().for_each(|sample| sample.cell += number);
        }
        all.rows.extend(copy.rows);
        all.sequences.extend(copy.sequences);
        all.outputs.extend(copy.outputs);
    }
    all
}

impl Expected {
    /// Checks the prompt token by token, and in chunks, on a back end that was loaded with `graph`. `what` names the run
    /// in a failure.
    pub async fn check_chunks(&self, what: &str, backend: &mut dyn Backend, graph: &Graph, tolerance: Tolerance) {
        let mut run = Run { backend, graph, len: 0, slot: None };
        for rows in [1, 23] {
            let logits = run.start(&self.prompt_ids, rows).await;
            self.assert_logits(&format!("{what}, {rows} at a time"), &logits, tolerance);
        }
    }

    /// Likewise the whole prompt and the greedy continuation. Gives the error of the logits.
    pub async fn check(&self, what: &str, backend: &mut dyn Backend, graph: &Graph, tolerance: Tolerance) -> f32 {
        let most_rows = backend.limits().rows;
        let mut run = Run { backend, graph, len: 0, slot: None };
        let mut logits = run.start(&self.prompt_ids, most_rows).await;
        self.assert_logits(what, &logits, tolerance);
        let error = self.logit_error(&logits);

        let mut ids = self.prompt_ids.clone();
        for _ in &self.greedy_ids {
            let (best, _) = (0..).zip(&logits).max_by(|a, b| a.1.total_cmp(b.1)).expect("some logits");
            ids.push(best);
            logits = match graph.stretches().void_at(ids.len()) {
                true => run.start(&ids, most_rows).await,
                false => run.feed(&[best], ids.len()).await,
            };
        }
        self.assert_greedy(what, &ids[self.prompt_ids.len()..], tolerance);
        error
    }
}

/// One sequence, which keeps its pages in order and alternates between two slots.
struct Run<'a> {
    backend: &'a mut dyn Backend,
    graph: &'a Graph,
    len: u32,
    slot: Option<u32>,
}

impl Run<'_> {
    /// Begins anew with `ids`, `rows` at a time, and gives the logits after the last.
    async fn start(&mut self, ids: &[u32], rows: usize) -> Vec<f32> {
        (self.len, self.slot) = (0, None);
        let mut logits = Vec::new();
        for chunk in ids.chunks(rows) {
            logits = self.feed(chunk, ids.len()).await;
        }
        logits
    }

    /// Appends `ids`, and gives the logits after the last.
    async fn feed(&mut self, ids: &[u32], length: usize) -> Vec<f32> {
        let rows = (self.len..).zip(ids).map(|(index, &id)| Row::new(Token::Id(id), index));
        self.len += ids.len() as u32;
        let table = PageTable { skipped: 0, pages: (0..self.len.div_ceil(PAGE_TOKENS as u32)).collect() };
        let slots = Slots { read: self.slot, write: self.slot.map_or(0, |slot| 1 - slot) };
        self.slot = Some(slots.write);
        let step = Step {
            rows: rows.collect(),
            sequences: vec![Sequence {
                rows: 0..ids.len(),
                length,
                pages: vec![table; self.graph.windows.len()],
                slots,
                adapter: None,
            }],
            outputs: vec![Output { row: ids.len() - 1, logits: true, hidden: false, sample: None }],
            ..Step::default()
        };
        let ticket = self.backend.submit(&step).expect("the step is accepted");
        self.backend.finish(ticket).await.expect("the step runs").remove(0).logits.expect("logits were asked for")
    }
}

/// Runs a step, and gives its kernels.
pub fn launches(backend: &mut dyn Backend, step: &Step) -> Vec<Launch> {
    let mut watch = Watch::default();
    pollster::block_on(backend.watch(&Step { is_profiled: true, ..step.clone() }, &mut watch)).expect("the step runs");
    watch.launches
}

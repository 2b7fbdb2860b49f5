//! Drives a back end directly, with no engine.

use blueshift_graph::{Backend, Graph, Output, PAGE_TOKENS, PageTable, Row, Sequence, Slots, Step, Token};

use crate::{Expected, Tolerance};

impl Expected {
    /// Runs the prompt and the greedy continuation on a back end that was loaded with `graph`, and checks both.
    /// Gives the error of the logits. `what` names the run in a failure.
    pub async fn check(&self, what: &str, backend: &mut dyn Backend, graph: &Graph, tolerance: Tolerance) -> f32 {
        let mut run = Run { backend, kinds: graph.windows.len(), len: 0, slot: None };
        let mut logits = Vec::new();
        for chunk in self.prompt_ids.chunks(run.backend.limits().rows) {
            logits = run.feed(chunk).await;
        }
        self.assert_logits(what, &logits, tolerance);
        let error = self.logit_error(&logits);

        let mut ids = Vec::new();
        while ids.len() < self.greedy_ids.len() {
            let (best, _) = (0..).zip(&logits).max_by(|a, b| a.1.total_cmp(b.1)).expect("some logits");
            ids.push(best);
            logits = run.feed(&[best]).await;
        }
        self.assert_greedy(what, &ids, tolerance);
        error
    }
}

/// One sequence, which keeps its pages in order and alternates between two slots.
struct Run<'a> {
    backend: &'a mut dyn Backend,
    kinds: usize,
    len: u32,
    slot: Option<u32>,
}

impl Run<'_> {
    /// Appends `ids`, and gives the logits after the last.
    async fn feed(&mut self, ids: &[u32]) -> Vec<f32> {
        let rows = (self.len..).zip(ids).map(|(index, &id)| Row { token: Token::Id(id), index, position: index });
        self.len += ids.len() as u32;
        let table = PageTable { skipped: 0, pages: (0..self.len.div_ceil(PAGE_TOKENS as u32)).collect() };
        let slots = Slots { read: self.slot, write: self.slot.map_or(0, |slot| 1 - slot) };
        self.slot = Some(slots.write);
        let step = Step {
            rows: rows.collect(),
            sequences: vec![Sequence { rows: 0..ids.len(), pages: vec![table; self.kinds], slots }],
            outputs: vec![Output { row: ids.len() - 1, logits: true, sample: None }],
        };
        let ticket = self.backend.submit(&step).expect("the step is accepted");
        self.backend.finish(ticket).await.expect("the step runs").remove(0).logits.expect("logits were asked for")
    }
}

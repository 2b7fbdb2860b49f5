//! The loop from a prompt's ids to a reply's ids. It knows nothing of text, nor of why a reply ends early.
//!
//! Steps are submitted ahead of their results: a token that the host has not seen yet is named by the cell that it will
//! be sampled into. A step is the same whether its tokens are ids or cells, so running ahead cannot change the output.

use std::{collections::VecDeque, sync::Arc};

use blueshift_graph::{Limits, Output, Sample, Token};

use crate::{
    Error, ErrorKind, Logprobs, Result,
    cache::CHUNKS_IN_FLIGHT,
    engine::{Engine, Run, chunk_end},
    sampling::Sampler,
};

/// A sampled token.
pub struct Drawn {
    pub id: u32,
    pub logprobs: Option<Logprobs>,
}

pub struct Generation {
    run: Run,
    sampler: Sampler,
    /// The prompt, and as much of the reply as the host has seen.
    tokens: Vec<u32>,
    /// The tokens that follow those, from the steps in flight.
    cells: VecDeque<u32>,
    prompt_len: usize,
    /// The tokens that are read in chunks: the prompt, and the reply so far if the sequence had to be read again.
    given_len: usize,
    /// The length of prompt and reply together at which generation ends.
    full_len: usize,
}

impl Generation {
    pub fn new(engine: Arc<Engine>, prompt: Vec<u32>, new_tokens: usize, sampler: Sampler) -> Self {
        let (run, prompt_len) = (Run::resuming(engine, &prompt), prompt.len());
        Self {
            run,
            sampler,
            tokens: prompt,
            cells: VecDeque::new(),
            prompt_len,
            given_len: prompt_len,
            full_len: prompt_len + new_tokens,
        }
    }

    /// The number of tokens that the model has read.
    pub fn read(&self) -> usize {
        self.run.committed()
    }

    /// Whether every step has been run.
    pub fn is_complete(&self) -> bool {
        self.read() == self.rows()
    }

    /// Finishes one step. Before the prompt's last chunk, that gives no token.
    pub async fn advance(&mut self) -> Result<Option<Drawn>> {
        let drawn = self.step().await;
        drawn.inspect_err(|_| self.run.distrust())
    }

    /// The reply's last token is not read.
    fn rows(&self) -> usize {
        self.prompt_len.max(self.full_len - 1)
    }

    async fn step(&mut self) -> Result<Option<Drawn>> {
        let limits = self.run.limits().await;
        while self.submit_next(&limits).await? {}
        let Some(outcome) = self.run.finish(&self.tokens, self.given_len).await?.pop() else { return Ok(None) };
        let Some(id) = outcome.token else {
            let cause = "no token can be chosen: each logit is NaN, infinite or banned by the logit bias";
            return Err(Error::new(ErrorKind::Numerics, format!("{cause}; check the bias and the model's weights")));
        };
        self.cells.pop_front();
        self.tokens.push(id);
        let logprobs = outcome.logits.zip(self.sampler.logprobs).map(|(logits, top)| Logprobs::new(&logits, id, top));
        Ok(Some(Drawn { id, logprobs }))
    }

    /// Submits one more step if one is due, and says whether it did.
    async fn submit_next(&mut self, limits: &Limits) -> Result<bool> {
        if (self.given_len..self.rows()).contains(&self.run.planned()) && self.run.is_void_at(self.run.planned() + 1) {
            if self.run.in_flight() > 0 {
                return Ok(false);
            }
            self.run.restart();
            self.given_len = self.tokens.len();
        }
        let start = self.run.planned();
        let (end, depth) = if start < self.given_len {
            (chunk_end(start, limits.rows, self.given_len), limits.steps_in_flight.min(CHUNKS_IN_FLIGHT))
        } else {
            (start + 1, limits.steps_in_flight)
        };
        if end > self.rows() || self.run.in_flight() >= depth.max(1) {
            return Ok(false);
        }

        let token = |index: usize| match self.tokens.get(index) {
            Some(&id) => Token::Id(id),
            None => Token::Cell(self.cells[index - self.tokens.len()]),
        };
        let sampler = &self.sampler;
        let samples = (self.given_len..self.full_len).contains(&end);
        let output = |cell| {
            let recent = sampler.recent(end).map(token).collect();
            let generated = sampler.generated(self.prompt_len..end).map(token).collect();
            let sample = Sample { rules: sampler.rules.clone(), position: end as u32, recent, generated, cell };
            Output { row: end - start - 1, logits: sampler.logprobs.is_some(), hidden: false, sample: Some(sample) }
        };
        let rows: Vec<_> = (start..end).map(token).collect();
        let cell =
            self.run.submit(&rows, self.given_len, |cell| samples.then(|| output(cell)).into_iter().collect()).await?;
        self.cells.extend(cell.filter(|_| samples));
        Ok(cell.is_some())
    }
}

/// Reads `ids` from an empty state, and gives `each` the logits after every token from index `first` on.
/// It asks `go_on` before each step.
pub async fn evaluate(
    engine: Arc<Engine>,
    ids: &[u32],
    first: usize,
    go_on: impl AsyncFn() -> bool,
    mut each: impl FnMut(Vec<f32>),
) -> Result<()> {
    /// Bounds the logits held at once: 64 MiB with the largest vocabularies.
    const MOST_OUTPUTS: usize = 64;

    let mut run = Run::cold(engine);
    let limits = run.limits().await;
    while run.committed() < ids.len() && go_on().await {
        let start = run.committed();
        let first = first.max(start);
        let end = chunk_end(start, limits.rows, ids.len()).min(first + limits.outputs.min(MOST_OUTPUTS));
        let rows: Vec<_> = ids[start..end].iter().copied().map(Token::Id).collect();
        let output = |index| Output { row: index - start, logits: true, hidden: false, sample: None };
        run.submit(&rows, ids.len(), |_| (first..end).map(output).collect()).await?;
        run.finish(ids, ids.len()).await?.into_iter().filter_map(|outcome| outcome.logits).for_each(&mut each);
    }
    Ok(())
}

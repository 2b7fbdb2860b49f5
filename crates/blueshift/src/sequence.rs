//! A text that is read step by step, by a caller who does the rest.

use std::fmt;

use crate::{
    Error, Model, Pooling, Prompt, Result, Snapshot,
    embedding::Pool,
    engine::{Adaptation, Pin},
    schedule::{Goal, Request, Reuse, Text, Want},
    watch::normalize,
};

/// Some tokens, and what a model has made of them. Each call goes on from where the last one ended.
///
/// Its steps are batched with all other requests. When memory runs out its state is the last to make way, and is
/// computed again when it is needed. A call that fails leaves it as it was.
///
/// ```no_run
/// # let model = blueshift::Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let mut sequence = model.sequence();
/// let logits = sequence.prefill_with_logits(blueshift::Prompt::raw("Once upon a"))?;
/// let fork = sequence.snapshot();
/// let after_one = sequence.decode_step(655)?;
/// sequence.restore(&fork)?;
/// let after_another = sequence.decode_step(656)?;
/// # Ok::<(), blueshift::Error>(())
/// ```
pub struct Sequence(State);

/// What a sequence and a snapshot hold.
pub(crate) struct State {
    pub model: Model,
    pub text: Text,
    pub pin: Pin,
    pub adapter: Option<Adaptation>,
    /// See [`Origin::import`](crate::cache::Origin::import).
    pub import: Option<u64>,
}

/// What a call on a sequence gives.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Reading {
    Nothing,
    Logits,
    Embedding(Pooling),
}

/// The calls that block. After the first tokens, raw text gets no start token.
#[cfg(feature = "native")]
impl Sequence {
    /// Reads a prompt, and computes no logits.
    pub fn prefill(&mut self, prompt: impl Into<Prompt>) -> Result<()> {
        self.read(prompt.into(), Reading::Nothing).map(drop)
    }

    /// Reads a prompt, and gives the logits for the next token, with no sampling rule applied.
    pub fn prefill_with_logits(&mut self, prompt: impl Into<Prompt>) -> Result<Vec<f32>> {
        self.read(prompt.into(), Reading::Logits)
    }

    /// Reads a prompt, and pools the hidden states of its tokens, each after the model's final norm.
    pub fn prefill_with_embedding(&mut self, prompt: impl Into<Prompt>, pooling: Pooling) -> Result<Vec<f32>> {
        self.read(prompt.into(), Reading::Embedding(pooling))
    }

    /// Reads one token, and gives the logits for the next.
    pub fn decode_step(&mut self, id: u32) -> Result<Vec<f32>> {
        self.prefill_with_logits(Prompt::ids([id]))
    }

    /// Reads one token, and computes no logits.
    pub fn advance(&mut self, id: u32) -> Result<()> {
        self.prefill(Prompt::ids([id]))
    }

    /// Reads one token, and gives its hidden state after the model's final norm.
    pub fn advance_with_embedding(&mut self, id: u32) -> Result<Vec<f32>> {
        self.prefill_with_embedding(Prompt::ids([id]), Pooling::Last)
    }

    fn read(&mut self, prompt: Prompt, reading: Reading) -> Result<Vec<f32>> {
        pollster::block_on(self.read_async(&prompt, reading, async || true))
    }
}

impl Sequence {
    /// All that it has read.
    pub fn tokens(&self) -> &[u32] {
        &self.0.text.tokens
    }

    /// Goes back to no tokens. The adapter stays.
    pub fn reset(&mut self) {
        self.0 = State { adapter: self.0.adapter.take(), ..State::new(&self.0.model) };
    }

    /// Applies an adapter, as [`Options::adapter`](crate::Options::adapter) does. The next call reads the tokens so far
    /// again with it.
    pub fn set_adapter(&mut self, name: &str, scale: f32) -> Result<()> {
        self.0.adapter = Some(self.0.model.0.adapters.choose(name, scale)?);
        Ok(())
    }

    /// Goes back to the model as it is, likewise.
    pub fn clear_adapter(&mut self) {
        self.0.adapter = None;
    }

    /// Its tokens, its adapter and all its state, as they are now. No state is copied.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.0.fork().into())
    }

    /// Becomes what a snapshot of this model holds.
    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.0 = snapshot.state_for(&self.0.model)?.fork();
        Ok(())
    }

    /// Every call that reads, for hosts that cannot block. They attend to other things in `go_on`, before each step.
    #[doc(hidden)]
    pub async fn read_async(
        &mut self,
        prompt: &Prompt,
        reading: Reading,
        go_on: impl AsyncFn() -> bool,
    ) -> Result<Vec<f32>> {
        let (model, before) = (&self.0.model, self.tokens());
        let (text, marks, _) = model.extend(&self.0.text, prompt)?;
        let tokens = &text.tokens;
        if tokens.len() == before.len() {
            return Err(Error::empty_prompt());
        }
        let (pooling, want) = match reading {
            Reading::Embedding(pooling) => (pooling, Want::Hidden),
            Reading::Nothing | Reading::Logits => (Pooling::Last, Want::Logits),
        };
        let mut pool = Pool::new(pooling, before.len()..tokens.len());
        let first = if matches!(reading, Reading::Nothing) { tokens.len() } else { pool.rows.start };
        let mut add = |mut row: Vec<f32>| {
            model.0.final_norm.iter().filter(|_| want == Want::Hidden).for_each(|norm| norm.apply(&mut row));
            pool.add(&row);
        };
        self.0.compute(text.clone(), marks, Goal::Read { first, want }, go_on, &mut add).await?;
        self.0.text = text;
        Ok(pool.finish())
    }
}

impl Model {
    /// A sequence with no tokens.
    pub fn sequence(&self) -> Sequence {
        Sequence(State::new(self))
    }
}

impl State {
    pub fn new(model: &Model) -> Self {
        Self { model: model.clone(), text: Text::default(), pin: model.0.engine.pin(), adapter: None, import: None }
    }

    fn fork(&self) -> Self {
        let Self { model, text, pin, adapter, import } = self;
        Self { model: model.clone(), text: text.clone(), pin: pin.fork(), adapter: adapter.clone(), import: *import }
    }

    /// Has the pin hold `text`.
    pub async fn compute(
        &self,
        text: Text,
        marks: Vec<usize>,
        goal: Goal,
        go_on: impl AsyncFn() -> bool,
        each: &mut dyn FnMut(Vec<f32>),
    ) -> Result<()> {
        let mut request = Request::new(text, Reuse::Extend(self.pin.id), goal);
        (request.marks, request.origin.import) = (marks, self.import);
        let is_done = self.model.0.engine.submit(request, self.adapter.clone()).read(go_on, each).await?;
        is_done.then_some(()).ok_or_else(Error::cancelled)
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequence").field("len", &self.tokens().len()).finish_non_exhaustive()
    }
}

/// The norm that a model's head applies to its input.
pub(crate) struct FinalNorm {
    factors: Vec<f32>,
    eps: f32,
}

impl FinalNorm {
    pub async fn of(graph: &blueshift_graph::Graph) -> Result<Option<Self>> {
        let Some(norm) = graph.head().and_then(|head| head.norm.as_ref()) else { return Ok(None) };
        Ok(Some(Self { factors: norm.factors().await.map_err(|error| Error::read(&error))?, eps: norm.eps }))
    }

    pub fn apply(&self, row: &mut [f32]) {
        normalize(row, &self.factors, self.eps);
    }
}

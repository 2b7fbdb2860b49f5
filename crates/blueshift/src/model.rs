//! A loaded model, and all that can be asked of it.

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc};

use blueshift_formats as formats;

use blueshift_text::Protocol;

use crate::{
    DeviceInfo, Error, ErrorKind, MemoryPlan, MemoryReport, MemorySample, ModelInfo, Options, Picture, Prompt, Purpose,
    Result, Snapshot, Stream, Tokenized, Tokenizer,
    adapter::Adapters,
    constraint::Guides,
    embedding::{Encoding, Readout},
    engine::{Adaptation, Engine, Task},
    host::Host,
    memory::Meters,
    prompt::Body,
    sampling::check_ids,
    schedule::{Activity, Goal, Request, Reuse, Text, Want},
    sequence::FinalNorm,
    tokenizer::Prepared,
    vision::{Spread, gather},
};

/// A language model on a device.
///
/// Clones share the weights, and any number of threads can use them at once: their requests share each step.
/// Each call stands alone and takes the whole conversation. What other calls have computed of it is reused.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub engine: Arc<Engine>,
    /// That of a model which sees ahead. Its engine then has nothing to run.
    pub encoding: Option<Encoding>,
    pub readout: Readout,
    pub tokenizer: Option<Tokenizer>,
    /// The model's own sampling values, and the end tokens of all its files.
    pub defaults: formats::Generation,
    /// What its preset says of replies.
    pub preset: Options,
    pub info: ModelInfo,
    pub plan: MemoryPlan,
    pub meters: Meters,
    pub timeline: Vec<MemorySample>,
    pub fallback: Option<Error>,
    pub host: Host,
    pub adapters: Adapters,
    pub guides: Guides,
    pub final_norm: Option<FinalNorm>,
    /// Names the model in saved snapshots.
    pub fingerprint: [u8; 32],
    /// Whether f16 loses nothing of what its pages hold.
    pub caches_halves: bool,
}

/// The calls that block.
#[cfg(feature = "native")]
impl Model {
    /// Loads a model from a path, a Hub id or the caller's own bytes, onto a GPU if there is one and else the CPU.
    /// [`Loader`](crate::Loader) has the options.
    pub fn load(source: impl Into<crate::Source>) -> Result<Self> {
        crate::Loader::new(source).load()
    }

    /// Makes a whole reply.
    pub fn generate(&self, prompt: impl Into<Prompt>, options: &Options) -> Result<crate::Reply> {
        self.stream(prompt, options)?.finish()
    }

    /// Makes a whole reply, as [`stream_after`](Self::stream_after) does.
    pub fn generate_after(
        &self,
        snapshot: &Snapshot,
        prompt: impl Into<Prompt>,
        options: &Options,
    ) -> Result<crate::Reply> {
        self.stream_after(snapshot, prompt, options)?.finish()
    }

    /// Makes the next turn of a conversation.
    pub fn chat(&self, messages: &[crate::Message], options: &Options) -> Result<crate::Reply> {
        self.generate(messages, options)
    }

    /// The logits for the token after a prompt, with no sampling rule applied. It neither uses nor fills the cache.
    pub fn logits(&self, prompt: impl Into<Prompt>) -> Result<Vec<f32>> {
        pollster::block_on(self.logits_async(prompt, async || true))
    }

    /// The natural log-probability of each token but the first, given those before it. The perplexity is `exp` of
    /// minus their mean. It neither uses nor fills the cache.
    pub fn score(&self, ids: &[u32]) -> Result<Vec<f32>> {
        pollster::block_on(self.score_async(ids, None))
    }

    /// The same with an adapter, as [`Options::adapter`] applies it.
    pub fn score_with_adapter(&self, ids: &[u32], name: &str, scale: f32) -> Result<Vec<f32>> {
        pollster::block_on(self.score_async(ids, Some((name, scale))))
    }

    /// Loads some experts of a layer ahead of their use, as many as its cache holds. Where all experts are held anyway,
    /// this does nothing.
    pub fn prefetch_experts(&self, layer: usize, experts: &[usize]) -> Result<()> {
        pollster::block_on(self.keep_experts_async(layer, experts, false))
    }

    /// The same, and they stay until others of that layer are pinned in their place, or none. They must be fewer than
    /// [`MemoryPlan::cached_experts`].
    pub fn pin_experts(&self, layer: usize, experts: &[usize]) -> Result<()> {
        pollster::block_on(self.keep_experts_async(layer, experts, true))
    }
}

impl Model {
    /// Checks a request, and gives its reply piece by piece.
    pub fn stream(&self, prompt: impl Into<Prompt>, options: &Options) -> Result<Stream> {
        Stream::new(self, None, &prompt.into(), options)
    }

    /// The same, where the prompt follows a snapshot's tokens and may be empty. The snapshot stays as it is, and its
    /// adapter applies unless the options name one.
    pub fn stream_after(&self, snapshot: &Snapshot, prompt: impl Into<Prompt>, options: &Options) -> Result<Stream> {
        Stream::new(self, Some(snapshot), &prompt.into(), options)
    }

    /// [`logits`](Self::logits), for hosts that cannot block. They attend to other things in `go_on`, before each step.
    /// If it says no, there are no logits.
    #[doc(hidden)]
    pub async fn logits_async(&self, prompt: impl Into<Prompt>, go_on: impl AsyncFn() -> bool) -> Result<Vec<f32>> {
        let text = self.extend(&Text::default(), &prompt.into())?.0;
        let (goal, mut last) = (Goal::Read { first: text.tokens.len() - 1, want: Want::Logits }, Vec::new());
        self.read_cold(text, goal, None).read(go_on, &mut |logits| last = logits).await.map(|_| last)
    }

    /// [`score`](Self::score), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn score_async(&self, ids: &[u32], adapter: Option<(&str, f32)>) -> Result<Vec<f32>> {
        let adapter = adapter.map(|(name, scale)| self.0.adapters.choose(name, scale)).transpose()?;
        self.require(Purpose::Generation)?;
        self.check(ids)?;
        let mut scores = Vec::with_capacity(ids.len() - 1);
        if ids.len() > 1 {
            let task = self.read_cold(ids.to_vec().into(), Goal::Read { first: 0, want: Want::Score }, adapter);
            task.read(async || true, &mut |score| scores.extend(score)).await?;
        }
        if let Some(index) = scores.iter().position(|score| !score.is_finite()) {
            let message = format!("the logit of token {} is NaN or infinite; check the model's weights", index + 2);
            return Err(Error::new(ErrorKind::Numerics, message));
        }
        Ok(scores)
    }

    /// The model's tokenizer. A model with none can still work on [`Prompt::ids`].
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.0.tokenizer.as_ref().ok_or_else(Tokenizer::absent)
    }

    /// See [`Tokenizer::encode`].
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer()?.encode(text)
    }

    /// See [`Tokenizer::decode`].
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.tokenizer()?.decode(ids)
    }

    /// The text and the ids that a prompt comes to. Ids given to a model with no tokenizer have an empty text.
    /// A picture has all its tokens among the ids, and one in the text.
    pub fn tokenize(&self, prompt: impl Into<Prompt>) -> Result<Tokenized> {
        let prompt = prompt.into();
        let (prompt, pictures) = self.gather(&prompt)?;
        let Tokenized { text, ids } = self.prepare(&prompt, None)?.tokenized;
        Ok(Tokenized { text, ids: Spread::new(self, &ids, pictures)?.ids })
    }

    /// How much of the [`context`](Self::context) a prompt takes, with all that the chat template adds.
    pub fn count_tokens(&self, prompt: impl Into<Prompt>) -> Result<usize> {
        Ok(self.tokenize(prompt)?.ids.len())
    }

    /// The most tokens that a prompt and its reply can have together, or a text that is embedded.
    pub fn context(&self) -> usize {
        self.0.plan.context
    }

    /// What the model is.
    pub fn info(&self) -> &ModelInfo {
        &self.0.info
    }

    /// Where the model runs.
    pub fn device(&self) -> &DeviceInfo {
        &self.0.plan.device
    }

    /// Where its parts are.
    pub fn plan(&self) -> &MemoryPlan {
        &self.0.plan
    }

    /// What it holds now and has held at most, and how its cache of experts has fared. This never waits for a step.
    pub fn memory(&self) -> MemoryReport {
        let towers = self.0.engine.vision.get().into_iter().flat_map(|vision| &vision.meters);
        towers.fold(self.0.meters.report(), |report, meters| report.plus(meters.report()))
    }

    /// What it is doing. This never waits for a step.
    #[doc(hidden)]
    pub fn activity(&self) -> Activity {
        let activity = self.0.engine.activity();
        Activity { is_lost: activity.is_lost || self.0.encoding.as_ref().is_some_and(Encoding::is_lost), ..activity }
    }

    /// What it held in the course of loading.
    pub fn load_timeline(&self) -> &[MemorySample] {
        &self.0.timeline
    }

    /// [`prefetch_experts`](Self::prefetch_experts) or [`pin_experts`](Self::pin_experts), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn keep_experts_async(&self, layer: usize, experts: &[usize], pin: bool) -> Result<()> {
        let (Loaded { info, plan, engine, .. }, refuse) =
            (&*self.0, |problem| Err(Error::new(ErrorKind::Input, problem)));
        let experts = Vec::from_iter(BTreeSet::from_iter(experts.iter().copied()));
        if !info.expert_layers.contains(&layer) {
            return refuse(format!("layer {layer} has no experts; those that do are {:?}", info.expert_layers));
        }
        if let Some(expert) = experts.last().filter(|&&expert| expert >= info.experts) {
            return refuse(format!("there is no expert {expert}; a layer has {}, counted from 0", info.experts));
        }
        if let Some(seats) = plan.cached_experts.filter(|&seats| pin && experts.len() >= seats) {
            let most = seats - 1;
            return refuse(format!(
                "a layer's cache holds {seats} experts, so at most {most} can be pinned; pin fewer, or allow more memory"
            ));
        }
        engine.keep_experts(layer, &experts, pin).await
    }

    /// Why the model is on the CPU, if [`Device::Auto`](crate::Device::Auto) found a GPU that could not take it.
    pub fn fallback(&self) -> Option<&Error> {
        self.0.fallback.as_ref()
    }

    /// Forgets what finished replies have left, so that the next request computes its whole prompt, but for what
    /// a sequence, a snapshot or a running request holds of it.
    pub fn clear_cache(&self) {
        self.0.engine.clear();
    }

    fn read_cold(&self, text: Text, goal: Goal, adapter: Option<Adaptation>) -> Task {
        self.0.engine.submit(Request::new(text, Reuse::Never, goal), adapter)
    }

    /// A model that cannot see says so before anything is said of a picture.
    fn gather<'a>(&self, prompt: &'a Prompt) -> Result<(Cow<'a, Prompt>, Vec<Picture>)> {
        if prompt.has_pictures() {
            self.blueprint()?;
        }
        gather(prompt, self.0.tokenizer.as_ref())
    }

    /// With a `context`, little work is spent on a prompt that is too long for it.
    fn prepare(&self, prompt: &Prompt, context: Option<usize>) -> Result<Prepared> {
        let Body::Ids(ids) = &prompt.body else { return self.tokenizer()?.prepare(prompt, context) };
        prompt.check()?;
        check_ids("the prompt", ids.iter().copied(), self.0.info.vocab)?;
        let tokenizer = self.0.tokenizer.as_ref().filter(|_| context.is_none_or(|context| ids.len() <= context));
        let text = tokenizer.map(|tokenizer| tokenizer.decode(ids)).transpose()?;
        Ok(Prepared::plain(text.unwrap_or_default(), ids.clone()))
    }

    /// Some tokens and a prompt's after them, if the model can read so many. Also the lengths at which later prompts
    /// are likely to part from those, if the model cannot go back to any token, and how the reply is written.
    pub(crate) fn extend(&self, before: &Text, prompt: &Prompt) -> Result<(Text, Vec<usize>, Protocol)> {
        self.require(Purpose::Generation)?;
        let (offset, mut text) = (before.tokens.len(), before.clone());
        let continuing = (offset > 0).then(|| prompt.continuing(self));
        let (prompt, pictures) = self.gather(continuing.as_ref().unwrap_or(prompt))?;
        let prepared = self.prepare(&prompt, Some(self.context()))?;
        let spread = Spread::new(self, &prepared.tokenized.ids, pictures)?;
        text.tokens.extend(&spread.ids);
        self.check(&text.tokens)?;
        spread.place(offset, &mut text.pictures)?;

        let tokenizer = self.0.tokenizer.as_ref().filter(|_| !self.0.engine.rewinds());
        let marks = tokenizer.map(|tokenizer| tokenizer.marks(&prompt, &prepared)).unwrap_or_default();
        let mut marks: Vec<_> = marks.into_iter().map(|mark| offset + spread.moved(mark)).collect();
        // Another question about the same pictures parts after the last.
        marks.extend(text.pictures[before.pictures.len()..].last().map(|picture| picture.tokens.end));
        Ok((text, marks, prepared.protocol()))
    }

    fn check(&self, ids: &[u32]) -> Result<()> {
        match ids.len() {
            0 => Err(Error::empty_prompt()),
            len if len > self.context() => Err(Error::too_long("the prompt", len, self.context())),
            _ => check_ids("the prompt", ids.iter().copied(), self.0.info.vocab),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Loaded { info, plan: MemoryPlan { device, context, .. }, .. } = &*self.0;
        let mut f = f.debug_struct("Model");
        f.field("family", &info.family).field("device", &device.name).field("context", context).finish_non_exhaustive()
    }
}

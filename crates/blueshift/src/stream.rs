//! A reply while it is made: ids become pieces here, and here it is decided why it ended.
//!
//! Whatever text was held back goes out with the last piece, so the pieces join to the reply. Only a reply that is
//! cancelled while it waits for memory has no last piece, and then that text is in the reply alone.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use blueshift_text::{Plan, Protocol};

use crate::{
    Error, ErrorKind, FinishReason, Model, Options, Phase, Piece, ProbeReading, Progress, Prompt, Reply, Result,
    Snapshot, Timings, Usage,
    engine::{Remote, Task},
    sampling::Sampler,
    schedule::{Drawn, Ending, Goal, Guidance, News, Request, Reuse, Tally, Text, Writing},
    watch::Watcher,
    writer::Writer,
};

/// A reply in the making: an iterator that blocks until each [`Piece`] is ready.
///
/// The model works while any of its streams is iterated, and then on all of them together. Dropping a stream cancels
/// its reply. It borrows nothing, and can be sent to another thread. After an error it gives no more pieces.
#[must_use = "dropping a stream cancels its reply"]
pub struct Stream {
    /// `None` once the reply has ended.
    task: Option<Task>,
    most_tokens: usize,
    writer: Writer,
    canceller: Canceller,
    progress: Box<dyn FnMut(Progress<'_>) + Send>,
    /// How much of the prompt was last reported as read.
    reported: Option<usize>,
    /// The reply so far.
    reply: Reply,
    watcher: Option<Arc<Watcher>>,
    error: Option<Error>,
    called: Duration,
    random: fn() -> u64,
}

/// Ends a [`Stream`] from anywhere, such as another thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    is_cancelled: Arc<AtomicBool>,
    remote: Remote,
}

impl Canceller {
    /// Ends the reply with [`FinishReason::Cancelled`]: with its next piece, or at once if that is not near.
    /// What was computed stays in the cache.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.remote.cancel();
    }
}

impl Stream {
    pub(crate) fn new(model: &Model, after: Option<&Snapshot>, prompt: &Prompt, options: &Options) -> Result<Self> {
        Self::another(model, after, prompt, options, &mut None)
    }

    /// One of several replies to a prompt, of which the first leaves it `encoded` for the others.
    pub(crate) fn another(
        model: &Model,
        after: Option<&Snapshot>,
        prompt: &Prompt,
        options: &Options,
        encoded: &mut Option<(Text, Vec<usize>, Protocol)>,
    ) -> Result<Self> {
        let loaded = &*model.0;
        let (called, options) = ((loaded.host.now)(), &options.over(&loaded.preset));
        if options.stop_strings.iter().any(String::is_empty) {
            return Err(Error::new(ErrorKind::Input, "a stop string is empty; give it some text, or leave it out"));
        }
        let before = after.map(|snapshot| snapshot.state_for(model)).transpose()?;
        let encode = || model.extend(before.map_or(&Text::default(), |state| &state.text), prompt);
        let known = encoded.take().map_or_else(encode, Ok)?;
        let (text, marks, protocol) = encoded.insert(known).clone();
        let plan = model.plan_reply(protocol, prompt, options)?;
        let banned = plan.as_ref().and_then(Plan::banned_token).filter(|&id| (id as usize) < loaded.info.vocab);
        let banning = banned.map(|id| options.clone().logit_bias(id, f32::NEG_INFINITY));
        let options = banning.as_ref().unwrap_or(options);
        let sampler = Sampler::new(options, &loaded.defaults, loaded.info.vocab, loaded.host.random)?;

        let continuation = !model.tokenizer().is_ok_and(|tokenizer| prompt.is_templated(tokenizer));
        let writer = || {
            let reader = plan.as_ref().map(|plan| plan.reader(continuation));
            Writer::new(reader, sampler.end_tokens.clone(), &options.stop_strings)
        };
        // The scheduler has a writer of its own, since a reply can be made long before it is read.
        let (writer, mut scout) = (writer(), writer());
        let ends = Box::new(move |id| {
            let mut ending = None;
            scout.push(Some(id), &mut ending);
            ending.is_some()
        });

        let chosen = options.adapter.as_ref().map(|(name, scale)| loaded.adapters.choose(name, *scale)).transpose()?;
        let adapter = chosen.or_else(|| before?.adapter.clone());

        let (prompt_tokens, seed) = (text.tokens.len(), sampler.rules.seed);
        let most_tokens = options.max_tokens.unwrap_or(usize::MAX).min(loaded.plan.context - prompt_tokens);
        let mut warnings = Vec::new();
        let watcher = Watcher::new(model, options, prompt_tokens, adapter.is_some(), &mut |warning| {
            tracing::warn!("{warning}");
            warnings.push(warning);
        });
        let watcher = watcher.map(Arc::new);
        // The rows of wrong guesses would be read too.
        let draft = options.draft.as_ref().filter(|_| options.probes.is_empty() && options.trace.is_none());
        let drafting = draft.map(|draft| draft.start(model, &sampler, prompt_tokens)).transpose()?;
        let (speculation, drafter) = drafting.unzip();
        let guide = plan.map(|plan| model.guide(&plan, &sampler.end_tokens, continuation)).transpose()?;
        let guidance = guide.flatten().map(Guidance::new).transpose()?;
        let (reply_start, full_len) = (prompt_tokens, prompt_tokens + most_tokens);
        let goal = Goal::Write(Writing { sampler, reply_start, full_len, ends, speculation, guidance }.into());
        let mut request = Request::new(text, before.map_or(Reuse::Cache, |state| Reuse::After(state.pin.id)), goal);
        (request.marks, request.origin.import) = (marks, before.and_then(|state| state.import));
        request.watcher = watcher.clone();
        let task = loaded.engine.submit(request, adapter);
        drafter.flatten().into_iter().for_each(|drafter| task.draft_with(drafter));

        let reply = Reply {
            text: String::new(),
            reasoning: String::new(),
            tool_calls: Vec::new(),
            stop: None,
            token_ids: Vec::new(),
            logprobs: Vec::new(),
            finish_reason: FinishReason::Cancelled,
            usage: Usage { prompt_tokens, ..Usage::default() },
            timings: Timings::default(),
            seed,
            probes: Vec::new(),
            profile: None,
            warnings,
        };
        Ok(Self {
            canceller: Canceller { is_cancelled: Arc::default(), remote: task.remote() },
            task: Some(task),
            most_tokens,
            writer,
            progress: Box::new(|_| {}),
            reported: None,
            reply,
            watcher,
            error: None,
            called,
            random: loaded.host.random,
        })
    }

    /// Calls `report` before the prompt is read, and after each chunk of it.
    pub fn progress(self, report: impl FnMut(Progress<'_>) + Send + 'static) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// A handle that ends this reply early, while keeping what was made.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Takes what its probes have read since the last call. After an error, these show what led to it.
    pub fn probes(&mut self) -> Vec<ProbeReading> {
        self.watcher.as_deref().map(Watcher::readings).unwrap_or_default()
    }

    /// Runs to the end, if the reply is not there yet, and gives all of it. If the stream failed, this is its error.
    #[cfg(feature = "native")]
    pub fn finish(self) -> Result<Reply> {
        pollster::block_on(self.finish_async())
    }

    /// [`finish`](Self::finish), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn finish_async(mut self) -> Result<Reply> {
        while self.is_running() {
            self.step().await?;
        }
        (self.reply.probes, self.reply.profile) = (self.probes(), self.watcher.and_then(|own| own.profile()));
        self.error.map_or(Ok(self.reply), Err)
    }

    /// The reply, as far as it is.
    pub(crate) fn so_far(&self) -> &Reply {
        &self.reply
    }

    /// Whether there are steps left.
    #[doc(hidden)]
    pub fn is_running(&self) -> bool {
        self.task.is_some()
    }

    /// The length at which the reply ends, unless something ends it sooner.
    #[doc(hidden)]
    pub fn most_tokens(&self) -> usize {
        self.most_tokens
    }

    /// Gives a piece that is ready, or else runs or awaits one step, so that a host with one thread can attend to other
    /// things in between. Not every step gives a piece. If the future is dropped unfinished, the stream has ended.
    #[doc(hidden)]
    pub async fn step(&mut self) -> Result<Option<Piece>> {
        let Some(task) = self.task.take() else { return Ok(None) };
        if self.reported.is_none() {
            self.account(task.tally());
        }
        let News { tally, drawn, ending, warnings, .. } = task.advance().await;
        self.reply.warnings.extend(warnings);
        self.account(tally);
        let ending = ending.transpose().inspect_err(|error| self.error = Some(error.clone()))?;

        let count = self.reply.token_ids.len() + usize::from(drawn.is_some());
        let mut reason = match ending {
            Some(Ending::Complete) => Some(FinishReason::Eos),
            Some(Ending::Done) if count == self.most_tokens => Some(FinishReason::Length),
            None if drawn.is_none() || !self.canceller.is_cancelled.load(Ordering::Relaxed) => None,
            _ => Some(FinishReason::Cancelled),
        };
        let piece = drawn.map(|Drawn { id, logprobs, at }| {
            let was_reasoning = self.writer.is_reasoning();
            let parts = self.writer.push(Some(id), &mut reason);
            let tool_calls = self.reply.extend(&parts, self.random);
            self.reply.usage.reasoning_tokens += usize::from(was_reasoning || self.writer.is_reasoning());
            self.reply.token_ids.push(id);
            self.reply.logprobs.extend(logprobs.clone());
            self.reply.usage.completion_tokens += 1;
            self.reply.timings.decode = at.saturating_sub(tally.read_at);
            Piece { id, text: parts.text, reasoning: parts.reasoning, tool_calls, logprobs }
        });
        match reason {
            Some(reason) => {
                if piece.is_none() {
                    self.reply.extend(&self.writer.push(None, &mut Some(reason)), self.random);
                }
                let has_called = reason == FinishReason::Eos && self.reply.has_whole_calls();
                self.reply.finish_reason = if has_called { FinishReason::ToolCalls } else { reason };
                self.reply.stop = self.writer.stop().map(String::from);
            }
            None => self.task = Some(task),
        }
        Ok(piece)
    }

    fn account(&mut self, tally: Tally) {
        let Reply { usage, timings, .. } = &mut self.reply;
        (usage.cached_tokens, usage.drafted_tokens, usage.accepted_tokens) =
            (tally.cached, tally.drafted, tally.accepted);
        timings.first_token = tally.read_at.saturating_sub(self.called);
        timings.prefill = tally.read_at.saturating_sub(tally.began.unwrap_or(tally.read_at));
        if self.reported.replace(tally.read) != Some(tally.read) {
            (self.progress)(Progress::new(Phase::Prefill, tally.read as u64, usage.prompt_tokens as u64));
        }
    }
}

#[cfg(feature = "native")]
impl Iterator for Stream {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        while self.is_running() {
            if let Some(piece) = pollster::block_on(self.step()).transpose() {
                return Some(piece);
            }
        }
        None
    }
}

#[cfg(feature = "native")]
impl std::iter::FusedIterator for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("usage", &self.reply.usage).finish_non_exhaustive()
    }
}

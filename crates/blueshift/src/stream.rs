//! A reply while it is made: ids become text here, and here it is decided when to end.
//!
//! Whatever text was held back goes out with the last piece, so every way to end gives pieces that join to the reply.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use blueshift_text::{DecodeOptions, Detokenizer, StopMatcher};

use crate::{
    Error, ErrorKind, FinishReason, Model, Options, Phase, Piece, Progress, Prompt, Reply, Result, Timings, Usage,
    generation::{Drawn, Generation},
    host::Host,
    sampling::Sampler,
};

/// A reply in the making: an iterator that blocks until each [`Piece`] is ready.
///
/// It works only while it is iterated, and dropping it cancels the reply. It borrows nothing, and can be sent to
/// another thread. After an error it gives no more pieces.
#[must_use = "a stream does nothing until it is iterated"]
pub struct Stream {
    /// `None` once the reply has ended, which returns its state to the model.
    generation: Option<Generation>,
    most_tokens: usize,
    end_tokens: Vec<u32>,
    detokenizer: Option<Detokenizer>,
    stops: StopMatcher,
    canceller: Canceller,
    progress: Box<dyn FnMut(Progress<'_>) + Send>,
    /// The reply so far.
    reply: Reply,
    error: Option<Error>,
    host: Host,
    called: Duration,
    first_step: Option<Duration>,
}

/// Ends a [`Stream`] from anywhere, such as another thread or a signal handler.
#[derive(Clone, Debug)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// Ends the reply with [`FinishReason::Cancelled`]: before the next chunk of the prompt, or, once the reply has
    /// begun, with the next piece.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Stream {
    pub(crate) fn new(model: &Model, prompt: &Prompt, options: &Options) -> Result<Self> {
        let loaded = &*model.0;
        let called = (loaded.host.now)();
        let sampler = Sampler::new(options, &loaded.defaults, loaded.info.vocab, loaded.host.random)?;
        if options.stop_strings.iter().any(String::is_empty) {
            return Err(Error::new(ErrorKind::Input, "a stop string is empty; give it some text, or leave it out"));
        }
        let tokenizer = if options.stop_strings.is_empty() { model.tokenizer().ok() } else { Some(model.tokenizer()?) };
        let detokenizer = tokenizer.map(|tokenizer| {
            let continuation = !prompt.is_templated(tokenizer);
            tokenizer.inner.detokenizer(DecodeOptions { skip_special: true, continuation })
        });

        let ids = model.prompt_ids(prompt)?;
        let new_tokens = options.max_tokens.unwrap_or(usize::MAX).min(loaded.plan.context - ids.len());
        let (prompt_tokens, seed, end_tokens) = (ids.len(), sampler.rules.seed, sampler.end_tokens.clone());
        let generation = Generation::new(loaded.engine.clone(), ids, new_tokens, sampler);
        let reply = Reply {
            text: String::new(),
            token_ids: Vec::new(),
            logprobs: Vec::new(),
            finish_reason: FinishReason::Length,
            usage: Usage { prompt_tokens, cached_tokens: generation.read(), completion_tokens: 0 },
            timings: Timings::default(),
            seed,
        };
        Ok(Self {
            generation: Some(generation),
            most_tokens: new_tokens,
            end_tokens,
            detokenizer,
            stops: StopMatcher::new(&options.stop_strings),
            canceller: Canceller(Arc::default()),
            progress: Box::new(|_| {}),
            reply,
            error: None,
            host: loaded.host,
            called,
            first_step: None,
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
        self.error.map_or(Ok(self.reply), Err)
    }

    /// Whether there are steps left.
    #[doc(hidden)]
    pub fn is_running(&self) -> bool {
        self.generation.is_some()
    }

    /// The length at which the reply ends, unless something ends it sooner.
    #[doc(hidden)]
    pub fn most_tokens(&self) -> usize {
        self.most_tokens
    }

    /// Runs one step, so that a host with one thread can attend to other things in between. A chunk of the prompt
    /// gives no piece. If the future is dropped unfinished, the stream has ended.
    #[doc(hidden)]
    pub async fn step(&mut self) -> Result<Option<Piece>> {
        let Some(mut generation) = self.generation.take() else { return Ok(None) };
        self.reply.finish_reason = FinishReason::Cancelled;
        let prefills = self.reply.token_ids.is_empty();
        if self.first_step.is_none() {
            self.report(&generation);
        }
        if prefills && self.canceller.is_cancelled() {
            return Ok(None);
        }

        let first_step = *self.first_step.get_or_insert_with(self.host.now);
        let drawn = generation.advance().await.inspect_err(|error| self.error = Some(error.clone()))?;
        let (now, timings) = ((self.host.now)(), &mut self.reply.timings);
        if prefills {
            timings.first_token = now.saturating_sub(self.called);
            timings.prefill = now.saturating_sub(first_step);
            self.report(&generation);
        } else {
            timings.decode = now.saturating_sub(first_step + timings.prefill);
        }

        let mut ending = generation.is_complete().then_some(FinishReason::Length);
        let piece = drawn.map(|drawn| self.accept(drawn, &mut ending));
        match ending {
            Some(reason) => self.reply.finish_reason = reason,
            None => self.generation = Some(generation),
        }
        Ok(piece)
    }

    fn report(&mut self, generation: &Generation) {
        let (read, prompt_tokens) = (generation.read() as u64, self.reply.usage.prompt_tokens as u64);
        (self.progress)(Progress::new(Phase::Prefill, read, prompt_tokens));
    }

    /// Adds a token to the reply, and sets `ending` if it is the last.
    fn accept(&mut self, Drawn { id, logprobs }: Drawn, ending: &mut Option<FinishReason>) -> Piece {
        let is_end = self.end_tokens.contains(&id);
        let cancelled = self.canceller.is_cancelled().then_some(FinishReason::Cancelled);
        *ending = is_end.then_some(FinishReason::Eos).or(*ending).or(cancelled);

        let mut text = String::new();
        if let Some(detokenizer) = &mut self.detokenizer {
            if !is_end {
                text = self.stops.push(&detokenizer.push(id));
            }
            if ending.is_some() {
                text += &self.stops.push(&detokenizer.finish());
                text += &self.stops.finish();
            }
        }
        if self.stops.stopped() {
            *ending = Some(FinishReason::Stop);
        }

        self.reply.text += &text;
        self.reply.token_ids.push(id);
        self.reply.logprobs.extend(logprobs.clone());
        self.reply.usage.completion_tokens += 1;
        Piece { id, text, logprobs }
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

//! The replies to one request, taken in turns, and the envelope around them.

use std::{
    collections::VecDeque,
    fmt, mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::Value;

use super::{
    ApiError, Request, Result, Route,
    choice::Choice,
    echo::{self, Echo},
    logprobs::Record,
    object,
};
use crate::{Model, Options, Reply, Stream, Usage};

/// Sets the seeds of one prompt's choices apart from each other, and from those of the next seed.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A response in the making: an iterator that blocks until each chunk is ready, as a [`Stream`] does.
///
/// Its choices share their steps. Dropping it cancels them all. After an error it gives no more chunks.
#[must_use = "dropping a completion cancels its replies"]
pub struct Completion {
    route: Route,
    /// The fields that every chunk begins with.
    head: Value,
    /// One for each prompt.
    echoes: Vec<Echo>,
    /// As many for each prompt, in their order.
    choices: Vec<Choice>,
    /// The choice that was last stepped.
    turn: usize,
    end_tokens: Vec<u32>,
    final_usage: bool,
    running_usage: bool,
    is_opened: bool,
    ready: VecDeque<Value>,
    canceller: Canceller,
    error: Option<ApiError>,
}

/// Ends a [`Completion`] from anywhere, such as another thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    is_cancelled: Arc<AtomicBool>,
    replies: Vec<crate::Canceller>,
}

impl Canceller {
    /// Ends each choice that is still running, with the reason `length`.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.replies.iter().for_each(crate::Canceller::cancel);
    }
}

impl Completion {
    pub(super) fn new(request: &Request, model: &Model, options: Options, name: &str) -> crate::Result<Self> {
        let (route, host) = (request.route, model.0.host);
        let seed = options.seed;
        let (mut options, mut echoes, mut choices) = (options, Vec::new(), Vec::new());
        for prompt in &request.prompts {
            let (mut encoded, mut characters) = (None, None);
            for number in 0..request.n as u64 {
                options.seed = seed.map(|seed| seed.wrapping_add(number.wrapping_mul(SEED_STRIDE)));
                let stream = Stream::another(model, None, prompt, &options, &mut encoded)?;
                if options.logprobs.is_some() && number == 0 {
                    characters = Some((model.tokenizer()?, echo::text_of(prompt, model)?.chars().count()));
                }
                let record = characters.map(|(tokenizer, characters)| Record::new(tokenizer, characters, true));
                choices.push(Choice { route, index: choices.len(), stream, record, sent_bytes: 0 });
            }
            echoes.push(if request.echo { Echo::new(prompt, model, &options)? } else { Echo::default() });
        }

        let (prefix, kind) = match route {
            Route::Chat => ("chatcmpl", "chat.completion.chunk"),
            Route::Text => ("cmpl", "text_completion"),
        };
        let head = object([
            ("id", format!("{prefix}-{:016x}{:016x}", (host.random)(), (host.random)()).into()),
            ("object", kind.into()),
            ("created", (host.unix_time_s)().into()),
            ("model", name.into()),
        ]);
        let replies = choices.iter().map(|choice| choice.stream.canceller()).collect();
        Ok(Self {
            route,
            head,
            echoes,
            turn: choices.len() - 1,
            choices,
            end_tokens: model.0.defaults.end_tokens.iter().copied().filter(|_| !options.ignore_eos).collect(),
            final_usage: request.final_usage,
            running_usage: request.running_usage,
            is_opened: false,
            ready: VecDeque::new(),
            canceller: Canceller { is_cancelled: Arc::default(), replies },
            error: None,
        })
    }

    /// A handle that ends all choices early, while keeping what was made.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// The reply of each choice, as far as it is.
    #[doc(hidden)]
    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.choices.iter().map(|choice| choice.stream.so_far())
    }

    /// Runs to the end, if it is not there yet, and gives the whole response. If it failed, this is its error.
    #[cfg(feature = "native")]
    pub fn finish(&mut self) -> Result<Value> {
        pollster::block_on(self.finish_async())
    }

    /// [`finish`](Self::finish), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn finish_async(&mut self) -> Result<Value> {
        while self.is_running() {
            self.step().await?;
        }
        self.error.clone().map_or(Ok(()), Err)?;
        let mut response = self.envelope(self.choices.iter().map(|own| own.whole(self.echo(own))).collect(), true);
        if self.route == Route::Chat {
            response["object"] = "chat.completion".into();
        }
        Ok(response)
    }

    /// Whether there are steps or chunks left.
    #[doc(hidden)]
    pub fn is_running(&self) -> bool {
        !self.ready.is_empty() || self.next_turn().is_some()
    }

    /// Gives a chunk that is ready, or else runs or awaits one step. Not every step gives a chunk.
    #[doc(hidden)]
    pub async fn step(&mut self) -> Result<Option<Value>> {
        if self.ready.is_empty()
            && let Err(error) = self.advance().await
        {
            self.canceller.cancel();
            return Err(self.error.insert(error.into()).clone());
        }
        Ok(self.ready.pop_front())
    }

    fn next_turn(&self) -> Option<usize> {
        let mut turns = (1..=self.choices.len()).map(|later| (self.turn + later) % self.choices.len());
        turns.find(|&turn| self.error.is_none() && self.choices[turn].stream.is_running())
    }

    async fn advance(&mut self) -> crate::Result<()> {
        let Some(turn) = self.next_turn() else { return Ok(()) };
        if self.canceller.is_cancelled.load(Ordering::Relaxed) {
            self.echoes.iter_mut().for_each(Echo::cancel);
        }
        if let Some(echo) = self.echoes.iter_mut().find(|echo| echo.is_running()) {
            return echo.step().await;
        }
        self.turn = turn;
        let choice = &mut self.choices[turn];
        let (piece, has_ended) = (choice.stream.step().await?, !choice.stream.is_running());
        if piece.is_none() && !has_ended {
            return Ok(());
        }
        let item = piece.and_then(|mut piece| {
            let record = choice.record.as_mut().filter(|_| !self.end_tokens.contains(&piece.id));
            let is_recorded = record.map(|record| record.push(piece.id, piece.logprobs.take())).is_some();
            choice.piece(piece, is_recorded)
        });
        let closing = has_ended.then(|| choice.closing());

        // Clients need the choices to appear in their order. By now the count of cached tokens is known too.
        let unopened = if mem::replace(&mut self.is_opened, true) { &[][..] } else { &self.choices };
        let openings: Vec<_> = unopened.iter().filter_map(|own| own.opening(self.echo(own))).collect();
        for item in openings.into_iter().chain(item).chain(closing) {
            self.ready.push_back(self.envelope(vec![item], self.running_usage));
        }
        if self.final_usage && self.next_turn().is_none() {
            self.ready.push_back(self.envelope(Vec::new(), true));
        }
        Ok(())
    }

    fn per_prompt(&self) -> usize {
        self.choices.len() / self.echoes.len()
    }

    fn echo(&self, choice: &Choice) -> &Echo {
        &self.echoes[choice.index / self.per_prompt()]
    }

    fn envelope(&self, choices: Vec<Value>, has_usage: bool) -> Value {
        let mut envelope = self.head.clone();
        envelope["choices"] = choices.into();
        if has_usage || self.final_usage {
            envelope["usage"] = has_usage.then(|| self.usage()).into();
        }
        envelope
    }

    /// A prompt counts once, however many choices it has.
    fn usage(&self) -> Value {
        let sum = |every: usize, count: fn(&Usage) -> usize| -> usize {
            self.replies().step_by(every).map(|reply| count(&reply.usage)).sum()
        };
        let (prompt, new) = (sum(self.per_prompt(), |own| own.prompt_tokens), sum(1, |own| own.completion_tokens));
        let (cached, reasoning) = (sum(self.per_prompt(), |own| own.cached_tokens), sum(1, |own| own.reasoning_tokens));
        object([
            ("prompt_tokens", prompt.into()),
            ("completion_tokens", new.into()),
            ("total_tokens", (prompt + new).into()),
            ("prompt_tokens_details", object([("cached_tokens", cached.into())])),
            ("completion_tokens_details", object([("reasoning_tokens", reasoning.into())])),
        ])
    }
}

#[cfg(feature = "native")]
impl Iterator for Completion {
    type Item = Result<Value>;

    fn next(&mut self) -> Option<Result<Value>> {
        while self.is_running() {
            if let Some(chunk) = pollster::block_on(self.step()).transpose() {
                return Some(chunk);
            }
        }
        None
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").field("id", &self.head["id"]).finish_non_exhaustive()
    }
}

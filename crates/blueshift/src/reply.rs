//! What generation gives back.

use std::{fmt, time::Duration};

use blueshift_text::{CallPart, Parts};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{Logprobs, ProbeReading, Profile, openai::tool_call};

/// One new token, as a [`Stream`](crate::Stream) gives it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Piece {
    /// The token.
    pub id: u32,
    /// The text that is now certain. It is empty for a special token, and while a character is incomplete or a stop
    /// string may have begun. The texts of all pieces, joined, are [`Reply::text`].
    pub text: String,
    /// The same for [`Reply::reasoning`].
    pub reasoning: String,
    /// The same for [`Reply::tool_calls`].
    pub tool_calls: Vec<ToolCallPiece>,
    /// Present if [`Options::logprobs`](crate::Options::logprobs) was set.
    pub logprobs: Option<Logprobs>,
}

/// The next part of a [`ToolCall`]. Calls come one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCallPiece {
    /// The call's place in [`Reply::tool_calls`].
    pub index: usize,
    /// Its id, on its first piece only.
    pub id: Option<String>,
    /// Its whole name, on its first piece only.
    pub name: Option<String>,
    /// More of its arguments.
    pub arguments: String,
}

/// A call of one of the prompt's [tools](crate::Prompt::tools).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Nine random letters and digits, for [`Message::tool`](crate::Message::tool).
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, as text. It is whole if the reply ended with [`FinishReason::ToolCalls`].
    pub arguments: String,
}

impl ToolCall {
    /// As OpenAI's API has it: `{"id", "type": "function", "function": {"name", "arguments"}}`.
    pub fn to_json(&self) -> Value {
        tool_call(&self.id, &self.name, self.arguments[..].into())
    }
}

/// A whole reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The answer, with no special token and no stop string. It is empty if the model has no tokenizer.
    pub text: String,
    /// What a reasoning model thought before it answered.
    pub reasoning: String,
    /// The calls that the model makes.
    pub tool_calls: Vec<ToolCall>,
    /// The new tokens, with the one that ended the reply.
    pub token_ids: Vec<u32>,
    /// One for each new token if [`Options::logprobs`](crate::Options::logprobs) was set, and else none.
    pub logprobs: Vec<Logprobs>,
    /// Why the reply ended.
    pub finish_reason: FinishReason,
    /// The stop string that ended it, if one did.
    pub stop: Option<String>,
    /// How many tokens it took.
    pub usage: Usage,
    /// How long it took.
    pub timings: Timings,
    /// The seed of its draws, given or fresh.
    pub seed: u64,
    /// What its [probes](crate::Options::probe) have read, but for what [`Stream::probes`](crate::Stream::probes) took.
    pub probes: Vec<ProbeReading>,
    /// Present if [`Options::profile`](crate::Options::profile) was set.
    pub profile: Option<Profile>,
    /// What went amiss and did not end it, such as a step that had to be done again. They also go to `tracing`.
    pub warnings: Vec<String>,
}

impl Reply {
    /// Takes in some more, and gives the pieces of its calls.
    pub(crate) fn extend(&mut self, parts: &Parts, random: fn() -> u64) -> Vec<ToolCallPiece> {
        self.text += &parts.text;
        self.reasoning += &parts.reasoning;
        let calls = &mut self.tool_calls;
        let pieces = parts.calls.iter().cloned().map(|CallPart { name, arguments }| {
            let id = name.as_ref().map(|_| call_id(random()));
            calls.extend(id.clone().zip(name.clone()).map(|(id, name)| ToolCall {
                id,
                name,
                arguments: String::new(),
            }));
            let index = calls.len() - 1;
            calls[index].arguments += &arguments;
            ToolCallPiece { index, id, name, arguments }
        });
        pieces.collect()
    }

    /// Whether it has calls, and the arguments of each are JSON.
    pub(crate) fn has_whole_calls(&self) -> bool {
        let is_whole = |call: &ToolCall| serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        !self.tool_calls.is_empty() && self.tool_calls.iter().all(is_whole)
    }

    /// The speed at which the part of the prompt that was not cached was read, if it was timed.
    pub fn prefill_tokens_per_s(&self) -> Option<f64> {
        let whole = self.finish_reason != FinishReason::Cancelled || self.usage.completion_tokens > 0;
        rate(self.usage.prompt_tokens - self.usage.cached_tokens, self.timings.prefill).filter(|_| whole)
    }

    /// The speed at which the tokens after the first were made, if there were any. The first comes from the prefill.
    pub fn decode_tokens_per_s(&self) -> Option<f64> {
        rate(self.usage.completion_tokens.saturating_sub(1), self.timings.decode)
    }
}

/// In the only form that Mistral's templates take.
fn call_id(bits: u64) -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    (0..9).map(|place| char::from(DIGITS[(bits / 62_u64.pow(place) % 62) as usize])).collect()
}

fn rate(tokens: usize, time: Duration) -> Option<f64> {
    (tokens > 0 && !time.is_zero()).then(|| tokens as f64 / time.as_secs_f64())
}

/// Why a reply ended. It displays as `eos`, `stop`, `tool_calls`, `length` or `cancelled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FinishReason {
    /// One of the model's end tokens, an [`Options::stop_token`](crate::Options::stop_token), or the end of a
    /// [`Constraint`](crate::Constraint).
    Eos,
    /// A stop string.
    Stop,
    /// The model has made its calls, and awaits their results.
    ToolCalls,
    /// The limit on new tokens, or a full context.
    Length,
    /// A [`Canceller`](crate::Canceller).
    Cancelled,
}

impl fmt::Display for FinishReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Eos => "eos",
            Self::Stop => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length => "length",
            Self::Cancelled => "cancelled",
        })
    }
}

/// The tokens of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of those were left by another request, and not computed again.
    pub cached_tokens: usize,
    /// The number of new tokens.
    pub completion_tokens: usize,
    /// How many of those went into reasoning.
    pub reasoning_tokens: usize,
    /// The guesses of a [`Draft`](crate::Draft) that were checked.
    pub drafted_tokens: usize,
    /// How many of those were right.
    pub accepted_tokens: usize,
}

/// The wall-clock time of a request. Time spent on others in its steps, and by the caller between pieces, counts too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timings {
    /// From the call, with templating and tokenizing, to the first token.
    pub first_token: Duration,
    /// From the first step to the first token.
    pub prefill: Duration,
    /// From the first token to the last.
    pub decode: Duration,
}

//! A reply while it is made.

use std::pin::pin;

use blueshift::{FinishReason, Logprobs, Piece, Stream, ToolCall, ToolCallPiece};
use serde_json::Value;
use wasm_bindgen::prelude::*;

use crate::{
    Result,
    abort::Abort,
    output::{ms, object, to_js, with},
    watch,
};

#[wasm_bindgen]
pub struct Reply {
    stream: Stream,
    abort: Abort,
    has_tokens: bool,
}

impl Reply {
    pub fn new(stream: Stream, abort: Abort) -> Self {
        Self { stream, abort, has_tokens: false }
    }

    async fn next_piece(&mut self) -> blueshift::Result<Option<Piece>> {
        let canceller = self.stream.canceller();
        let mut step = pin!(self.stream.step());
        if let Some(piece) = self.abort.unless(step.as_mut()).await {
            return piece;
        }
        // Only once: it wakes all who wait, this reply too, which would then never let a paused step go on.
        canceller.cancel();
        // A GPU cannot give up a chunk of the prompt, but nobody has to wait for it.
        if self.has_tokens { step.await } else { Ok(None) }
    }
}

#[wasm_bindgen]
impl Reply {
    #[wasm_bindgen(getter)]
    pub fn running(&self) -> bool {
        self.stream.is_running()
    }

    #[wasm_bindgen(getter, js_name = mostTokens)]
    pub fn most_tokens(&self) -> usize {
        self.stream.most_tokens()
    }

    /// Gives a token event, or nothing after a step that made none.
    pub async fn step(&mut self) -> Result<JsValue> {
        let piece = self.next_piece().await?;
        self.has_tokens |= piece.is_some();
        Ok(piece.map_or(JsValue::UNDEFINED, |piece| to_js(&event(piece))))
    }

    pub async fn finish(self) -> Result<JsValue> {
        Ok(result(&self.stream.finish_async().await?))
    }
}

fn event(Piece { id, text, reasoning, tool_calls, logprobs, .. }: Piece) -> Value {
    let mut event = object(vec![("type", "token".into()), ("token", text.into()), ("tokenId", id.into())]);
    if !reasoning.is_empty() {
        event["reasoning"] = reasoning.into();
    }
    if !tool_calls.is_empty() {
        let piece = |ToolCallPiece { index, id, name, arguments, .. }| {
            let mut piece = object(vec![("index", index.into()), ("arguments", arguments.into())]);
            if let Some((id, name)) = id.zip(name) {
                (piece["id"], piece["name"]) = (id.into(), name.into());
            }
            piece
        };
        event["toolCalls"] = tool_calls.into_iter().map(piece).collect();
    }
    if let Some(own) = &logprobs {
        event["logprobs"] = likelihoods(own);
    }
    event
}

fn likelihoods(Logprobs { chosen, top, .. }: &Logprobs) -> Value {
    let top = top.iter().map(|&(id, logprob)| object(vec![("tokenId", id.into()), ("logprob", logprob.into())]));
    object(vec![("logprob", (*chosen).into()), ("top", top.collect())])
}

pub fn result(reply: &blueshift::Reply) -> JsValue {
    let (usage, timings) = (reply.usage, reply.timings);
    let call = |ToolCall { id, name, arguments, .. }: &ToolCall| {
        object(vec![("id", id[..].into()), ("name", name[..].into()), ("arguments", arguments[..].into())])
    };
    let reason = match reply.finish_reason {
        FinishReason::Cancelled => "aborted".into(),
        reason => reason.to_string(),
    };
    let usage = object(vec![
        ("promptTokens", usage.prompt_tokens.into()),
        ("cachedTokens", usage.cached_tokens.into()),
        ("completionTokens", usage.completion_tokens.into()),
        ("reasoningTokens", usage.reasoning_tokens.into()),
        ("draftedTokens", usage.drafted_tokens.into()),
        ("acceptedTokens", usage.accepted_tokens.into()),
        ("totalTokens", (usage.prompt_tokens + usage.completion_tokens).into()),
    ]);
    let performance = object(vec![
        ("prefillTimeMs", ms(timings.prefill)),
        ("decodeTimeMs", ms(timings.decode)),
        ("totalTimeMs", ms(timings.first_token + timings.decode)),
        ("timeToFirstToken", ms(timings.first_token)),
        ("tokensPerSecond", reply.decode_tokens_per_s().unwrap_or(0.0).into()),
        ("prefillTokensPerSecond", reply.prefill_tokens_per_s().unwrap_or(0.0).into()),
    ]);
    let result = to_js(&object(vec![
        ("text", reply.text[..].into()),
        ("reasoning", reply.reasoning[..].into()),
        ("toolCalls", reply.tool_calls.iter().map(call).collect()),
        ("tokens", reply.token_ids[..].into()),
        ("logprobs", reply.logprobs.iter().map(likelihoods).collect()),
        ("finishReason", reason.into()),
        ("stop", reply.stop.as_deref().into()),
        ("usage", usage),
        ("performance", performance),
        ("seed", reply.seed.into()),
        ("warnings", reply.warnings[..].into()),
        ("profile", reply.profile.as_ref().map(watch::profile).into()),
    ]));
    with(result, "probes", &watch::readings(&reply.probes))
}

//! A reply while it is made.

use std::{pin::pin, time::Duration};

use blueshift::{FinishReason, Logprobs, Piece, Stream};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::{Result, abort::Abort, to_js};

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
        let Some(Piece { id, text, logprobs, .. }) = self.next_piece().await? else { return Ok(JsValue::UNDEFINED) };
        self.has_tokens = true;
        let mut event = json!({ "type": "token", "token": text, "tokenId": id });
        if let Some(Logprobs { chosen, top, .. }) = logprobs {
            let top = top.into_iter().map(|(id, logprob)| json!({ "tokenId": id, "logprob": logprob }));
            event["logprobs"] = json!({ "logprob": chosen, "top": top.collect::<Vec<_>>() });
        }
        Ok(to_js(&event))
    }

    pub async fn finish(self) -> Result<JsValue> {
        let reply = self.stream.finish_async().await?;
        let (usage, timings, ms) = (reply.usage, reply.timings, |time: Duration| time.as_secs_f64() * 1e3);
        Ok(to_js(&json!({
            "text": reply.text,
            "tokens": reply.token_ids,
            "finishReason": match reply.finish_reason {
                FinishReason::Cancelled => "aborted".into(),
                reason => reason.to_string(),
            },
            "usage": {
                "promptTokens": usage.prompt_tokens,
                "cachedTokens": usage.cached_tokens,
                "completionTokens": usage.completion_tokens,
                "draftedTokens": usage.drafted_tokens,
                "acceptedTokens": usage.accepted_tokens,
                "totalTokens": usage.prompt_tokens + usage.completion_tokens,
            },
            "performance": {
                "prefillTimeMs": ms(timings.prefill),
                "decodeTimeMs": ms(timings.decode),
                "totalTimeMs": ms(timings.first_token + timings.decode),
                "timeToFirstToken": ms(timings.first_token),
                "tokensPerSecond": reply.decode_tokens_per_s().unwrap_or(0.0),
                "prefillTokensPerSecond": reply.prefill_tokens_per_s().unwrap_or(0.0),
            },
            "seed": reply.seed,
        })))
    }
}

//! A loaded model, and its replies.

use std::time::Duration;

use blueshift::{CacheType, FinishReason, Logprobs, Piece, Prompt};
use js_sys::{Function, Promise};
use serde_json::json;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::{
    Result,
    loader::reporter,
    memory,
    request::{Field, Request},
    to_js,
};

#[wasm_bindgen]
pub struct Model(pub(crate) blueshift::Model, pub(crate) CacheType);

#[wasm_bindgen]
impl Model {
    pub fn plan(&self) -> JsValue {
        to_js(&memory::plan(self.0.plan()))
    }

    pub fn memory(&self) -> JsValue {
        to_js(&memory::report(&self.0.memory()))
    }

    pub fn timeline(&self) -> JsValue {
        to_js(&self.0.load_timeline().iter().map(memory::sample).collect())
    }

    #[wasm_bindgen(js_name = keepExperts)]
    pub async fn keep_experts(&self, request: &str) -> Result<()> {
        let request = Field::parse("the request", request)?;
        let (layer, experts) = (request.get("layer").whole()?, request.get("experts").list(Field::whole)?);
        Ok(self.0.keep_experts_async(layer, &experts, request.get("pin").flag()?).await?)
    }

    #[wasm_bindgen(getter, js_name = hasTokenizer)]
    pub fn has_tokenizer(&self) -> bool {
        self.0.tokenizer().is_ok()
    }

    #[wasm_bindgen(js_name = cacheBytes)]
    pub fn cache_bytes(&self, tokens: usize) -> f64 {
        self.0.info().cache_bytes(tokens, self.1) as f64
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.0.encode(&Field::parse("the text", text)?.text()?)?)
    }

    pub fn decode(&self, ids: &str) -> Result<String> {
        Ok(self.0.decode(&Field::parse("tokenIds", ids)?.list(Field::whole)?)?)
    }

    pub fn tokenize(&self, request: &str) -> Result<Vec<u32>> {
        Ok(self.0.tokenize(Request::parse(request)?.prompt)?.ids)
    }

    /// `go_on` is called before each step, and promises whether to take it.
    pub async fn logits(&self, ids: Vec<u32>, go_on: Function) -> Result<Vec<f32>> {
        let go_on = async || {
            let answer = Promise::resolve(&go_on.call0(&JsValue::NULL).unwrap_or_default());
            JsFuture::from(answer).await.is_ok_and(|answer| answer.is_truthy())
        };
        Ok(self.0.logits_async(Prompt::ids(ids), go_on).await?)
    }

    /// `report` is told how much of the prompt is read.
    pub fn reply(&self, request: &str, report: Function) -> Result<Reply> {
        let Request { prompt, options } = Request::parse(request)?;
        Ok(Reply(self.0.stream(prompt, &options)?.progress(reporter(report))))
    }
}

#[wasm_bindgen]
pub struct Reply(blueshift::Stream);

#[wasm_bindgen]
impl Reply {
    #[wasm_bindgen(getter)]
    pub fn running(&self) -> bool {
        self.0.is_running()
    }

    #[wasm_bindgen(getter, js_name = mostTokens)]
    pub fn most_tokens(&self) -> usize {
        self.0.most_tokens()
    }

    pub fn cancel(&self) {
        self.0.canceller().cancel();
    }

    /// Gives a token event, or nothing after a chunk of the prompt.
    pub async fn step(&mut self) -> Result<JsValue> {
        let Some(Piece { id, text, logprobs, .. }) = self.0.step().await? else { return Ok(JsValue::UNDEFINED) };
        let mut event = json!({ "type": "token", "token": text, "tokenId": id });
        if let Some(Logprobs { chosen, top, .. }) = logprobs {
            let top = top.into_iter().map(|(id, logprob)| json!({ "tokenId": id, "logprob": logprob }));
            event["logprobs"] = json!({ "logprob": chosen, "top": top.collect::<Vec<_>>() });
        }
        Ok(to_js(&event))
    }

    pub async fn finish(self) -> Result<JsValue> {
        let reply = self.0.finish_async().await?;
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

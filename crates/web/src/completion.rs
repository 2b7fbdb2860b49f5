//! OpenAI's chat completions, read and written by the code that the server uses.

use std::pin::pin;

use blueshift::{Options, openai};
use js_sys::Promise;
use serde_json::Value;
use wasm_bindgen::prelude::*;

use crate::{
    Result,
    abort::Abort,
    field::Field,
    input::Input,
    model::Model,
    output::{object, to_js, with},
    reply,
    request::Additions,
};

#[wasm_bindgen]
pub struct Completion {
    inner: openai::Completion,
    abort: Abort,
    is_streamed: bool,
}

#[wasm_bindgen]
impl Model {
    /// The JSON is `{ body, options }`.
    pub fn complete(&self, input: &Input, aborted: Promise) -> Result<Completion> {
        let (call, mut additions) = (Field::parse("the request", &input.json())?, Additions::default());
        call.get("options").given()?.iter().try_for_each(|option| additions.set(option))?;
        let request = openai::Request::chat(call.get("body").value)?.pictures(input.pictures()?);
        let name = request.model().unwrap_or(&self.inner.info().family);
        let inner = request.start(&self.inner, &self.apply(additions, Options::new())?, name)?;
        Ok(Completion { inner, abort: Abort::new(aborted), is_streamed: request.is_streamed() })
    }
}

#[wasm_bindgen]
impl Completion {
    #[wasm_bindgen(getter)]
    pub fn running(&self) -> bool {
        self.inner.is_running()
    }

    #[wasm_bindgen(getter)]
    pub fn streamed(&self) -> bool {
        self.is_streamed
    }

    /// Gives a chunk if it is streamed, and the step made one.
    pub async fn step(&mut self) -> Result<JsValue> {
        let chunk = self.abort.or_fail(pin!(self.inner.step())).await??;
        Ok(chunk.filter(|_| self.is_streamed).as_ref().map_or(JsValue::UNDEFINED, to_js))
    }

    /// Gives the `response` unless it was streamed, and the `result` of the first choice.
    pub async fn finish(mut self) -> Result<JsValue> {
        let response = if self.is_streamed { Value::Null } else { self.inner.finish_async().await? };
        let ending = to_js(&object(vec![("response", response)]));
        Ok(with(ending, "result", &self.inner.replies().next().map(reply::result).into()))
    }
}

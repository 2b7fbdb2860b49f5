//! Anthropic's Messages API: a chat response as content blocks, and as the events that build them.

pub(super) mod request;

use std::mem;

use blueshift::openai::{ApiError, Fields, Request};
use serde_json::{Value, json};

use super::{
    Dialect, Event, Result,
    parts::{self, Kind, Part},
};

/// `/v1/messages/count_tokens`, whose body is that of a message with no need of a length.
pub struct TokenCount;

impl Dialect for TokenCount {
    fn read(body: Value) -> Result<(Self, Request)> {
        Ok((Self, Request::chat(request::translate(Fields::of(body)?)?)?))
    }
}

/// `/v1/messages`.
#[derive(Default)]
pub struct Messages {
    max_tokens: usize,
    /// Null until the first chunk. Its content is in `blocks`.
    message: Value,
    /// Those that are done.
    blocks: Vec<Value>,
    /// The one that is not, with its text so far.
    open: Option<(Kind, Value, String)>,
    events: Vec<Event>,
}

impl Messages {
    fn emit(&mut self, name: &'static str, data: Value) {
        self.events.push(Event::typed(name, data));
    }

    fn begin(&mut self, kind: Kind, block: Value) {
        self.close();
        self.emit("content_block_start", json!({ "index": self.blocks.len(), "content_block": block }));
        self.open = Some((kind, block, String::new()));
    }

    fn delta(&mut self, delta: Value) {
        self.emit("content_block_delta", json!({ "index": self.blocks.len(), "delta": delta }));
    }

    fn more(&mut self, kind: Kind, text: &str) {
        match kind {
            _ if self.open.as_ref().is_some_and(|(open, ..)| *open == kind) => {}
            Kind::Reasoning => self.begin(kind, json!({ "type": "thinking", "thinking": "", "signature": "" })),
            Kind::Text | Kind::Call => self.begin(kind, json!({ "type": "text", "text": "" })),
        }
        self.open.iter_mut().for_each(|(.., all)| all.push_str(text));
        self.delta(match kind {
            Kind::Reasoning => json!({ "type": "thinking_delta", "thinking": text }),
            Kind::Text => json!({ "type": "text_delta", "text": text }),
            Kind::Call => json!({ "type": "input_json_delta", "partial_json": text }),
        });
    }

    fn close(&mut self) {
        let Some((kind, mut block, text)) = self.open.take() else { return };
        match kind {
            Kind::Reasoning => {
                self.delta(json!({ "type": "signature_delta", "signature": "" }));
                block["thinking"] = text.into();
            }
            Kind::Text => block["text"] = text.into(),
            // A call that was cut short has no input.
            Kind::Call => block["input"] = serde_json::from_str(&text).unwrap_or_else(|_| json!({})),
        }
        self.emit("content_block_stop", json!({ "index": self.blocks.len() }));
        self.blocks.push(block);
    }

    fn finish(&mut self, choice: &Value, counts: &Value) {
        self.close();
        let is_at_limit = counts["completion_tokens"] == self.max_tokens;
        let reason = match choice["finish_reason"].as_str() {
            Some("tool_calls") => "tool_use",
            Some("length") if is_at_limit => "max_tokens",
            Some("length") => "model_context_window_exceeded",
            _ if choice["stop_reason"].is_string() => "stop_sequence",
            _ => "end_turn",
        };
        let (stop, usage) = (&choice["stop_reason"], usage(counts));
        self.emit(
            "message_delta",
            json!({ "delta": { "stop_reason": reason, "stop_sequence": stop }, "usage": usage }),
        );
        self.message["stop_reason"] = reason.into();
        self.message["stop_sequence"] = stop.clone();
        self.message["usage"] = usage;
    }
}

/// Here the tokens that were cached are not among the input tokens.
fn usage(counts: &Value) -> Value {
    let [prompt, cached] = [&counts["prompt_tokens"], &counts["prompt_tokens_details"]["cached_tokens"]]
        .map(|count| count.as_u64().unwrap_or_default());
    json!({
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": counts["completion_tokens"],
        "output_tokens_details": { "thinking_tokens": counts["completion_tokens_details"]["reasoning_tokens"] },
    })
}

impl Dialect for Messages {
    fn read(body: Value) -> Result<(Self, Request)> {
        let mut body = Fields::of(body)?;
        let max_tokens = body.need("max_tokens")?.count(1, usize::MAX)?;
        let mut chat = request::translate(body)?;
        chat["max_tokens"] = max_tokens.into();
        Ok((Self { max_tokens, ..Self::default() }, Request::chat(chat)?))
    }

    fn events(&mut self, chunk: Value) -> Vec<Event> {
        if self.message.is_null() {
            self.message = json!({
                "id": parts::id("msg", &chunk), "type": "message", "role": "assistant", "model": chunk["model"],
                "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(&chunk["usage"]),
            });
            self.emit("message_start", json!({ "message": self.message }));
        }
        let choice = &chunk["choices"][0];
        for part in parts::of(choice) {
            match part {
                Part::Call { id, name } => {
                    self.begin(Kind::Call, json!({ "type": "tool_use", "id": id, "name": name, "input": {} }));
                }
                Part::More(kind, text) => self.more(kind, text),
            }
        }
        if choice["finish_reason"].is_string() {
            self.finish(choice, &chunk["usage"]);
        }
        mem::take(&mut self.events)
    }

    fn end(&mut self) -> Vec<Event> {
        vec![Event::typed("message_stop", json!({}))]
    }

    fn failure(&mut self, error: &ApiError) -> Vec<Event> {
        vec![Event::typed("error", Self::error(error))]
    }

    fn keep_alive() -> Option<Event> {
        Some(Event::typed("ping", json!({})))
    }

    fn whole(mut self, response: Value) -> Value {
        self.events(response);
        self.message["content"] = self.blocks.into();
        self.message
    }

    fn error(error: &ApiError) -> Value {
        let kind = match error.status() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        // The API has no code for an overflow, so clients look for these words.
        let words = if error.code() == "context_length_exceeded" { "prompt is too long: " } else { "" };
        json!({ "type": "error", "error": { "type": kind, "message": format!("{words}{error}") } })
    }
}

//! OpenAI's Responses API, with no state: a chat response as output items, and as the events that build them.

pub(super) mod request;
mod tools;

use std::mem;

use blueshift::openai::{ApiError, Request};
use serde_json::{Value, json};
use tools::{Origin, Tools};

use super::{
    Dialect, Event, Result,
    parts::{self, Kind, Part},
};

/// `/v1/responses`.
#[derive(Default)]
pub struct Responses {
    tools: Tools,
    /// It has no id until the first chunk. Its output is in `items`.
    response: Value,
    /// Those that are done.
    items: Vec<Value>,
    open: Option<Open>,
    events: Vec<Event>,
    emitted: u64,
}

/// The item that is not done.
struct Open {
    kind: Kind,
    item: Value,
    text: String,
}

impl Open {
    fn is_custom(&self) -> bool {
        self.item["type"] == "custom_tool_call"
    }

    /// The only part of a message or of reasoning.
    fn part(&self) -> Value {
        match self.kind {
            Kind::Reasoning => json!({ "type": "reasoning_text", "text": self.text }),
            _ => json!({ "type": "output_text", "text": self.text, "annotations": [], "logprobs": [] }),
        }
    }
}

impl Responses {
    fn emit(&mut self, name: &'static str, mut data: Value) {
        data["sequence_number"] = self.emitted.into();
        self.emitted += 1;
        self.events.push(Event::typed(name, data));
    }

    fn emit_for(&mut self, open: &Open, name: &'static str, mut data: Value) {
        data["item_id"] = open.item["id"].clone();
        data["output_index"] = self.items.len().into();
        if open.kind != Kind::Call {
            data["content_index"] = 0.into();
        }
        self.emit(name, data);
    }

    fn begin(&mut self, kind: Kind, prefix: &str, mut item: Value) -> Open {
        self.close("completed");
        let response = self.response["id"].as_str().unwrap_or_default().trim_start_matches("resp_");
        item["id"] = format!("{prefix}_{response}_{}", self.items.len()).into();
        item["status"] = "in_progress".into();
        self.emit("response.output_item.added", json!({ "output_index": self.items.len(), "item": item }));
        let open = Open { kind, item, text: String::new() };
        if kind != Kind::Call {
            self.emit_for(&open, "response.content_part.added", json!({ "part": open.part() }));
        }
        open
    }

    fn call(&mut self, id: &str, name: &str) {
        let Origin { name, namespace, is_custom } =
            self.tools.origins.get(name).cloned().unwrap_or_else(|| Origin { name: name.into(), ..Origin::default() });
        let (prefix, mut item) = match is_custom {
            true => ("ctc", json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": "" })),
            false => ("fc", json!({ "type": "function_call", "call_id": id, "name": name, "arguments": "" })),
        };
        if let Some(namespace) = namespace {
            item["namespace"] = namespace.into();
        }
        self.open = Some(self.begin(Kind::Call, prefix, item));
    }

    fn more(&mut self, kind: Kind, text: &str) {
        let mut open = self.open.take_if(|open| open.kind == kind).unwrap_or_else(|| match kind {
            Kind::Reasoning => self.begin(kind, "rs", json!({ "type": "reasoning", "summary": [], "content": [] })),
            _ => self.begin(kind, "msg", json!({ "type": "message", "role": "assistant", "content": [] })),
        });
        open.text += text;
        match kind {
            Kind::Reasoning => self.emit_for(&open, "response.reasoning_text.delta", json!({ "delta": text })),
            Kind::Text => self.emit_for(&open, "response.output_text.delta", json!({ "delta": text, "logprobs": [] })),
            Kind::Call if open.is_custom() => {}
            Kind::Call => self.emit_for(&open, "response.function_call_arguments.delta", json!({ "delta": text })),
        }
        self.open = Some(open);
    }

    fn close(&mut self, status: &str) {
        let Some(mut open) = self.open.take() else { return };
        let text = &open.text;
        match open.kind {
            Kind::Reasoning => self.emit_for(&open, "response.reasoning_text.done", json!({ "text": text })),
            Kind::Text => self.emit_for(&open, "response.output_text.done", json!({ "text": text, "logprobs": [] })),
            Kind::Call if open.is_custom() => {
                let arguments: Value = serde_json::from_str(text).unwrap_or_default();
                let input = arguments["input"].as_str().unwrap_or_default();
                self.emit_for(&open, "response.custom_tool_call_input.delta", json!({ "delta": input }));
                self.emit_for(&open, "response.custom_tool_call_input.done", json!({ "input": input }));
                open.item["input"] = input.into();
            }
            Kind::Call => {
                let data = json!({ "name": open.item["name"], "arguments": text });
                self.emit_for(&open, "response.function_call_arguments.done", data);
                open.item["arguments"] = text[..].into();
            }
        }
        if open.kind != Kind::Call {
            self.emit_for(&open, "response.content_part.done", json!({ "part": open.part() }));
            open.item["content"] = vec![open.part()].into();
        }
        open.item["status"] = status.into();
        self.emit("response.output_item.done", json!({ "output_index": self.items.len(), "item": open.item }));
        self.items.push(open.item);
    }

    fn finish(&mut self, is_cut_short: bool, counts: &Value) {
        let status = if is_cut_short { "incomplete" } else { "completed" };
        self.close(status);
        self.response["status"] = status.into();
        self.response["incomplete_details"] = is_cut_short.then(|| json!({ "reason": "max_output_tokens" })).into();
        self.response["output"] = mem::take(&mut self.items).into();
        self.response["usage"] = json!({
            "input_tokens": counts["prompt_tokens"],
            "input_tokens_details": {
                "cached_tokens": counts["prompt_tokens_details"]["cached_tokens"], "cache_write_tokens": 0,
            },
            "output_tokens": counts["completion_tokens"],
            "output_tokens_details": counts["completion_tokens_details"],
            "total_tokens": counts["total_tokens"],
        });
    }

    fn emit_response(&mut self, name: &'static str) {
        self.emit(name, json!({ "response": self.response }));
    }
}

impl Dialect for Responses {
    fn read(body: Value) -> Result<(Self, Request)> {
        let mut response = json!({
            "id": null, "object": "response", "created_at": null, "model": null, "status": "in_progress",
            "error": null, "incomplete_details": null, "output": [], "usage": null, "store": false,
        });
        // A response repeats these of its request.
        let defaults = json!({
            "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true,
            "reasoning": null, "temperature": null, "text": { "format": { "type": "text" } }, "tool_choice": "auto",
            "tools": [], "top_p": null,
        });
        for (name, default) in defaults.as_object().into_iter().flatten() {
            response[name] = body.get(name).filter(|given| !given.is_null()).unwrap_or(default).clone();
        }
        let mut own = Self { response, ..Self::default() };
        let request = Request::chat(request::translate(body, &mut own.tools)?)?;
        Ok((own, request.prompt_field("input")))
    }

    fn events(&mut self, chunk: Value) -> Vec<Event> {
        if self.response["id"].is_null() {
            self.response["id"] = parts::id("resp", &chunk).into();
            self.response["created_at"] = chunk["created"].clone();
            self.response["model"] = chunk["model"].clone();
            self.emit_response("response.created");
            self.emit_response("response.in_progress");
        }
        let choice = &chunk["choices"][0];
        for part in parts::of(choice) {
            match part {
                Part::Call { id, name } => self.call(id, name),
                Part::More(kind, text) => self.more(kind, text),
            }
        }
        if let Some(reason) = choice["finish_reason"].as_str() {
            self.finish(reason == "length", &chunk["usage"]);
        }
        mem::take(&mut self.events)
    }

    fn end(&mut self) -> Vec<Event> {
        let is_complete = self.response["status"] == "completed";
        self.emit_response(if is_complete { "response.completed" } else { "response.incomplete" });
        mem::take(&mut self.events)
    }

    fn failure(&mut self, error: &ApiError) -> Vec<Event> {
        // The official clients raise only for the nested form.
        let (message, nested) = (error.to_string(), error.to_json()["error"].take());
        self.emit("error", json!({ "code": error.code(), "message": message, "param": null, "error": nested }));
        if !self.response["id"].is_null() {
            self.response["status"] = "failed".into();
            self.response["error"] = json!({ "code": "server_error", "message": message });
            self.response["output"] = mem::take(&mut self.items).into();
            self.emit_response("response.failed");
        }
        mem::take(&mut self.events)
    }

    fn whole(mut self, response: Value) -> Value {
        self.events(response);
        self.response
    }
}

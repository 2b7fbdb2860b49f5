//! One reply, as an item of `choices`: in chunks, or whole.

use serde_json::Value;

use super::{
    Route,
    echo::Echo,
    logprobs::{Entry, Record},
    object, tool_call,
};
use crate::{FinishReason, Piece, Reply, Stream, ToolCall, ToolCallPiece};

pub struct Choice {
    pub route: Route,
    pub index: usize,
    pub stream: Stream,
    /// Present if log-probabilities are wanted.
    pub record: Option<Record>,
    /// How much of the text has been in chunks.
    pub sent_bytes: usize,
}

impl Choice {
    /// What comes before the first token, if anything does.
    pub fn opening(&self, echo: &Echo) -> Option<Value> {
        match self.route {
            Route::Chat => {
                Some(self.item("delta", object([("role", "assistant".into()), ("content", "".into())]), None))
            }
            Route::Text if echo.text.is_empty() => None,
            Route::Text => Some(self.item("text", echo.text[..].into(), Some(echo.entries()))),
        }
    }

    /// The chunk for a piece, unless it has nothing to say. `is_recorded` if the record's last entry is its own.
    pub fn piece(&mut self, Piece { text, reasoning, tool_calls, .. }: Piece, is_recorded: bool) -> Option<Value> {
        if text.is_empty() && reasoning.is_empty() && tool_calls.is_empty() && !is_recorded {
            return None;
        }
        self.sent_bytes += text.len();
        let entries = self.record.as_ref().filter(|_| is_recorded).and_then(|record| record.entries.last_chunk::<1>());
        let calls = tool_calls.into_iter().map(|ToolCallPiece { index, id, name, arguments }| {
            let mut item = match id.zip(name) {
                Some((id, name)) => tool_call(&id, &name, arguments.into()),
                None => object([("function", object([("arguments", arguments.into())]))]),
            };
            item["index"] = index.into();
            item
        });
        Some(self.delta(&text, &reasoning, calls.collect(), entries.map(|entry| &entry[..])))
    }

    /// The last chunk. It has text only if the reply was cancelled with some held back.
    pub fn closing(&self) -> Value {
        self.finished(self.delta(&self.stream.so_far().text[self.sent_bytes..], "", Vec::new(), None))
    }

    pub fn whole(&self, echo: &Echo) -> Value {
        let Reply { text, reasoning, tool_calls, .. } = self.stream.so_far();
        let entries = [echo.entries(), self.record.as_ref().map_or(&[], |record| &record.entries)].concat();
        if self.route == Route::Text {
            return self.finished(self.item("text", (echo.text.clone() + text).into(), Some(&entries)));
        }
        let content = if tool_calls.is_empty() { "".into() } else { Value::Null };
        let blank = object([("role", "assistant".into()), ("content", content), ("refusal", Value::Null)]);
        let calls = tool_calls.iter().map(ToolCall::to_json);
        self.finished(self.item("message", fill(blank, text, reasoning, calls.collect()), Some(&entries)))
    }

    fn delta(&self, text: &str, reasoning: &str, calls: Vec<Value>, entries: Option<&[Entry]>) -> Value {
        match self.route {
            Route::Chat => self.item("delta", fill(object([]), text, reasoning, calls), entries),
            Route::Text => self.item("text", text.into(), entries),
        }
    }

    fn item(&self, name: &str, content: Value, entries: Option<&[Entry]>) -> Value {
        let logprobs = self.record.as_ref().zip(entries).map(|(record, entries)| record.write(self.route, entries));
        object([
            ("index", self.index.into()),
            (name, content),
            ("logprobs", logprobs.into()),
            ("finish_reason", Value::Null),
        ])
    }

    fn finished(&self, mut item: Value) -> Value {
        let Reply { finish_reason, stop, .. } = self.stream.so_far();
        item["finish_reason"] = match finish_reason {
            FinishReason::Eos | FinishReason::Stop => "stop".into(),
            FinishReason::ToolCalls => "tool_calls".into(),
            // Clients take any other reason for a reply that is complete.
            FinishReason::Length | FinishReason::Cancelled => "length".into(),
        };
        if let Some(stop) = stop {
            item["stop_reason"] = stop[..].into();
        }
        item
    }
}

/// Adds to a message what is not empty.
fn fill(mut message: Value, text: &str, reasoning: &str, calls: Vec<Value>) -> Value {
    for (name, text) in [("reasoning_content", reasoning), ("content", text)] {
        if !text.is_empty() {
            message[name] = text.into();
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

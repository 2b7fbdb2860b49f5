//! Gathers a conversation that comes as blocks or items into the turns that chat templates expect.

use blueshift::openai::tool_call;
use serde_json::{Value, json};

/// Neighbours of one role are joined, since many templates demand that roles alternate.
#[derive(Default)]
pub struct Turns(pub Vec<Value>);

impl Turns {
    /// Instructions in the middle count as the user's: templates refuse or drop a system message there, and moving it to
    /// the top would void the cache.
    pub fn say(&mut self, role: &str, text: &str) {
        let role = match role {
            "system" | "developer" if self.0.last().is_none_or(|last| last["role"] == "system") => "system",
            "system" | "developer" => "user",
            role => role,
        };
        if !text.is_empty() || role != "system" {
            append(&mut self.turn(role)["content"], text);
        }
    }

    /// What the user says and shows, as [`Field::content`](blueshift::openai::Field::content) gives it.
    pub fn show(&mut self, content: Value) {
        let Value::Array(parts) = content else { return self.say("user", content.as_str().unwrap_or_default()) };
        for part in parts {
            match (part["text"].as_str(), &mut self.turn("user")["content"]) {
                (Some(text), content) => append(content, text),
                (None, Value::Array(earlier)) => earlier.push(part),
                (None, content) if *content == "" => *content = json!([part]),
                (None, content) => *content = json!([text_part(content.take()), part]),
            }
        }
    }

    pub fn think(&mut self, text: &str) {
        if !text.is_empty() {
            append(&mut self.turn("assistant")["reasoning_content"], text);
        }
    }

    pub fn call(&mut self, id: String, name: String, arguments: String) {
        let call = tool_call(&id, &name, arguments.into());
        match &mut self.turn("assistant")["tool_calls"] {
            Value::Array(calls) => calls.push(call),
            none => *none = vec![call].into(),
        }
    }

    pub fn result(&mut self, call_id: String, content: Value) {
        self.0.push(json!({ "role": "tool", "tool_call_id": call_id, "content": content }));
    }

    fn turn(&mut self, role: &str) -> &mut Value {
        if self.0.last().is_none_or(|last| last["role"] != role) {
            self.0.push(json!({ "role": role, "content": "" }));
        }
        self.0.last_mut().expect("there is one by now")
    }
}

fn append(field: &mut Value, text: &str) {
    match field {
        _ if text.is_empty() => {}
        Value::String(before) if !before.is_empty() => before.extend(["\n\n", text]),
        Value::Array(parts) => match parts.last_mut().and_then(|last| last.get_mut("text")) {
            Some(last) => append(last, text),
            None => parts.push(text_part(text.into())),
        },
        _ => *field = text.into(),
    }
}

pub fn text_part(text: Value) -> Value {
    json!({ "type": "text", "text": text })
}

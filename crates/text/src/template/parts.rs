//! Content that comes as a list of parts, `[{"type": "text", "text": "Hi"}]`, as OpenAI's clients may send it.
//!
//! Most templates expect a string, and would show the model the list's own notation. Those get the parts' text.

use serde_json::{Value, json};

use crate::{Error, Result};

/// The token that holds a picture's place, in the one family that takes pictures.
pub const PICTURE_TOKEN: &str = "<|image_pad|>";
/// What that family's templates write for a picture.
pub const PICTURE: &str = "<|vision_start|><|image_pad|><|vision_end|>";

const PROBE: &str = "a line to look for";

/// Joins each message's parts, unless the template reads parts itself. `render` tries it on a single message.
pub fn adapt(messages: &mut [Value], render: impl Fn(Value) -> Option<String>) -> Result<()> {
    if !messages.iter().any(|message| parts(message).is_some()) {
        return Ok(());
    }
    let [listed, plain] = [json!([{"type": "text", "text": PROBE}]), json!(PROBE)]
        .map(|content| render(json!({"role": "user", "content": content})).filter(|text| text.contains(PROBE)));
    if plain.is_none() || listed == plain {
        return Ok(());
    }
    for (index, message) in messages.iter_mut().enumerate() {
        let Some(parts) = parts(message) else { continue };
        let texts = parts.iter().map(|part| {
            part["text"].as_str().ok_or_else(|| {
                Error::Conversation(format!(
                    "message {} has a part of the type {}, and the chat template takes only text; leave it out",
                    index + 1,
                    part["type"]
                ))
            })
        });
        message["content"] = texts.collect::<Result<Vec<_>>>()?.join("\n").into();
    }
    Ok(())
}

/// Writes the pictures into the text of their messages, for a template that knows of none.
pub fn write_pictures(messages: &mut [Value]) {
    let is_picture = |part: &Value| part["type"] == "image";
    for content in messages.iter_mut().filter_map(|message| message.get_mut("content")) {
        let Some(parts) = content.as_array().filter(|parts| parts.iter().any(is_picture)) else { continue };
        let texts = parts.iter().map(|part| if is_picture(part) { Some(PICTURE) } else { part["text"].as_str() });
        if let Some(text) = texts.collect::<Option<String>>() {
            *content = text.into();
        }
    }
}

/// A tool may answer with any list, which is data for the template to write out, unless it is all text parts.
fn parts(message: &Value) -> Option<&Vec<Value>> {
    let is_data = matches!(message["role"].as_str(), Some("tool" | "ipython"));
    let is_part = |item: &Value| if is_data { item["type"] == "text" } else { item["type"].is_string() };
    message["content"].as_array().filter(|items| !items.is_empty() && items.iter().all(is_part))
}

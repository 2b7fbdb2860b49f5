//! A chat response as a sequence, for the APIs whose replies are lists of blocks.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Reasoning,
    Text,
    Call,
}

pub enum Part<'a> {
    /// A call begins.
    Call { id: &'a str, name: &'a str },
    /// More of a block. For a call, that is its arguments.
    More(Kind, &'a str),
}

/// What the only choice of a chunk or a whole response says.
pub fn of(choice: &Value) -> Vec<Part<'_>> {
    fn more(kind: Kind, text: &Value) -> Option<Part<'_>> {
        text.as_str().filter(|text| !text.is_empty()).map(|text| Part::More(kind, text))
    }
    let message = choice.get("delta").unwrap_or(&choice["message"]);
    let calls = message["tool_calls"].as_array().into_iter().flatten();
    // The end of one call comes before whatever shares its token.
    let (begun, new): (Vec<_>, Vec<_>) = calls.partition(|call| call["id"].is_null());
    let mut parts = Vec::from_iter(begun.iter().filter_map(|call| more(Kind::Call, &call["function"]["arguments"])));
    parts.extend(more(Kind::Reasoning, &message["reasoning_content"]));
    parts.extend(more(Kind::Text, &message["content"]));
    for call in new {
        let [id, name] = [&call["id"], &call["function"]["name"]].map(|text| text.as_str().unwrap_or_default());
        parts.push(Part::Call { id, name });
        parts.extend(more(Kind::Call, &call["function"]["arguments"]));
    }
    parts
}

/// The id of a response, under another prefix.
pub fn id(prefix: &str, response: &Value) -> String {
    format!("{prefix}_{}", response["id"].as_str().unwrap_or_default().trim_start_matches("chatcmpl-"))
}

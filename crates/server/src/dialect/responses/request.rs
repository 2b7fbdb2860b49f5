//! The body of a request for a response, as that of a chat completion.

use blueshift::openai::{Field, Fields};
use serde_json::{Value, json};

use super::tools::{self, Tools};
use crate::dialect::{Result, shared, turns::Turns};

const IGNORED: [&str; 13] = [
    "user",
    "safety_identifier",
    "metadata",
    "client_metadata",
    "store",
    "storage_routing",
    "service_tier",
    "access_programs",
    "stream_options",
    "max_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
];

const TEXTS: [&str; 3] = ["input_text", "output_text", "refusal"];
const STATELESS: &str = "nothing is stored, so send the whole conversation as `input`";

pub fn translate(body: Value, tools: &mut Tools) -> Result<Value> {
    let mut body = Fields::of(body)?;
    if let Some(field) = body.take("previous_response_id").or_else(|| body.take("conversation")) {
        return Err(field.unsupported(STATELESS));
    }
    let mut chat = shared(&mut body, "parallel_tool_calls");
    chat["max_tokens"] = body.count("max_output_tokens", 1, usize::MAX)?.into();
    body.list("tools")?.try_for_each(|tool| tools.add(tool, None))?;
    chat["messages"] = conversation(&mut body, tools)?.0.into();
    chat["tools"] = tools.take_functions()?.into();
    chat["tool_choice"] = body.take("tool_choice").map(tools::choice).transpose()?.into();

    let mut reasoning = body.object("reasoning")?;
    chat["reasoning_effort"] = reasoning.take("effort").map(Field::effort).transpose()?.into();
    reasoning.only("mode", "standard".into())?;

    let mut text = body.object("text")?;
    chat["response_format"] = text.take("format").map(format).transpose()?.into();
    text.ignore(&["verbosity"]);
    text.finish()?;

    if let Some(item) = body.list("include")?.find(|item| item.value == "message.output_text.logprobs") {
        return Err(item.unsupported("ask /v1/chat/completions for log-probabilities"));
    }
    body.only("top_logprobs", 0.into())?;
    body.only("background", false.into())?;
    body.only("truncation", "disabled".into())?;
    body.ignore(&IGNORED);
    body.finish().map(|()| chat)
}

/// What chat nests under the name of its type is here beside it.
fn format(format: Field) -> Result<Value> {
    let mut format = format.object()?;
    let kind = format.need("type")?.one_of(&["text", "json_object", "json_schema", "grammar"])?;
    let inner: Value = format.rest().map(|(name, field)| (name, field.value)).collect();
    Ok(if matches!(kind, "text" | "json_object") {
        json!({ "type": kind })
    } else {
        json!({ "type": kind, kind: inner })
    })
}

fn conversation(body: &mut Fields, tools: &mut Tools) -> Result<Turns> {
    let mut turns = Turns::default();
    turns.say("system", &body.string("instructions")?.unwrap_or_default());
    let input = body.need("input")?;
    match &input.value {
        Value::String(text) => turns.say("user", text),
        Value::Array(items) if !items.is_empty() => {
            input.list()?.try_for_each(|own| item(own.object()?, &mut turns, tools))?;
        }
        _ => return Err(input.invalid("a string, or a list of at least one item")),
    }
    Ok(turns)
}

/// Of the user or of a tool, who may show pictures.
fn content(content: Field) -> Result<Value> {
    content.content(&TEXTS, "input_image", |mut part| match part.take("file_id") {
        Some(file) => Err(file.unsupported("no file is stored, so give a data URL as `image_url`")),
        None => part.need("image_url")?.data_url(),
    })
}

fn item(mut item: Fields, turns: &mut Turns, tools: &mut Tools) -> Result<()> {
    let kind = item.take("type");
    match kind.as_ref().map_or(Some("message"), |kind| kind.value.as_str()) {
        Some("message") => match item.need("role")?.one_of(&["user", "assistant", "system", "developer"])? {
            "user" => turns.show(content(item.need("content")?)?),
            role => turns.say(role, &item.need("content")?.texts(&TEXTS)?.join("\n")),
        },
        Some("reasoning") => {
            let content = item.take("content").map(|content| content.texts(&["reasoning_text", "text"])).transpose()?;
            turns.think(&content.unwrap_or_default().join("\n"));
        }
        Some("function_call") => {
            turns.call(item.need("call_id")?.string()?, tools::named(&mut item)?, item.need("arguments")?.string()?);
        }
        Some("custom_tool_call") => {
            let arguments = json!({ "input": item.need("input")?.string()? });
            turns.call(item.need("call_id")?.string()?, tools::named(&mut item)?, arguments.to_string());
        }
        Some("function_call_output" | "custom_tool_call_output") => {
            turns.result(item.need("call_id")?.string()?, content(item.need("output")?)?);
        }
        Some("additional_tools") => item.list("tools")?.try_for_each(|tool| tools.add(tool, None))?,
        _ => {
            let known = format!("a message, reasoning, a call of your own tool or its output; {STATELESS}");
            return Err(kind.expect("an item with no type is a message").invalid(&known));
        }
    }
    Ok(())
}

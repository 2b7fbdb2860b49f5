//! The body of a request for a message, as that of a chat completion.

use blueshift::openai::{Field, Fields};
use serde_json::{Value, json};

use crate::dialect::{
    Result, shared,
    turns::{Turns, text_part},
};

/// Claude Code begins its system prompt with such a block. It differs from request to request, and would void the cache.
const BILLING: &str = "x-anthropic-billing-header:";

const IGNORED: [&str; 8] = [
    "metadata",
    "cache_control",
    "service_tier",
    "speed",
    "inference_geo",
    "diagnostics",
    "billing_policy",
    "server_timeout_minutes",
];

pub fn translate(mut body: Fields) -> Result<Value> {
    let mut chat = shared(&mut body, "max_tokens");
    chat["messages"] = conversation(&mut body)?.0.into();
    chat["stop"] = body.take("stop_sequences").map(Field::stops).transpose()?.into();
    chat["tools"] = body.list("tools")?.map(tool).collect::<Result<_>>()?;

    if let Some(choice) = body.take("tool_choice") {
        let mut choice = choice.object()?;
        chat["tool_choice"] = match choice.need("type")?.one_of(&["auto", "any", "tool", "none"])? {
            "any" => "required".into(),
            "tool" => json!({ "function": { "name": choice.need("name")?.string()? } }),
            mode => mode.into(),
        };
        chat["parallel_tool_calls"] = (choice.flag("disable_parallel_tool_use")? != Some(true)).into();
    }

    let mut output = body.object("output_config")?;
    let effort = output.take("effort").map(Field::effort).transpose()?;
    match body.object("thinking")?.one_of("type", &["enabled", "adaptive", "between_tools", "disabled"])? {
        None | Some("disabled") => chat["reasoning_effort"] = "none".into(),
        Some("enabled") => chat["reasoning_effort"] = effort.unwrap_or("medium").into(),
        Some(_) => chat["reasoning_effort"] = effort.into(),
    }
    if let Some(format) = output.take("format").or_else(|| body.take("output_format")) {
        let mut format = format.object()?;
        format.need("type")?.one_of(&["json_schema"])?;
        chat["response_format"] =
            json!({ "type": "json_schema", "json_schema": { "schema": format.need("schema")?.value } });
    }
    output.finish()?;

    // Which earlier reasoning a model sees is for its template to say. Other edits would drop more.
    for edit in body.object("context_management")?.list("edits")? {
        if !edit.value["type"].as_str().is_some_and(|kind| kind.starts_with("clear_thinking")) {
            return Err(edit.unsupported("leave it out"));
        }
    }
    body.only("mcp_servers", json!([]))?;
    body.ignore(&IGNORED);
    body.finish().map(|()| chat)
}

fn conversation(body: &mut Fields) -> Result<Turns> {
    let mut turns = Turns::default();
    for text in body.take("system").map(|system| system.texts(&["text"])).transpose()?.unwrap_or_default() {
        let is_billing = text.starts_with(BILLING);
        turns.say("system", if is_billing { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text });
    }
    let messages = body.need("messages")?;
    match messages.value.as_array().map(|all| all.last()) {
        Some(None) => return Err(messages.invalid("a list of at least one")),
        Some(Some(last)) if last["role"] == "assistant" => {
            return Err(messages.invalid("a list that ends with the user's turn; a reply cannot be prefilled"));
        }
        _ => {}
    }
    for message in messages.list()? {
        let mut message = message.object()?;
        let role = message.need("role")?.one_of(&["user", "assistant", "system"])?;
        let content = message.need("content")?;
        match content.value.as_str() {
            Some(text) => turns.say(role, text),
            None => content.list()?.try_for_each(|own| block(own.object()?, role, &mut turns))?,
        }
    }
    Ok(turns)
}

fn block(mut block: Fields, role: &str, turns: &mut Turns) -> Result<()> {
    let kinds: &[_] = match role {
        "assistant" => &["text", "thinking", "redacted_thinking", "tool_use"],
        "user" => &["text", "image", "tool_result"],
        _ => &["text", "tool_result"],
    };
    match block.need("type")?.one_of(kinds)? {
        "text" => turns.say(role, &block.need("text")?.string()?),
        "image" => turns.show(json!([{ "type": "image_url", "image_url": { "url": data_url(block)? } }])),
        "thinking" => turns.think(&block.need("thinking")?.string()?),
        "tool_use" => {
            let (id, name) = (block.need("id")?.string()?, block.need("name")?.string()?);
            turns.call(id, name, block.need("input")?.value.to_string());
        }
        "tool_result" => {
            let content = block.take("content").map(|content| content.content(&["text"], "image", data_url));
            let mut content = content.transpose()?.unwrap_or("".into());
            match &mut content {
                _ if block.flag("is_error")? != Some(true) => {}
                Value::Array(parts) => parts.insert(0, text_part("Error:".into())),
                text => *text = format!("Error: {}", text.as_str().unwrap_or_default()).into(),
            }
            turns.result(block.need("tool_use_id")?.string()?, content);
        }
        _ => {}
    }
    Ok(())
}

/// Of a picture's block. Its bytes tell its type.
fn data_url(mut block: Fields) -> Result<String> {
    let mut source = block.need("source")?.object()?;
    match source.need("type")? {
        kind if kind.value == "base64" => Ok(format!("data:;base64,{}", source.need("data")?.string()?)),
        kind => Err(kind.invalid("base64; no URL is fetched, and no file is stored")),
    }
}

fn tool(tool: Field) -> Result<Value> {
    let mut tool = tool.object()?;
    if let Some(kind) = tool.take("type").filter(|kind| kind.value != "custom") {
        return Err(kind.invalid("custom; no tool is built in"));
    }
    let (name, mut description) = (tool.need("name")?.string()?, tool.string("description")?);
    for example in tool.list("input_examples")? {
        description.get_or_insert_default().extend(["\nAn example of its input: ", &example.value.to_string()]);
    }
    let schema = tool.need("input_schema")?.value;
    Ok(json!({ "function": { "name": name, "description": description, "parameters": schema } }))
}

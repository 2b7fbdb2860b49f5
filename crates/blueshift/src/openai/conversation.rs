//! The prompt of a chat request: its messages, its tools and the settings of the template.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Field, Fields, Result, object, tool_call};
use crate::{Message, Prompt, ToolChoice, vision::picture_in};

const TEXTS: [&str; 2] = ["text", "refusal"];
const REASONING: &str = "reasoning_content";

pub fn read(body: &mut Fields) -> Result<Prompt> {
    let mut prompt = Prompt::messages(messages(body.need("messages")?)?)
        .parallel_tool_calls(body.flag("parallel_tool_calls")? != Some(false))
        .control_tokens(body.flag("control_tokens")? == Some(true));

    let mut tools = body.list("tools")?.map(tool).collect::<Result<Vec<_>>>()?;
    if let Some(choice) = body.take("tool_choice") {
        prompt = prompt.tool_choice(tool_choice(choice, &mut tools)?);
    }
    if !tools.is_empty() {
        prompt = prompt.tools(tools);
    }

    // Templates that take an effort know three.
    prompt = match body.take("reasoning_effort").map(Field::effort).transpose()? {
        None => prompt,
        Some("none") => prompt.think(false),
        Some("minimal") => prompt.think(true).variable("reasoning_effort", "low"),
        Some("xhigh" | "max") => prompt.think(true).variable("reasoning_effort", "high"),
        Some(effort) => prompt.think(true).variable("reasoning_effort", effort),
    };
    let mut variables = body.object("chat_template_kwargs")?;
    if let Some(think) = variables.flag("enable_thinking")? {
        prompt = prompt.think(think);
    }
    variables.only("add_generation_prompt", true.into())?;
    for (name, variable) in variables.rest() {
        if name == "messages" || name == "tools" {
            return Err(variable.unsupported("give it as a field of the request"));
        }
        prompt = prompt.variable(name, variable.value);
    }
    Ok(prompt)
}

impl Field {
    /// How much a model is to reason.
    pub fn effort(self) -> Result<&'static str> {
        self.one_of(&["none", "minimal", "low", "medium", "high", "xhigh", "max"])
    }

    /// The texts of content, which is a string or a list of parts of the given types.
    pub fn texts(self, types: &[&'static str]) -> Result<Vec<String>> {
        match self.value {
            Value::String(text) => Ok(vec![text]),
            Value::Array(_) => self.list()?.map(|part| part.object()?.text(types)).collect(),
            _ => Err(self.invalid("a string or a list of parts")),
        }
    }

    /// The same where parts of the type `picture` may be among them, whose `url` is read so. It gives chat's content: the
    /// texts joined, unless there is a picture.
    pub fn content(self, types: &[&'static str], picture: &str, url: fn(Fields) -> Result<String>) -> Result<Value> {
        let is_picture = |part: &Value| part["type"] == picture;
        if !self.value.as_array().is_some_and(|parts| parts.iter().any(is_picture)) {
            return Ok(self.texts(types)?.join("\n").into());
        }
        let mut parts = Vec::<Value>::new();
        for part in self.list()? {
            if is_picture(&part.value) {
                let inner = object([("url", url(part.object()?)?.into())]);
                parts.push(object([("type", "image_url".into()), ("image_url", inner)]));
                continue;
            }
            let text = part.object()?.text(types)?;
            match parts.last_mut().and_then(|last| last.get_mut("text")) {
                Some(Value::String(before)) => before.extend(["\n", &text]),
                _ => parts.push(object([("type", "text".into()), ("text", text.into())])),
            }
        }
        Ok(parts.into())
    }

    /// The URL of a picture, which must hold the picture itself.
    pub fn data_url(self) -> Result<String> {
        let scheme = self.value.as_str().and_then(|url| url.get(..5));
        if cfg!(feature = "native") && !scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
            return Err(self.invalid("a data URL, such as data:image/png;base64,…; no other URL is fetched"));
        }
        self.string()
    }
}

impl Fields {
    fn text(mut self, types: &[&'static str]) -> Result<String> {
        let kind = self.need("type")?;
        if !types.iter().any(|&known| kind.value == known) {
            return Err(kind.invalid(&format!(
                "{}, or a picture from the user or a tool; audio and files are not supported",
                types[0]
            )));
        }
        self.need(if kind.value == "refusal" { "refusal" } else { "text" })?.string()
    }
}

fn messages(list: Field) -> Result<Vec<Message>> {
    if list.value.as_array().is_some_and(Vec::is_empty) {
        return Err(list.invalid("a list of at least one"));
    }
    let mut messages = Vec::<Message>::new();
    for turn in list.list()? {
        let mut turn = turn.object()?;
        let role = turn.need("role")?.one_of(&["system", "developer", "user", "assistant", "tool"])?;
        let content = match role {
            "assistant" => turn.take("content").or_else(|| turn.take("refusal")),
            _ => Some(turn.need("content")?),
        };
        let content = content.map_or(Ok("".into()), |content| match role {
            "user" | "tool" => content.content(&TEXTS, "image_url", url),
            _ => Ok(content.texts(&TEXTS)?.join("\n").into()),
        })?;

        // Few templates know a developer, and many take only one system message.
        let role = if role == "developer" { "system" } else { role };
        if let Some(last) = messages.last_mut().filter(|last| role == "system" && last.role() == role)
            && let Some(Value::String(system)) = last.fields.get_mut("content")
        {
            system.extend(["\n\n", content.as_str().unwrap_or_default()]);
            continue;
        }
        let mut message = with_content(role, content)?;
        let mut keep = |name: &str, value: Value| drop(message.fields.insert(name.into(), value));
        if role == "tool" {
            keep("tool_call_id", turn.need("tool_call_id")?.string()?.into());
        }
        for (theirs, ours) in [("name", "name"), ("reasoning", REASONING), (REASONING, REASONING)] {
            turn.string(theirs)?.into_iter().for_each(|text| keep(ours, text.into()));
        }
        let calls = turn.list("tool_calls")?.map(call).collect::<Result<Vec<_>>>()?;
        if !calls.is_empty() {
            keep("tool_calls", calls.into());
        }
        // Clients send back whatever they have added to a reply, so other fields pass.
        if let Some(field) = turn.take("audio").or_else(|| turn.take("function_call")) {
            return Err(field.unsupported("leave it out"));
        }
        messages.push(message);
    }
    Ok(messages)
}

/// Of a picture's part. Some clients give it bare. Its `detail` is for the model's processor to decide.
fn url(mut part: Fields) -> Result<String> {
    let inner = part.need("image_url")?;
    if inner.value.is_string() { inner } else { inner.object()?.need("url")? }.data_url()
}

/// Each picture's header is read here, so that all choices share one decoding of it.
fn with_content(role: &str, mut content: Value) -> Result<Message> {
    let mut message = Message::new(role, "");
    for url in content.as_array_mut().into_iter().flatten().filter_map(|part| part.get_mut("image_url")) {
        message.pictures.extend(picture_in(&url.take()["url"])?);
    }
    message.fields.insert("content".into(), content);
    Ok(message)
}

/// What is inside `{"type": "function", "function": …}`.
fn function(outer: &mut Fields) -> Result<Fields> {
    outer.one_of("type", &["function"])?;
    outer.need("function")?.object()
}

fn call(call: Field) -> Result<Value> {
    let mut call = call.object()?;
    let mut inner = function(&mut call)?;
    let (name, arguments) = (inner.need("name")?.string()?, inner.need("arguments")?.value);
    Ok(tool_call(&call.need("id")?.string()?, &name, arguments))
}

fn tool(tool: Field) -> Result<Value> {
    let mut given = function(&mut tool.object()?)?;
    let mut inner = object([("name", given.need("name")?.string()?.into())]);
    if let Some(description) = given.string("description")? {
        inner["description"] = description.into();
    }
    match given.take("parameters") {
        Some(schema) if schema.value.is_object() => inner["parameters"] = schema.value,
        Some(schema) => return Err(schema.invalid("an object")),
        None => {}
    }
    Ok(object([("type", "function".into()), ("function", inner)]))
}

/// A list of allowed tools is honoured by offering no others.
fn tool_choice(choice: Field, tools: &mut Vec<Value>) -> Result<ToolChoice> {
    fn name_of(tool: &Value) -> &str {
        tool["function"]["name"].as_str().unwrap_or_default()
    }
    let offered: BTreeSet<_> = tools.iter().map(|tool| name_of(tool).to_owned()).collect();
    let chosen = |outer: &mut Fields| {
        let name = function(outer)?.need("name")?;
        let is_offered = name.value.as_str().is_some_and(|name| offered.contains(name));
        if is_offered { name.string() } else { Err(name.invalid("the name of one of `tools`")) }
    };
    let mode = match &choice.value {
        Value::String(_) => choice,
        value if value["type"] == "allowed_tools" => {
            let mut allowed = choice.object()?.need("allowed_tools")?.object()?;
            let names = allowed.need("tools")?.list()?.map(|tool| chosen(&mut tool.object()?));
            let names = names.collect::<Result<BTreeSet<_>>>()?;
            tools.retain(|tool| names.contains(name_of(tool)));
            allowed.need("mode")?
        }
        _ => return chosen(&mut choice.object()?).map(ToolChoice::Function),
    };
    if mode.value == "required" && tools.is_empty() {
        return Err(mode.invalid("auto or none, since there are no tools"));
    }
    Ok(match mode.one_of(&["auto", "none", "required"])? {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        _ => ToolChoice::Required,
    })
}

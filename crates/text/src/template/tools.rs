//! Tools, earlier calls and their results, as each template needs them.
//!
//! Clients send one shape, and templates differ in what they take and in what they show at all. Small trial
//! conversations find that out. What a model's template leaves out is written into the messages' text.

use std::{collections::HashMap, mem};

use serde_json::{Value, json};

use crate::reply::{Format, Notation, TAGGED_JSON};

/// Renders some messages, with tools or without. It gives nothing if the template fails.
pub type Trial<'a> = &'a dyn Fn(Vec<Value>, Option<&[Value]>) -> String;

const PROBE: &str = "aProbe123";

fn calls(message: &Value) -> &[Value] {
    message["tool_calls"].as_array().map_or(&[], Vec::as_slice)
}

fn calls_mut(message: &mut Value) -> impl Iterator<Item = &mut Value> {
    message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten().filter(|call| call.is_object())
}

/// What a tool or a call wraps, or else itself.
fn function(outer: &Value) -> &Value {
    outer.get("function").filter(|inner| inner.is_object()).unwrap_or(outer)
}

fn function_mut(outer: &mut Value) -> &mut Value {
    if outer["function"].is_object() { &mut outer["function"] } else { outer }
}

/// Gives calls their arguments as objects, an assistant's turn some content, and results the name of their tool.
pub fn regularise(messages: &mut [Value]) {
    let mut names = HashMap::new();
    for message in messages {
        for call in calls_mut(message) {
            names.insert(call["id"].to_string(), function(call)["name"].clone());
            let arguments = &mut function_mut(call)["arguments"];
            *arguments = match arguments.take() {
                Value::Null => json!({}),
                Value::String(text) if text.trim().is_empty() => json!({}),
                // A call that was cut short must not end the conversation.
                Value::String(text) => {
                    serde_json::from_str(&text).ok().filter(Value::is_object).unwrap_or_else(|| json!({"text": text}))
                }
                arguments => arguments,
            };
        }
        let name = names.get(&message["tool_call_id"].to_string()).filter(|_| message["role"] == "tool");
        let (is_assistant, has_calls) = (message["role"] == "assistant", !calls(message).is_empty());
        let Some(fields) = message.as_object_mut() else { continue };
        if let Some(name) = name {
            fields.entry("name").or_insert_with(|| name.clone());
        }
        if is_assistant {
            fields.entry("content").or_insert("".into());
        }
        if !has_calls {
            fields.shift_remove("tool_calls");
        }
    }
}

/// For a template that has failed: gives tools what is optional for a client, and takes what templates stumble over.
/// Only what the model is shown changes.
pub fn simplify(tools: &mut [Value]) {
    for fields in tools.iter_mut().filter_map(|tool| function_mut(tool).as_object_mut()) {
        fields.entry("description").or_insert("".into());
        let Some(schema) = fields.entry("parameters").or_insert(json!({"type": "object"})).as_object_mut() else {
            continue;
        };
        let properties = schema.entry("properties").or_insert(json!({})).as_object_mut();
        for property in properties.into_iter().flat_map(|all| all.values_mut()).filter(|one| one.is_object()) {
            keep_one_type(property);
            // gpt-oss's takes a default among choices for a string.
            if ["enum", "oneOf"].iter().any(|choices| property.get(choices).is_some())
                && let Some(default) = property.get_mut("default")
            {
                *default = default.as_str().map_or_else(|| default.to_string(), String::from).into();
            }
        }
    }
}

/// Hermes's template never ends on the type `null`, in a property or in the values of a map.
fn keep_one_type(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(given) = keywords.get("type") {
        let kinds = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        match kinds.iter().find(|&kind| kind != "null").cloned() {
            Some(kind) => keywords.insert("type".into(), kind),
            None => keywords.shift_remove("type"),
        };
    }
    keywords.get_mut("additionalProperties").into_iter().for_each(keep_one_type);
}

/// Adapts a conversation to a template. Unless `may_write`, the template alone decides what the model sees.
pub fn adapt(messages: &mut Vec<Value>, tools: &mut Option<Vec<Value>>, source: &str, may_write: bool, trial: Trial) {
    let has_calls = messages.iter().any(|message| !calls(message).is_empty());
    let has_tools = tools.as_ref().is_some_and(|tools| !tools.is_empty());
    if !has_calls && !has_tools {
        return;
    }
    let own_format = Format::of_template(source);
    let format = own_format.unwrap_or(&TAGGED_JSON);
    if format.short_ids {
        shorten_ids(messages);
    }
    if format.one_a_turn {
        *messages = one_call_a_turn(mem::take(messages));
    }

    let question = || json!({"role": "user", "content": "?"});
    let schema = json!({"type": "object", "properties": {"key": {"type": "string", "description": "?"}}});
    let tool =
        [json!({"type": "function", "function": {"name": "aTool123", "description": "?", "parameters": schema}})];
    let shows_tools = trial(vec![question()], Some(&tool)).contains("aTool123");
    let turns = |arguments: Value, result: &str| {
        let call = json!({"id": "123456789", "type": "function", "function": {"name": "f", "arguments": arguments}});
        let result = json!({"role": "tool", "tool_call_id": "123456789", "name": "f", "content": result});
        vec![question(), json!({"role": "assistant", "content": "", "tool_calls": [call]}), result]
    };
    let round = |arguments, result| trial(turns(arguments, result), shows_tools.then_some(&tool));
    if has_calls {
        let (arguments, as_python) = (json!({"key": PROBE}), format!("{{'key': '{PROBE}'}}"));
        let shown = round(arguments.clone(), "?");
        let takes_objects = shown.contains(PROBE) && !shown.contains(&as_python);
        if !takes_objects && round(arguments.to_string().into(), "?").contains(&arguments.to_string()) {
            for arguments in messages.iter_mut().flat_map(calls_mut).map(|call| &mut function_mut(call)["arguments"]) {
                *arguments = Notation::Json.write(arguments).into();
            }
        } else if !takes_objects && may_write {
            messages.iter_mut().for_each(|message| write_calls(message, format));
        }
    }
    if !may_write {
        return;
    }
    let system = || json!({"role": "system", "content": PROBE});
    if messages[1..].iter().any(|message| message["role"] == "system")
        && !trial(vec![question(), system()], shows_tools.then_some(&tool)).contains(PROBE)
    {
        *messages = later_system_as_user(mem::take(messages));
    }
    // Many a template writes out whatever role it is given, for a model that knows only three.
    let shows_results = |then: &[Value]| {
        let show = |empty| trial([&turns(empty, PROBE), then].concat(), shows_tools.then_some(&tool));
        (shows_tools || own_format.is_some()) && [json!({}), "{}".into()].into_iter().any(|no| show(no).contains(PROBE))
    };
    if messages.iter().any(|message| message["role"] == "tool") && !shows_results(&[question()]) {
        *messages = join_results(mem::take(messages), !shows_results(&[]));
    }
    let listed = tools.take_if(|_| has_tools && !shows_tools).map(|tools| instructions(&tools, format));
    if listed.is_some() || !shows_tools && messages[0]["role"] == "system" {
        let has_system = trial(vec![system(), question()], None).contains(PROBE);
        instruct(messages, &listed.unwrap_or_default(), has_system);
    }
}

/// Mistral's models go on from their earlier thoughts, which their templates take only as a part of the content.
pub fn write_thoughts(messages: &mut [Value], source: &str) {
    if !source.contains("[THINK]") || source.contains("reasoning_content") {
        return;
    }
    for message in messages.iter_mut().filter(|message| message["role"] == "assistant") {
        if let (Some(thought), Some(said)) = (message["reasoning_content"].as_str(), message["content"].as_str())
            && !thought.is_empty()
        {
            message["content"] = format!("[THINK]{thought}[/THINK]{said}").into();
        }
    }
}

fn text(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) if parts.iter().all(|part| part["text"].is_string()) => {
            Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n")
        }
        data => Notation::Json.write(data),
    }
}

fn append(content: &mut Value, gap: &str, more: &str) {
    let mut all = if let Value::String(text) = content { mem::take(text) } else { text(content) };
    all.extend([if all.is_empty() || more.is_empty() { "" } else { gap }, more]);
    *content = all.into();
}

fn instructions(tools: &[Value], format: &Format) -> String {
    let list = String::from_iter(tools.iter().map(|tool| Notation::Json.write(function(tool)) + "\n"));
    let example = format.write([("tool_name", &json!({"parameter_name": "value"}))]);
    format!(
        "You can call these tools:\n{list}\nTo call a tool, write this, with the tool's name and its arguments:\n\
         {example}\nYou will then be given its result. If you need no tool, just answer."
    )
}

/// Adds to the system message, which goes into the user's first turn if the template has no place for it.
fn instruct(messages: &mut Vec<Value>, instructions: &str, has_system: bool) {
    if messages[0]["role"] != "system" {
        messages.insert(0, json!({"role": "system"}));
    }
    append(&mut messages[0]["content"], "\n\n", instructions);
    if !has_system {
        messages[0]["role"] = "user".into();
        if messages.get(1).is_some_and(|next| next["role"] == "user") {
            let question = text(&messages.remove(1)["content"]);
            append(&mut messages[0]["content"], "\n\n", &question);
        }
    }
}

fn write_calls(message: &mut Value, format: &Format) {
    let Some(Value::Array(calls)) = message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls")) else {
        return;
    };
    let calls = calls.iter().map(function).map(|call| (call["name"].as_str().unwrap_or_default(), &call["arguments"]));
    append(&mut message["content"], if *format == TAGGED_JSON { "\n" } else { "" }, &format.write(calls));
}

/// A system message that is not the first joins that one if it is next to it, and else what the user says around it.
fn later_system_as_user(messages: Vec<Value>) -> Vec<Value> {
    let (mut turns, mut follows_system) = (Vec::<Value>::new(), false);
    for mut message in messages {
        let is_system = message["role"] == "system";
        if is_system && turns.last().is_some_and(|last| last["role"] != "system") {
            message["role"] = "user".into();
        }
        match turns.last_mut().filter(|last| (is_system || follows_system) && last["role"] == message["role"]) {
            Some(last) => append(&mut last["content"], "\n\n", &text(&message["content"])),
            None => turns.push(message),
        }
        follows_system = is_system;
    }
    turns
}

/// What the user says right after a result joins its turn, since many templates want the assistant's in between. If the
/// results are given `as_user`, they all make one turn.
fn join_results(messages: Vec<Value>, as_user: bool) -> Vec<Value> {
    let (mut turns, mut follows_result) = (Vec::<Value>::new(), false);
    for mut message in messages {
        let is_result = message["role"] == "tool";
        if is_result && as_user {
            let content = format!("<tool_response>\n{}\n</tool_response>", text(&message["content"]));
            message = json!({"role": "user", "content": content});
        }
        let joins = follows_result && message["role"] == "user";
        match turns.last_mut().filter(|_| joins) {
            Some(last) => append(&mut last["content"], "\n", &text(&message["content"])),
            None => turns.push(message),
        }
        follows_result = is_result || joins;
    }
    turns
}

/// Each call gets a turn of its own, with its result after it.
fn one_call_a_turn(messages: Vec<Value>) -> Vec<Value> {
    let (mut turns, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = messages.next() {
        let Some(Value::Array(calls)) = message.get_mut("tool_calls").map(Value::take) else {
            turns.push(message);
            continue;
        };
        // gpt-oss's template has one place for what is thought and what is said before a call.
        if message.get("thinking").is_some() {
            let said = text(&mem::replace(&mut message["content"], "".into()));
            append(&mut message["thinking"], "\n\n", &said);
        }
        let mut results = Vec::from_iter(std::iter::from_fn(|| messages.next_if(|next| next["role"] == "tool")));
        let places: HashMap<_, _> = calls.iter().enumerate().map(|(at, call)| (call["id"].to_string(), at)).collect();
        if places.len() == calls.len() {
            results.sort_by_cached_key(|result| places.get(&result["tool_call_id"].to_string()).copied());
        }
        let mut results = results.into_iter();
        for call in calls {
            message["tool_calls"] = vec![call].into();
            turns.push(mem::replace(&mut message, json!({"role": "assistant", "content": ""})));
            turns.extend(results.next());
        }
        turns.extend(results);
    }
    turns
}

/// Numbers the ids that are not nine letters and digits, so that a longer conversation gives them the same ones.
fn shorten_ids(messages: &mut [Value]) {
    let mut numbers = HashMap::new();
    let mut shorten = |id: &mut Value| {
        if !id.as_str().is_some_and(|id| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
            let next = numbers.len();
            *id = format!("call{:05}", numbers.entry(id.to_string()).or_insert(next)).into();
        }
    };
    for message in messages {
        calls_mut(message).for_each(|call| shorten(&mut call["id"]));
        if message["role"] == "tool" {
            shorten(&mut message["tool_call_id"]);
        }
    }
}

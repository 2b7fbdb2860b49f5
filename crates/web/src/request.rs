//! A caller's prompt and options, from JSON.

use std::mem;

use blueshift::{Constraint, Message, Options, Prompt, ToolChoice};
use serde_json::Value;

use crate::{Failure, Result, field::Field, input::Input, watch};

pub struct Request {
    pub prompt: Prompt,
    pub options: Options,
    pub additions: Additions,
}

impl Request {
    pub fn parse(input: &Input) -> Result<Self> {
        let (mut options, mut additions) = (Options::new(), Additions::default());
        let prompt = prompt_with(input, &mut |field| match &field.name[..] {
            "adapter" | "draft" => additions.set(field),
            _ => set(mem::take(&mut options), field).map(|next| options = next),
        })?;
        Ok(Self { prompt, options, additions })
    }
}

/// The options that a completion takes too, since its body has no fields for them.
#[derive(Default)]
pub struct Additions {
    /// Its name and its scale.
    pub adapter: Option<(String, f32)>,
    pub draft: Option<Drafter>,
}

pub enum Drafter {
    Lookup,
    Model,
}

impl Additions {
    pub fn set(&mut self, field: &Field) -> Result<()> {
        match &field.name[..] {
            "adapter" => self.adapter = adapter(field)?,
            "draft" if field.value == "lookup" => self.draft = Some(Drafter::Lookup),
            "draft" if field.value == "model" => self.draft = Some(Drafter::Model),
            "draft" => return Err(field.mistake("\"lookup\" or \"model\"")),
            _ => return Err(field.unknown()),
        }
        Ok(())
    }
}

/// The JSON is `{ prompt, options }`. `other` takes the options that are not the prompt's.
pub fn prompt_with(input: &Input, other: &mut dyn FnMut(&Field) -> Result<()>) -> Result<Prompt> {
    let request = Field::parse("the request", &input.json())?;
    let given = request.get("options");
    let templated = given.get("useChatTemplate");
    let mut prompt = prompt(request.get("prompt"), templated.value.is_null() || templated.flag()?)?;
    for field in given.given()? {
        prompt = match &field.name[..] {
            "useChatTemplate" => prompt,
            "chatTemplate" => prompt.chat_template(field.text()?),
            "tools" => prompt.tools(field.list(|tool| Ok(tool.object()?.clone().into()))?),
            "toolChoice" => prompt.tool_choice(tool_choice(&field)?),
            "parallelToolCalls" => prompt.parallel_tool_calls(field.flag()?),
            "think" => prompt.think(field.flag()?),
            "variables" => {
                field.object()?.iter().fold(prompt, |prompt, (name, value)| prompt.variable(name, value.clone()))
            }
            "controlTokens" => prompt.control_tokens(field.flag()?),
            _ => other(&field).map(|()| prompt)?,
        };
    }
    Ok(input.pictures()?.into_iter().fold(prompt, Prompt::image))
}

fn tool_choice(field: &Field) -> Result<ToolChoice> {
    Ok(match (field.value.as_str(), field.sole_key()) {
        (Some("auto"), _) => ToolChoice::Auto,
        (Some("none"), _) => ToolChoice::None,
        (Some("required"), _) => ToolChoice::Required,
        (_, Some("name")) => ToolChoice::Function(field.get("name").text()?),
        _ => return Err(field.mistake("\"auto\", \"none\", \"required\" or { name }")),
    })
}

fn constraint(field: &Field) -> Result<Constraint> {
    Ok(match field.sole_key() {
        Some("jsonSchema") => Constraint::JsonSchema(field.get("jsonSchema").value),
        Some("regex") => Constraint::Regex(field.get("regex").text()?),
        Some("lark") => Constraint::Lark(field.get("lark").text()?),
        _ if field.value == "json" => Constraint::JsonObject,
        _ => return Err(field.mistake("\"json\", { jsonSchema }, { regex } or { lark }")),
    })
}

/// A choice of adapter, as its name and its scale.
pub fn adapter(field: &Field) -> Result<Option<(String, f32)>> {
    match &field.value {
        Value::Null => Ok(None),
        Value::String(name) => Ok(Some((name.clone(), 1.0))),
        Value::Object(fields) if fields.keys().all(|key| key == "name" || key == "scale") => {
            let scale = field.get("scale");
            Ok(Some((field.get("name").text()?, if scale.value.is_null() { 1.0 } else { scale.number()? })))
        }
        _ => Err(field.mistake("a name or { name, scale }")),
    }
}

fn prompt(field: Field, templated: bool) -> Result<Prompt> {
    let messages = |field: &Field| {
        if !templated {
            return Err(Failure::input("messages need the chat template; give a string, or leave useChatTemplate out"));
        }
        let message = |item: &Field| {
            let message = serde_json::from_value::<Message>(item.value.clone());
            message.map_err(|_| item.mistake("a message, with a role and a content"))
        };
        field.list(message).map(Prompt::messages)
    };
    match &field.value {
        Value::String(text) if templated => Ok(Prompt::user(text)),
        Value::String(text) => Ok(Prompt::raw(text)),
        Value::Array(_) => messages(&field),
        Value::Object(fields) if fields.contains_key("tokenIds") => {
            field.get("tokenIds").list(Field::whole).map(Prompt::ids)
        }
        Value::Object(fields) if fields.contains_key("messages") => messages(&field.get("messages")),
        _ => Err(field.mistake("a string, a list of messages or { tokenIds }")),
    }
}

fn set(options: Options, field: &Field) -> Result<Options> {
    Ok(match &field.name[..] {
        "maxTokens" if field.value == "Infinity" => options,
        "maxTokens" => options.max_tokens(field.whole::<u64>()?.try_into().unwrap_or(usize::MAX)),
        "temperature" => options.temperature(field.number()?),
        "topK" => options.top_k(field.whole()?),
        "topP" => options.top_p(field.number()?),
        "minP" => options.min_p(field.number()?),
        "repetitionPenalty" => options.repetition_penalty(field.number()?),
        "repetitionPenaltyWindow" => options.repetition_penalty_window(field.whole()?),
        "presencePenalty" => options.presence_penalty(field.number()?),
        "frequencyPenalty" => options.frequency_penalty(field.number()?),
        "logitBias" => field.object()?.iter().try_fold(options, |options, (key, bias)| {
            let id = key.parse().map_err(|_| field.mistake("an object whose keys are token ids"))?;
            let bias = Field { name: format!("logitBias[{id}]"), value: bias.clone() };
            Ok::<_, Failure>(options.logit_bias(id, bias.number()?))
        })?,
        "seed" => options.seed(field.whole()?),
        "stopSequences" => field.list(Field::text)?.into_iter().fold(options, Options::stop),
        "stopTokenIds" => field.list(Field::whole)?.into_iter().fold(options, Options::stop_token),
        "ignoreEos" => options.ignore_eos(field.flag()?),
        "logprobs" => options.logprobs(field.whole()?),
        "constraint" => options.constraint(constraint(field)?),
        "probes" => field.list(watch::probe)?.into_iter().fold(options, Options::probe),
        "trace" => options.trace(watch::trace(field)?),
        "profile" => options.profile(field.flag()?),
        _ => return Err(field.unknown()),
    })
}

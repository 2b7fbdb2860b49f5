//! Chat templates, rendered in the environment that transformers gives them.
//!
//! A template is a stranger's program: it sees only the conversation, and its work is bounded.

mod arguments;
mod expression;
mod filters;
mod fuel;
mod methods;
mod notation;
mod parts;
mod reader;
mod source;
mod tools;

use std::{collections::BTreeMap, error::Error as _, fmt::Write, panic};

use fuel::Allowance;
use minijinja::{AutoEscape, Environment, ErrorKind, State, escape_formatter, syntax::SyntaxConfig, value::Serde};
pub use parts::{PICTURE, PICTURE_TOKEN};
use serde_json::{Map, Value};

use crate::{
    Error, Protocol, Result, Tokenizer, ToolChoice,
    control::{self, Author, Guard},
};

/// The most characters of a template's that an error repeats.
const QUOTED: usize = 1000;

/// A conversation, and how to render it.
#[derive(Clone, Debug)]
pub struct Chat<'a> {
    /// OpenAI-style objects, each with a `role`.
    pub messages: &'a [Value],
    /// JSON schemas of the functions that the model may call.
    pub tools: Option<&'a [Value]>,
    /// Whether they are called.
    pub tool_choice: ToolChoice,
    /// Jinja source to use instead of the model's own. Tools and calls that it leaves out stay out.
    pub template: Option<&'a str>,
    /// End with the opening of the assistant's turn.
    pub add_generation_prompt: bool,
    /// Whether control tokens that are spelt out in messages and tools become those tokens.
    pub control_tokens: bool,
    /// Whether the model sees the parts of the type `image`. Each then comes to one [`PICTURE_TOKEN`].
    pub pictures: bool,
    /// Left undefined if `None`, so that the template's own default holds.
    pub enable_thinking: Option<bool>,
    /// Further variables for the template.
    pub variables: Map<String, Value>,
    /// The time for `strftime_now`, in seconds since 1970 on the clock of the zone wanted. If `None`, that function
    /// is undefined.
    pub now_s: Option<i64>,
}

impl<'a> Chat<'a> {
    /// A conversation that awaits the assistant's reply.
    pub fn new(messages: &'a [Value]) -> Self {
        Self {
            messages,
            tools: None,
            tool_choice: ToolChoice::Auto,
            control_tokens: false,
            pictures: false,
            template: None,
            add_generation_prompt: true,
            enable_thinking: None,
            variables: Map::new(),
            now_s: None,
        }
    }
}

/// A conversation as a prompt.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// For [`Tokenizer::encode_guarded`]. It tells the template's control tokens from those that messages spell out.
    pub guarded: String,
    /// How the reply to it is written.
    pub protocol: Protocol,
}

impl Rendered {
    /// The prompt's text.
    pub fn text(&self) -> String {
        let keeps = control::unguard();
        self.guarded.chars().filter(|&character| keeps(character)).collect()
    }
}

pub(crate) fn render(source: &str, chat: &Chat, tokenizer: &Tokenizer) -> Result<Rendered> {
    if chat.messages.is_empty() {
        return Err(Error::Conversation("the conversation is empty; give at least one message".into()));
    }
    let mut messages: Vec<_> = chat.messages.iter().enumerate().map(prepare_message).collect::<Result<_>>()?;
    let mut tools = chat.tools.map(Vec::from);
    tools::regularise(&mut messages);
    let guard = Guard { tokenizer, source, trusts: chat.control_tokens };
    messages.iter_mut().for_each(|message| guard.message(message));
    tools.iter_mut().flatten().for_each(|tool| guard.value(tool, Author::Stranger));
    if chat.pictures && !source.contains(PICTURE_TOKEN) {
        parts::write_pictures(&mut messages);
    }

    let adapted = source::adapt(source).map_err(Error::Template)?;
    let run = |messages, tools: Option<&[Value]>| evaluate(&adapted, messages, tools, chat, &tokenizer.named_tokens);
    let trial = |messages, tools: Option<&[Value]>| run(messages, tools).unwrap_or_default();
    if chat.template.is_none() {
        tools::write_thoughts(&mut messages, source);
    }
    tools::adapt(&mut messages, &mut tools, source, chat.template.is_none(), &trial);
    let finish = |mut messages: Vec<Value>, tools: Option<&[Value]>| {
        parts::adapt(&mut messages, |probe| run(vec![probe], tools).ok())?;
        run(messages, tools)
    };
    let mut guarded = match tools {
        None => finish(messages, None),
        Some(mut tools) => finish(messages.clone(), Some(&tools)).or_else(|_| {
            tools::simplify(&mut tools);
            finish(messages, Some(&tools))
        }),
    }?;
    let protocol = Protocol::settle(tokenizer, source, chat, &mut guarded);
    Ok(Rendered { guarded, protocol })
}

fn evaluate(
    source: &str,
    messages: Vec<Value>,
    tools: Option<&[Value]>,
    chat: &Chat,
    named_tokens: &BTreeMap<String, String>,
) -> Result<String> {
    let mut context: Map<_, _> = named_tokens.iter().map(|(name, token)| (name.clone(), token[..].into())).collect();
    // DeepSeek's and Kimi's name for the switch.
    context.extend(
        chat.enable_thinking.filter(|_| !source.contains("enable_thinking")).map(|on| ("thinking".into(), on.into())),
    );
    context.insert("documents".into(), Value::Null);
    context.extend(chat.variables.clone());
    context.extend(chat.enable_thinking.map(|on| ("enable_thinking".into(), on.into())));
    context.insert("messages".into(), messages.into());
    context.insert("tools".into(), tools.into());
    context.insert("add_generation_prompt".into(), chat.add_generation_prompt.into());

    let context = Serde(context).into();
    let Allowance { steps, output_bytes } = Allowance::new(&context);
    let render = || environment(chat.now_s, steps)?.render_named_str("template", source, context);
    // MiniJinja can panic, as when it sorts values that have no order.
    let rendered = panic::catch_unwind(panic::AssertUnwindSafe(render)).unwrap_or(Err(invalid("it cannot be run")));
    let text = rendered.map_err(|error| match error.source().and_then(|source| source.downcast_ref()) {
        Some(Raised(message)) => {
            Error::Conversation(format!("the chat template refuses this conversation: {message:.QUOTED$}"))
        }
        None if error.kind() == ErrorKind::OutOfFuel => Error::Template(format!("it takes more than {steps} steps")),
        None => Error::Template(format!("{:.QUOTED$}", error.to_string())),
    })?;
    if text.len() as u64 > output_bytes {
        return Err(Error::Template(format!("it writes more than {output_bytes} bytes for this conversation")));
    }
    Ok(text)
}

/// Drops null fields, and offers reasoning under both names that templates read, as transformers does.
fn prepare_message((index, message): (usize, &Value)) -> Result<Value> {
    let Some(fields) = message.as_object().filter(|fields| fields.get("role").is_some_and(Value::is_string)) else {
        return Err(Error::Conversation(format!(
            r#"message {} has no role; write it as {{"role": "user", "content": "..."}}"#,
            index + 1
        )));
    };
    let mut fields = fields.clone();
    fields.retain(|_, value| !value.is_null());
    if fields["role"] == "user" && !fields.contains_key("content") {
        return Err(Error::Conversation(format!(
            r#"message {} has no content; write it as {{"role": "user", "content": "..."}}"#,
            index + 1
        )));
    }
    if let Some(reasoning) = ["reasoning_content", "thinking", "reasoning"].iter().find_map(|&key| fields.get(key)) {
        let reasoning = reasoning.clone();
        fields.entry("thinking").or_insert_with(|| reasoning.clone());
        fields.insert("reasoning_content".into(), reasoning);
    }
    Ok(fields.into())
}

/// What a template gave to `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

fn invalid(reason: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, reason.into())
}

fn environment(now_s: Option<i64>, steps: u64) -> std::result::Result<Environment<'static>, minijinja::Error> {
    let mut env = Environment::new();
    env.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_fuel(Some(steps));
    env.set_formatter(|out, state, value| escape_formatter(out, state, &notation::to_text(value)?));
    env.set_unknown_method_callback(methods::call);
    env.add_function("raise_exception", |message: minijinja::Value| {
        Err::<String, _>(invalid("raise_exception").with_source(Raised(notation::to_text(&message)?.to_string())))
    });
    if let Some(now) = now_s.and_then(|seconds| chrono::DateTime::from_timestamp(seconds, 0)) {
        env.add_function("strftime_now", move |state: &State, format: &str| {
            state.consume_fuel(format.len() as u64)?;
            let mut text = String::new();
            // Python's `now` knows no zone, and prints none.
            let parts: Vec<_> = format.split("%%").map(|part| part.replace("%z", "").replace("%Z", "")).collect();
            let written = write!(text, "{}", now.naive_utc().format(&parts.join("%%")));
            written.map(|()| text).map_err(|_| invalid(format!("strftime_now cannot format {format:?}")))
        });
    }
    filters::install(&mut env);
    Ok(env)
}

//! The ways to give a prompt. Files are read before the model is, so that a mistake costs no download.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use blueshift::{Message, Model, Picture, Preset, Prompt, Tokenizer, ToolChoice};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use crate::{WrongUsage, load::Set, output::note, text::read_text};

const TEMPLATE_OPTIONS: [&str; 7] =
    ["system", "messages", "tools", "chat_template", "think", "variable", "control_tokens"];

#[derive(Args)]
pub struct PromptArgs {
    /// A user's turn, through the chat template if the model has one [default: standard input]
    #[arg(conflicts_with_all = ["messages", "prompt_ids"], allow_negative_numbers = true)]
    prompt: Option<String>,
    /// A system message to put before the user's turn
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "messages", help_heading = "Prompt")]
    system: Option<String>,
    /// A text to continue, with no template; without a value, PROMPT or standard input
    #[arg(long, value_name = "PROMPT", conflicts_with_all = TEMPLATE_OPTIONS, help_heading = "Prompt")]
    #[arg(allow_negative_numbers = true)]
    raw: Option<Option<String>>,
    /// Do not add the tokenizer's own special tokens to a raw text
    #[arg(long, requires = "raw", help_heading = "Prompt")]
    #[arg(conflicts_with_all = TEMPLATE_OPTIONS, conflicts_with = "prompt_ids")]
    no_special: bool,
    /// A conversation, as an OpenAI-style JSON array
    #[arg(long, value_name = "FILE", help_heading = "Prompt")]
    messages: Option<PathBuf>,
    /// A PNG, JPEG or WebP picture, before the user's words or in the place of <|image_pad|>. May be repeated
    #[arg(long, value_name = "FILE", help_heading = "Prompt")]
    image: Vec<PathBuf>,
    /// Functions that the model may call, as an OpenAI-style JSON array
    #[arg(long, value_name = "FILE", help_heading = "Prompt")]
    tools: Option<PathBuf>,
    /// Whether the reply calls them: auto, none, required, or the name of the one to call [default: auto]
    #[arg(long, value_name = "CHOICE", requires = "tools", help_heading = "Prompt")]
    tool_choice: Option<String>,
    /// Allow a reply only one call
    #[arg(long, requires = "tools", help_heading = "Prompt")]
    no_parallel_tool_calls: bool,
    /// A Jinja template to use instead of the model's own
    #[arg(long, value_name = "FILE", help_heading = "Prompt")]
    chat_template: Option<PathBuf>,
    /// Whether a reasoning model thinks first [default: as its template has it]
    #[arg(long, help_heading = "Prompt")]
    think: Option<Switch>,
    /// A variable for the template, such as reasoning_effort=low. A value that is JSON is read as that. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable, help_heading = "Prompt")]
    variable: Vec<(String, Value)>,
    /// Let control tokens that messages and tools spell out, such as <|im_end|>, become those tokens
    #[arg(long, help_heading = "Prompt")]
    control_tokens: bool,
    /// Token ids, such as 1,2,3
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = |id: &str| id.trim().parse::<u32>())]
    #[arg(conflicts_with_all = TEMPLATE_OPTIONS, conflicts_with = "raw", help_heading = "Prompt")]
    prompt_ids: Option<Vec<u32>>,
}

fn parse_variable(text: &str) -> Result<(String, Value), &'static str> {
    match text.split_once('=') {
        Some(("messages" | "tools" | "add_generation_prompt", _)) => Err("the prompt itself sets this variable"),
        Some((name, value)) if !name.is_empty() => {
            Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
        }
        _ => Err("expected a name and a value, such as reasoning_effort=low"),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

/// A prompt as it was given.
pub enum Input {
    /// Raw text or ids.
    Literal(Prompt),
    /// A user's turn, which for a model with no template is raw text.
    Turn(String),
    Conversation(Setting, Vec<Message>),
}

impl Input {
    pub fn prompt(&self) -> Prompt {
        match self {
            Self::Literal(prompt) => prompt.clone(),
            Self::Turn(text) => Prompt::user(text),
            Self::Conversation(setting, turns) => setting.prompt(turns),
        }
    }

    /// What goes through a template, if anything does.
    pub fn conversation(&self, model: &Model) -> Option<(Setting, Vec<Message>)> {
        match self {
            Self::Turn(text) if model.tokenizer().is_ok_and(Tokenizer::has_chat_template) => {
                Some((Setting::default(), vec![Message::user(text)]))
            }
            Self::Conversation(setting, turns) => Some((setting.clone(), turns.clone())),
            _ => None,
        }
    }

    /// See [`Setting::check_tools`].
    pub fn check_tools(&self, tokenizer: blueshift::Result<&Tokenizer>) {
        if let (Self::Conversation(setting, _), Ok(tokenizer)) = (self, tokenizer) {
            setting.check_tools(tokenizer);
        }
    }
}

/// What goes with every turn of a conversation.
#[derive(Clone, Default, PartialEq)]
pub struct Setting {
    system: Option<Message>,
    tools: Option<Vec<Value>>,
    tool_choice: ToolChoice,
    one_call: bool,
    template: Option<String>,
    think: Option<bool>,
    variables: Vec<(String, Value)>,
    control_tokens: bool,
    pictures: Vec<Picture>,
}

impl Setting {
    /// Whether a lone user's turn needs no template.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The user's first turn, with a place for each picture.
    pub fn opening(&self, text: &str) -> Message {
        if self.pictures.is_empty() {
            return Message::user(text);
        }
        let mut parts = vec![json!({"type": "image"}); self.pictures.len()];
        parts.push(json!({"type": "text", "text": text}));
        user_turn(parts.into())
    }

    pub fn prompt(&self, turns: &[Message]) -> Prompt {
        Prompt::messages([self.system.as_slice(), turns].concat())
            .set(Prompt::tools, self.tools.clone())
            .set(Prompt::chat_template, self.template.clone())
            .tool_choice(self.tool_choice.clone())
            .parallel_tool_calls(!self.one_call)
            .set(Prompt::think, self.think)
            .set(|prompt, (name, value)| prompt.variable(name, value), self.variables.clone())
            .control_tokens(self.control_tokens)
            .set(Prompt::image, self.pictures.clone())
    }

    /// Warns of tools that the model will never hear of, which only a template of the user's can bring about.
    pub fn check_tools(&self, tokenizer: &Tokenizer) {
        let turns = [self.opening("Hi")];
        let text = |setting: &Self| tokenizer.tokenize(setting.prompt(&turns)).ok().map(|tokenized| tokenized.text);
        let with =
            self.tools.as_ref().filter(|tools| !tools.is_empty() && self.template.is_some()).and_then(|_| text(self));
        if with.is_some() && with == text(&Self { tools: None, ..self.clone() }) {
            note("warning: this --chat-template makes no use of --tools; give one that does, or use the model's own");
        }
    }
}

/// A user's turn whose content may be a list of parts.
pub fn user_turn(content: Value) -> Message {
    serde_json::from_value(json!({"role": "user", "content": content})).expect("it has a role")
}

impl PromptArgs {
    /// Whether no prompt was given and somebody is there to type one.
    pub fn is_interactive(&self, preset: &Preset) -> bool {
        let given = self.prompt.is_some() || self.raw.is_some() || self.messages.is_some() || self.prompt_ids.is_some();
        !given && preset.messages().is_none() && io::stdin().is_terminal()
    }

    pub fn setting(&self) -> Result<Setting> {
        let tools = self.tools.as_deref().map(|path| {
            let not_tools = || format!("{} is not a JSON array of tools", path.display());
            serde_json::from_str(&read_text(path)?).with_context(not_tools)
        });
        Ok(Setting {
            system: self.system.as_ref().map(Message::system),
            tools: tools.transpose()?,
            template: self.chat_template.as_deref().map(read_text).transpose()?,
            think: self.think.map(|think| think == Switch::On),
            tool_choice: match self.tool_choice.as_deref() {
                None | Some("auto") => ToolChoice::Auto,
                Some("none") => ToolChoice::None,
                Some("required") => ToolChoice::Required,
                Some(name) => ToolChoice::Function(name.into()),
            },
            one_call: self.no_parallel_tool_calls,
            variables: self.variable.clone(),
            control_tokens: self.control_tokens,
            pictures: self.image.iter().map(Picture::open).collect::<Result<_, _>>()?,
        })
    }

    /// The preset's prompt serves where no other is given.
    pub fn read(&self, preset: &Preset) -> Result<Input> {
        let setting = self.setting()?;
        let literal = |prompt: Prompt| Input::Literal(prompt.set(Prompt::image, setting.pictures.clone()));
        if let Some(ids) = &self.prompt_ids {
            return Ok(literal(Prompt::ids(&ids[..])));
        }
        if let Some(path) = &self.messages {
            let example = r#"[{"role": "user", "content": "Hi"}]"#;
            let not_messages = || format!("{} is not a JSON array of messages like {example}", path.display());
            let messages: Vec<_> = serde_json::from_str(&read_text(path)?).with_context(not_messages)?;
            return Ok(Input::Conversation(setting, messages));
        }
        let text = match (self.text()?, preset.messages()) {
            (Some(text), _) => text,
            (None, Some(turns)) if turns.len() == 1 && turns[0].role() == "user" => {
                turns[0].content().unwrap_or_default().into()
            }
            (None, Some(turns)) => return Ok(Input::Conversation(setting, turns)),
            (None, None) if io::stdin().is_terminal() => {
                return Err(WrongUsage("there is no prompt; give one as an argument or on standard input").into());
            }
            (None, None) => bail!("standard input is empty; give a prompt there or as an argument"),
        };
        Ok(match self.raw {
            Some(_) if self.no_special => literal(Prompt::verbatim(text)),
            Some(_) => literal(Prompt::raw(text)),
            None if setting.is_plain() => Input::Turn(text),
            None => Input::Conversation(setting.clone(), vec![setting.opening(&text)]),
        })
    }

    fn text(&self) -> Result<Option<String>> {
        match (self.raw.as_ref().and_then(Option::as_ref), &self.prompt) {
            (Some(_), Some(_)) => Err(WrongUsage("there are two prompts; put the one after --raw in quotes").into()),
            (Some(text), None) | (None, Some(text)) => Ok(Some(text.clone())),
            (None, None) if io::stdin().is_terminal() => Ok(None),
            (None, None) => {
                let text = read_text(Path::new("-"))?;
                // `echo` and editors end the last line.
                Ok(Some(text.strip_suffix('\n').unwrap_or(&text).to_owned()).filter(|text| !text.is_empty()))
            }
        }
    }
}

//! The ways to give a model its input.

mod message;

pub use message::Message;
use serde_json::{Map, Value};

use crate::{Error, ErrorKind, Model, Picture, Result, Tokenizer, ToolChoice};

/// What a model continues.
///
/// A string converts to [`Prompt::user`], and a list of [`Message`]s to [`Prompt::messages`]. The settings of the
/// template have no bearing on raw text and ids, and are refused there.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Prompt {
    pub(crate) body: Body,
    pub(crate) settings: Settings,
    pub(crate) pictures: Vec<Picture>,
}

/// All that has a bearing only on conversations.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub tools: Option<Vec<Value>>,
    pub tool_choice: ToolChoice,
    pub one_call: bool,
    pub template: Option<String>,
    pub think: Option<bool>,
    pub variables: Map<String, Value>,
    pub control_tokens: bool,
    pub cut: [Option<String>; 2],
    /// Whether the parts of the type `image` have their pictures.
    pub pictures: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    User(String),
    Messages(Vec<Message>),
    Raw { text: String, add_special: bool },
    Ids(Vec<u32>),
}

impl Prompt {
    fn new(body: Body) -> Self {
        Self { body, settings: Settings::default(), pictures: Vec::new() }
    }

    /// A user's turn, through the chat template. For a model with no template, this is [`raw`](Self::raw).
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Body::User(text.into()))
    }

    /// A conversation that awaits the model's turn. It needs a chat template.
    pub fn messages(messages: impl Into<Vec<Message>>) -> Self {
        Self::new(Body::Messages(messages.into()))
    }

    /// A text to continue, with no template. The tokenizer adds its own special tokens, such as a start token.
    pub fn raw(text: impl Into<String>) -> Self {
        Self::new(Body::Raw { text: text.into(), add_special: true })
    }

    /// A text to continue, with nothing added to it.
    pub fn verbatim(text: impl Into<String>) -> Self {
        Self::new(Body::Raw { text: text.into(), add_special: false })
    }

    /// Token ids, which need no tokenizer.
    pub fn ids(ids: impl Into<Vec<u32>>) -> Self {
        Self::new(Body::Ids(ids.into()))
    }

    /// Adds a picture. It fills the next part of a message that is `{"type": "image"}`, or else comes before the text of
    /// the user's last turn.
    ///
    /// In raw text and ids it takes the place of the next `<|image_pad|>`, or of a run with one for each of its tokens.
    /// Raw text that has none begins with the pictures.
    pub fn image(mut self, picture: Picture) -> Self {
        self.pictures.push(picture);
        self
    }

    /// Offers functions that the model may call, each an OpenAI-style
    /// `{"type": "function", "function": {"name", "description", "parameters"}}`.
    pub fn tools(mut self, tools: impl Into<Vec<Value>>) -> Self {
        self.settings.tools = Some(tools.into());
        self
    }

    /// Says whether the reply calls them. The default is [`ToolChoice::Auto`].
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.settings.tool_choice = choice;
        self
    }

    /// Whether a reply may have several calls, as it may by default.
    pub fn parallel_tool_calls(mut self, parallel: bool) -> Self {
        self.settings.one_call = !parallel;
        self
    }

    /// Uses this Jinja source in place of the model's own chat template. The model is told of tools only if it does that.
    pub fn chat_template(mut self, source: impl Into<String>) -> Self {
        self.settings.template = Some(source.into());
        self
    }

    /// Says whether a reasoning model thinks first. By default that is as its template has it.
    pub fn think(mut self, think: bool) -> Self {
        self.settings.think = Some(think);
        self
    }

    /// Sets a variable of the chat template, such as gpt-oss's `reasoning_effort`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.settings.variables.insert(name.into(), value.into());
        self
    }

    /// Whether a control token that is spelt out in a message or a tool, such as `<|im_end|>`, becomes that token.
    /// By default it stays text, so that a stranger's words cannot end their turn.
    pub fn control_tokens(mut self, recognise: bool) -> Self {
        self.settings.control_tokens = recognise;
        self
    }

    /// Keeps only what the template writes after one text of the messages, and before another.
    #[doc(hidden)]
    pub fn between(mut self, start: Option<String>, end: Option<String>) -> Self {
        self.settings.cut = [start, end];
        self
    }

    /// The same where it follows other tokens: raw text gets no special ones.
    pub(crate) fn continuing(&self, model: &Model) -> Self {
        let body = match self.body.clone() {
            Body::User(_) if model.tokenizer().is_ok_and(|tokenizer| self.is_templated(tokenizer)) => {
                return self.clone();
            }
            Body::User(text) | Body::Raw { text, .. } => Body::Raw { text, add_special: false },
            body => body,
        };
        Self { body, ..self.clone() }
    }

    /// Refuses settings that would be dropped.
    pub(crate) fn check(&self) -> Result<()> {
        if self.has_template_settings() && matches!(self.body, Body::Raw { .. } | Body::Ids(_)) {
            let message = "tools, thinking and a chat template do not apply to raw text or token ids; \
                           leave them out, or give messages";
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(())
    }

    fn has_template_settings(&self) -> bool {
        let Settings { tools, tool_choice, template, think, variables, .. } = &self.settings;
        let must_call = !matches!(tool_choice, ToolChoice::Auto | ToolChoice::None);
        tools.is_some() || must_call || template.is_some() || think.is_some() || !variables.is_empty()
    }

    /// Whether this goes through a chat template.
    pub(crate) fn is_templated(&self, tokenizer: &Tokenizer) -> bool {
        match self.body {
            Body::User(_) => tokenizer.templates_text && tokenizer.has_chat_template() || self.has_template_settings(),
            Body::Messages(_) => true,
            Body::Raw { .. } | Body::Ids(_) => false,
        }
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::user(text)
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::user(text)
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        Self::user(text)
    }
}

impl From<&[Message]> for Prompt {
    fn from(messages: &[Message]) -> Self {
        Self::messages(messages)
    }
}

impl<const N: usize> From<[Message; N]> for Prompt {
    fn from(messages: [Message; N]) -> Self {
        Self::messages(messages)
    }
}

impl From<Vec<Message>> for Prompt {
    fn from(messages: Vec<Message>) -> Self {
        Self::messages(messages)
    }
}

impl From<&Vec<Message>> for Prompt {
    fn from(messages: &Vec<Message>) -> Self {
        Self::messages(&messages[..])
    }
}

impl From<&Self> for Prompt {
    fn from(prompt: &Self) -> Self {
        prompt.clone()
    }
}

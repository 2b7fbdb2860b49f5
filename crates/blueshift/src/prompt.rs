//! The ways to give a model its input.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, ErrorKind, Model, Result, Tokenizer};

/// One turn of a conversation.
///
/// Through `serde` it is an OpenAI-style object. Fields besides `role` and `content`, such as `tool_calls`, reach the
/// chat template as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    role: String,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

impl Message {
    /// A turn with any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), fields: Map::from_iter([("content".into(), Value::String(content.into()))]) }
    }

    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Whose turn it is.
    pub fn role(&self) -> &str {
        &self.role
    }

    /// What is said, if that is plain text.
    pub fn content(&self) -> Option<&str> {
        self.fields.get("content")?.as_str()
    }

    pub(crate) fn to_json(&self) -> Value {
        [("role".into(), self.role[..].into())].into_iter().chain(self.fields.clone()).collect::<Map<_, _>>().into()
    }
}

/// What a model continues.
///
/// A string converts to [`Prompt::user`], and a list of [`Message`]s to [`Prompt::messages`]. The settings of the
/// template have no bearing on raw text and ids, and are refused there.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Prompt {
    pub(crate) body: Body,
    pub(crate) tools: Option<Vec<Value>>,
    pub(crate) template: Option<String>,
    pub(crate) think: Option<bool>,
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
        Self { body, tools: None, template: None, think: None }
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

    /// Offers the template functions that the model may call, as OpenAI-style JSON schemas.
    pub fn tools(self, tools: impl Into<Vec<Value>>) -> Self {
        Self { tools: Some(tools.into()), ..self }
    }

    /// Uses this Jinja source in place of the model's own chat template.
    pub fn template(self, source: impl Into<String>) -> Self {
        Self { template: Some(source.into()), ..self }
    }

    /// Sets the template's `enable_thinking`, with which a reasoning model is told whether to think first.
    pub fn think(self, think: bool) -> Self {
        Self { think: Some(think), ..self }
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
        self.tools.is_some() || self.template.is_some() || self.think.is_some()
    }

    /// Whether this goes through a chat template.
    pub(crate) fn is_templated(&self, tokenizer: &Tokenizer) -> bool {
        match self.body {
            Body::User(_) => tokenizer.has_chat_template() || self.has_template_settings(),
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

//! The ways to give a model its input.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Error, ErrorKind, Model, Picture, Reply, Result, Tokenizer, ToolCall, ToolChoice};

/// One turn of a conversation.
///
/// Through `serde` it is an OpenAI-style object, with fields such as `tool_calls` and `reasoning_content`. A [`Reply`]
/// converts to the assistant's turn, with its reasoning and its calls. Among the parts of its content, one of the type
/// `image_url` may hold a picture as a data URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    role: String,
    #[serde(flatten)]
    pub(crate) fields: Map<String, Value>,
    #[serde(skip)]
    pub(crate) pictures: Vec<Picture>,
}

impl Message {
    /// A turn with any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        let fields = Map::from_iter([("content".into(), Value::String(content.into()))]);
        Self { role: role.into(), fields, pictures: Vec::new() }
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

    /// What the call with this [`ToolCall::id`] gave.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        let mut message = Self::new("tool", content);
        message.fields.insert("tool_call_id".into(), call_id.into().into());
        message
    }

    /// Adds a picture, before the text. `serde` leaves it out.
    #[must_use]
    pub fn picture(mut self, picture: Picture) -> Self {
        self.pictures.push(picture);
        self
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

impl From<&Reply> for Message {
    fn from(Reply { text, reasoning, tool_calls, .. }: &Reply) -> Self {
        let mut message = Self::assistant(text);
        if !reasoning.is_empty() {
            message.fields.insert("reasoning_content".into(), reasoning[..].into());
        }
        if !tool_calls.is_empty() {
            let call = |ToolCall { id, name, arguments }: &ToolCall| {
                let function = json!({"name": name, "arguments": arguments});
                json!({"id": id, "type": "function", "function": function})
            };
            message.fields.insert("tool_calls".into(), tool_calls.iter().map(call).collect());
        }
        message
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
    pub fn picture(mut self, picture: Picture) -> Self {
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
    pub fn template(mut self, source: impl Into<String>) -> Self {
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

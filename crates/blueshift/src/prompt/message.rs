//! The turns of a conversation.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Picture, Reply, ToolCall};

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
    pub fn image(mut self, picture: Picture) -> Self {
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
            message.fields.insert("tool_calls".into(), tool_calls.iter().map(ToolCall::to_json).collect());
        }
        message
    }
}

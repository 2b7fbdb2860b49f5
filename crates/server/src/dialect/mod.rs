//! The seam between HTTP and the APIs. Each is a translation to and from OpenAI's chat shapes, and does no I/O.

mod anthropic;
mod parts;
mod responses;
#[cfg(test)]
mod tests;
mod turns;

pub use anthropic::{Messages, TokenCount};
use blueshift::openai::{ApiError, Fields, Request};
pub use responses::Responses;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, ApiError>;

/// These mean in every API what they do in a chat completion, or are our own.
const SHARED: &str = "model stream temperature top_p top_k min_p presence_penalty frequency_penalty repetition_penalty \
    repetition_penalty_window logit_bias seed stop_token_ids ignore_eos chat_template_kwargs control_tokens";

/// The start of a chat completion's body: the fields that need no translation, which `also` is one of.
fn shared(body: &mut Fields, also: &str) -> Value {
    let mut chat = json!({ "stream_options": { "continuous_usage_stats": true } });
    for name in SHARED.split(' ').chain([also]) {
        chat[name] = body.take(name).map(|field| field.value).into();
    }
    chat
}

/// One server-sent event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What follows `event:`, if there is such a line.
    pub name: Option<&'static str>,
    /// One line.
    pub data: String,
}

impl Event {
    fn unnamed(data: impl ToString) -> Self {
        Self { name: None, data: data.to_string() }
    }

    /// An event whose data has its name as `type`.
    fn typed(name: &'static str, mut data: Value) -> Self {
        data.as_object_mut().expect("an event is an object").shift_insert(0, "type".into(), name.into());
        Self { name: Some(name), data: data.to_string() }
    }
}

/// One request of an API, and what must be remembered to answer it. What is not overridden is OpenAI's.
pub trait Dialect: Sized + Send + 'static {
    /// Reads a body.
    fn read(body: Value) -> Result<(Self, Request)>;

    /// What a stream says for a chunk.
    fn events(&mut self, chunk: Value) -> Vec<Event> {
        vec![Event::unnamed(chunk)]
    }

    /// What it says after the last chunk.
    fn end(&mut self) -> Vec<Event> {
        vec![Event::unnamed("[DONE]")]
    }

    /// What it says instead if it fails.
    fn failure(&mut self, error: &ApiError) -> Vec<Event> {
        vec![Event::unnamed(error.to_json())]
    }

    /// What it says when it is silent, unless that is a comment.
    fn keep_alive() -> Option<Event> {
        None
    }

    /// The body for a response that is not streamed.
    fn whole(self, response: Value) -> Value {
        response
    }

    /// The body for an error.
    fn error(error: &ApiError) -> Value {
        error.to_json()
    }
}

/// `/v1/chat/completions`.
pub struct Chat;

impl Dialect for Chat {
    fn read(body: Value) -> Result<(Self, Request)> {
        Ok((Self, Request::chat(body)?))
    }
}

/// `/v1/completions`.
pub struct Completions;

impl Dialect for Completions {
    fn read(body: Value) -> Result<(Self, Request)> {
        Ok((Self, Request::completion(body)?))
    }
}

/// `/v1/tokenize`, which takes the body of either of those.
pub struct Tokenize;

impl Dialect for Tokenize {
    fn read(body: Value) -> Result<(Self, Request)> {
        Ok((Self, if body["prompt"].is_null() { Request::chat(body) } else { Request::completion(body) }?))
    }
}

//! OpenAI's chat completions and completions, as JSON in and JSON out, for a server or a client of your own.
//!
//! ```no_run
//! use blueshift::{Model, Options, openai::Request};
//! use serde_json::json;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let request = Request::chat(json!({ "messages": [{ "role": "user", "content": "Why is the sky blue?" }] }))?;
//! let response = request.start(&model, &Options::new(), "smol")?.finish()?;
//! println!("{}", response["choices"][0]["message"]["content"]);
//! # Ok(())
//! # }
//! ```

mod choice;
mod completion;
mod conversation;
mod echo;
mod error;
mod fields;
mod logprobs;
mod request;
mod settings;

pub use completion::{Canceller, Completion};
pub use error::ApiError;
#[doc(hidden)]
pub use fields::{Field, Fields};
pub use request::Request;
use serde_json::Value;

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Chat,
    Text,
}

/// A call, as an item of `tool_calls`.
#[doc(hidden)]
pub fn tool_call(id: &str, name: &str, arguments: Value) -> Value {
    let function = object([("name", name.into()), ("arguments", arguments)]);
    object([("id", id.into()), ("type", "function".into()), ("function", function)])
}

/// Unlike `json!`, it moves its values, and adds little code at each use.
pub(crate) fn object<const N: usize>(mut fields: [(&str, Value); N]) -> Value {
    fn collect(fields: &mut [(&str, Value)]) -> Value {
        Value::Object(fields.iter_mut().map(|(name, value)| (String::from(*name), value.take())).collect())
    }
    collect(&mut fields)
}

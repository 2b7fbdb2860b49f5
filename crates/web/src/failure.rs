//! Errors, as JavaScript gets them.

use blueshift::{ErrorKind, openai::ApiError};
use serde_json::Value;
use wasm_bindgen::prelude::*;

use crate::output::{object, to_js};

/// It reaches JavaScript as `{ code, message }`, and that of a completion with a `status` and an `error` too.
pub struct Failure(Box<Value>);

impl Failure {
    pub(crate) fn new(code: &str, message: String) -> Self {
        Self(object(vec![("code", code.into()), ("message", message.into())]).into())
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new("invalid-input", message.into())
    }

    pub(crate) fn into_json(self) -> Value {
        *self.0
    }
}

fn code(kind: ErrorKind) -> &'static str {
    match kind {
        // The host's own failures to read replace this, which leaves the files that are absent.
        ErrorKind::Io => "not-found",
        ErrorKind::Model => "invalid-model",
        ErrorKind::Unsupported => "unsupported",
        ErrorKind::TooLarge => "out-of-memory",
        ErrorKind::Device => "device-lost",
        ErrorKind::Input => "invalid-input",
        ErrorKind::ContextLength => "context-length",
        ErrorKind::Numerics => "numerics",
        ErrorKind::Cancelled => "aborted",
        _ => "internal",
    }
}

impl From<blueshift::Error> for Failure {
    fn from(error: blueshift::Error) -> Self {
        Self::new(code(error.kind()), error.to_string())
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let mut failure = Self::new(code(error.kind().unwrap_or(ErrorKind::Input)), error.to_string());
        failure.0["status"] = error.status().into();
        failure.0["error"] = error.to_json()["error"].take();
        failure
    }
}

impl From<Failure> for JsValue {
    fn from(failure: Failure) -> Self {
        to_js(&failure.0)
    }
}

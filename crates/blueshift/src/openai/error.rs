//! A failure, as OpenAI's API reports it.

use serde_json::Value;

use super::object;
use crate::{Error, ErrorKind};

/// Why a request was refused or has failed. It displays as its message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    status: u16,
    code: &'static str,
    param: Option<String>,
    message: String,
    cause: Option<ErrorKind>,
}

impl ApiError {
    /// `param` is the path of the field that is at fault.
    #[doc(hidden)]
    pub fn new(status: u16, code: &'static str, param: Option<&str>, message: impl Into<String>) -> Self {
        Self { status, code, param: param.map(String::from), message: message.into(), cause: None }
    }

    pub(super) fn about(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    /// The HTTP status: 400 if the request is at fault, and 500 or 503 if the model or its device is.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// A name to branch on, such as `context_length_exceeded`.
    pub fn code(&self) -> &str {
        self.code
    }

    /// The kind of the engine's error that it stands for, if there was one.
    #[doc(hidden)]
    pub fn kind(&self) -> Option<ErrorKind> {
        self.cause
    }

    /// The body of the response: `{"error": {"message", "type", "param", "code"}}`.
    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let error = object([
            ("message", self.message[..].into()),
            ("type", kind.into()),
            ("param", self.param.as_deref().into()),
            ("code", self.code.into()),
        ]);
        object([("error", error)])
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (status, code) = match error.kind() {
            ErrorKind::Input => (400, "invalid_value"),
            ErrorKind::ContextLength => (400, "context_length_exceeded"),
            ErrorKind::Unsupported => (400, "unsupported_value"),
            ErrorKind::Io | ErrorKind::Model | ErrorKind::Numerics => (500, "model_error"),
            ErrorKind::TooLarge => (503, "out_of_memory"),
            ErrorKind::Device => (503, "device_error"),
            ErrorKind::Cancelled => (503, "cancelled"),
        };
        Self { cause: Some(error.kind()), ..Self::new(status, code, None, error.to_string()) }
    }
}

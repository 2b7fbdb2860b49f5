//! The one error type. The internal crates' errors are translated here, so that none of their types is public.

use std::{fmt, io};

use blueshift_formats as formats;
use blueshift_graph::{BackendError, BuildError};
use blueshift_text as text;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. It displays as one message with the cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`] that a caller may want to treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model could not be found, downloaded or read.
    Io,
    /// The model's files are damaged, or do not belong together.
    Model,
    /// The model needs something that is not implemented, or lacks something that the call needs.
    Unsupported,
    /// The model, or the state of its sequences, does not fit in memory.
    TooLarge,
    /// The device is absent or has failed.
    Device,
    /// A prompt or an option is not valid.
    Input,
    /// The prompt is longer than the context.
    ContextLength,
    /// The model gave NaN or infinite values, or no logit to choose from.
    Numerics,
    /// The caller has ended the work.
    Cancelled,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the call was cancelled")
    }

    pub(crate) fn empty_prompt() -> Self {
        Self::new(ErrorKind::Input, "the prompt is empty; give at least one token")
    }

    pub(crate) fn too_long(what: &str, len: impl fmt::Display, context: usize) -> Self {
        let remedy = "shorten it, or load the model with a larger context";
        Self::new(
            ErrorKind::ContextLength,
            format!("{what} has {len} tokens, and the context holds {context}; {remedy}"),
        )
    }

    /// Says which model the error is about.
    pub(crate) fn about(self, name: &str) -> Self {
        if name.is_empty() { self } else { Self { message: format!("{name}: {}", self.message), ..self } }
    }

    pub(crate) fn formats(error: formats::Error) -> Self {
        let kind = match &error {
            formats::Error::Io { cause, .. } if cause.kind() == io::ErrorKind::OutOfMemory => ErrorKind::TooLarge,
            formats::Error::Io { .. } | formats::Error::MissingFile { .. } => ErrorKind::Io,
            formats::Error::MissingPart { .. } => ErrorKind::Io,
            formats::Error::Unsupported { .. } => ErrorKind::Unsupported,
            _ => ErrorKind::Model,
        };
        Self::new(kind, error)
    }

    #[cfg(feature = "native")]
    pub(crate) fn store(error: blueshift_store::Error) -> Self {
        let kind = match error {
            blueshift_store::Error::NotGguf { .. } | blueshift_store::Error::Damaged { .. } => ErrorKind::Model,
            blueshift_store::Error::Local { .. } | blueshift_store::Error::Shared { .. } => ErrorKind::Input,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error)
    }

    pub(crate) fn build(error: BuildError) -> Self {
        Self::new(ErrorKind::Model, error)
    }

    pub(crate) fn text(error: text::Error) -> Self {
        let kind = match error {
            text::Error::Format(error) => return Self::formats(error),
            text::Error::Unsupported(_) | text::Error::NoTemplate => ErrorKind::Unsupported,
            text::Error::Conversation(_) | text::Error::Template(_) | text::Error::Encode(_) => ErrorKind::Input,
            text::Error::Grammar(_) => ErrorKind::Input,
            _ => ErrorKind::Model,
        };
        Self::new(kind, error)
    }

    /// Reading a view fails with `InvalidData` where a weight cannot be encoded.
    pub(crate) fn read(error: &io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::InvalidData { ErrorKind::Model } else { ErrorKind::Io };
        Self::new(kind, format!("cannot read the weights: {error}"))
    }

    pub(crate) fn backend(error: BackendError) -> Self {
        match error {
            BackendError::OutOfMemory(_) => {
                Self::new(ErrorKind::TooLarge, format!("{error}; use a smaller or quantised model, or another device"))
            }
            BackendError::Device(_) | BackendError::Interrupted => Self::new(ErrorKind::Device, error),
            BackendError::Read(cause) => Self::read(&cause),
        }
    }
}

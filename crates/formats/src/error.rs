//! What can be wrong with a checkpoint. Each message names the cause and the remedy.
//!
//! Text taken from a file goes through [`Quoted`], so that it can neither flood nor steer a terminal.

use std::{fmt, io};

use crate::gguf::Parts;

/// The result of reading a checkpoint.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a checkpoint cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The host could not supply a file's bytes.
    #[error("cannot read {file}: {cause}")]
    Io { file: String, cause: io::Error },

    /// A file that the model needs is absent.
    #[error(
        "the model has no {file}; give a complete Hugging Face folder with safetensors weights, a complete RDRR \
        folder, or a .gguf file"
    )]
    MissingFile { file: String },

    /// A part of a split GGUF model is absent.
    #[error(
        "part {number} of {count} of this split model is missing; it belongs beside the first, under the same name \
        but for the ending {}",
        Parts::ending(*number, *count)
    )]
    MissingPart { number: u32, count: u32 },

    /// A split GGUF model was given by another part than its first.
    #[error(
        "this is part {number} of {count} of a split model; give the first, whose name ends in {}",
        Parts::ending(1, *count)
    )]
    LaterPart { number: u32, count: u32 },

    /// A file holds a Git LFS pointer in place of its content.
    #[error("{file} is a Git LFS pointer, not the real file; run `git lfs pull` in its repository")]
    LfsPointer { file: String },

    /// A file ends before its content does.
    #[error("{file} is truncated: it has {size} bytes and needs at least {needed}; download or copy it again")]
    Truncated { file: String, size: u64, needed: u64 },

    /// A file's content is not what its manifest promises.
    #[error("{file} is damaged: {problem}; download or copy it again")]
    Damaged { file: String, problem: String },

    /// A file is of another kind, or contradicts itself.
    #[error("{file} is not valid: {problem}; download or convert the model again")]
    Invalid { file: String, problem: String },

    /// An adapter does not fit the model that it is loaded on.
    #[error("the adapter is for another model: {problem}; load it on the model that it was trained on")]
    OtherBase { problem: String },

    /// The model is sound, but needs something that is not implemented.
    #[error("{what} is not supported; {remedy}")]
    Unsupported { what: String, remedy: String },
}

impl Error {
    pub(crate) fn io(file: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { file: file.into(), cause }
    }

    pub(crate) fn invalid(file: &str, problem: impl fmt::Display) -> Self {
        Self::Invalid { file: file.into(), problem: problem.to_string() }
    }

    pub(crate) fn invalid_tensor(name: &str, problem: impl fmt::Display) -> Self {
        Self::invalid(&format!("the tensor {}", Quoted(name)), problem)
    }

    pub(crate) fn unsupported(what: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self::Unsupported { what: what.to_string(), remedy: remedy.to_string() }
    }

    /// Refuses a setting that changes the maths.
    pub(crate) fn unimplemented(what: impl fmt::Display) -> Self {
        Self::unsupported(what, "ignoring it would give wrong results, so use a model without it")
    }
}

/// Shows untrusted text in quotes, escaped and cut short.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(100) {
            Some((end, _)) => write!(f, "{:?}…", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

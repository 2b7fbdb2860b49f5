//! Internal to Blueshift: tokenizers, chat templates and streaming text.
//!
//! A [`Tokenizer`] comes from a Hugging Face or RDRR folder or from GGUF metadata, and behaves alike in both cases.
//! A reply's ids pass through a [`Reader`], which is a [`Detokenizer`] and a [`Parser`], and its text then through a
//! [`StopMatcher`]. Nothing here knows of tensors, files or the clock.

mod bpe;
mod character_map;
mod control;
mod detokenizer;
pub mod export;
mod folder;
mod gguf;
mod grammar;
mod reply;
mod rules;
mod scheme;
mod stop;
mod template;
mod tokenizer;
mod unigram;
mod vocabulary;
mod word_piece;
mod words;

pub use detokenizer::{DecodeOptions, Detokenizer};
pub use folder::open_files;
#[cfg(feature = "grammar")]
pub use grammar::guide_maker;
pub use grammar::{Edges, Grammar, Guide, GuideMaker, Mask};
pub use reply::{CallPart, Demands, Parser, Parts, Plan, Protocol, Reader, ToolChoice};
pub use stop::StopMatcher;
pub use template::{Chat, PICTURE, PICTURE_TOKEN, Rendered};
pub use tokenizer::{Pair, Tokenizer};

/// Why a tokenizer could not be built or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or a GGUF key could not be read.
    #[error(transparent)]
    Format(#[from] blueshift_formats::Error),
    /// The tokenizer's data contradict themselves or cannot be parsed.
    #[error("{place} is damaged: {}; download or convert the model again", shown(reason))]
    Damaged {
        /// The file, or the GGUF vocabulary.
        place: &'static str,
        /// What is wrong there.
        reason: String,
    },
    /// One of a vocabulary's files is there, and this other one is not.
    #[error("the tokenizer's {0} is missing; download the model again")]
    Missing(&'static str),
    /// The tokenizer is of a kind that is not implemented.
    #[error("{}", shown(.0))]
    Unsupported(String),
    /// A conversation was given, and the model has no template for it.
    #[error("the model has no chat template; supply one, or give the prompt as raw text")]
    NoTemplate,
    /// The conversation is malformed, or the template turned it down.
    #[error("{0}")]
    Conversation(String),
    /// The template cannot be parsed or run.
    #[error("the chat template failed: {0}; supply another template, or give the prompt as raw text")]
    Template(String),
    /// A normaliser or splitting rule failed on a text.
    #[error("the text could not be tokenized: {}", shown(.0))]
    Encode(String),
    /// A schema, a regular expression or a grammar is wrong, or too large to compile or to follow.
    #[error("the constraint cannot be used: {0}")]
    Grammar(String),
}

/// The result of this crate's fallible functions.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn damaged(place: &'static str, reason: impl ToString) -> Self {
        Self::Damaged { place, reason: reason.to_string() }
    }
}

/// A message that may quote a model's files, with no control characters. A long one loses its middle.
fn shown(message: &str) -> String {
    const END_BYTES: usize = 400;
    let (start, rest) = message.split_at(message.floor_char_boundary(END_BYTES));
    let (middle, end) = rest.split_at(rest.floor_char_boundary(rest.len().saturating_sub(END_BYTES)));
    [start, if middle.is_empty() { "" } else { "…" }, end].concat().replace(char::is_control, "\u{fffd}")
}

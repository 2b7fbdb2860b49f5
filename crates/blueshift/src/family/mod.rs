//! Describe a family of models, with the builder that the built-in ones use.
//!
//! A family is a function from a model's settings to its logits. It runs once, at load, and computes nothing: each call
//! on the [`Scope`] checks the shapes of some tensors and adds an op to a graph. The engine fuses that graph, and gives it
//! every device, weight type, cache and sampler.
//!
//! ```no_run
//! use blueshift::{
//!     Loader,
//!     family::{Result, Scope, Value},
//! };
//!
//! #[derive(serde::Deserialize)]
//! struct Config {
//!     vocab_size: usize,
//!     hidden_size: usize,
//! }
//!
//! /// Guesses each token from the one before it.
//! fn bigram(g: &mut Scope, cfg: &Config) -> Result<Value> {
//!     let table = g.weight("embed_tokens", cfg.vocab_size, cfg.hidden_size)?;
//!     let x = g.embed(&table, 1.0); // [tokens, hidden]
//!     g.linear("lm_head", x, cfg.vocab_size)
//! }
//!
//! let model = Loader::new("models/bigram").family("bigram", bigram).load()?;
//! # Ok::<(), blueshift::Error>(())
//! ```
//!
//! The settings are `config.json`, or the GGUF keys that begin with the architecture, less that beginning:
//! `embedding_length`, `attention.head_count`. Tensors have the names that they are stored under, so a family that reads
//! both formats has a function for each. The crate's `family` example is a whole transformer.

#[cfg(feature = "native")]
mod ops;

pub use blueshift_formats::Tensor;
pub use blueshift_graph::{
    Activation, BuildError, DeltaInputs, Groups, HeadOrder, Heads, Norm, Pairing, Rope, Routes, Routing, ScanInputs,
    Scope, Scoring, Stretch, Value, Weight,
};
#[cfg(feature = "native")]
pub use ops::Ops;

/// The result of describing a model, or a part of one.
pub type Result<T> = std::result::Result<T, BuildError>;

//! Runs language models as they are published, on any GPU and on SIMD CPUs.
//!
//! ```no_run
//! use blueshift::{Model, Options};
//!
//! fn main() -> blueshift::Result<()> {
//!     let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//!     let options = Options::new().temperature(0.7).max_tokens(200);
//!     for piece in model.stream("Why is the sky blue?", &options)? {
//!         print!("{}", piece?.text);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! - [`Model::load`] takes a [`Source`]: a Hugging Face folder, a GGUF file, a Hub id or the caller's own bytes.
//!   A [`Loader`] also chooses the [`Device`], the context and the memory budget.
//! - A model that does not fit its device is spread out by a [`MemoryPlan`], and [`Model::memory`] reports what it holds.
//! - [`Model::stream`], [`Model::generate`] and [`Model::chat`] answer a [`Prompt`] under some [`Options`].
//!   A [`Reply`] says why it ended, and what it took in tokens and time.
//! - [`Model::embed`] turns texts into vectors, and [`Model::rerank`] scores them against a query.
//! - A [`Picture`] goes with a prompt or a [`Message`], for a model that sees.
//! - A [`Constraint`] makes a reply fit a JSON Schema, a regular expression or a grammar.
//! - Requests share steps and prefixes by themselves. A [`Draft`] guesses tokens ahead.
//! - [`Model::load_adapter`] loads a LoRA adapter, which each request can apply or leave.
//! - A [`Sequence`] is read step by step, and a [`Snapshot`] of it can be restored, generated after or saved.
//! - A [`Probe`] reads any [`Stage`] of a reply, a [`Trace`] logs it, and a [`Profile`] times its kernels.
//!   A [`Preset`] sets those, and much else, from a file. [`Loader::verify`] checks a device against the scalar oracle.
//! - A [`Tokenizer`] encodes, decodes and applies the chat template, also with no weights.
//! - A [`Converter`] writes a model as GGUF or RDRR, in any [`WeightType`].
//! - A [`Store`] downloads, lists and removes models.
//! - [`openai`] reads requests and writes responses as OpenAI's API has them.
//! - [`family`] describes a kind of model that is not built in, and runs single ops.
//!
//! Calls block, and need no async runtime. The library never prints, and bad input gives an [`Error`].
//!
//! All that these pages show stays compatible. What they hide is for Blueshift's own fronts, and may change.
//!
//! # Features
//!
//! All are on by default.
//!
//! - `gpu`: the GPU back end, through `wgpu`.
//! - `grammar`: constraints, through `llguidance`.
//! - `native`: all that needs an operating system: paths, downloads, threads, the clock, and the calls that block.
//!   It also decodes picture files. What is left compiles for `wasm32-unknown-unknown`.

mod adapter;
mod cache;
mod constraint;
mod convert;
mod draft;
mod embedding;
mod engine;
mod error;
pub mod family;
mod host;
mod load;
mod memory;
mod model;
pub mod openai;
mod options;
mod picture;
mod preset;
mod progress;
mod prompt;
mod reply;
mod sampling;
mod schedule;
mod sequence;
mod snapshot;
#[cfg(feature = "native")]
mod store;
mod stream;
mod tokenizer;
mod verify;
mod vision;
mod watch;
mod writer;

pub use adapter::AdapterInfo;
pub use blueshift_formats::{Stage, TraceCategory, UnknownName};
/// The `wgpu` that [`Device::Wgpu`] takes. Name it by this path, since a release may move to a newer version of it.
#[cfg(feature = "gpu")]
pub use blueshift_gpu::wgpu;
pub use blueshift_text::ToolChoice;
pub use constraint::Constraint;
pub use convert::WeightType;
#[cfg(feature = "native")]
pub use convert::{Converted, Converter};
pub use draft::Draft;
pub use embedding::{EmbedOptions, Embedding, Pooling, Purpose, Relevance, RerankOptions};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "native")]
pub use load::devices;
pub use load::{ByteSource, Device, DeviceInfo, DeviceKind, KvType, LayerKind, Loader, ModelInfo, Source, TensorInfo};
pub use memory::{MemoryPlan, MemoryReport, MemorySample, MemoryUse};
pub use model::Model;
pub use options::Options;
pub use picture::Picture;
pub use preset::{Preset, Setting};
pub use progress::{Phase, Progress};
pub use prompt::{Message, Prompt};
pub use reply::{FinishReason, Piece, Reply, Timings, ToolCall, ToolCallPiece, Usage};
pub use sampling::Logprobs;
pub use sequence::Sequence;
pub use snapshot::Snapshot;
#[cfg(feature = "native")]
pub use store::{Removed, Store, StoredModel};
pub use stream::{Canceller, Stream};
pub use tokenizer::{Tokenized, Tokenizer};
pub use verify::{Check, Comparison, Verification};
pub use watch::{KernelRun, Probe, ProbeReading, Profile, ProfileLine, Trace};

/// For Blueshift's own fronts and tests, like every item that these pages hide. None of it is promised.
#[doc(hidden)]
pub mod internal {
    pub use blueshift_cpu::Isa;
    pub use blueshift_formats::decode_text;
    pub use blueshift_preset::Given as GivenPreset;
    pub use blueshift_text::{
        Edges, Error as TextError, Grammar, Guide, GuideMaker, Mask, open_files as open_tokenizer_files,
    };

    pub use crate::{
        adapter::is_adapter,
        convert::Conversion,
        embedding::Input,
        host::{Host, Machine},
        load::{Files, verified},
        schedule::Activity,
        sequence::Reading,
    };
}

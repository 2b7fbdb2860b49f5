//! Seeded checkpoints and comparisons for Blueshift's tests.
//!
//! No weights are committed. Each [`Case`] makes its own from a recipe, and `tools/record_reference.py` has recorded
//! what transformers computes from the same ones. Everything but the writing of files also runs as wasm.

mod adapter;
mod case;
mod compare;
pub mod conformance;
mod embedder;
mod expected;
mod fp8;
mod gguf;
mod meddle;
mod rdrr;
mod recipe;
mod run;
mod safetensors;
mod seer;
mod skip;
mod source;
mod split;
mod tokenizer;

pub use adapter::{Lora, lora, loras};
pub use blueshift_formats::seeded::{Rng, random_tensor};
pub use case::{Case, Files, case, cases, gguf_value, write_files};
pub use compare::{Tolerance, relative_l2};
pub use embedder::{Embedder, Run, embedder, embedders, published_run};
pub use expected::{Expected, GPT2, PROSE, Perplexity, SMOLLM2};
pub use gguf::{Claim, Gguf};
pub use meddle::{Meddler, Outcomes};
pub use rdrr::{Rdrr, exported, sha256};
pub use run::{drawing_step, launches, side_by_side};
pub use safetensors::safetensors;
pub use seer::{Scene, Seer, picture, seer, seers};
pub use skip::{Missing, full, skip};
pub use source::{Unmapped, ready};

//! Internal to Blueshift: checkpoint formats.
//!
//! Knows nothing of files, networks or devices: bytes come from the host through [`Source`] and [`Folder`].

pub mod adapter;
mod checkpoint;
mod config;
mod encoding;
mod error;
mod fault;
mod folder;
mod generation;
pub mod gguf;
mod hf;
mod inside;
mod order;
mod overrides;
mod quantize;
mod raw;
pub mod rdrr;
pub mod seeded;
mod source;
mod stacks;
mod stage;
mod table;
mod tower;
mod view;

pub use blueshift_dtypes::{DType, Unfit, fields};
pub use checkpoint::Checkpoint;
pub use config::{
    Activation, Block, Config, DeltaNet, Dense, Embedder, ExpertGroups, Experts, Family, Latent, Layer, NormRole, Plan,
    PlanStep, Pooling, Rope, RopeScaling, Scan, Scoring, Sight, Squash, Yarn,
};
pub use encoding::decode_text;
pub use error::{Error, Quoted, Result};
pub use fault::{Fault, one_of};
pub use folder::{Folder, read_bytes, read_text};
pub use generation::Generation;
pub use inside::{is_inside, require_inside};
pub use overrides::Overrides;
pub use quantize::{Mix, Quantizer, Target};
pub use raw::Raw;
pub use source::{Advice, Extent, Pending, Source, Tensor};
pub use stage::{Stage, TraceCategory, UnknownName};
pub use tower::{Processor, Tower, TowerConfig};

//! Internal to Blueshift: checkpoint formats and weight types.
//!
//! Knows nothing of files, networks or devices: bytes come from the host through [`Source`] and [`Folder`].

mod checkpoint;
mod config;
mod dtype;
mod error;
mod folder;
pub mod gguf;
mod hf;
mod source;
mod table;

pub use checkpoint::Checkpoint;
pub use config::{Activation, Config, Family, Generation, Layer, Rope, RopeScaling};
pub use dtype::{DType, fields};
pub use error::{Error, Result};
pub use folder::{Folder, read_text};
pub use source::{Extent, Pending, Source, Tensor};

//! Internal to Blueshift: checkpoint formats and weight types.
//!
//! Knows nothing of files, networks or devices: bytes come from the host through [`Source`].

mod dtype;
mod source;

pub use dtype::{DType, q4_k_scale_and_min};
pub use source::{Extent, Pending, Source, Tensor};

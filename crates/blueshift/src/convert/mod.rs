//! Writes a model in another format or type.
//!
//! A [`Conversion`] says what the bytes are, and computes them when they are read. `disk` puts them into files.

mod conversion;
#[cfg(feature = "native")]
mod converter;
#[cfg(feature = "native")]
mod disk;
mod weight_type;

pub use conversion::Conversion;
#[cfg(feature = "native")]
pub use converter::{Converted, Converter};
pub use weight_type::WeightType;

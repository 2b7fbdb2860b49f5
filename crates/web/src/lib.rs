//! Internal to Blueshift: the library as a WebAssembly module, for the npm package in `web/`.
//!
//! An instance holds one model, with its adapters and its draft model. Requests and results cross as JSON, and
//! `web/src/engine/bindings.ts` has their types.

#![cfg(target_family = "wasm")]

mod abort;
mod adapter;
mod allocator;
mod completion;
mod embedding;
mod failure;
mod field;
mod files;
#[cfg(feature = "gpu")]
mod gpu;
mod guides;
mod hash;
mod host;
mod input;
mod loader;
mod log;
mod memory;
mod model;
mod output;
mod quantized;
mod reply;
mod request;
mod sequence;
mod watch;

pub use failure::Failure;

type Result<T> = std::result::Result<T, Failure>;

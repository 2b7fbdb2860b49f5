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
mod files;
#[cfg(feature = "gpu")]
mod gpu;
mod guides;
mod host;
mod input;
mod loader;
mod log;
mod memory;
mod model;
mod quantized;
mod reply;
mod request;
mod sequence;
mod watch;

pub use failure::Failure;
use sha2::Digest;
use wasm_bindgen::prelude::*;

type Result<T> = std::result::Result<T, Failure>;

fn to_js(value: &serde_json::Value) -> JsValue {
    js_sys::JSON::parse(&value.to_string()).unwrap_throw()
}

/// Less code than `json!` makes.
fn object(fields: Vec<(&str, serde_json::Value)>) -> serde_json::Value {
    fields.into_iter().collect()
}

/// Checks downloads. WebCrypto can hash only what is whole in memory.
#[wasm_bindgen]
#[derive(Default)]
struct Sha256(sha2::Sha256);

#[wasm_bindgen]
impl Sha256 {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn digest(self) -> String {
        self.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

//! Internal to Blueshift: llguidance as a WebAssembly module of its own, which a page fetches only if it has a grammar.
//!
//! The other end is `crates/web/src/guides.rs`, and `web/src/engine/grammars.ts` lies between. Refusals are strings.

#![cfg(target_family = "wasm")]

use std::{panic, sync::Arc};

use blueshift_text::{self as text, Edges, Grammar};
use wasm_bindgen::prelude::*;

type Result<T> = std::result::Result<T, String>;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = reportPanic)]
    fn report_panic(message: &str);
}

/// Passes panics on to the host.
#[wasm_bindgen(js_name = reportPanics)]
pub fn report_panics() {
    panic::set_hook(Box::new(|panic| report_panic(panic.payload_as_str().unwrap_or("a panic"))));
}

/// llguidance's clock, which serves only its statistics.
// SAFETY: nothing else in the module is named so, and `instant` imports it with this signature.
#[unsafe(no_mangle)]
extern "C" fn now() -> f64 {
    0.0
}

/// The other end puts the start of a grammar's message back.
fn refusal(error: text::Error) -> String {
    match error {
        text::Error::Grammar(reason) => reason,
        other => other.to_string(),
    }
}

#[wasm_bindgen]
struct GuideMaker(Arc<dyn text::GuideMaker>);

#[wasm_bindgen]
impl GuideMaker {
    /// Takes the bytes of all tokens, and the length of each.
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: &[u8], lengths: &[u32]) -> Result<Self> {
        let mut bytes = bytes.iter().copied();
        let tokens = lengths.iter().map(|&length| bytes.by_ref().take(length as usize).collect());
        text::guide_maker(tokens.collect()).map(Self).map_err(refusal)
    }

    /// `kind` is `schema`, `regex` or `lark`.
    pub fn guide(&self, kind: &str, source: String, strips_space: bool, end_tokens: Vec<u32>) -> Result<Guide> {
        let grammar = match kind {
            "schema" => Grammar::JsonSchema(serde_json::from_str(&source).map_err(|error| error.to_string())?),
            "regex" => Grammar::Regex(source),
            _ => Grammar::Lark(source),
        };
        self.0.guide(&grammar, &Edges { strips_space, end_tokens }).map(Guide).map_err(refusal)
    }
}

#[wasm_bindgen]
struct Guide(Box<dyn text::Guide>);

#[wasm_bindgen]
impl Guide {
    pub fn mask(&mut self) -> Result<Option<Vec<u32>>> {
        Ok(self.0.mask().map_err(refusal)?.map(|mask| mask.to_vec()))
    }

    /// Says whether the reply is complete.
    pub fn push(&mut self, id: u32) -> Result<bool> {
        self.0.push(id).map_err(refusal)?;
        Ok(self.0.is_done())
    }
}

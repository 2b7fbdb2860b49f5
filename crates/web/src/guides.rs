//! Guides that live in the module of `crates/web-grammar`, and are reached through the host.

use std::sync::Arc;

use blueshift::internal::{Edges, Grammar, Guide, GuideMaker, Mask, TextError};
use js_sys::Error;
use send_wrapper::SendWrapper;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    type HostMaker;
    /// It fails until the host has fetched the module. The host then starts the reply again.
    #[wasm_bindgen(catch, js_name = guideMaker)]
    fn host_maker(bytes: Vec<u8>, lengths: Vec<u32>) -> Result<HostMaker, Error>;
    #[wasm_bindgen(method, catch)]
    fn guide(this: &HostMaker, kind: &str, source: &str, strips: bool, ends: Vec<u32>) -> Result<HostGuide, Error>;

    type HostGuide;
    #[wasm_bindgen(method, catch)]
    fn mask(this: &HostGuide) -> Result<Option<Vec<u32>>, Error>;
    #[wasm_bindgen(method, catch)]
    fn push(this: &HostGuide, id: u32) -> Result<bool, Error>;
    #[wasm_bindgen(method, catch)]
    fn free(this: &HostGuide) -> Result<(), Error>;
}

pub fn maker(tokens: Vec<Vec<u8>>) -> Result<Arc<dyn GuideMaker>, TextError> {
    let lengths = tokens.iter().map(|token| token.len() as u32).collect();
    Ok(Arc::new(Maker(SendWrapper::new(host_maker(tokens.concat(), lengths).map_err(refusal)?))))
}

fn refusal(error: Error) -> TextError {
    TextError::Grammar(error.message().into())
}

/// Lent threads run only kernels, so this and its guides stay on the thread that made them.
struct Maker(SendWrapper<HostMaker>);

impl GuideMaker for Maker {
    fn guide(&self, grammar: &Grammar, edges: &Edges) -> Result<Box<dyn Guide>, TextError> {
        let (kind, source) = match grammar {
            Grammar::JsonSchema(schema) => ("schema", &schema.to_string()),
            Grammar::Regex(pattern) => ("regex", pattern),
            Grammar::Lark(source) => ("lark", source),
        };
        let guide = self.0.guide(kind, source, edges.strips_space, edges.end_tokens.clone()).map_err(refusal)?;
        Ok(Box::new(Remote { guide: SendWrapper::new(guide), is_done: false }))
    }
}

struct Remote {
    guide: SendWrapper<HostGuide>,
    is_done: bool,
}

impl Guide for Remote {
    fn mask(&mut self) -> Result<Option<Mask>, TextError> {
        Ok(self.guide.mask().map_err(refusal)?.map(Mask::from))
    }

    fn push(&mut self, id: u32) -> Result<(), TextError> {
        self.is_done = self.guide.push(id).map_err(refusal)?;
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.is_done
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        _ = self.guide.free();
    }
}

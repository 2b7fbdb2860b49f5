//! A model's LoRA adapters.

use blueshift::{AdapterInfo, internal};
use serde_json::Value;
use wasm_bindgen::prelude::*;

use crate::{
    Result,
    files::{self, HostFiles},
    model::Model,
    output::{object, to_js},
};

/// The host learns from this which files to download.
#[wasm_bindgen(js_name = isAdapter)]
pub async fn is_adapter(files: HostFiles) -> Result<bool> {
    Ok(internal::is_adapter(&files::adopt(files)).await?)
}

#[wasm_bindgen]
impl Model {
    #[wasm_bindgen(js_name = loadAdapter)]
    pub async fn load_adapter(&self, name: &str, files: HostFiles) -> Result<JsValue> {
        Ok(to_js(&describe(self.inner.load_adapter_async(name, files::adopt(files)).await?)))
    }

    pub fn adapters(&self) -> JsValue {
        to_js(&self.inner.adapters().into_iter().map(describe).collect())
    }

    #[wasm_bindgen(js_name = unloadAdapter)]
    pub fn unload_adapter(&self, name: &str) -> Result<()> {
        Ok(self.inner.unload_adapter(name)?)
    }
}

fn describe(info: AdapterInfo) -> Value {
    object(vec![
        ("name", info.name.into()),
        ("format", info.format.into()),
        ("baseModel", info.base_model.into()),
        ("rank", info.rank.into()),
        ("matrices", info.matrices.into()),
        ("bytes", info.bytes.into()),
        ("unused", info.unused.into()),
    ])
}

//! From a host's files to a model.

use blueshift::{
    CacheType, Device, ModelInfo, Progress,
    internal::{Files, open_tokenizer_files},
};
use js_sys::Function;
use send_wrapper::SendWrapper;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{
    Failure, Result,
    files::{self, HostFiles},
    host::{HOST, MEMORY_BYTES},
    model::Model,
    to_js,
};

#[wasm_bindgen]
struct Loader {
    inner: blueshift::Loader,
    files: Files,
    cache_type: CacheType,
}

#[wasm_bindgen]
impl Loader {
    /// For the CPU, unless it is then given a GPU.
    #[wasm_bindgen(constructor)]
    pub fn new(
        files: HostFiles,
        threads: usize,
        cache_type: &str,
        context: Option<usize>,
        memory_bytes: Option<f64>,
    ) -> Self {
        MEMORY_BYTES.set(memory_bytes.map(|bytes| bytes as u64));
        let files = files::adopt(files);
        let cache_type = match cache_type {
            "f32" => CacheType::F32,
            "q8_0" => CacheType::Q8_0,
            _ => CacheType::F16,
        };
        let inner = blueshift::Loader::with_host(files.clone().into(), HOST).device(Device::Cpu).threads(threads);
        Self {
            inner: context.into_iter().fold(inner.cache_type(cache_type), blueshift::Loader::context),
            files,
            cache_type,
        }
    }

    #[cfg(feature = "gpu")]
    #[wasm_bindgen(js_name = useGpu)]
    pub fn use_gpu(&mut self, gpu: &crate::gpu::Gpu) {
        self.inner = self.inner.clone().device(Device::Open(gpu.0.clone().into()));
    }

    /// Opens every file that loading would, reads the headers, and says what would keep the model off the device.
    pub async fn rehearse(&self) -> Result<JsValue> {
        let (info, fits) = self.inner.rehearse().await?;
        if let Files::Folder(folder) = &self.files {
            open_tokenizer_files(&**folder)
                .await
                .map_err(|error| Failure { code: "io", message: error.to_string() })?;
        }
        let problem =
            fits.err().map(Failure::from).map(|Failure { code, message }| json!({ "code": code, "message": message }));
        Ok(to_js(&json!({ "model": describe(&info), "problem": problem })))
    }

    /// Refuses a tokenizer that loading would refuse only after the download. A model may well have none.
    #[wasm_bindgen(js_name = checkTokenizer)]
    pub async fn check_tokenizer(&self) -> Result<()> {
        Ok(self.inner.find_tokenizer().await.map(drop)?)
    }

    pub async fn load(&self, report: Function) -> Result<Model> {
        Ok(Model(self.inner.clone().progress(reporter(report)).load_async().await?, self.cache_type))
    }
}

/// Calls `report(done, total)`.
pub fn reporter(report: Function) -> impl FnMut(Progress<'_>) + Send {
    let report = SendWrapper::new(report);
    move |Progress { done, total, .. }| {
        _ = report.call2(&JsValue::NULL, &(done as f64).into(), &(total.unwrap_or(done) as f64).into());
    }
}

fn describe(info: &ModelInfo) -> Value {
    json!({
        "family": info.family,
        "format": info.format,
        "parameters": info.parameters,
        "layers": info.layers.len(),
        "vocabSize": info.vocab,
        "contextLength": info.context,
        "weightBytes": info.weight_bytes,
    })
}

//! From a host's files to a model.

use std::io;

use blueshift::{
    Device, KvType, ModelInfo, Phase, Preset, Progress, Source, WeightType,
    internal::{Conversion, Files, GivenPreset, open_tokenizer_files, verified},
};
use js_sys::{Function, Promise, Uint8Array};
use send_wrapper::SendWrapper;
use serde_json::Value;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::{
    Failure, Result,
    files::{self, HostFiles},
    host::{HOST, MEMORY_BYTES},
    log, memory,
    model::Model,
    output::{object, to_js},
    quantized::Quantized,
    watch,
};

#[wasm_bindgen]
struct Loader {
    inner: blueshift::Loader,
    files: Files,
    kv_type: KvType,
    weight_type: Option<WeightType>,
}

#[wasm_bindgen]
impl Loader {
    /// For the CPU, unless it is then given a GPU.
    #[wasm_bindgen(constructor)]
    pub fn new(files: HostFiles, threads: usize, context: Option<usize>, memory_bytes: Option<f64>) -> Self {
        MEMORY_BYTES.set(memory_bytes.map(|bytes| bytes as u64));
        let (mmproj, files) = (files.mmproj().map(files::adopt), files::adopt(files));
        let source = mmproj.into_iter().fold(files.clone().into(), Source::mmproj);
        let inner = blueshift::Loader::with_host(source, HOST).device(Device::Cpu).threads(threads);
        let inner = context.into_iter().fold(inner, blueshift::Loader::context);
        Self { inner, files, kv_type: KvType::default(), weight_type: None }
    }

    /// Applies a preset by its name, or else its `json`, and gives its values. It comes before the other settings.
    /// `read(location)` promises the bytes there, or `undefined`, or a string that says why it has failed.
    pub async fn preset(&mut self, name: String, json: Option<String>, read: Function) -> Result<JsValue> {
        let read = |location: String| {
            let answer = read.call1(&JsValue::NULL, &location.into()).unwrap_throw().unchecked_into::<Promise>();
            Box::pin(async {
                let answer = JsFuture::from(answer).await.unwrap_throw();
                match answer.as_string() {
                    Some(cause) => Err(io::Error::other(cause)),
                    None => Ok(answer.dyn_into::<Uint8Array>().ok().map(|bytes| bytes.to_vec())),
                }
            }) as _
        };
        let given = json.as_deref().map_or(GivenPreset::Name(&name), |json| GivenPreset::Text { label: &name, json });
        let preset = Preset::resolve(given, &read).await?;
        preset.log_level().into_iter().for_each(|level| log::LEVEL.set(level));
        (self.inner, self.kv_type) = (self.inner.clone().preset(&preset), preset.kv_type().unwrap_or_default());
        let values = preset.values().into_iter().map(|own| {
            object(vec![
                ("key", own.key.into()),
                ("value", own.value),
                ("source", own.source.into()),
                ("honoured", own.is_honoured.into()),
            ])
        });
        Ok(to_js(&values.collect()))
    }

    #[wasm_bindgen(js_name = kvType)]
    pub fn kv_type(&mut self, name: &str) {
        self.kv_type = match name {
            "f32" => KvType::F32,
            "q8_0" => KvType::Q8_0,
            _ => KvType::F16,
        };
        self.inner = self.inner.clone().kv_type(self.kv_type);
    }

    #[wasm_bindgen(js_name = keepFiles)]
    pub fn keep_files(&mut self) {
        self.inner = self.inner.clone().keep_files(true);
    }

    pub fn budget(&mut self, bytes: f64) {
        self.inner = self.inner.clone().memory(bytes as u64);
    }

    #[wasm_bindgen(js_name = prefixCache)]
    pub fn prefix_cache(&mut self, bytes: f64) {
        self.inner = self.inner.clone().prefix_cache(bytes as u64);
    }

    pub fn deterministic(&mut self) {
        self.inner = self.inner.clone().deterministic(true);
    }

    #[wasm_bindgen(js_name = imageTokens)]
    pub fn image_tokens(&mut self, most: usize) {
        self.inner = self.inner.clone().image_tokens(most);
    }

    #[wasm_bindgen(js_name = chatTemplate)]
    pub fn chat_template(&mut self, source: String) {
        self.inner = self.inner.clone().chat_template(source);
    }

    pub fn quantize(&mut self, weight_type: &str) -> Result<()> {
        let weight_type = weight_type.parse()?;
        (self.inner, self.weight_type) = (self.inner.clone().quantize(weight_type), Some(weight_type));
        Ok(())
    }

    #[cfg(feature = "gpu")]
    #[wasm_bindgen(js_name = useGpu)]
    pub fn use_gpu(&mut self, gpu: &crate::gpu::Gpu) {
        self.inner = self.inner.clone().device(Device::Open(gpu.0.clone().into()));
    }

    /// Opens every file that loading would, reads the headers, and gives the plan or else the problem.
    pub async fn rehearse(&self) -> Result<JsValue> {
        let (info, plan) = self.inner.rehearse().await?;
        if let Files::Folder(folder) = &self.files {
            open_tokenizer_files(&**folder).await.map_err(|error| Failure::new("io", error.to_string()))?;
        }
        let verdict = match plan.map_err(Failure::from) {
            Ok(plan) => ("plan", memory::plan(&plan)),
            Err(problem) => ("problem", problem.into_json()),
        };
        Ok(to_js(&object(vec![("model", describe(&info)), verdict])))
    }

    /// Refuses a tokenizer that loading would refuse only after the download. A model may well have none.
    #[wasm_bindgen(js_name = checkTokenizer)]
    pub async fn check_tokenizer(&self) -> Result<()> {
        Ok(self.inner.find_tokenizer().await.map(drop)?)
    }

    pub async fn load(&self, report: Function) -> Result<Model> {
        Ok(Model::new(self.inner.clone().progress(reporter(report)).load_async().await?, self.kv_type))
    }

    pub async fn verify(&self, report: Function) -> Result<JsValue> {
        Ok(watch::verification(&self.inner.clone().progress(reporter(report)).verify_async().await?))
    }

    #[wasm_bindgen(js_name = selfCheck)]
    pub async fn self_check(&self) -> Result<JsValue> {
        Ok(watch::verification(&self.inner.self_check_async().await?))
    }

    /// Checks the model's hashes, and gives the file that has the weights as loading would make them.
    pub async fn quantized(&self, report: Function) -> Result<Quantized> {
        let checkpoint = verified(&self.files, 1, &reporter(report)).await?;
        let conversion =
            Conversion { files: &self.files, checkpoint: &checkpoint, weight_type: self.weight_type, keep: &[] };
        Ok(Quantized(conversion.gguf().await?))
    }
}

/// Calls `report(done, total, is_verifying)`.
pub fn reporter(report: Function) -> impl Fn(Progress<'_>) + Send + Sync {
    let report = SendWrapper::new(report);
    move |Progress { phase, done, total, .. }| {
        let [done, total] = [done, total.unwrap_or(done)].map(|amount| JsValue::from(amount as f64));
        _ = report.call3(&JsValue::NULL, &done, &total, &(phase == Phase::Verify).into());
    }
}

fn describe(info: &ModelInfo) -> Value {
    object(vec![
        ("family", info.family.clone().into()),
        ("purpose", info.purpose.to_string().into()),
        ("sees", info.sees.into()),
        ("format", info.format.clone().into()),
        ("parameters", info.parameters.into()),
        ("layers", info.layers.len().into()),
        ("experts", info.experts.into()),
        ("expertLayers", info.expert_layers[..].into()),
        ("vocabSize", info.vocab.into()),
        ("contextLength", info.context.into()),
        ("weightBytes", info.weight_bytes.into()),
        ("dimensions", info.dimensions.into()),
        ("prompts", object(info.prompts.iter().map(|(name, text)| (&name[..], text.clone().into())).collect())),
    ])
}

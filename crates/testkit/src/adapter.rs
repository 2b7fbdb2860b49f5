//! Seeded LoRA adapters for the tiny checkpoints, in each format that can hold them.
//!
//! `tools/record_adapters.py` defines them, and has recorded what PEFT computes with them.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use blueshift_formats::Tensor;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Expected, Files, Gguf, Rdrr,
    case::gguf_value,
    ready,
    recipe::{Recipe, f32_tensor},
    safetensors, sha256,
};

macro_rules! embed {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../data/adapters/", $name, ".json")))),+] };
}

const ADAPTERS: &[(&str, &str)] = embed!(
    "llama",
    "llama-patterns",
    "llama-quantized",
    "gemma3",
    "gemma3-head",
    "lfm2",
    "qwen35",
    "mamba",
    "phi3",
    "gpt2",
    "mixtral",
    "deepseek-v2"
);

/// Every adapter. One that has the name of a [`Case`](crate::Case) changes all projections that PEFT and the engine can.
///
/// `llama-patterns` has patterns of rank and alpha, rsLoRA and a pair on the head, `gemma3` has rsLoRA, and
/// `gemma3-head` only a pair on a head that is the embedding.
pub fn loras() -> impl Iterator<Item = Lora> {
    ADAPTERS.iter().map(Lora::parse)
}

/// One of [`loras`] by name.
#[track_caller]
pub fn lora(name: &str) -> Lora {
    Lora::parse(ADAPTERS.iter().find(|(known, _)| *known == name).expect("the name of an adapter"))
}

/// An adapter that a test may change before it takes its files.
#[derive(Deserialize)]
pub struct Lora {
    /// Its name in [`loras`].
    #[serde(skip)]
    pub name: &'static str,
    /// The name of its checkpoint.
    pub case: String,
    /// Its `adapter_config.json`.
    pub settings: Value,
    /// By PEFT's names.
    #[serde(skip)]
    pub tensors: Vec<(String, Tensor)>,
    /// What PEFT computes with it.
    #[serde(flatten)]
    pub expected: Expected,
    /// Another scale than one.
    pub scale: f32,
    /// The logits at that scale.
    pub scaled_logits: Vec<f32>,
    /// Its `rank` and `alpha`, if Doppler can describe it.
    pub doppler: Option<Value>,
    #[serde(flatten)]
    recipe: Recipe,
}

impl Lora {
    fn parse(&(name, json): &(&'static str, &str)) -> Self {
        let lora: Self = serde_json::from_str(json).expect("a recorded adapter");
        Self { name, tensors: lora.recipe.tensors(), ..lora }
    }

    /// As PEFT saves it.
    pub fn peft(&self) -> Files {
        let settings = ("adapter_config.json", self.settings.to_string().into_bytes());
        files([settings, ("adapter_model.safetensors", safetensors(&self.tensors))])
    }

    /// As llama.cpp's converter writes it.
    pub fn gguf(&self) -> Gguf {
        let mut file = Gguf { tensors: self.recipe.gguf_tensors(), ..Gguf::default() };
        self.recipe.gguf.iter().flatten().for_each(|(key, value)| file.metadata.insert(key, gguf_value(value)));
        file
    }

    /// A Doppler manifest beside PEFT's file of weights.
    pub fn manifest_and_file(&self) -> Files {
        let (weights, mut manifest) = (safetensors(&self.doppler_tensors(false)), self.manifest());
        (manifest["weightsPath"], manifest["checksum"]) = ("weights/a.safetensors".into(), sha256(&weights).into());
        files([("manifest.json", manifest.to_string().into_bytes()), ("weights/a.safetensors", weights)])
    }

    /// A Doppler manifest that holds its tensors as its trainer does: turned, and by turns as numbers and as Base64.
    pub fn inline_manifest(&self) -> Value {
        let (mut manifest, mut listed, mut all_bytes) = (self.manifest(), Vec::new(), Vec::new());
        for (name, tensor) in self.doppler_tensors(true) {
            let (mut entry, bytes) = (json!({ "name": name, "shape": tensor.shape }), tensor.data.mapped());
            match listed.len() % 2 {
                0 => entry["data"] = values(&tensor).into(),
                _ => entry["base64"] = STANDARD.encode(bytes.expect("a tensor in memory")).into(),
            }
            all_bytes.extend(bytes.into_iter().flatten());
            listed.push(entry);
        }
        (manifest["tensors"], manifest["checksum"]) = (listed.into(), sha256(&all_bytes).into());
        manifest
    }

    /// An RDRR folder.
    pub fn rdrr(&self) -> Rdrr {
        let manifest = json!({ "modelId": self.name, "modelType": "lora", "loraConfig": self.doppler });
        let mut folder = Rdrr { manifest, tensors: Vec::new(), shard_bytes: 10_003 };
        self.doppler_tensors(false).iter().for_each(|(name, tensor)| _ = folder.set(name, tensor));
        folder
    }

    fn manifest(&self) -> Value {
        let mut manifest = self.doppler.clone().expect("an adapter that Doppler can describe");
        for (key, value) in [("id", self.name), ("name", self.name), ("baseModel", &self.case)] {
            manifest[key] = value.into();
        }
        manifest
    }

    /// The trainer's are named as in Llama with no path, and are transposed. Others keep their modules' paths.
    fn doppler_tensors(&self, as_trained: bool) -> Vec<(String, Tensor)> {
        let convert = |(name, tensor): &(String, Tensor)| {
            let name = name.replace(".h.", ".layers.");
            if !as_trained {
                return (name, tensor.clone());
            }
            let (layer, path) = name.split_once(".layers.").and_then(|it| it.1.split_once('.')).expect("a layer");
            let short = [
                ("self_attn.out_proj", "o_proj"),
                ("self_attn.", ""),
                ("linear_attn.", ""),
                ("feed_forward.w1", "gate"),
                ("feed_forward.w3", "up_proj"),
                ("feed_forward.w2", "down"),
                ("mlp.gate_up_proj", "gateup"),
                ("mlp.up_proj", "UP"),
                (".weight", ""),
            ];
            let path = short.iter().fold(path.to_ascii_lowercase(), |path, (old, new)| path.replace(old, new));
            let (all, [rows, cols]) = (values(tensor), [0, 1].map(|axis| tensor.shape[axis]));
            let turned = Vec::from_iter((0..all.len()).map(|at| all[at % rows * cols + at / rows]));
            (format!("layer{layer}.{path}"), f32_tensor(&[cols, rows], &turned))
        };
        self.tensors.iter().map(convert).collect()
    }
}

fn values(tensor: &Tensor) -> Vec<f32> {
    ready(tensor.to_f32()).expect("a tensor in memory")
}

fn files<const N: usize>(files: [(&str, Vec<u8>); N]) -> Files {
    files.into_iter().map(|(name, bytes)| (name.into(), Arc::new(bytes))).collect()
}

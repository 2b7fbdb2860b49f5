//! The tiny checkpoints, each as a Hugging Face folder and, if it can be, as a GGUF file that computes the same.
//!
//! `tools/tiny_cases.py` defines them.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc};

use blueshift_formats::{Checkpoint, Tensor, gguf};
use serde_json::{Map, Value, json};

use crate::{
    Expected, Gguf, Rdrr, Tolerance, ready,
    recipe::{Recipe, named_dtype},
    safetensors::{self, Stored},
    tokenizer,
};

/// Files in memory, by name. It is a [`Folder`](blueshift_formats::Folder).
pub type Files = BTreeMap<String, Arc<Vec<u8>>>;

/// Writes files into `directory`, creating that and the folders within it if need be.
pub fn write_files(directory: &Path, files: &Files) -> io::Result<()> {
    files.iter().try_for_each(|(name, bytes)| {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        fs::write(path, &**bytes)
    })
}

macro_rules! embed {
    ($($name:literal),+) => {
        &[$([
            $name,
            include_str!(concat!("../data/", $name, "/config.json")),
            include_str!(concat!("../data/", $name, "/recipe.json")),
            include_str!(concat!("../data/", $name, "/expected.json")),
        ]),+]
    };
}
pub(crate) use embed;

const CASES: &[[&str; 4]] = embed!(
    "llama",
    "llama-odd",
    "llama-quantized",
    "gemma3",
    "gemma3-overflow",
    "lfm2",
    "lfm2-biased",
    "gemma",
    "gemma2",
    "mistral",
    "mistral-window",
    "llama-dynamic",
    "qwen2",
    "qwen3",
    "phi3",
    "phi3-crossing",
    "smollm3",
    "gpt2",
    "mixtral",
    "qwen3-moe",
    "qwen35",
    "qwen35-moe",
    "mamba",
    "gpt-oss",
    "deepseek-v2",
    "deepseek-v2-grouped",
    "deepseek-v3"
);

/// Checkpoints of families that are not built in.
const FOREIGN: &[[&str; 4]] = embed!("olmo2");

/// Every tiny checkpoint. Each has a prompt of 141 tokens, and most a context of 512.
///
/// | Name | Config | Weights | Particulars |
/// |---|---|---|---|
/// | `llama` | transformers 5 | bf16 | Llama 3's RoPE, separate head |
/// | `llama-odd` | 4 | f16, 3 files | Widths 72, 108 and 24; biases; linear RoPE; tied head |
/// | `llama-quantized` | 4 | Every block type | Its folder holds the decoded weights in f32 |
/// | `gemma3` | 5 | f32 | Window of 21, its own score scale, capped logits |
/// | `gemma3-overflow` | 4 | bf16 | Window of 70; the residual and the MLP exceed the range of f16 |
/// | `lfm2` | 5 | bf16 | |
/// | `lfm2-biased` | 4 | f16, 2 files | A convolution of 4 tokens with biases, separate head |
/// | `gemma` | 4 | bf16 | Says "gelu" and means the approximation |
/// | `gemma2` | 4 | bf16 | Window of 21, its own score scale, capped scores and logits |
/// | `mistral` | 4 | bf16 | |
/// | `mistral-window` | 5 | f16 | Window of 21, ReLU; no GGUF |
/// | `llama-dynamic` | 4 | bf16 | Dynamic RoPE from 96 tokens on, exact GELU; no GGUF |
/// | `qwen2` | 4 | bf16 | Biases, YaRN |
/// | `qwen3` | 5 | bf16 | |
/// | `phi3` | 4 | bf16 | LongRoPE's long factors, partial rotation |
/// | `phi3-crossing` | 4 | bf16 | The reply outgrows the 150 tokens of the short factors; window of 70 |
/// | `smollm3` | 5 | bf16 | A layer without RoPE |
/// | `gpt2` | 4 | f32 | |
/// | `mixtral` | 4 | bf16 | |
/// | `qwen3-moe` | 4 | bf16 | |
/// | `qwen35` | 5 | bf16 | Part of a multimodal checkpoint; three value heads to a key head |
/// | `qwen35-moe` | 5 | bf16 | The same, with stacked experts and a shared one |
/// | `mamba` | 5 | f32 | |
/// | `gpt-oss` | 4 | MXFP4 experts | Window of 21, YaRN without truncation |
/// | `deepseek-v2` | 4 | bf16 | Queries of full rank, as in V2 Lite |
/// | `deepseek-v2-grouped` | 4 | bf16 | Groups ranked by their best expert; no GGUF |
/// | `deepseek-v3` | 4 | FP8 | Squares of scales that are cut short; its GGUF holds f32 |
pub fn cases() -> impl Iterator<Item = Case> {
    CASES.iter().map(Case::parse)
}

/// One of [`cases`] by name, or `olmo2`, whose family is the example of one written outside the engine.
#[track_caller]
pub fn case(name: &str) -> Case {
    Case::parse(CASES.iter().chain(FOREIGN).find(|case| case[0] == name).expect("the name of a case"))
}

/// A tiny checkpoint with a tokenizer and a chat template.
pub struct Case {
    /// Its name in [`cases`].
    pub name: &'static str,
    /// Its `config.json`, which a test may change before it takes the [`files`](Self::files).
    pub config: Value,
    /// What transformers computes from it.
    pub expected: Expected,
    pub(crate) recipe: Recipe,
}

impl Case {
    fn parse(&[name, config, recipe, expected]: &[&'static str; 4]) -> Self {
        Self {
            name,
            config: serde_json::from_str(config).expect("a config"),
            expected: Expected::parse(expected),
            recipe: serde_json::from_str(recipe).expect("a recipe"),
        }
    }

    /// Multiplies the tensors whose names have `part` in them. A power of two changes none of their digits.
    #[must_use]
    pub fn scaled(mut self, part: &str, factor: f32) -> Self {
        self.recipe.scale(part, factor);
        self
    }

    /// The bound for fast paths, in either format.
    pub fn tolerance(&self) -> Tolerance {
        if self.recipe.is_quantized() { Tolerance::BLOCKS } else { Tolerance::FLOAT }
    }

    /// Whether GGUF has a way to say what the config says.
    pub fn has_gguf(&self) -> bool {
        self.recipe.gguf.is_some()
    }

    /// The folder and any GGUF file, opened, each with a label for failures.
    pub fn checkpoints(&self) -> Vec<(String, Checkpoint)> {
        let mut all = vec![(self.name.into(), ready(Checkpoint::from_folder(&self.files())))];
        if self.has_gguf() {
            all.push((format!("{}.gguf", self.name), ready(Checkpoint::from_gguf(Arc::new(self.gguf().bytes())))));
        }
        let opened = all.into_iter().map(|(what, checkpoint)| match checkpoint {
            Ok(checkpoint) => (what, checkpoint),
            Err(error) => panic!("{what}: {error}"),
        });
        opened.collect()
    }

    /// The tensors of the Hugging Face folder, but for those of FP8 and of plain bytes.
    pub fn tensors(&self) -> Vec<(String, Tensor)> {
        let typed = |Stored { name, dtype, shape, bytes }| {
            Some((name, Tensor::from_bytes(named_dtype(&dtype)?, &shape, bytes)))
        };
        self.recipe.folder_tensors().into_iter().filter_map(typed).collect()
    }

    /// The Hugging Face folder, in memory.
    pub fn files(&self) -> Files {
        let mut texts = vec![
            ("config.json", self.config.clone()),
            ("generation_config.json", json!({ "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2 })),
        ];
        texts.extend(tokenizer::files());

        let (tensors, shards) = (self.recipe.folder_tensors(), self.recipe.shards);
        let mut files = Files::new();
        let mut weight_map = Map::new();
        for (i, shard) in tensors.chunks(tensors.len().div_ceil(shards)).enumerate() {
            let part = if shards == 1 { String::new() } else { format!("-{:05}-of-{shards:05}", i + 1) };
            let file = format!("model{part}.safetensors");
            weight_map.extend(shard.iter().map(|tensor| (tensor.name.clone(), file.as_str().into())));
            files.insert(file, safetensors::write(shard).into());
        }
        if shards > 1 {
            texts.push(("model.safetensors.index.json", json!({ "metadata": {}, "weight_map": weight_map })));
        }
        files.extend(texts.into_iter().map(|(name, json)| (name.into(), format!("{json:#}\n").into_bytes().into())));
        files
    }

    /// Writes the Hugging Face folder to `directory`, creating that if need be.
    pub fn write_folder(&self, directory: &Path) -> io::Result<()> {
        write_files(directory, &self.files())
    }

    /// Whether Doppler's manifest has a way to say what the config says, and `data/rdrr.json` says it.
    pub fn has_rdrr(&self) -> bool {
        Rdrr::has(self.name)
    }

    /// The model as Doppler's converter writes it. The case must [have that form](Self::has_rdrr).
    pub fn rdrr(&self) -> Rdrr {
        Rdrr::new(self.name, &self.config, self.recipe.folder_tensors())
    }

    /// The model as llama.cpp's converter writes it. The case must [have that form](Self::has_gguf).
    pub fn gguf(&self) -> Gguf {
        let mut file = Gguf::default();
        for (key, value) in self.recipe.gguf.as_ref().expect("a case that GGUF can describe") {
            file.metadata.insert(key, gguf_value(value));
        }
        tokenizer::add_keys(&mut file.metadata, self.recipe.vocab());
        file.tensors = self.recipe.gguf_tensors();
        file
    }
}

/// What GGUF has for some JSON. Objects and `null` become empty arrays.
pub fn gguf_value(json: &Value) -> gguf::Value {
    match json {
        Value::String(text) => text.as_str().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Array(items) => gguf::Value::Array(items.iter().map(gguf_value).collect()),
        Value::Null | Value::Object(_) => gguf::Value::Array(Vec::new()),
        Value::Number(number) => number
            .as_i128()
            .map_or_else(|| gguf::Value::Float(number.as_f64().expect("a number")), gguf::Value::Integer),
    }
}

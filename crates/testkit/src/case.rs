//! The tiny checkpoints, each as a Hugging Face folder and as a GGUF file that compute the same.
//!
//! `tools/tiny_cases.py` defines them. A recipe lists the tensors that transformers has for the config, with the names
//! that gguf-py gives them, so nothing here depends on the readers under test.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc};

use blueshift_formats::{Checkpoint, DType, Tensor, gguf};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Expected, Gguf, Rng, Tolerance, ready, safetensors, tokenizer};

/// Files in memory, by name. It is a [`Folder`](blueshift_formats::Folder).
pub type Files = BTreeMap<String, Arc<Vec<u8>>>;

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

const CASES: &[[&str; 4]] =
    embed!("llama", "llama-odd", "llama-quantized", "gemma3", "gemma3-overflow", "lfm2", "lfm2-biased");

/// Every tiny checkpoint. Each has a context of 512 tokens and a prompt of 141.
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
pub fn cases() -> impl Iterator<Item = Case> {
    CASES.iter().map(Case::parse)
}

/// One of [`cases`], by name.
#[track_caller]
pub fn case(name: &str) -> Case {
    Case::parse(CASES.iter().find(|case| case[0] == name).expect("the name of a case"))
}

/// A tiny checkpoint with a tokenizer and a chat template.
pub struct Case {
    /// Its name in [`cases`].
    pub name: &'static str,
    /// Its `config.json`, which a test may change before it takes the [`files`](Self::files).
    pub config: Value,
    /// What transformers computes from it.
    pub expected: Expected,
    recipe: Recipe,
}

#[derive(Deserialize)]
struct Recipe {
    shards: usize,
    gguf: Map<String, Value>,
    rope_freqs: Option<Vec<f32>>,
    tensors: Vec<Seeded>,
}

#[derive(Deserialize)]
struct Seeded {
    name: String,
    shape: Vec<usize>,
    dtype: String,
    mean: f32,
    deviation: f32,
    gguf: Conversion,
}

/// What becomes of a tensor in GGUF.
#[derive(Deserialize)]
struct Conversion {
    name: String,
    /// The size of the heads whose two halves are shuffled together.
    interleave: Option<usize>,
    plus: Option<f32>,
    times: Option<f32>,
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

    /// The bound for fast paths, in either format.
    pub fn tolerance(&self) -> Tolerance {
        let quantized = self.recipe.tensors.iter().any(|seeded| seeded.dtype().is_quantized());
        if quantized { Tolerance::BLOCKS } else { Tolerance::FLOAT }
    }

    /// The folder and the GGUF file, opened, each with a label for failures.
    pub fn checkpoints(&self) -> [(String, Checkpoint); 2] {
        let folder = ready(Checkpoint::from_folder(&self.files())).expect("a valid folder");
        let gguf = ready(Checkpoint::from_gguf(Arc::new(self.gguf().bytes()))).expect("a valid GGUF file");
        [(self.name.into(), folder), (format!("{}.gguf", self.name), gguf)]
    }

    /// The tensors of the Hugging Face folder.
    pub fn tensors(&self) -> Vec<(String, Tensor)> {
        let decoded = |tensor: Tensor| if tensor.dtype.is_quantized() { map_to_f32(&tensor, |x| x) } else { tensor };
        self.recipe.tensors.iter().map(|seeded| (seeded.name.clone(), decoded(seeded.tensor()))).collect()
    }

    /// The Hugging Face folder, in memory.
    pub fn files(&self) -> Files {
        let mut texts = vec![
            ("config.json", self.config.clone()),
            ("generation_config.json", json!({ "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2 })),
        ];
        texts.extend(tokenizer::files());

        let (tensors, shards) = (self.tensors(), self.recipe.shards);
        let mut files = Files::new();
        let mut weight_map = Map::new();
        for (i, shard) in tensors.chunks(tensors.len().div_ceil(shards)).enumerate() {
            let part = if shards == 1 { String::new() } else { format!("-{:05}-of-{shards:05}", i + 1) };
            let file = format!("model{part}.safetensors");
            weight_map.extend(shard.iter().map(|(name, _)| (name.clone(), file.as_str().into())));
            files.insert(file, safetensors(shard).into());
        }
        if shards > 1 {
            texts.push(("model.safetensors.index.json", json!({ "metadata": {}, "weight_map": weight_map })));
        }
        files.extend(texts.into_iter().map(|(name, json)| (name.into(), format!("{json:#}\n").into_bytes().into())));
        files
    }

    /// Writes the Hugging Face folder to `directory`, creating that if need be.
    pub fn write_folder(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir_all(directory)?;
        self.files().iter().try_for_each(|(name, bytes)| fs::write(directory.join(name), &**bytes))
    }

    /// The model as llama.cpp's converter writes it.
    pub fn gguf(&self) -> Gguf {
        let mut file = Gguf::default();
        for (key, value) in &self.recipe.gguf {
            file.metadata.insert(key, gguf_value(value));
        }
        tokenizer::add_keys(&mut file.metadata, self.recipe.tensors[0].shape[0]);
        let divisors =
            self.recipe.rope_freqs.iter().map(|all| ("rope_freqs.weight".into(), f32_tensor(&[all.len()], all)));
        file.tensors = divisors.chain(self.recipe.tensors.iter().map(Seeded::converted)).collect();
        file
    }
}

impl Seeded {
    fn dtype(&self) -> DType {
        DType::ALL.into_iter().find(|dtype| dtype.to_string() == self.dtype).expect("the name of a type")
    }

    fn tensor(&self) -> Tensor {
        let bytes =
            Rng::named(&self.name).weights(self.dtype(), self.shape.iter().product(), self.mean, self.deviation);
        Tensor::from_bytes(self.dtype(), &self.shape, bytes)
    }

    fn converted(&self) -> (String, Tensor) {
        let Conversion { ref name, interleave, plus, times } = self.gguf;
        let mut tensor = self.tensor();
        if let Some(head_dim) = interleave {
            let bytes = tensor.data.mapped().expect("a tensor in memory");
            let rows: Vec<_> = bytes.chunks(bytes.len() / self.shape[0]).collect();
            let source = |row: usize| rows[row - row % head_dim + row % head_dim / 2 + row % 2 * (head_dim / 2)];
            let shuffled = Vec::from_iter((0..rows.len()).map(source)).concat();
            tensor = Tensor::from_bytes(tensor.dtype, &self.shape, shuffled);
        }
        // All but matrices are widened, and lose their axes of length one.
        if self.shape.len() != 2 {
            tensor = map_to_f32(&tensor, |x| (x + plus.unwrap_or(0.0)) * times.unwrap_or(1.0));
            tensor.shape.retain(|&axis| axis != 1);
        }
        (name.clone(), tensor)
    }
}

fn map_to_f32(tensor: &Tensor, change: impl Fn(f32) -> f32) -> Tensor {
    let values = ready(tensor.to_f32()).expect("a tensor in memory");
    f32_tensor(&tensor.shape, &Vec::from_iter(values.into_iter().map(change)))
}

fn f32_tensor(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_bytes(DType::F32, shape, Vec::from_iter(values.iter().map(|x| x.to_le_bytes())).into_flattened())
}

fn gguf_value(json: &Value) -> gguf::Value {
    match json {
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => gguf::Value::Array(items.iter().map(gguf_value).collect()),
        number => number.as_i64().map_or_else(|| gguf::Value::Float(number.as_f64().expect("a number")), Into::into),
    }
}

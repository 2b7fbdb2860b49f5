//! Tiny embedding models and rerankers, with what sentence-transformers makes of them.
//!
//! `tools/tiny_embedders.py` defines them, and `tools/record_embeddings.py` records them and some published ones.

use std::{collections::BTreeMap, io, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    Files, Gguf, Rdrr,
    case::{gguf_value, write_files},
    recipe::Recipe,
    safetensors::{self, Stored},
};

macro_rules! embed {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../data/embedders/", $name, ".json")))),+] };
}

const EMBEDDERS: &[(&str, &str)] =
    embed!("bert", "xlm-roberta", "embedding-gemma", "qwen3-embedding", "bert-reranker", "xlm-roberta-reranker");
const SHARED: &[(&str, &str)] = embed!("word-pieces", "unigram", "published");

/// A tiny model as a folder of sentence-transformers. Each takes 160 tokens, but `bert` only 100.
pub struct Embedder {
    /// Its name in [`embedders`].
    pub name: &'static str,
    /// The files that are text, which a test may change before it takes the [`files`](Self::files).
    pub texts: Map<String, Value>,
    /// The first needs nothing that the [`gguf`](Self::gguf) file lacks.
    pub runs: Vec<Run>,
    recipe: Recipe,
    vocabulary_keys: Value,
}

/// One call, and its answer.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "they are the options of those names")]
pub struct Run {
    /// A reranker has one.
    pub query: Option<String>,
    pub texts: Vec<String>,
    pub pooling: Option<String>,
    pub prompt_name: Option<String>,
    pub prompt: Option<String>,
    pub dimensions: Option<usize>,
    pub truncate: bool,
    /// The tokens that were read for each text.
    pub ids: Vec<Vec<u32>>,
    /// Each text's vector, or its one score.
    pub results: Vec<Vec<f32>>,
}

/// All of them.
pub fn embedders() -> impl Iterator<Item = Embedder> {
    EMBEDDERS.iter().map(|(name, _)| embedder(name))
}

/// One of them by name.
pub fn embedder(name: &'static str) -> Embedder {
    let own = data(EMBEDDERS, name);
    let mut vocabulary = data(SHARED, own["vocabulary"].as_str().expect("a name"));
    let files = [&vocabulary, &own].into_iter().flat_map(|part| part["files"].as_object().expect("files").clone());
    Embedder {
        name,
        texts: files.collect(),
        runs: Vec::deserialize(&own["runs"]).expect("runs"),
        recipe: Recipe::deserialize(&own).expect("a recipe"),
        vocabulary_keys: vocabulary["gguf"].take(),
    }
}

/// The run of a published model, by its Hub id.
pub fn published_run(id: &str) -> Run {
    Run::deserialize(&data(SHARED, "published")[id]).expect("a run")
}

fn data(among: &[(&str, &str)], name: &str) -> Value {
    among.iter().find(|(known, _)| *known == name).expect("a known name").1.parse().expect("JSON")
}

impl Embedder {
    /// The folder, in memory.
    pub fn files(&self) -> Files {
        let mut weights = BTreeMap::<String, Vec<Stored>>::new();
        for tensor in self.recipe.folder_tensors() {
            let (folder, name) = tensor.name.split_at(tensor.name.find('/').map_or(0, |slash| slash + 1));
            weights
                .entry(format!("{folder}model.safetensors"))
                .or_default()
                .push(Stored { name: name.into(), ..tensor });
        }
        let text = |content: &Value| content.as_str().map_or_else(|| format!("{content:#}\n"), String::from);
        let texts = self.texts.iter().map(|(name, content)| (name.clone(), text(content).into_bytes().into()));
        weights.into_iter().map(|(name, tensors)| (name, safetensors::write(&tensors).into())).chain(texts).collect()
    }

    /// Writes the folder to `directory`.
    pub fn write_folder(&self, directory: &Path) -> io::Result<()> {
        write_files(directory, &self.files())
    }

    /// The model as llama.cpp's converter writes it, if that computes the same.
    pub fn gguf(&self) -> Option<Gguf> {
        let mut file = Gguf { tensors: self.recipe.gguf_tensors(), ..Gguf::default() };
        for (key, value) in self.recipe.gguf.as_ref()?.iter().chain(self.vocabulary_keys.as_object()?) {
            file.metadata.insert(key, gguf_value(value));
        }
        Some(file)
    }

    /// The model as Doppler's converter writes it, if it can.
    pub fn rdrr(&self) -> Option<Files> {
        let tensors = self.recipe.folder_tensors().into_iter();
        let tensors =
            tensors.map(|tensor| Stored { name: tensor.name.replace("_Dense/linear", ".projection"), ..tensor });
        let mut files =
            Rdrr::has(self.name).then(|| Rdrr::new(self.name, &self.texts["config.json"], tensors.collect()))?.files();
        files.extend(self.files().remove_entry("tokenizer.json"));
        Some(files)
    }
}

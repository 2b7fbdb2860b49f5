//! A model's files as they are stored, for a family that is described outside the engine.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Folder, Generation, Result, Tensor, gguf, hf, rdrr, table::Tensors};

/// A model's settings and tensors under their stored names. Opening one reads only headers.
#[derive(Clone, Debug)]
pub struct Raw {
    /// `model_type` in `config.json`, or GGUF's `general.architecture`.
    pub architecture: String,
    /// Its end tokens may lie outside the vocabulary, which only the family knows.
    pub generation: Generation,
    /// The metadata, if this is a GGUF file.
    pub metadata: Option<gguf::Metadata>,
    pub(crate) settings: Map<String, Value>,
    pub(crate) tensors: Tensors,
}

impl Raw {
    /// Opens a Hugging Face folder, if its architecture is a `wanted` one.
    pub async fn from_folder(folder: &dyn Folder, wanted: &dyn Fn(&str) -> bool) -> Result<Option<Self>> {
        if rdrr::Manifest::find(folder).await?.is_some() {
            return Ok(None);
        }
        hf::open_raw(folder, wanted).await
    }

    /// Opens a GGUF model, if its architecture is a `wanted` one.
    pub async fn from_gguf_parts(parts: &gguf::Parts, wanted: &dyn Fn(&str) -> bool) -> Result<Option<Self>> {
        gguf::open_raw(parts, wanted).await
    }

    /// `config.json`, or the GGUF keys that begin with the architecture, without that beginning.
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        let file = if self.metadata.is_some() { gguf::FILE } else { hf::SETTINGS };
        T::deserialize(&self.settings).map_err(|error| Error::invalid(file, hf::brief(&error)))
    }

    /// The context that the model was made for, if its settings have one of the usual keys.
    pub fn context(&self) -> Option<usize> {
        let keys = ["max_position_embeddings", "n_positions", "context_length"];
        let stated = keys.into_iter().find_map(|key| self.settings.get(key)?.as_u64());
        stated.filter(|&tokens| tokens > 0).map(|tokens| tokens.try_into().unwrap_or(usize::MAX))
    }

    /// A tensor by its stored name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Every tensor, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

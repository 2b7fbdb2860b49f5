//! The one view of a model that the rest of the engine has, whatever its format.

use std::sync::Arc;

use crate::{Config, Folder, Generation, Result, Source, Tensor, gguf, hf, rdrr, table::Tensors};

/// A model's settings, and where its weights lie. Opening one reads only headers.
///
/// A tokenizer needs no checkpoint: see [`read_text`](crate::read_text) and [`gguf::Metadata::read`].
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub(crate) config: Config,
    pub(crate) generation: Generation,
    pub(crate) tensors: Tensors,
    pub(crate) metadata: Option<gguf::Metadata>,
    /// Empty unless this is RDRR.
    pub(crate) checks: Vec<rdrr::Check>,
}

impl Checkpoint {
    /// Opens a Hugging Face folder, with `config.json` and safetensors files, or an RDRR folder, with `manifest.json`.
    pub async fn from_folder(folder: &dyn Folder) -> Result<Self> {
        match rdrr::Manifest::find(folder).await? {
            Some(manifest) => rdrr::open(folder, manifest).await,
            None => hf::open(folder).await,
        }
    }

    /// Opens a GGUF file.
    pub async fn from_gguf(source: Arc<dyn Source>) -> Result<Self> {
        Self::from_gguf_parts(&gguf::Parts::single(source)).await
    }

    /// Opens a GGUF model that may be split over several files.
    pub async fn from_gguf_parts(parts: &gguf::Parts) -> Result<Self> {
        gguf::open(parts).await
    }

    /// Compares the weights with the hashes that their format has for them, if any. That reads all of them.
    pub async fn verify(&self) -> Result<()> {
        for check in &self.checks {
            check.run().await?;
        }
        Ok(())
    }

    /// The work of [`verify`](Self::verify), for a host that has threads. Those of whole files come first.
    pub fn checks(&self) -> &[rdrr::Check] {
        &self.checks
    }

    /// `safetensors`, `gguf` or `rdrr`.
    pub fn format(&self) -> &'static str {
        match (&self.metadata, self.checks.is_empty()) {
            (Some(_), _) => "gguf",
            (None, true) => "safetensors",
            (None, false) => "rdrr",
        }
    }

    /// The hyperparameters.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The declared end tokens and sampling defaults.
    pub fn generation(&self) -> &Generation {
        &self.generation
    }

    /// A tensor by its Hugging Face name, such as `model.layers.0.mlp.up_proj.weight`.
    ///
    /// Every matrix is `[out, in]`, and each expert has its own: `mlp.experts.3.up_proj.weight`. So has each head of
    /// latent attention, as `k_b_proj.3.weight` and `v_b_proj.3.weight`. `A` is `-exp(A_log)`. GGUF drops axes of length one.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Every tensor of the language model, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The metadata, if this is a GGUF file.
    pub fn gguf_metadata(&self) -> Option<&gguf::Metadata> {
        self.metadata.as_ref()
    }

    /// The same, with no copy of the vocabulary in it.
    pub fn into_gguf_metadata(self) -> Option<gguf::Metadata> {
        self.metadata
    }
}

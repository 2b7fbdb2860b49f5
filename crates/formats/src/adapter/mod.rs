//! LoRA adapters: PEFT folders, GGUF files and Doppler's manifests.
//!
//! Opening one needs no model, and refuses the kinds that are not implemented. [`Lora::pairs_for`] then gives its pairs
//! the names and the order of rows that one model has, whatever the formats of the two.

mod doppler;
mod gguf;
mod pair;
mod peft;

use std::{collections::BTreeSet, io};

pub use pair::{Fingerprint, MOST_RANK, Pair};

use crate::{
    Config, Error, Extent, Folder, Result, folder,
    gguf::{Parts, all_names},
    hf::{Element, Json, safetensors},
    order::{moves_columns, ordered, reordered},
    rdrr::Manifest,
    table::Tensors,
};

/// The file that makes a folder a PEFT adapter.
pub const PEFT_SETTINGS: &str = "adapter_config.json";
/// Its weights.
pub const PEFT_WEIGHTS: &str = "adapter_model.safetensors";

/// An adapter as it is stored.
#[derive(Debug)]
pub struct Lora {
    /// What its files call the model that it was trained on.
    pub base_model: Option<String>,
    /// The tensors that have no effect on text.
    pub unused: Vec<String>,
    /// Each by its stored name. There is at least one.
    pairs: Vec<Pair>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    /// With the endings of the modules that it changes in every layer.
    Peft {
        everywhere: BTreeSet<String>,
    },
    Gguf {
        architecture: String,
    },
    Doppler {
        is_rdrr: bool,
    },
}

impl Lora {
    /// Opens a folder with `adapter_config.json` or Doppler's `manifest.json`, or gives `None` if it is no adapter.
    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        if let Some(settings) = Json::read(folder, PEFT_SETTINGS).await? {
            return peft::open(folder, &settings).await.map(Some);
        }
        match Manifest::find(folder).await?.filter(doppler::is_adapter) {
            Some(manifest) => doppler::open(folder, &manifest).await.map(Some),
            None => Ok(None),
        }
    }

    /// Opens a GGUF file, or gives `None` if it is no adapter.
    pub async fn from_gguf_parts(parts: &Parts) -> Result<Option<Self>> {
        crate::gguf::open_adapter(parts).await?.map(|(metadata, tensors)| gguf::open(&metadata, tensors)).transpose()
    }

    /// `peft`, `gguf`, `doppler` or `rdrr`.
    pub fn format(&self) -> &'static str {
        match self.kind {
            Kind::Peft { .. } => "peft",
            Kind::Gguf { .. } => "gguf",
            Kind::Doppler { is_rdrr: false } => "doppler",
            Kind::Doppler { is_rdrr: true } => "rdrr",
        }
    }

    /// The pairs for a model with this config. A family that is described outside the engine has none, and takes the
    /// pairs as they are stored.
    pub fn pairs_for(&self, config: Option<&Config>) -> Result<Vec<Pair>> {
        let pairs = self.pairs.clone();
        let Some(config) = config else { return Ok(pairs) };
        let pairs = match &self.kind {
            Kind::Peft { everywhere } => peft::rename(pairs, everywhere, config)?,
            Kind::Gguf { architecture } => gguf::rename(pairs, architecture, config)?,
            Kind::Doppler { .. } => doppler::rename(pairs, config)?,
        };
        let stored = ordered(config, matches!(self.kind, Kind::Gguf { .. }));
        let reorder = |mut pair: Pair| {
            let half = if moves_columns(&pair.matrix) { &mut pair.a } else { &mut pair.b };
            // One that lacks the rows is left for the comparison of shapes, which has the better words.
            if let Some(moved) = reordered(&pair.matrix, half.clone(), &stored, config) {
                *half = moved;
            }
            pair
        };
        Ok(pairs.into_iter().map(reorder).collect())
    }
}

/// The modules of a model that have a weight, each by its GGUF name and its Hugging Face name.
fn modules(config: &Config) -> Vec<(String, String)> {
    let module = |name: &str| name.strip_suffix(".weight").map(String::from);
    all_names(config).iter().filter_map(|(gguf, own)| module(gguf).zip(module(own))).collect()
}

/// Opens a file that must be there. `absent` says what to do if it is not.
async fn require(folder: &dyn Folder, name: &str, absent: &str) -> Result<Extent> {
    let missing = || io::Error::new(io::ErrorKind::NotFound, format!("the adapter has no such file; {absent}"));
    folder::open(folder, name).await?.ok_or_else(|| Error::io(name)(missing()))
}

/// All tensors of a safetensors file.
async fn read_safetensors(name: &str, file: &Extent) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    safetensors::add_file(name, file, &|name| Some(name.into()), &mut tensors).await?;
    plain(tensors)
}

fn plain(tensors: Tensors<Element>) -> Result<Tensors> {
    let typed = |(name, crate::Tensor { dtype, shape, data }): (String, _)| match dtype {
        Element::Plain(dtype) => Ok((name, crate::Tensor { dtype, shape, data })),
        _ => Err(refusal(format!("the type {dtype} of {}", crate::Quoted(&name)))),
    };
    tensors.into_iter().map(typed).collect()
}

/// Refuses what is more than a low-rank change to some matrices.
fn refusal(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("an adapter with {what}"), "merge it into its model, and load the result")
}

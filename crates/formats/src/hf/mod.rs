//! Hugging Face folders: `config.json`, `generation_config.json` and safetensors files.

mod bert;
mod config;
mod json;
pub(crate) mod layout;
mod modules;
pub(crate) mod names;
mod quantization;
pub(crate) mod safetensors;

pub(crate) use config::{activation, deep_blocks, rope};
pub(crate) use json::{Json, brief};
pub(crate) use quantization::Quantization;
pub(crate) use safetensors::Element;

use crate::{Checkpoint, Config, Error, Family, Folder, Generation, Raw, Result, stacks, table::Tensors};

pub(crate) const SETTINGS: &str = "config.json";
pub(crate) const HEAD: &str = "lm_head.weight";

pub(crate) async fn open(folder: &dyn Folder) -> Result<Checkpoint> {
    // The settings come first, so that a model that cannot run is refused before its weights are fetched.
    let settings = settings(folder).await?;
    let mut config = config::parse(&settings)?;
    let dense_files = modules::read(folder, &mut config).await?;
    let mut config = config.checked(SETTINGS)?;
    let quantization = Quantization::parse(&settings)?;
    let generation = generation(folder, &settings, config.vocab).await?;

    let mut stored = safetensors::open(folder, &|name| names::canonical(name, &config)).await?;
    dense_files.add_to(folder, &mut stored).await?;
    let mut tensors = quantization.decode(stored)?;
    if config.family == Family::Bert {
        bert::trim_positions(&mut tensors, &settings)?;
    }
    layout::rearrange(&mut tensors, &config)?;
    stacks::split(&mut tensors, &config)?;
    settle_head(&mut tensors, &mut config);
    Ok(Checkpoint { config, generation, tensors, metadata: None, checks: Vec::new() })
}

/// Decides whether the embedding is the head.
pub(crate) fn settle_head(tensors: &mut Tensors, config: &mut Config) {
    let embedding = names::embedding(config.family);
    // An embedding model's head is never computed, and seldom stored.
    config.tied_head |= config.embedder.is_some();
    if config.tied_head && !tensors.contains_key(embedding) {
        // Of two tied tensors, a writer may keep either.
        let kept = tensors.remove(HEAD);
        tensors.extend(kept.map(|tensor| (embedding.into(), tensor)));
    }
    // As in transformers, a head that was saved beside the embedding is used whatever the config says.
    config.tied_head &= !tensors.contains_key(HEAD);
}

pub(crate) async fn open_raw(folder: &dyn Folder, wanted: &dyn Fn(&str) -> bool) -> Result<Option<Raw>> {
    let settings = settings(folder).await?;
    let architecture: String = settings.require("model_type")?;
    if !wanted(&architecture) {
        return Ok(None);
    }
    let quantization = Quantization::parse(&settings)?;
    let generation = generation(folder, &settings, usize::MAX).await?;
    let tensors = quantization.decode(safetensors::open(folder, &|name| Some(name.into())).await?)?;
    Ok(Some(Raw { architecture, generation, metadata: None, settings: settings.fields, tensors }))
}

async fn settings(folder: &dyn Folder) -> Result<Json> {
    Json::read(folder, SETTINGS).await?.ok_or(Error::MissingFile { file: SETTINGS.into() })
}

async fn generation(folder: &dyn Folder, settings: &Json, vocab: usize) -> Result<Generation> {
    let own = Json::read(folder, "generation_config.json").await?;
    let mut generation = match &own {
        None => Generation::default(),
        Some(own) => Generation {
            temperature: if own.get("do_sample")? == Some(false) { Some(0.0) } else { own.get("temperature")? },
            top_k: own.get::<i32>("top_k")?.map(|k| k.max(0) as u32),
            top_p: own.get("top_p")?,
            min_p: own.get("min_p")?,
            repetition_penalty: own.get("repetition_penalty")?,
            ..Generation::default()
        },
    };
    let (mut end, mut pad) = (Vec::new(), None);
    for file in [own.as_ref(), Some(settings), settings.object("text_config")?.as_ref()].into_iter().flatten() {
        end.extend(file.one_or_many("eos_token_id")?);
        pad = pad.or(file.one_or_many("pad_token_id")?.first().copied());
    }
    generation.declare_tokens(end, pad, vocab);
    Ok(generation)
}

//! Hugging Face folders: `config.json`, `generation_config.json` and safetensors files.

mod config;
mod json;
mod safetensors;

use json::Json;

use crate::{Checkpoint, Error, Folder, Generation, Result, table::Tensors};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

pub(crate) async fn open(folder: &dyn Folder) -> Result<Checkpoint> {
    // The settings come first, so that a model that cannot run is refused before its weights are fetched.
    let settings = Json::read(folder, "config.json").await?.ok_or(Error::MissingFile { file: "config.json".into() })?;
    let mut config = config::parse(&settings)?;
    let generation = generation(folder, &settings, config.vocab).await?;

    let mut tensors = language_model(safetensors::open(folder).await?);
    if config.tied_head && !tensors.contains_key(EMBEDDING) {
        // Of two tied tensors, a writer may keep either.
        let kept = tensors.remove(HEAD);
        tensors.extend(kept.map(|tensor| (EMBEDDING.into(), tensor)));
    }
    // As in transformers, a head that was saved beside the embedding is used whatever the config says.
    config.tied_head &= !tensors.contains_key(HEAD);
    Ok(Checkpoint { config, generation, tensors, metadata: None })
}

/// Leaves out the parts for pictures, and names the rest as a model for text alone does.
fn language_model(tensors: Tensors) -> Tensors {
    let rename = |name: &str| {
        let name = name.strip_prefix("language_model.").unwrap_or(name).replacen("model.language_model.", "model.", 1);
        let for_pictures = name.contains("vision_tower.") || name.contains("multi_modal_projector.");
        (!for_pictures).then_some(name)
    };
    tensors.into_iter().filter_map(|(name, tensor)| Some((rename(&name)?, tensor))).collect()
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

//! RDRR, the format of Doppler: `manifest.json`, and the bytes of all tensors as one stream that is cut into shards.
//!
//! The manifests of Doppler 0.1.9 and 0.5.1 are read. What they have no field for is under one key of our own, which
//! `docs/rdrr.md` defines.

mod blake3;
mod check;
mod config;
mod entry;
mod export;
mod manifest;
pub(crate) mod names;
mod shards;
mod weights;

pub use check::Check;
pub(crate) use check::{Algorithm, digest, parse_digest};
pub(crate) use entry::shape;
pub use export::{Details, Export, Hashes, export, shard_name};
pub(crate) use export::{blank_inference, inference_of};
pub(crate) use manifest::Manifest;
pub use manifest::referenced_folder;
use weights::Weights;

use crate::{Checkpoint, Config, Family, Folder, Generation, Result, gguf, hf, stacks, table::Tensors};

/// The file that makes a folder an RDRR model.
pub const MANIFEST: &str = "manifest.json";

/// The key of the manifest that is ours, and the version of what it holds.
const OWN_KEY: &str = "blueshift";
const OWN_VERSION: usize = 1;

pub(crate) async fn open(folder: &dyn Folder, manifest: Manifest) -> Result<Checkpoint> {
    // The settings come first, so that a model that cannot run is refused before its weights are fetched.
    config::refuse_other_kinds(&manifest.json)?;
    let weights = Weights::find(folder, &manifest).await?;
    let mut config = config::parse(&manifest.json, &weights.entries)?;
    let generation = generation(&manifest.json, &config)?;

    let is_from_gguf = weights.entries.is_from_gguf;
    let (stored, checks) = weights.open(folder).await?;
    let mut tensors = hf::Quantization::Mxfp4.decode(stored)?;
    config::embedder::rename(&manifest.json, &mut tensors);
    if is_from_gguf {
        config.tied_head &= !tensors.contains_key("output.weight");
        tensors = gguf::rename(tensors, &config)?;
    } else {
        tensors = names::for_family(tensors, &config)?;
        // Unlike those of its Hugging Face folder, GPT-2's matrices are `[out, in]` here.
        if config.family != Family::Gpt2 {
            hf::layout::rearrange(&mut tensors, &config)?;
        }
        stacks::split(&mut tensors, &config)?;
        hf::settle_head(&mut tensors, &mut config);
    }
    Ok(Checkpoint { config, generation, tensors, metadata: None, checks })
}

/// The tensors of a folder that is an adapter, by their stored names. They are compared with their hashes.
pub(crate) async fn open_adapter(folder: &dyn Folder, manifest: &Manifest) -> Result<Tensors<hf::Element>> {
    let (tensors, checks) = Weights::find(folder, manifest).await?.open(folder).await?;
    for check in checks {
        if let Err(error) = check.run().await {
            check.discard(folder).await?;
            return Err(error);
        }
    }
    Ok(tensors)
}

fn generation(manifest: &hf::Json, config: &Config) -> Result<Generation> {
    let own = manifest.section(OWN_KEY)?.section("generation")?;
    let mut generation = Generation {
        temperature: own.get("temperature")?,
        top_k: own.get::<i32>("topK")?.map(|k| k.max(0) as u32),
        top_p: own.get("topP")?,
        min_p: own.get("minP")?,
        repetition_penalty: own.get("repetitionPenalty")?,
        ..Generation::default()
    };
    let pad = own.get("padTokenId")?.or(manifest.section("tokenizer")?.get("padTokenId")?);
    generation.declare_tokens(manifest.one_or_many("eos_token_id")?, pad, config.vocab);
    Ok(generation)
}

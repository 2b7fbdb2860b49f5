//! GGUF files. Their ways end here: the rest of the engine sees Hugging Face names and a [`Config`](crate::Config).

mod config;
pub(crate) mod export;
mod header;
mod metadata;
mod names;
mod split;
mod tensors;

use std::sync::Arc;

pub(crate) use config::architecture_of;
use config::own;
pub use export::export;
use header::Header;
pub use metadata::{FromValue, Metadata, Value};
pub(crate) use names::{all as all_names, rename};
pub use split::Parts;

use crate::{
    Checkpoint, Extent, Generation, Raw, Result, Source,
    table::{Entry, Tensors},
};

/// How errors name the file, since a source has no name.
pub(crate) const FILE: &str = "the GGUF file";

/// The converter keeps one end token's id and loses the rest, so llama.cpp knows these by their text.
const END_TOKEN_TEXTS: [&str; 13] = [
    "<eos>",
    "<end_of_turn>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<|return|>",
    "<|call|>",
    "<start_function_response>",
    "[EOS]",
    "[EOT]",
];

impl Metadata {
    /// Reads a file's metadata and nothing else, so it works on a bare vocabulary and on any architecture.
    pub async fn read(source: Arc<dyn Source>) -> Result<Self> {
        Ok(first_header(source).await?.metadata)
    }
}

pub(crate) async fn open(parts: &Parts) -> Result<Checkpoint> {
    let Header { metadata, tensors, data_offset } = first_header(parts.first.clone()).await?;
    let architecture = config::Architecture::new(&metadata)?;
    let mut stored = locate(parts, &metadata, data_offset, tensors).await?;
    let config = architecture.config(&mut stored).await?;
    Ok(Checkpoint {
        tensors: names::rename(stored, &config)?,
        generation: generation(&metadata, config.vocab)?,
        config,
        metadata: Some(metadata),
        checks: Vec::new(),
    })
}

pub(crate) async fn open_raw(parts: &Parts, wanted: &dyn Fn(&str) -> bool) -> Result<Option<Raw>> {
    let Header { metadata, tensors, data_offset } = first_header(parts.first.clone()).await?;
    let architecture: &str = metadata.require("general.architecture")?;
    if !wanted(architecture) {
        return Ok(None);
    }
    let own = |key: &str| Some(key.strip_prefix(architecture)?.strip_prefix('.')?.to_owned());
    Ok(Some(Raw {
        architecture: architecture.into(),
        generation: generation(&metadata, usize::MAX)?,
        settings: metadata.iter().filter_map(|(key, value)| Some((own(key)?, value.to_json()))).collect(),
        tensors: locate(parts, &metadata, data_offset, tensors).await?,
        metadata: Some(metadata),
    }))
}

/// The metadata and the tensors of a file that is an adapter.
pub(crate) async fn open_adapter(parts: &Parts) -> Result<Option<(Metadata, Tensors)>> {
    open_if(parts, &|metadata| Ok(metadata.get("general.type")? == Some("adapter"))).await
}

/// The same for any file whose metadata is `wanted`.
pub(crate) async fn open_if(
    parts: &Parts,
    wanted: &dyn Fn(&Metadata) -> Result<bool>,
) -> Result<Option<(Metadata, Tensors)>> {
    let Header { metadata, tensors, data_offset } = first_header(parts.first.clone()).await?;
    if !wanted(&metadata)? {
        return Ok(None);
    }
    let tensors = locate(parts, &metadata, data_offset, tensors).await?;
    Ok(Some((metadata, tensors)))
}

async fn first_header(source: Arc<dyn Source>) -> Result<Header> {
    let header = Header::read(&Extent::whole(source)).await?;
    split::require_first(&header.metadata).map(|()| header)
}

/// The tensors of all parts, given the entries of the first.
async fn locate(parts: &Parts, metadata: &Metadata, data_offset: u64, entries: Vec<Entry<u32>>) -> Result<Tensors> {
    let mut stored = tensors::locate(&Extent::whole(parts.first.clone()), data_offset, entries)?;
    parts.add_later(metadata, &mut stored).await.map(|()| stored)
}

fn generation(metadata: &Metadata, vocab: usize) -> Result<Generation> {
    let sampling = |name: &str| metadata.get(&format!("general.sampling.{name}"));
    let mut generation = Generation {
        temperature: sampling("temp")?,
        top_k: metadata.get::<i32>("general.sampling.top_k")?.map(|k| k.max(0) as u32),
        top_p: sampling("top_p")?,
        min_p: sampling("min_p")?,
        repetition_penalty: sampling("penalty_repeat")?,
        ..Generation::default()
    };

    let listed: Option<Vec<i64>> = metadata.get(own::END_TOKENS)?;
    let is_complete = listed.is_some();
    let mut end = listed.unwrap_or_default();
    for kind in ["eos", "eot", "eom"] {
        end.extend(metadata.get::<i64>(&format!("tokenizer.ggml.{kind}_token_id"))?);
    }
    // Ollama's converter keeps the whole list.
    end.extend(metadata.get::<Vec<i64>>("tokenizer.ggml.eos_token_ids")?.unwrap_or_default());
    if !is_complete {
        let tokens: Vec<&str> = metadata.get("tokenizer.ggml.tokens")?.unwrap_or_default();
        // In gpt-oss's format, `<|end|>` closes one message of a reply that goes on.
        let has_messages = tokens.contains(&"<|return|>");
        let ends = |text: &str| END_TOKEN_TEXTS.contains(&text) && !(has_messages && text == "<|end|>");
        end.extend((0..).zip(tokens).filter(|(_, text)| ends(text)).map(|(id, _)| id));
    }
    let pad = metadata.get(own::PAD_TOKEN)?.or(metadata.get("tokenizer.ggml.padding_token_id")?);
    generation.declare_tokens(end, pad, vocab);
    Ok(generation)
}

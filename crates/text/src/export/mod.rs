//! A model's tokenizer and chat templates in another format. Read back, they give the same ids and prompts.

mod files;
mod keys;
mod merges;
pub(crate) mod own;
mod splitting;

use blueshift_formats::{Folder, gguf::Metadata};
use tokenizers::AddedToken;

use crate::{Result, Tokenizer};

/// Where a model has its tokenizer.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// In the files of a Hugging Face or RDRR folder.
    Folder(&'a dyn Folder),
    /// In the keys of a GGUF file.
    Gguf(&'a Metadata),
}

/// The keys to give to [`gguf::export`](blueshift_formats::gguf::export), for an embedding with so many rows.
///
/// There are none for a model with no tokenizer, nor for a GGUF source, whose keys that function copies as they are.
pub async fn gguf_keys(origin: Origin<'_>, rows: usize) -> Result<Metadata> {
    let Origin::Folder(folder) = origin else { return Ok(Metadata::default()) };
    Tokenizer::from_folder(folder).await?.map_or(Ok(Metadata::default()), |tokenizer| keys::write(&tokenizer, rows))
}

/// The files for a folder, each with its name: `tokenizer.json`, `tokenizer_config.json` and, if there is just one chat
/// template, `chat_template.jinja`. There are none for a model with no tokenizer.
pub async fn folder_files(origin: Origin<'_>) -> Result<Vec<(&'static str, String)>> {
    let tokenizer = match origin {
        Origin::Folder(folder) => Tokenizer::from_folder(folder).await?,
        Origin::Gguf(metadata) => Tokenizer::from_gguf(metadata)?,
    };
    Ok(tokenizer.as_ref().map(files::write).unwrap_or_default())
}

/// The tokens that are cut out of a text, in the order of their ids.
fn added(tokenizer: &Tokenizer) -> impl Iterator<Item = (u32, &AddedToken)> {
    let all = tokenizer.added.get_added_tokens_decoder();
    (0..tokenizer.vocabulary.len() as u32).filter_map(|id| Some((id, all.get(&id)?)))
}

/// Whether `id` is the one that its text encodes to. No format has room for a second.
fn is_listed(tokenizer: &Tokenizer, id: u32) -> bool {
    tokenizer.vocabulary.id(tokenizer.vocabulary.text(id)) == Some(id)
}

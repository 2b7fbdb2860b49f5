//! A tokenizer from the files of a Hugging Face folder, or of an RDRR one.
//!
//! `tokenizer.json` alone decides how text is split, as for transformers' `PreTrainedTokenizerFast`. A folder without it
//! has a bare vocabulary, and is read as its tokenizer's class would. The other files name the special tokens and hold
//! the templates.

mod class;
mod config;
mod json;
mod merges;
mod rdrr;
mod schema;
mod sentence_piece;
mod steps;
mod templates;
mod tiktoken;
mod word_list;

use std::collections::BTreeMap;

use blueshift_formats::Folder;
use tokenizers::AddedToken;

pub(crate) use self::steps::{normalizer, pre_tokenizer};
use self::{config::Config, rdrr::Files};
use crate::{
    Error, Result, Tokenizer,
    scheme::Scheme,
    tokenizer::{Frame, Markers},
    vocabulary::{Kind, Vocabulary},
};

/// The ways to store a vocabulary.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Json,
    SentencePiece,
    Tiktoken,
    Merges,
    WordList,
}

impl Layout {
    /// The file by which it is known.
    fn file(self) -> &'static str {
        match self {
            Self::Json => json::FILE,
            Self::SentencePiece => sentence_piece::FILE,
            Self::Tiktoken => tiktoken::FILE,
            Self::Merges => merges::VOCABULARY,
            Self::WordList => word_list::FILE,
        }
    }

    /// The first that the folder has. Opening a file may download it, so the later ones are left alone.
    async fn find(folder: &dyn Folder) -> Result<Option<Self>> {
        for layout in [Self::Json, Self::SentencePiece, Self::Tiktoken, Self::Merges, Self::WordList] {
            if exists(folder, layout.file()).await? {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }
}

/// What a vocabulary's own files say.
struct Stored {
    vocabulary: Vocabulary,
    scheme: Scheme,
    added: BTreeMap<u32, AddedToken>,
    /// `None` leaves it to the config.
    frame: Option<Frame>,
}

/// Opens each file that [`Tokenizer::from_folder`] may read, for a host that fetches them all before it reads any.
pub async fn open_files(folder: &dyn Folder) -> Result<()> {
    let folder = &Files::of(folder).await?;
    let more: &[_] = match folder.layout().await? {
        None => return Ok(()),
        Some(Layout::Json) => &[],
        Some(Layout::WordList) => &[config::ADDED_TOKENS],
        Some(Layout::SentencePiece | Layout::Tiktoken) => &[config::ADDED_TOKENS, class::MODEL_CONFIG],
        Some(Layout::Merges) => &[config::ADDED_TOKENS, class::MODEL_CONFIG, merges::MERGES],
    };
    for name in [config::FILE, config::SPECIAL_TOKENS].iter().chain(&templates::FILES).chain(more) {
        exists(folder, name).await?;
    }
    Ok(())
}

impl Tokenizer {
    /// Builds the tokenizer of a folder, or `None` if it has no vocabulary.
    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        let folder = &Files::of(folder).await?;
        let Some(layout) = folder.layout().await? else { return Ok(None) };
        let mut config = Config::read(folder, layout != Layout::Json).await?;
        let has_config = !config.keys.is_empty();
        let Stored { mut vocabulary, scheme, mut added, frame } = match layout {
            Layout::Json => json::read(folder, &mut config).await?,
            Layout::SentencePiece => sentence_piece::read(folder, &mut config).await?,
            Layout::Tiktoken => tiktoken::read(folder, &config).await?,
            Layout::Merges => merges::read(folder, &mut config).await?,
            Layout::WordList => word_list::read(folder, &mut config).await?,
        };
        let damaged = |reason| Error::damaged(layout.file(), reason);

        added.extend(config.added.clone());
        if let Some(manifest) = &folder.manifest {
            let text = |id| added.get(&id).map_or(vocabulary.text(id), |token| &token.content);
            manifest.configure(&mut config, has_config, &text)?;
        }
        for (id, token) in config.special_tokens().filter_map(|token| Some((vocabulary.id(token)?, token))) {
            added.entry(id).or_insert_with(|| AddedToken::from(token, true));
        }
        for (&id, token) in &added {
            let kind = if token.special { Kind::Special } else { Kind::Added };
            vocabulary.insert(id, &token.content, kind).map_err(damaged)?;
        }

        let named = config.named_tokens();
        let id = |name| vocabulary.id(named.get(name)?);
        let if_wanted = |flag, name| Vec::from_iter(id(name).filter(|_| config.flag(flag) == Some(true)));
        let mut markers = Markers {
            added: added.into_iter().collect(),
            frame: frame.unwrap_or_else(|| Frame {
                before: if_wanted("add_bos_token", "bos_token"),
                after: if_wanted("add_eos_token", "eos_token"),
                pair: None,
            }),
            end: ["eos_token", "eot_token", "eom_token"].into_iter().filter_map(id).collect(),
            named,
        };
        let mut templates = templates::read(folder, &config).await?;
        if let Some(manifest) = &folder.manifest {
            manifest.mark(&mut markers, &vocabulary)?;
            if templates.is_empty() {
                templates = manifest.templates(&markers, &vocabulary);
            }
        }
        Self::new(vocabulary, scheme, markers, templates).map(Some).map_err(damaged)
    }
}

async fn exists(folder: &dyn Folder, name: &str) -> Result<bool> {
    let file = folder.open(name).await.map_err(|cause| blueshift_formats::Error::Io { file: name.into(), cause })?;
    Ok(file.is_some())
}

/// A file that the layout calls for.
fn required<T>(content: Option<T>, file: &'static str) -> Result<T> {
    content.ok_or(Error::Missing(file))
}

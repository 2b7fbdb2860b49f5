//! A tokenizer from the files of a Hugging Face folder.
//!
//! `tokenizer.json` alone decides how text is split, as for transformers' `PreTrainedTokenizerFast`. The other files
//! name the special tokens and hold the templates.

mod schema;

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{Folder, read_text};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use crate::{
    Error, Result, Tokenizer,
    bpe::{Bpe, Ranking},
    detokenizer::Spelling,
    tokenizer::{Frame, Splitter},
    vocabulary::{Kind, Vocabulary},
};

const TOKENIZER: &str = "tokenizer.json";
const CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const PROCESSOR_TEMPLATE: &str = "chat_template.json";

/// The files that a folder's tokenizer may read.
pub const FOLDER_FILES: [&str; 6] = [TOKENIZER, CONFIG, SPECIAL_TOKENS, TEMPLATE, TOOL_TEMPLATE, PROCESSOR_TEMPLATE];

impl Tokenizer {
    /// Builds the tokenizer of a folder, or `None` if it has no `tokenizer.json`.
    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        let Some(json) = read_text(folder, TOKENIZER).await? else { return Ok(None) };
        let schema::Tokenizer { model, added_tokens, normalizer, pre_tokenizer, post_processor, decoder } =
            serde_json::from_str(&json).map_err(|error| schema::explain(&json, &error))?;
        model.check_supported()?;
        let config = read_config(folder).await?;
        let named_tokens = named_tokens(&config);

        let mut vocabulary = model.vocab.0;
        let ranking = Ranking::from_merges(&vocabulary, model.merges.iter().map(schema::Merge::pair));
        let bpe = Bpe {
            ranking: ranking.map_err(damaged)?,
            whole_words: model.ignore_merges,
            byte_fallback: model.byte_fallback,
            unknown: model.unk_token.and_then(|token| vocabulary.id(&token)),
            fuse_unknown: model.fuse_unk,
        };

        let mut added: BTreeMap<_, _> = added_tokens.into_iter().map(|token| (token.id, token.into())).collect();
        add_configured_tokens(&mut added, &config, &named_tokens, &vocabulary)?;
        for (&id, token) in &added {
            let kind = if token.special { Kind::Special } else { Kind::Added };
            vocabulary.insert(id, &token.content, kind).map_err(damaged)?;
        }

        let (mut frame, mut spelling) = (Frame::default(), Spelling::default());
        post_processor.map_or(Ok(()), |processor| processor.extend(&mut frame))?;
        decoder.map_or(Ok(()), |decoder| decoder.extend(&mut spelling))?;
        let end_token = |name| vocabulary.id(named_tokens.get(name)?);
        let mut end_tokens: Vec<_> =
            ["eos_token", "eot_token", "eom_token"].into_iter().filter_map(end_token).collect();
        end_tokens.sort_unstable();
        end_tokens.dedup();

        let normalizer = normalizer.map(schema::normalizer).transpose()?;
        Ok(Some(Self {
            splitter: Splitter::new(added.into_iter().collect(), normalizer, pre_tokenizer).map_err(damaged)?,
            bpe,
            vocabulary: Arc::new(vocabulary),
            spelling,
            frame,
            end_tokens,
            named_tokens,
            templates: read_templates(folder, &config).await?,
        }))
    }
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged(TOKENIZER, reason)
}

/// Empty if the file is absent.
async fn read_object(folder: &dyn Folder, name: &'static str) -> Result<Map<String, Value>> {
    let json = read_text(folder, name).await?;
    serde_json::from_str(json.as_deref().unwrap_or("{}")).map_err(|error| Error::damaged(name, error))
}

/// `tokenizer_config.json` merged with `special_tokens_map.json`, which counts only in the older layout that has no
/// `added_tokens_decoder`.
async fn read_config(folder: &dyn Folder) -> Result<Map<String, Value>> {
    let mut config = read_object(folder, CONFIG).await?;
    if !config.contains_key("added_tokens_decoder") {
        config.extend(read_object(folder, SPECIAL_TOKENS).await?);
    }
    Ok(config)
}

/// Template files win over the key in the config, and that over a multimodal processor's file.
async fn read_templates(folder: &dyn Folder, config: &Map<String, Value>) -> Result<BTreeMap<String, String>> {
    let mut templates = BTreeMap::new();
    for (name, file) in [("default", TEMPLATE), ("tool_use", TOOL_TEMPLATE)] {
        templates.extend(read_text(folder, file).await?.map(|source| (name.to_owned(), source)));
    }
    if templates.is_empty() {
        templates = keyed_templates(CONFIG, config)?;
    }
    if templates.is_empty() {
        templates = keyed_templates(PROCESSOR_TEMPLATE, &read_object(folder, PROCESSOR_TEMPLATE).await?)?;
    }
    Ok(templates)
}

fn keyed_templates(file: &'static str, object: &Map<String, Value>) -> Result<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "chat_template is neither a template nor a list of named templates")]
    enum Templates {
        One(String),
        List(Vec<Named>),
        Map(BTreeMap<String, String>),
    }
    let value = object.get("chat_template").unwrap_or(&Value::Null);
    Ok(match Option::deserialize(value).map_err(|error| Error::damaged(file, error))? {
        None => BTreeMap::new(),
        Some(Templates::One(source)) => [("default".to_owned(), source)].into(),
        Some(Templates::List(list)) => list.into_iter().map(|named| (named.name, named.template)).collect(),
        Some(Templates::Map(map)) => map,
    })
}

/// A token in the config is a string, or an object with its flags.
fn content(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// Every `*_token` of the config, and the named ones among its `extra_special_tokens`.
fn named_tokens(config: &Map<String, Value>) -> BTreeMap<String, String> {
    let extra = config.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
    let named = config.iter().filter(|(key, _)| key.ends_with("_token")).chain(extra);
    named.filter_map(|(key, token)| Some((key.clone(), content(token)?.to_owned()))).collect()
}

/// Adds what only the config declares: its own added tokens, and ordinary tokens that it makes special.
fn add_configured_tokens(
    added: &mut BTreeMap<u32, AddedToken>,
    config: &Map<String, Value>,
    named_tokens: &BTreeMap<String, String>,
    vocabulary: &Vocabulary,
) -> Result<()> {
    for (id, token) in config.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flatten() {
        let id = id.parse().map_err(|_| Error::damaged(CONFIG, format!("{id:?} is not a token id")))?;
        let token = schema::AddedToken::deserialize(token).map_err(|error| Error::damaged(CONFIG, error))?;
        added.insert(id, token.into());
    }
    let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| config.get(key)?.as_array());
    let listed = lists.into_iter().flatten().flatten().filter_map(content);
    for token in named_tokens.values().map(String::as_str).chain(listed) {
        if let Some(id) = vocabulary.id(token) {
            added.entry(id).or_insert_with(|| AddedToken::from(token, true));
        }
    }
    Ok(())
}

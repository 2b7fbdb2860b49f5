//! `tokenizer_config.json`, and the older files whose content it has since taken in.

use std::collections::BTreeMap;

use blueshift_formats::{Folder, read_text};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::schema;
use crate::{Error, Result};

pub const FILE: &str = "tokenizer_config.json";
pub const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub const ADDED_TOKENS: &str = "added_tokens.json";

pub struct Config {
    pub keys: Map<String, Value>,
    /// The tokens that it adds to the vocabulary, or redefines.
    pub added: BTreeMap<u32, AddedToken>,
}

impl Config {
    /// The older files count only if there is no `added_tokens_decoder`, and `added_tokens.json` only beside a `bare`
    /// vocabulary: `tokenizer.json` repeats it.
    pub async fn read(folder: &dyn Folder, bare: bool) -> Result<Self> {
        let mut config = Self { keys: read_object(folder, FILE).await?, added: BTreeMap::new() };
        if let Some(listed) = config.keys.get("added_tokens_decoder") {
            for (id, token) in listed.as_object().into_iter().flatten() {
                let id = id.parse().map_err(|_| Error::damaged(FILE, format!("{id:?} is not a token id")))?;
                let token = schema::AddedToken::deserialize(token).map_err(|error| Error::damaged(FILE, error))?;
                config.added.insert(id, token.into());
            }
            return Ok(config);
        }
        config.keys.extend(read_object(folder, SPECIAL_TOKENS).await?);
        if bare {
            for (token, id) in read_object(folder, ADDED_TOKENS).await? {
                let id = u32::deserialize(id).map_err(|error| Error::damaged(ADDED_TOKENS, error))?;
                let special = config.special_tokens().any(|special| special == token);
                config.added.insert(id, AddedToken::from(token, special));
            }
        }
        Ok(config)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.keys.get(key)?.as_bool()
    }

    /// Names the special tokens that the files do not.
    pub fn assume<'a>(&mut self, tokens: impl IntoIterator<Item = (&'a str, &'a str)>) {
        for (name, token) in tokens {
            self.keys.entry(name).or_insert(token.into());
        }
    }

    /// Every `*_token`, and the named ones among `extra_special_tokens`.
    pub fn named_tokens(&self) -> BTreeMap<String, String> {
        self.named().map(|(name, token)| (name.to_owned(), token.to_owned())).collect()
    }

    /// The tokens that it calls special, with a name or without.
    pub fn special_tokens(&self) -> impl Iterator<Item = &str> {
        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| self.keys.get(key)?.as_array());
        self.named().map(|(_, token)| token).chain(lists.into_iter().flatten().flatten().filter_map(content))
    }

    fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        let extra = self.keys.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
        let named = self.keys.iter().filter(|(key, _)| key.ends_with("_token")).chain(extra);
        named.filter_map(|(key, token)| Some((key.as_str(), content(token)?)))
    }
}

/// A token in the config is a string, or an object with its flags.
fn content(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// Empty if the file is absent.
pub async fn read_object(folder: &dyn Folder, name: &'static str) -> Result<Map<String, Value>> {
    let json = read_text(folder, name).await?;
    serde_json::from_str(json.as_deref().unwrap_or("{}")).map_err(|error| Error::damaged(name, error))
}

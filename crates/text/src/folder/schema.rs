//! The layout of `tokenizer.json`.
//!
//! The file reaches 33 MB, nearly all vocabulary and merges, so those are read in one pass with no tree in between.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use crate::{
    bpe::split_merge,
    vocabulary::{Kind, Vocabulary},
};

#[derive(Deserialize)]
pub struct Tokenizer<'a> {
    #[serde(borrow)]
    pub model: Model<'a>,
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    pub normalizer: Option<Value>,
    pub pre_tokenizer: Option<Value>,
    pub post_processor: Option<Value>,
    pub decoder: Option<Value>,
}

/// The fields of BPE, of WordPiece and of Unigram. The oldest files do not say which they have.
#[derive(Deserialize)]
pub struct Model<'a> {
    pub r#type: Option<String>,
    pub vocab: Vocab,
    #[serde(borrow)]
    pub merges: Option<Vec<Merge<'a>>>,
    pub unk_token: Option<String>,
    pub unk_id: Option<u32>,
    #[serde(default)]
    pub fuse_unk: bool,
    #[serde(default)]
    pub byte_fallback: bool,
    #[serde(default)]
    pub ignore_merges: bool,
    pub continuing_subword_prefix: Option<String>,
    pub end_of_word_suffix: Option<String>,
    pub max_input_chars_per_word: Option<u16>,
}

/// A string that is borrowed from the file unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// With the score of each token, if it is a list of those.
pub struct Vocab(pub Vocabulary, pub Vec<f32>);

impl<'de> Deserialize<'de> for Vocab {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vocabulary::default(), Vec::new()))
    }
}

impl<'de> Visitor<'de> for Vocab {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map from tokens to ids, or a list of tokens with their scores")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some((Text(token), score)) = list.next_element()? {
            self.0.insert(self.1.len() as u32, &token, Kind::Learned).map_err(de::Error::custom)?;
            self.1.push(score);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(token), id)) = map.next_entry()? {
            self.0.insert(id, &token, Kind::Learned).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}

/// `"left right"` in older files, `["left", "right"]` in newer ones.
pub struct Merge<'a>(Cow<'a, str>, Option<Cow<'a, str>>);

impl Merge<'_> {
    pub fn pair(&self) -> Result<(&str, &str), String> {
        self.1.as_deref().map_or_else(|| split_merge(&self.0), |right| Ok((&self.0, right)))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Merge<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a pair of tokens")
    }

    fn visit_borrowed_str<E>(self, merge: &'de str) -> Result<Self::Value, E> {
        Ok(Merge(merge.into(), None))
    }

    fn visit_str<E>(self, merge: &str) -> Result<Self::Value, E> {
        Ok(Merge(merge.to_owned().into(), None))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        let (Text(left), Text(right)) = Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair))?;
        Ok(Merge(left, Some(right)))
    }
}

/// Also an entry of the config's `added_tokens_decoder`, where the id is the key and flags may be left out.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: u32,
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: Option<bool>,
    special: bool,
}

impl From<AddedToken> for tokenizers::AddedToken {
    fn from(AddedToken { content, single_word, lstrip, rstrip, normalized, special, .. }: AddedToken) -> Self {
        Self { content, single_word, lstrip, rstrip, normalized: normalized.unwrap_or(!special), special }
    }
}

//! The layout of `tokenizer.json`.
//!
//! The file reaches 33 MB, nearly all vocabulary and merges, so those are read in one pass with no tree in between.

use std::{borrow::Cow, collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use tokenizers::PreTokenizerWrapper;

use super::json::{damaged, unsupported};
use crate::{
    Result,
    bpe::split_merge,
    detokenizer::Spelling,
    tokenizer::Frame,
    vocabulary::{Kind, Vocabulary},
    word_piece::CONTINUES,
};

#[derive(Deserialize)]
pub struct Tokenizer<'a> {
    #[serde(borrow)]
    pub model: Model<'a>,
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    pub normalizer: Option<Value>,
    pub pre_tokenizer: Option<PreTokenizerWrapper>,
    pub post_processor: Option<PostProcessor>,
    pub decoder: Option<Decoder>,
}

/// The fields of BPE and of WordPiece. The oldest files do not say which they have.
#[derive(Deserialize)]
pub struct Model<'a> {
    pub r#type: Option<String>,
    pub vocab: Vocab,
    #[serde(borrow)]
    pub merges: Option<Vec<Merge<'a>>>,
    pub unk_token: Option<String>,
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

pub struct Vocab(pub Vocabulary);

impl<'de> Deserialize<'de> for Vocab {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vocabulary::default()))
    }
}

impl<'de> Visitor<'de> for Vocab {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map from tokens to ids")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some((Text(token), id)) = map.next_entry()? {
            self.0.insert(id, &token, Kind::Learned).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}

/// `"left right"` in older files, `["left", "right"]` in newer ones.
pub struct Merge<'a>(Cow<'a, str>, Option<Cow<'a, str>>);

impl Merge<'_> {
    pub fn pair(&self) -> std::result::Result<(&str, &str), String> {
        self.1.as_deref().map_or_else(|| split_merge(&self.0), |right| Ok((&self.0, right)))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Merge<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a pair of tokens")
    }

    fn visit_borrowed_str<E>(self, merge: &'de str) -> std::result::Result<Self::Value, E> {
        Ok(Merge(merge.into(), None))
    }

    fn visit_str<E>(self, merge: &str) -> std::result::Result<Self::Value, E> {
        Ok(Merge(merge.to_owned().into(), None))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> std::result::Result<Self::Value, A::Error> {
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

#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum PostProcessor {
    Sequence {
        processors: Vec<Self>,
    },
    TemplateProcessing {
        single: Vec<Piece>,
        special_tokens: HashMap<String, SpecialToken>,
    },
    #[serde(alias = "RobertaProcessing")]
    BertProcessing {
        cls: (String, u32),
        sep: (String, u32),
    },
    /// Adjusts offsets only.
    ByteLevel {},
}

#[derive(Deserialize)]
pub enum Piece {
    SpecialToken { id: String },
    Sequence {},
}

#[derive(Deserialize)]
pub struct SpecialToken {
    ids: Vec<u32>,
}

impl PostProcessor {
    /// Puts this step's tokens around those of `frame`.
    pub fn extend(self, frame: &mut Frame) -> Result<()> {
        match self {
            Self::Sequence { processors } => return processors.into_iter().try_for_each(|step| step.extend(frame)),
            Self::TemplateProcessing { single, special_tokens } => {
                let mut ids = Vec::new();
                for piece in single {
                    match piece {
                        Piece::Sequence {} => drop(frame.before.splice(..0, ids.drain(..))),
                        Piece::SpecialToken { id } => {
                            let absent = || damaged(format!("the post-processor does not define {id:?}"));
                            ids.extend(&special_tokens.get(&id).ok_or_else(absent)?.ids);
                        }
                    }
                }
                frame.after.extend(ids);
            }
            Self::BertProcessing { cls, sep } => {
                frame.before.insert(0, cls.1);
                frame.after.push(sep.1);
            }
            Self::ByteLevel {} => {}
        }
        Ok(())
    }
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type")]
pub enum Decoder {
    Sequence { decoders: Vec<Self> },
    ByteLevel {},
    ByteFallback {},
    Fuse {},
    Metaspace { replacement: char, prepend_scheme: Option<String>, add_prefix_space: Option<bool> },
    Replace { pattern: Pattern, content: String },
    Strip { content: char, start: usize, stop: usize },
    WordPiece { prefix: String, cleanup: bool },
}

#[derive(Debug, Deserialize)]
pub enum Pattern {
    String(char),
}

impl Decoder {
    /// Records what this step does to a token's text.
    pub fn extend(self, spelling: &mut Spelling) -> Result<()> {
        match self {
            Self::Sequence { decoders } => return decoders.into_iter().try_for_each(|step| step.extend(spelling)),
            Self::ByteLevel {} => spelling.byte_level = true,
            Self::ByteFallback {} => spelling.byte_tokens = true,
            Self::Fuse {} | Self::Strip { start: 0, stop: 0, .. } => {}
            Self::Metaspace { replacement, prepend_scheme, add_prefix_space } => {
                spelling.space = Some(replacement);
                spelling.leading_space = prepend_scheme.as_deref() != Some("never") && add_prefix_space != Some(false);
            }
            Self::Replace { pattern: Pattern::String(space), content } if content == " " => {
                spelling.space = Some(space)
            }
            Self::Strip { content: ' ', start: 1, stop: 0 } => spelling.leading_space = true,
            Self::WordPiece { prefix, cleanup } if prefix == CONTINUES => {
                (spelling.word_pieces, spelling.tidy, spelling.leading_space) = (true, cleanup, true)
            }
            other => return Err(unsupported(format_args!("the decoder {other:?}"))),
        }
        Ok(())
    }
}

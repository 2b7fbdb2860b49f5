//! A tokenizer from the `tokenizer.*` keys of a GGUF file.

use std::{borrow::Cow, collections::BTreeMap};

use blueshift_formats::gguf::Metadata;
use tokenizers::AddedToken;

use crate::{
    Error, Result, Tokenizer,
    bpe::{Ranking, split_merge},
    character_map,
    export::own,
    rules::{KIMI, RULES, Rule},
    scheme::{Prefix, Scheme},
    tokenizer::{Frame, Markers},
    unigram::Unigram,
    vocabulary::{Kind, Vocabulary},
    word_piece::CONTINUES,
};

/// A template's name for a token, and the file's.
pub(crate) const NAMED_TOKENS: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("sep_token", "seperator"), // Spelt so in the format.
    ("mask_token", "mask"),
];

/// The key of the default template. Another has a dot and its name after this.
pub(crate) const TEMPLATE: &str = "tokenizer.chat_template";

/// Some Gemma files call these normal tokens, which no merge leads to, so every turn would be spelt out in pieces.
const TURN_MARKERS: [&str; 2] = ["<start_of_turn>", "<end_of_turn>"];

/// Phi-3's markers swallow the white space after them, but for these. The file has no place to say so.
const PHI3_KEEPS_SPACE: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];

/// What `tokenizer.ggml.model` names.
#[derive(Clone, Copy)]
enum Model {
    ByteLevel(&'static Rule),
    SentencePiece,
    Unigram,
    WordPiece,
}

impl Tokenizer {
    /// Builds the tokenizer of a GGUF file, or `None` if the file has none.
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let model = match metadata.get("tokenizer.ggml.model")? {
            None | Some("none" | "no_vocab") => return Ok(None),
            Some("gpt2") => Model::ByteLevel(rule(metadata)?),
            Some("llama") => Model::SentencePiece,
            Some("t5") => Model::Unigram,
            Some("bert") => Model::WordPiece,
            Some(other) => {
                return Err(Error::Unsupported(format!(
                    "the GGUF vocabulary is of the kind {other:?}, which is not implemented; \"gpt2\", \"llama\", \"t5\" and \
                     \"bert\" are. Give the prompt as token ids instead"
                )));
            }
        };
        let vocabulary = read_vocabulary(metadata, model)?;
        let mut scheme = match model {
            Model::ByteLevel(rule) => byte_level(metadata, &vocabulary, rule),
            Model::SentencePiece => sentence_piece(metadata, &vocabulary),
            Model::Unigram => unigram(metadata, &vocabulary),
            Model::WordPiece => word_piece(metadata, &vocabulary),
        }?;
        let mut markers = markers(metadata, &vocabulary, model)?;
        own::apply(metadata, &vocabulary, &mut scheme, &mut markers)?;

        let mut templates = BTreeMap::new();
        for (key, _) in metadata.iter() {
            let named = key.strip_prefix(TEMPLATE).and_then(|rest| rest.strip_prefix('.'));
            if let Some(name) = named.or((key == TEMPLATE).then_some("default")) {
                templates.insert(name.to_owned(), metadata.require::<&str>(key)?.to_owned());
            }
        }
        Self::new(vocabulary, scheme, markers, templates).map(Some).map_err(damaged)
    }
}

pub(crate) fn damaged(reason: impl ToString) -> Error {
    Error::damaged("the GGUF vocabulary", reason)
}

fn read_vocabulary(metadata: &Metadata, model: Model) -> Result<Vocabulary> {
    let tokens: Vec<&str> = metadata.require("tokenizer.ggml.tokens")?;
    let types: Vec<i32> = metadata.get("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![1; tokens.len()]);
    if types.len() != tokens.len() {
        return Err(damaged(format!("it has {} tokens and {} types", tokens.len(), types.len())));
    }
    let mut vocabulary = Vocabulary::with_capacity(tokens.len());
    for (id, (text, token_type)) in (0..).zip(tokens.into_iter().zip(types)) {
        let kind =
            if token_type == 1 && TURN_MARKERS.contains(&text) { Kind::Special } else { Kind::of_piece(token_type) };
        let text = if matches!(model, Model::WordPiece) { as_word_piece(text, kind) } else { text.into() };
        vocabulary.insert(id, &text, kind).map_err(damaged)?;
    }
    Ok(vocabulary)
}

/// The converter marks the tokens that start a word, where BERT marks the others. Older ones skip those in brackets.
fn as_word_piece(text: &str, kind: Kind) -> Cow<'_, str> {
    match text.strip_prefix('▁') {
        Some(start) => start.into(),
        None if kind != Kind::Learned || text.starts_with('[') && text.ends_with(']') => text.into(),
        None => [CONTINUES, text].concat().into(),
    }
}

fn markers(metadata: &Metadata, vocabulary: &Vocabulary, model: Model) -> Result<Markers> {
    let id = |name| declared_token(metadata, vocabulary, name);
    let if_wanted = |name, default| {
        let wanted = metadata.get(&format!("tokenizer.ggml.add_{name}_token"))?.unwrap_or(default);
        if wanted { id(name) } else { Ok(None) }
    };
    let (before, after) = match model {
        Model::ByteLevel(rule) => (if_wanted("bos", rule.add_bos)?, if_wanted("eos", false)?),
        Model::SentencePiece => (if_wanted("bos", true)?, if_wanted("eos", false)?),
        Model::Unigram => (if_wanted("bos", false)?, if_wanted("eos", true)?),
        Model::WordPiece => (id("bos")?.or(vocabulary.id("[CLS]")), id("seperator")?.or(vocabulary.id("[SEP]"))),
    };

    let mut added: Vec<_> = vocabulary.added().collect();
    let mut named = BTreeMap::new();
    for (variable, name) in NAMED_TOKENS {
        if let Some(id) = id(name)? {
            named.insert(variable.to_owned(), vocabulary.text(id).to_owned());
            added.push(id);
        }
    }
    let is_phi3 = matches!(model, Model::SentencePiece) && metadata.get("general.architecture")? == Some("phi3");
    let token = |text| AddedToken::from(text, true).rstrip(is_phi3 && !PHI3_KEEPS_SPACE.contains(&text));
    Ok(Markers {
        added: added.into_iter().map(|id| (id, token(vocabulary.text(id)))).collect(),
        frame: Frame { before: Vec::from_iter(before), after: Vec::from_iter(after), pair: None },
        end: [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten().collect(),
        named,
    })
}

fn declared_token(metadata: &Metadata, vocabulary: &Vocabulary, name: &str) -> Result<Option<u32>> {
    // Some writers store -1 or its unsigned twin for "none".
    let id = metadata.get::<i64>(&format!("tokenizer.ggml.{name}_token_id"))?.and_then(|id| u32::try_from(id).ok());
    match id.filter(|&id| id != u32::MAX) {
        Some(id) if id as usize >= vocabulary.len() && name != "padding" => {
            Err(damaged(format!("its {name} token is {id}, and it has {} tokens", vocabulary.len())))
        }
        id => Ok(id),
    }
}

fn rule(metadata: &Metadata) -> Result<&'static Rule> {
    let name: Option<&str> = metadata.get("tokenizer.ggml.pre")?;
    RULES.iter().find(|rule| name.is_some_and(|name| rule.names.contains(&name))).ok_or_else(|| {
        let problem =
            name.map_or("names no splitting rule".into(), |name| format!("has the unknown splitting rule {name:?}"));
        Error::Unsupported(format!(
            "the GGUF vocabulary {problem} (tokenizer.ggml.pre); the known rules are {}. Use a newer conversion of the \
             model, or its Hugging Face folder",
            RULES.map(|rule| rule.names.join(", ")).join(", ")
        ))
    })
}

fn byte_level(metadata: &Metadata, vocabulary: &Vocabulary, rule: &Rule) -> Result<Scheme> {
    // Kimi's is a tiktoken vocabulary. Such merges as its file has are the converter's reconstruction.
    let ranking = if rule.names == KIMI.names { Ranking::Ids } else { listed_merges(metadata, vocabulary)? };
    Ok(Scheme::byte_level(rule, ranking))
}

fn listed_merges(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Ranking> {
    let merges: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
    Ranking::from_merges(vocabulary, merges.into_iter().map(split_merge)).map_err(damaged)
}

fn scores(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Vec<f32>> {
    let scores: Vec<f32> = metadata.require("tokenizer.ggml.scores")?;
    if scores.len() < vocabulary.len() {
        return Err(damaged(format!("it has {} tokens and {} scores", vocabulary.len(), scores.len())));
    }
    Ok(scores)
}

/// A converter that has only `tokenizer.json` gives every token the same score, which says nothing of the order.
fn sentence_piece_ranking(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Ranking> {
    let scores = scores(metadata, vocabulary)?;
    let ids = 0..vocabulary.len() as u32;
    let mut learned = ids.clone().filter(|&id| vocabulary.kind(id) == Kind::Learned).map(|id| scores[id as usize]);
    if learned.next().is_some_and(|first| learned.any(|score| score != first)) {
        return Ok(Ranking::Scores(scores));
    }
    if metadata.value("tokenizer.ggml.merges").is_some() {
        return listed_merges(metadata, vocabulary);
    }
    // SentencePiece numbers its tokens as it learns them. Llama's vocabulary joins runs of spaces last.
    let score = |id| if vocabulary.text(id).chars().all(|c| c == '▁') { f32::MIN } else { -(id as f32) };
    Ok(Ranking::Scores(ids.map(score).collect()))
}

fn sentence_piece(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Scheme> {
    let ranking = sentence_piece_ranking(metadata, vocabulary)?;
    let leading_space = metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true);
    let unknown = declared_token(metadata, vocabulary, "unknown")?.or(vocabulary.id("<unk>"));
    Ok(Scheme::sentence_piece(ranking, if leading_space { Prefix::Always } else { Prefix::Never }, unknown))
}

fn unigram(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Scheme> {
    let mut scores = scores(metadata, vocabulary)?;
    // What pads the vocabulary scores far below any token, and must not set the price of an unknown character.
    (0..).zip(&mut scores).filter(|(id, _)| vocabulary.kind(*id) == Kind::Unused).for_each(|(_, score)| *score = 0.0);
    let map = metadata.get::<Vec<u8>>("tokenizer.ggml.precompiled_charsmap")?.filter(|map| !map.is_empty());
    let normalizer =
        map.map(|map| character_map::normalizer(&map).ok_or_else(|| damaged("its precompiled_charsmap is not one")));
    Ok(Scheme::unigram(
        Unigram::new(scores, declared_token(metadata, vocabulary, "unknown")?.or(vocabulary.id("<unk>"))),
        normalizer.transpose()?,
        metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(false),
        metadata.get("tokenizer.ggml.remove_extra_whitespaces")?.unwrap_or(false),
    ))
}

fn word_piece(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Scheme> {
    let unknown = declared_token(metadata, vocabulary, "unknown")?.or(vocabulary.id("[UNK]"));
    Ok(Scheme::word_piece(
        unknown.ok_or_else(|| damaged("it has no token for unknown words"))?,
        metadata.get("tokenizer.ggml.normalizer.lowercase")?.unwrap_or(true),
        metadata.get("tokenizer.ggml.normalizer.strip_accents")?,
        true,
    ))
}

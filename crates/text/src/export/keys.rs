//! A tokenizer as the `tokenizer.*` keys of a GGUF file.

use base64::prelude::{BASE64_STANDARD, Engine};
use blueshift_formats::gguf::{Metadata, Value};
use serde_json::json;

use super::{is_listed, merges, own, splitting::Splitting};
use crate::{
    Error, Result, Tokenizer,
    bpe::Ranking,
    detokenizer::byte_token,
    gguf::{NAMED_TOKENS, TEMPLATE},
    scheme::Model,
    vocabulary::Kind,
    word_piece::CONTINUES,
};

/// The keys under `tokenizer.ggml`.
struct Keys(Metadata);

impl Keys {
    fn set(&mut self, key: &str, value: Value) {
        self.0.insert(format!("tokenizer.ggml.{key}"), value);
    }
}

/// A file has a token for each of the embedding's `rows`, and no more.
pub(super) fn write(tokenizer: &Tokenizer, rows: usize) -> Result<Metadata> {
    let vocabulary = &*tokenizer.vocabulary;
    let rows = u32::try_from(rows).unwrap_or(u32::MAX);
    if let Some(id) = (rows..vocabulary.len() as u32).find(|&id| vocabulary.kind(id) == Kind::Learned) {
        return Err(Error::Unsupported(format!(
            "the tokenizer has a learned token with the id {id}, and the embedding only {rows} rows, which GGUF cannot \
             say. Give the model its own tokenizer, or convert it to RDRR"
        )));
    }
    let (splitting, mut keys) = (Splitting::of(tokenizer)?, Keys(Metadata::default()));
    tokens(&mut keys, tokenizer, &splitting, rows);
    model(&mut keys, tokenizer, &splitting, rows);
    markers(&mut keys, tokenizer, rows);

    let Keys(mut metadata) = keys;
    let mut names = Vec::new();
    for (name, source) in &tokenizer.templates {
        let is_default = name == "default";
        metadata.insert(if is_default { TEMPLATE.into() } else { format!("{TEMPLATE}.{name}") }, source.as_str());
        names.extend((!is_default).then_some(name.as_str()));
    }
    if !names.is_empty() {
        metadata.insert("tokenizer.chat_templates", names);
    }
    own::write(tokenizer, rows, &mut metadata).map(|()| metadata)
}

fn tokens(keys: &mut Keys, tokenizer: &Tokenizer, splitting: &Splitting, rows: u32) {
    let is_sentence_piece = matches!(splitting, Splitting::SentencePiece { .. } | Splitting::Unigram { .. });
    let unknown = tokenizer.model.unknown().filter(|_| is_sentence_piece);
    let token = |id: u32| -> (String, i32) {
        let (text, kind) = (tokenizer.vocabulary.text(id), tokenizer.vocabulary.kind(id));
        match kind {
            _ if kind == Kind::Unused || !is_listed(tokenizer, id) => (format!("[PAD{id}]"), 5),
            Kind::Learned if matches!(splitting, Splitting::WordPiece { .. }) => {
                (text.strip_prefix(CONTINUES).map_or_else(|| format!("▁{text}"), String::from), 1)
            }
            Kind::Special => (text.into(), if unknown == Some(id) { 2 } else { 3 }),
            _ if is_sentence_piece && byte_token(text).is_some() => (text.into(), 6),
            // llama.cpp prints a user-defined token as it is written, so one with spaces must pass for a normal one.
            Kind::Added if !(is_sentence_piece && text.contains('▁')) => (text.into(), 4),
            _ => (text.into(), 1),
        }
    };
    let (texts, types) = (0..rows).map(token).map(|(text, kind)| (Value::String(text), Value::from(kind))).unzip();
    keys.set("tokens", Value::Array(texts));
    keys.set("token_type", Value::Array(types));
}

fn model(keys: &mut Keys, tokenizer: &Tokenizer, splitting: &Splitting, rows: u32) {
    let vocabulary = &*tokenizer.vocabulary;
    let pairs = |ranking: &Ranking| {
        let mut pairs = merges::pairs(ranking, vocabulary);
        let is_within = |text: &str| vocabulary.id(text).is_some_and(|id| id < rows);
        pairs.retain(|&(left, right)| {
            left.max(right) < rows && is_within(&[left, right].map(|id| vocabulary.text(id)).concat())
        });
        pairs
    };
    match *splitting {
        Splitting::ByteLevel(rule) => {
            let pairs = if let Model::Bpe(bpe) = &tokenizer.model { pairs(&bpe.ranking) } else { Vec::new() };
            let merge = |(left, right)| Value::String([vocabulary.text(left), " ", vocabulary.text(right)].concat());
            keys.set("model", "gpt2".into());
            keys.set("pre", rule.names[0].into());
            keys.set("merges", Value::Array(pairs.into_iter().map(merge).collect()));
        }
        Splitting::SentencePiece { space_prefix } | Splitting::Unigram { space_prefix, .. } => {
            let mut scores = match &tokenizer.model {
                Model::Bpe(bpe) => merges::scores(&bpe.ranking, vocabulary),
                Model::Unigram(unigram) => unigram.scores.clone(),
                Model::WordPiece(_) => Vec::new(),
            };
            scores.resize(rows as usize, -1e9);
            keys.set("model", "llama".into());
            keys.set("pre", "default".into());
            keys.set("scores", scores.into());
            keys.set("add_space_prefix", space_prefix.into());
            if let Splitting::Unigram { trims, .. } = *splitting {
                keys.set("model", "t5".into());
                keys.set("remove_extra_whitespaces", trims.into());
                if let Some(map) = character_map(&json!(tokenizer.normalizer)) {
                    keys.set("precompiled_charsmap", map.into());
                }
            }
            if let Model::Bpe(bpe) = &tokenizer.model
                && matches!(bpe.ranking, Ranking::Merges(_))
            {
                let ids = pairs(&bpe.ranking).into_iter().flat_map(|(left, right)| [left, right]);
                keys.0.insert(own::MERGES, ids.collect::<Vec<_>>());
            }
        }
        Splitting::WordPiece { lowercase, strip_accents } => {
            keys.set("model", "bert".into());
            keys.set("normalizer.lowercase", lowercase.into());
            keys.set("normalizer.strip_accents", strip_accents.into());
        }
    }
}

/// That of the first step that has one.
fn character_map(step: &serde_json::Value) -> Option<Vec<u8>> {
    let own = step["precompiled_charsmap"].as_str().and_then(|map| BASE64_STANDARD.decode(map).ok());
    own.or_else(|| step["normalizers"].as_array()?.iter().find_map(character_map))
}

fn markers(keys: &mut Keys, tokenizer: &Tokenizer, rows: u32) {
    let named = |variable: &str| tokenizer.vocabulary.id(tokenizer.named_tokens.get(variable)?);
    let mut declare = |name: &str, id: Option<u32>| {
        if let Some(id) = id.filter(|&id| id < rows) {
            keys.set(&format!("{name}_token_id"), id.into());
        }
    };
    declare("unknown", tokenizer.model.unknown());
    for (variable, name) in NAMED_TOKENS.into_iter().chain([("eot_token", "eot"), ("eom_token", "eom")]) {
        declare(name, named(variable));
    }
    let (first, last) = (tokenizer.frame.before.first().copied(), tokenizer.frame.after.last().copied());
    declare("bos", first);
    keys.set("add_bos_token", first.is_some().into());
    keys.set("add_eos_token", (last.is_some() && last == named("eos_token")).into());
}

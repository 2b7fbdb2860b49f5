//! Our own GGUF keys, for what a tokenizer does that the format has no key for. Other engines ignore them.

use blueshift_formats::gguf::Metadata;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokenizers::AddedToken;

use super::{added, merges};
use crate::{
    Error, Pair, Result, Tokenizer,
    bpe::Ranking,
    folder::{normalizer, pre_tokenizer},
    gguf::damaged,
    scheme::{Model, Scheme},
    tokenizer::Markers,
    unigram::Unigram,
    vocabulary::Vocabulary,
};

/// A JSON object with those of the [`settings`] that differ from what the usual keys imply.
const SETTINGS: &str = "blueshift.tokenizer.settings";
/// The merges of a SentencePiece vocabulary, which its scores only approach: two ids for each.
pub(super) const MERGES: &str = "blueshift.tokenizer.merges";

/// Adds what the usual keys, which `metadata` has, do not say of `tokenizer`.
pub(super) fn write(tokenizer: &Tokenizer, rows: u32, metadata: &mut Metadata) -> Result<()> {
    let implied = Tokenizer::from_gguf(metadata)?.map(|implied| settings(&implied, rows)).unwrap_or_default();
    let mut own = settings(tokenizer, rows);
    own.retain(|name, value| implied.get(name) != Some(value));
    if !own.is_empty() {
        metadata.insert(SETTINGS, Value::Object(own).to_string().as_str());
    }
    Ok(())
}

/// Everything but the vocabulary, the order of joins and the templates. No id is beyond `rows`.
fn settings(tokenizer: &Tokenizer, rows: u32) -> Map<String, Value> {
    let Tokenizer { frame, spelling, .. } = tokenizer;
    let bits = |flags: &[bool]| flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u32::from(flag));
    let added = added(tokenizer).filter(|&(id, _)| id < rows);
    let added = added.flat_map(|(id, it)| [id, bits(&[it.single_word, it.lstrip, it.rstrip, it.normalized])]);
    let ids = |ids: &[u32]| Value::from_iter(ids.iter().copied().filter(|&id| id < rows));
    let mut all = vec![
        ("normalizer", json!(tokenizer.normalizer)),
        ("pre_tokenizers", json!(tokenizer.pre_tokenizers)),
        ("added", added.collect()),
        ("before", ids(&frame.before)),
        ("after", ids(&frame.after)),
        ("end", ids(&tokenizer.end_tokens)),
        ("named", json!(tokenizer.named_tokens)),
        ("leading_space", spelling.leading_space.into()),
        ("tidy", spelling.tidy.into()),
        ("unknown", tokenizer.model.unknown().into()),
    ];
    // Only a text with a token after it can be told from the next.
    if !frame.after.is_empty() {
        let Pair { between, is_typed } = tokenizer.pair();
        all.push(("pair", Value::Array(vec![ids(&between), is_typed.into()])));
    }
    match &tokenizer.model {
        Model::Bpe(bpe) => all.extend([
            ("whole_words", bpe.whole_words.into()),
            ("byte_fallback", bpe.byte_fallback.into()),
            ("fuse_unknown", bpe.fuse_unknown.into()),
        ]),
        Model::Unigram(_) => {}
        Model::WordPiece(word_piece) => all.push(("max_chars", word_piece.max_chars.into())),
    }
    all.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Changes what the usual keys gave as ours say.
pub fn apply(metadata: &Metadata, vocabulary: &Vocabulary, scheme: &mut Scheme, markers: &mut Markers) -> Result<()> {
    if let (Some(ids), Model::Bpe(bpe)) = (metadata.get::<Vec<u32>>(MERGES)?, &mut scheme.model) {
        let pairs = ids.as_chunks().0.iter().map(|&[left, right]| Ok((vocabulary.text(left), vocabulary.text(right))));
        bpe.ranking = Ranking::from_merges(vocabulary, pairs).map_err(damaged)?;
    }
    let own: Map<String, Value> = serde_json::from_str(metadata.get(SETTINGS)?.unwrap_or("{}")).map_err(damaged)?;
    for (name, value) in own {
        match (name.as_str(), &mut scheme.model) {
            ("normalizer", _) if value.is_null() => scheme.normalizers.clear(),
            ("normalizer", _) => scheme.normalizers = vec![normalizer(&value)?],
            ("pre_tokenizers", _) => {
                scheme.pre_tokenizers = parse::<Vec<Value>>(value)?.iter().map(pre_tokenizer).collect::<Result<_>>()?
            }
            ("added", _) => {
                let token = |&[id, bits]: &[u32; 2]| {
                    let [single_word, lstrip, rstrip, normalized] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
                    let content = vocabulary.text(id).into();
                    (id, AddedToken { content, single_word, lstrip, rstrip, normalized, special: true })
                };
                markers.added = parse::<Vec<u32>>(value)?.as_chunks().0.iter().map(token).collect();
            }
            ("before", _) => markers.frame.before = parse(value)?,
            ("after", _) => markers.frame.after = parse(value)?,
            ("pair", _) => {
                markers.frame.pair = Some(Pair { between: parse(value[0].clone())?, is_typed: value[1] == true })
            }
            ("end", _) => markers.end = parse::<Vec<u32>>(value)?.into_iter().collect(),
            ("named", _) => markers.named = parse(value)?,
            ("leading_space", _) => scheme.spelling.leading_space = parse(value)?,
            ("tidy", _) => scheme.spelling.tidy = parse(value)?,
            ("unknown", Model::Bpe(bpe)) => bpe.unknown = parse(value)?,
            ("unknown", Model::Unigram(unigram)) => unigram.unknown = parse(value)?,
            ("unknown", Model::WordPiece(word_piece)) => word_piece.unknown = parse(value)?,
            ("whole_words", Model::Bpe(bpe)) => bpe.whole_words = parse(value)?,
            ("byte_fallback", Model::Bpe(bpe)) => bpe.byte_fallback = parse(value)?,
            ("fuse_unknown", Model::Bpe(bpe)) => bpe.fuse_unknown = parse(value)?,
            ("unigram", Model::Bpe(bpe)) => {
                scheme.model = Model::Unigram(Unigram::new(merges::scores(&bpe.ranking, vocabulary), bpe.unknown));
            }
            ("max_chars", Model::WordPiece(word_piece)) => word_piece.max_chars = parse::<u16>(value)?.into(),
            _ => {
                let name: String = name.chars().take(100).collect();
                return Err(Error::Unsupported(format!("{SETTINGS} has {name:?}, which needs a newer Blueshift")));
            }
        }
    }
    Ok(())
}

fn parse<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|_| damaged(format!("{SETTINGS} has a value of the wrong type")))
}

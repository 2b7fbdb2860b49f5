//! A vocabulary in `tokenizer.json`, which spells out every step.

use std::fmt;

use blueshift_formats::{Folder, read_text};
use serde::Deserialize;

use super::{Stored, config::Config, rdrr::bundled, required, schema, steps};
use crate::{
    Error, Result,
    bpe::{Bpe, Ranking},
    detokenizer::Spelling,
    scheme::{Model, Scheme},
    tokenizer::Frame,
    unigram::Unigram,
    word_piece::{CONTINUES, WordPiece},
};

pub const FILE: &str = "tokenizer.json";

pub async fn read(folder: &dyn Folder, config: &mut Config) -> Result<Stored> {
    let json = required(read_text(folder, FILE).await?, FILE)?;
    let file: schema::Tokenizer = match serde_json::from_str(&json) {
        Ok(file) => file,
        Err(error) => return bundled::read(&json, config)?.ok_or_else(|| explain(&json, &error)),
    };
    let (mut frame, mut spelling) = (Frame::default(), Spelling::default());
    file.post_processor.map_or(Ok(()), |step| steps::post_processor(&step, &mut frame))?;
    file.decoder.map_or(Ok(()), |step| steps::decoder(&step, &mut spelling))?;
    Ok(Stored {
        scheme: Scheme {
            normalizers: Vec::from_iter(file.normalizer.as_ref().map(steps::normalizer).transpose()?),
            pre_tokenizers: Vec::from_iter(file.pre_tokenizer.as_ref().map(steps::pre_tokenizer).transpose()?),
            model: model(&file.model)?,
            spelling,
        },
        vocabulary: file.model.vocab.0,
        added: file.added_tokens.into_iter().map(|token| (token.id, token.into())).collect(),
        frame: Some(frame),
    })
}

pub fn damaged(reason: impl ToString) -> Error {
    Error::damaged(FILE, reason)
}

pub fn unsupported(what: impl fmt::Display) -> Error {
    Error::Unsupported(format!(
        "{FILE} uses {what}, which is not implemented; byte-level BPE, SentencePiece BPE, Unigram and WordPiece are. \
         Give the prompt as token ids instead"
    ))
}

/// The error for a file that did not parse: another kind of model has another layout, and is not damaged.
fn explain(json: &str, error: &serde_json::Error) -> Error {
    #[derive(Deserialize)]
    struct Outline {
        model: Tagged,
    }
    #[derive(Deserialize)]
    struct Tagged {
        r#type: String,
    }
    match serde_json::from_str(json) {
        Ok(Outline { model }) if !matches!(&*model.r#type, "BPE" | "Unigram" | "WordPiece") => {
            unsupported(format_args!("a {} model", model.r#type))
        }
        _ => damaged(error),
    }
}

fn model(model: &schema::Model) -> Result<Model> {
    let schema::Vocab(vocabulary, scores) = &model.vocab;
    let unknown = model.unk_token.as_ref().and_then(|token| vocabulary.id(token));
    let implied = match (&model.merges, &scores[..]) {
        (Some(_), _) => "BPE",
        (None, []) => "WordPiece",
        (None, _) => "Unigram",
    };
    let kind = model.r#type.as_deref().unwrap_or(implied);
    let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
    match (kind, affixes.map(|affix| affix.as_deref().unwrap_or_default())) {
        ("BPE", ["", ""]) => {
            let merges = model.merges.as_ref().ok_or_else(|| damaged("it has no merges"))?;
            Ok(Model::Bpe(Bpe {
                ranking: Ranking::from_merges(vocabulary, merges.iter().map(schema::Merge::pair)).map_err(damaged)?,
                whole_words: model.ignore_merges,
                byte_fallback: model.byte_fallback,
                unknown,
                fuse_unknown: model.fuse_unk,
            }))
        }
        ("WordPiece", [CONTINUES, ""]) => Ok(Model::WordPiece(WordPiece {
            unknown: unknown.ok_or_else(|| damaged("it has no token for unknown words"))?,
            max_chars: model.max_input_chars_per_word.map_or(WordPiece::MAX_CHARS, usize::from),
        })),
        ("Unigram", _) if scores.is_empty() => Err(damaged("it has no scores")),
        ("Unigram", _) => Ok(Model::Unigram(Unigram::new(scores.clone(), model.unk_id))),
        ("BPE" | "WordPiece", affixes) => {
            Err(unsupported(format!("{kind} with the word marker {:?}", affixes.concat())))
        }
        _ => Err(unsupported(format_args!("a {kind} model"))),
    }
}

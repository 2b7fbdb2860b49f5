//! A SentencePiece vocabulary in `tokenizer.model`.
//!
//! Llama's and Gemma's classes take only the pieces from the file. Any other follows the file's own settings.

use std::cmp::Reverse;

use blueshift_formats::{Folder, read_bytes};
use prost::Message;
use tokenizers::{
    AddedToken,
    normalizers::{Replace, replace::ReplacePattern},
};

use super::{Stored, class, config::Config, required};
use crate::{
    Error, Result,
    bpe::Ranking,
    scheme::{Model, Prefix, Scheme, isolate},
    vocabulary::{Kind, Vocabulary},
};

pub const FILE: &str = "tokenizer.model";

/// Gemma 3's has 4.7 MB.
const MAX_BYTES: u64 = 32 << 20;

/// The fields of SentencePiece's `ModelProto` that bear on encoding.
#[derive(Message)]
struct Proto {
    #[prost(message, repeated, tag = 1)]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = 2)]
    trainer: Option<Trainer>,
    #[prost(message, required, tag = 3)]
    normalizer: Normalizer,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = 1)]
    text: String,
    #[prost(float, tag = 2)]
    score: f32,
    #[prost(int32, required, tag = 3, default = 1)]
    piece_type: i32,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, required, tag = 3, default = 1)]
    model_type: i32,
    #[prost(bool, tag = 24)]
    space_as_suffix: bool,
    #[prost(int32, required, tag = 40, default = 0)]
    unk_id: i32,
    #[prost(int32, required, tag = 41, default = 1)]
    bos_id: i32,
    #[prost(int32, required, tag = 42, default = 2)]
    eos_id: i32,
}

#[derive(Message)]
struct Normalizer {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes = "vec", tag = 2)]
    character_map: Vec<u8>,
    #[prost(bool, required, tag = 3, default = true)]
    add_dummy_prefix: bool,
    #[prost(bool, required, tag = 4, default = true)]
    remove_extra_whitespaces: bool,
}

pub async fn read(folder: &dyn Folder, config: &mut Config) -> Result<Stored> {
    let bytes = required(read_bytes(folder, FILE, MAX_BYTES).await?, FILE)?;
    let proto = Proto::decode(&bytes[..]).map_err(|_| damaged("it is not a SentencePiece model"))?;
    // The settings come after the pieces, so a file that ends between two pieces lacks them.
    let trainer = proto.trainer.as_ref().ok_or_else(|| damaged("it ends before its settings"))?;
    check_supported(trainer)?;
    let mut vocabulary = Vocabulary::with_capacity(proto.pieces.len());
    for (id, piece) in (0..).zip(&proto.pieces) {
        vocabulary.insert(id, &piece.text, Kind::of_piece(piece.piece_type)).map_err(damaged)?;
    }

    let unknown = u32::try_from(trainer.unk_id).ok().filter(|&id| vocabulary.kind(id) != Kind::Unused);
    let prefix = match class::of(folder, config).await?.as_deref() {
        Some("LlamaTokenizer") => {
            config.assume([("unk_token", "<unk>"), ("bos_token", "<s>"), ("eos_token", "</s>")]);
            match (config.flag("add_prefix_space"), config.flag("legacy")) {
                (Some(false), _) => Prefix::Never,
                (_, Some(true)) => Prefix::WhereMissing,
                _ => Prefix::AtStart,
            }
        }
        Some("GemmaTokenizer") => {
            config.assume([("unk_token", "<unk>"), ("bos_token", "<bos>"), ("eos_token", "<eos>")]);
            config.assume([("pad_token", "<pad>"), ("mask_token", "<mask>")]);
            Prefix::Never
        }
        _ => {
            let ids = [("unk_token", trainer.unk_id), ("bos_token", trainer.bos_id), ("eos_token", trainer.eos_id)];
            let piece = |id| proto.pieces.get(usize::try_from(id).ok()?);
            config.assume(ids.into_iter().filter_map(|(name, id)| Some((name, piece(id)?.text.as_str()))));
            let scheme = own_scheme(&proto, config, unknown)?;
            return Ok(stored(vocabulary, scheme, &[Kind::Special]));
        }
    };
    Ok(stored(vocabulary, Scheme::sentence_piece(Ranking::Ids, prefix, unknown), &[Kind::Special, Kind::Added]))
}

/// Tokens of the kinds in `cut_out` are matched in the text as it is given.
fn stored(vocabulary: Vocabulary, scheme: Scheme, cut_out: &[Kind]) -> Stored {
    let token = |id| AddedToken::from(vocabulary.text(id), vocabulary.kind(id) == Kind::Special).normalized(false);
    let ids = vocabulary.added().filter(|&id| cut_out.contains(&vocabulary.kind(id)));
    Stored { added: ids.map(|id| (id, token(id))).collect(), vocabulary, scheme, frame: None }
}

/// The steps that the file's settings call for.
fn own_scheme(Proto { pieces, normalizer, .. }: &Proto, config: &mut Config, unknown: Option<u32>) -> Result<Scheme> {
    if !normalizer.character_map.is_empty() {
        return Err(unsupported(&format!("the normalisation {:?}", normalizer.name)));
    }
    let prefix = match (normalizer.add_dummy_prefix, config.flag("legacy")) {
        (false, _) => Prefix::Never,
        (true, Some(false)) => Prefix::AtStart,
        (true, _) => Prefix::Always,
    };
    if normalizer.add_dummy_prefix {
        // Normalised, they would get the prefix too, and match only after a space.
        config.added.values_mut().for_each(|token| token.normalized = false);
    }
    let ranking = Ranking::Scores(pieces.iter().map(|piece| piece.score).collect());
    let mut scheme = Scheme::sentence_piece(ranking, prefix, unknown);
    if normalizer.remove_extra_whitespaces {
        let replace = |(pattern, with): (&str, _)| Replace::new(ReplacePattern::Regex(pattern.into()), with);
        let steps = [(r"\A +| +\z", ""), (" {2,}", " ")].map(|step| replace(step).expect("a valid pattern").into());
        scheme.normalizers.splice(..0, steps);
    }

    // User-defined pieces stay whole, but no prefix follows them as it does an added token.
    let mut whole: Vec<_> = pieces.iter().filter(|piece| Kind::of_piece(piece.piece_type) == Kind::Added).collect();
    if let (false, Model::Bpe(bpe)) = (whole.is_empty(), &mut scheme.model) {
        whole.sort_by_key(|piece| Reverse(piece.text.len()));
        let escaped = |piece: &Piece| piece.text.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))).collect();
        let choices: Vec<String> = whole.into_iter().map(escaped).collect();
        scheme.pre_tokenizers.push(isolate(&choices.join("|")).map_err(damaged)?);
        bpe.whole_words = true;
    }
    Ok(scheme)
}

fn check_supported(trainer: &Trainer) -> Result<()> {
    Err(unsupported(match trainer.model_type {
        2 if !trainer.space_as_suffix => return Ok(()),
        2 => "spaces at the ends of pieces",
        1 => "a Unigram model",
        _ => "a model of words or characters",
    }))
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged(FILE, reason)
}

fn unsupported(what: &str) -> Error {
    Error::Unsupported(format!(
        "{FILE} uses {what}, which is not implemented; BPE with no normalisation, as in Llama and Gemma, is. \
         Give the prompt as token ids instead"
    ))
}

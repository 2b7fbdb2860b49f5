//! Finds the way of splitting text that GGUF has a name for and that a tokenizer follows.
//!
//! Files spell one rule in many ways, so it is known by what it does to a text.

use tokenizers::{
    NormalizedString, Normalizer, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizedString,
    PreTokenizerWrapper,
};

use crate::{
    Error, Result, Tokenizer,
    bpe::Ranking,
    rules::{RULES, Rule},
    scheme::{Model, Scheme},
    words::{Bounded, split},
};

/// It tells all the rules apart, and composing leaves it as it is.
const PROBE: &str = " I'VE said she's McCoy'd 12345678 a1b2 x=-1.50%,/\n\n/ok?!\r\n\r\n\t  indented  \n \n(élan) naïve \
    q\u{301}x नमस्ते ٣٤٥٦ Ⅷ½ 漢字かなカナabc한국어，“ｆｕｌｌ” Привет 🌌🌌 _snake_case #tag end   ";

/// The kinds of vocabulary in GGUF.
pub(super) enum Splitting {
    ByteLevel(&'static Rule),
    SentencePiece { space_prefix: bool },
    Unigram { space_prefix: bool, trims: bool },
    WordPiece { lowercase: bool, strip_accents: bool },
}

impl Splitting {
    pub fn of(tokenizer: &Tokenizer) -> Result<Self> {
        let split = |text: &str| words(tokenizer.normalizer.as_ref(), &tokenizer.pre_tokenizers, text);
        let whole_words = match &tokenizer.model {
            Model::WordPiece(_) => {
                return Ok(Self::WordPiece { lowercase: split("A")? == ["a"], strip_accents: split("é")? == ["e"] });
            }
            Model::Bpe(bpe) => bpe.whole_words,
            Model::Unigram(_) => {
                let (space_prefix, trims) = (split("a")?.concat().starts_with('▁'), split("a  b")? == split("a b")?);
                return Ok(Self::Unigram { space_prefix, trims });
            }
        };
        if let Some(prefix @ ("" | "▁")) = split("Éa Ｂ")?.concat().strip_suffix("Éa▁Ｂ") {
            return Ok(Self::SentencePiece { space_prefix: !prefix.is_empty() });
        }

        let (probed, composes) = (split(PROBE)?, split("e\u{301}")? == split("é")?);
        // Some rules differ only in these two, and the closest is tried first.
        let distance = |rule: &Rule| u8::from(rule.compose != composes) + u8::from(rule.whole_words != whole_words);
        let mut rules = (0..=2).flat_map(|wanted| RULES.iter().filter(move |rule| distance(rule) == wanted));
        let splits_alike = |rule: &&Rule| {
            let steps = Scheme::byte_level(rule, Ranking::Ids).pre_tokenizers;
            words(None, &steps, PROBE).is_ok_and(|words| words == probed)
        };
        rules.find(splits_alike).map(Self::ByteLevel).ok_or_else(|| {
            Error::Unsupported(format!(
                "GGUF has no name (tokenizer.ggml.pre) for the way this tokenizer's normalizer and pre_tokenizer split \
                 text; it has SentencePiece's, and the rules {}. Convert the model to RDRR",
                RULES.map(|rule| rule.names[0]).join(", ")
            ))
        })
    }
}

fn words(normalizer: Option<&NormalizerWrapper>, steps: &[PreTokenizerWrapper], text: &str) -> Result<Vec<String>> {
    let mut normalized = NormalizedString::from(text);
    _ = Bounded::run(normalizer, |steps| steps.normalize(&mut normalized))?;
    let mut words = PreTokenizedString::from(normalized);
    split(&mut words, steps, text.len())?;
    let splits = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
    Ok(splits.into_iter().map(|(word, ..)| word.into()).collect())
}

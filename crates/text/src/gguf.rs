//! A tokenizer from the `tokenizer.*` keys of a GGUF file.
//!
//! The file only names its splitting rule. Each rule here is the one in the `tokenizer.json` of the models that use
//! that name, so that a model tokenizes alike in both formats.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::gguf::Metadata;
use tokenizers::{
    AddedToken, NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior,
    normalizers::{self, NFC, Prepend, Replace},
    pre_tokenizers::{
        byte_level::ByteLevel,
        sequence::Sequence,
        split::{Split, SplitPattern},
    },
};

use crate::{
    Error, Result, Tokenizer,
    bpe::{Bpe, Ranking, split_merge},
    detokenizer::Spelling,
    tokenizer::{Frame, Splitter},
    vocabulary::{Kind, Vocabulary},
};

/// How a byte-level vocabulary cuts text into words.
struct Rule {
    /// The values of `tokenizer.ggml.pre` that mean this rule.
    names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the last one left.
    patterns: &'static [&'static str],
    /// Compose to NFC first.
    compose: bool,
    whole_words: bool,
    /// The default of `tokenizer.ggml.add_bos_token`.
    add_bos: bool,
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = concat!(
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|",
    r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const QWEN2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const PLAIN: Rule = Rule { names: &["gpt-2"], patterns: &[GPT2], compose: false, whole_words: false, add_bos: false };
const RULES: [Rule; 5] = [
    PLAIN,
    Rule { names: &["smollm", "starcoder", "refact"], patterns: &[r"\p{N}", GPT2], ..PLAIN },
    Rule {
        names: &["llama-bpe", "llama3", "llama-v3", "lfm2"],
        patterns: &[LLAMA3],
        whole_words: true,
        add_bos: true,
        ..PLAIN
    },
    Rule { names: &["smaug-bpe", "dbrx"], patterns: &[LLAMA3], ..PLAIN },
    Rule { names: &["qwen2"], patterns: &[QWEN2], compose: true, ..PLAIN },
];

/// A template's name for a token, and the file's.
const NAMED_TOKENS: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("sep_token", "seperator"), // Spelt so in the format.
    ("mask_token", "mask"),
];

/// Some Gemma files call these normal tokens, which no merge leads to, so every turn would be spelt out in pieces.
const TURN_MARKERS: [&str; 2] = ["<start_of_turn>", "<end_of_turn>"];

/// What differs between the kinds of vocabulary.
struct Scheme {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    bpe: Bpe,
    spelling: Spelling,
    add_bos: bool,
}

impl Tokenizer {
    /// Builds the tokenizer of a GGUF file, or `None` if the file has none.
    pub fn from_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let scheme = match metadata.get("tokenizer.ggml.model")? {
            None | Some("none" | "no_vocab") => return Ok(None),
            Some("gpt2") => byte_level,
            Some("llama") => sentence_piece,
            Some(other) => {
                return Err(Error::Unsupported(format!(
                    "the GGUF vocabulary is of the kind {other:?}, which is not implemented; \"gpt2\" and \"llama\" \
                     are. Give the prompt as token ids instead"
                )));
            }
        };
        let vocabulary = read_vocabulary(metadata)?;
        let Scheme { normalizer, pre_tokenizer, bpe, spelling, add_bos } = scheme(metadata, &vocabulary)?;
        let id = |name| declared_token(metadata, &vocabulary, name);
        let is_added = |id: &u32| matches!(vocabulary.kind(*id), Kind::Added | Kind::Special);

        let mut frame = Frame::default();
        if metadata.get("tokenizer.ggml.add_bos_token")?.unwrap_or(add_bos) {
            frame.before.extend(id("bos")?);
        }
        if metadata.get("tokenizer.ggml.add_eos_token")?.unwrap_or(false) {
            frame.after.extend(id("eos")?);
        }

        let mut end_tokens: Vec<_> = [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten().collect();
        end_tokens.sort_unstable();
        end_tokens.dedup();

        let mut added: Vec<_> = (0..vocabulary.len() as u32).filter(is_added).collect();
        let mut named_tokens = BTreeMap::new();
        for (variable, name) in NAMED_TOKENS {
            if let Some(id) = id(name)? {
                named_tokens.insert(variable.to_owned(), vocabulary.text(id).to_owned());
                added.push(id);
            }
        }
        let added = added.into_iter().map(|id| (id, AddedToken::from(vocabulary.text(id), true))).collect();

        let mut templates = BTreeMap::new();
        for (name, key) in [("default", "tokenizer.chat_template"), ("tool_use", "tokenizer.chat_template.tool_use")] {
            templates.extend(metadata.get::<&str>(key)?.map(|source| (name.to_owned(), source.to_owned())));
        }

        let splitter = Splitter::new(added, normalizer, pre_tokenizer).map_err(damaged)?;
        let vocabulary = Arc::new(vocabulary);
        Ok(Some(Self { splitter, bpe, vocabulary, spelling, frame, end_tokens, named_tokens, templates }))
    }
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged("the GGUF vocabulary", reason)
}

fn read_vocabulary(metadata: &Metadata) -> Result<Vocabulary> {
    let tokens: Vec<&str> = metadata.require("tokenizer.ggml.tokens")?;
    let types: Vec<i32> = metadata.get("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![1; tokens.len()]);
    if types.len() != tokens.len() {
        return Err(damaged(format!("it has {} tokens and {} types", tokens.len(), types.len())));
    }
    let mut vocabulary = Vocabulary::with_capacity(tokens.len());
    for (id, (text, token_type)) in (0..).zip(tokens.into_iter().zip(types)) {
        // SentencePiece's numbering: 1 normal, 2 unknown, 3 control, 4 user-defined, 5 unused, 6 byte.
        let kind = match token_type {
            2 | 3 => Kind::Special,
            1 if TURN_MARKERS.contains(&text) => Kind::Special,
            4 => Kind::Added,
            5 => continue,
            _ => Kind::Learned,
        };
        vocabulary.insert(id, text, kind).map_err(damaged)?;
    }
    Ok(vocabulary)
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

fn byte_level(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Scheme> {
    let name: Option<&str> = metadata.get("tokenizer.ggml.pre")?;
    let Some(rule) = RULES.iter().find(|rule| name.is_some_and(|name| rule.names.contains(&name))) else {
        let problem =
            name.map_or("names no splitting rule".into(), |name| format!("has the unknown splitting rule {name:?}"));
        return Err(Error::Unsupported(format!(
            "the GGUF vocabulary {problem} (tokenizer.ggml.pre); the known rules are {}. Use a newer conversion of the \
             model, or its Hugging Face folder",
            RULES.map(|rule| rule.names.join(", ")).join(", ")
        )));
    };
    let split =
        |pattern: &&str| Split::new(SplitPattern::Regex((*pattern).into()), SplitDelimiterBehavior::Isolated, false);
    let mut steps: Vec<_> =
        rule.patterns.iter().map(|p| split(p).expect("the rules are valid patterns").into()).collect();
    steps.push(ByteLevel::new(false, false, false).into());

    let ranking = listed_merges(metadata, vocabulary)?;
    Ok(Scheme {
        normalizer: rule.compose.then(|| NFC.into()),
        pre_tokenizer: Some(Sequence::new(steps).into()),
        bpe: Bpe { ranking, whole_words: rule.whole_words, byte_fallback: false, unknown: None, fuse_unknown: false },
        spelling: Spelling { byte_level: true, ..Spelling::default() },
        add_bos: rule.add_bos,
    })
}

fn listed_merges(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Ranking> {
    let merges: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
    Ranking::from_merges(vocabulary, merges.into_iter().map(split_merge)).map_err(damaged)
}

/// A converter that has only `tokenizer.json` gives every token the same score, which says nothing of the order.
fn sentence_piece_ranking(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Ranking> {
    let scores: Vec<f32> = metadata.require("tokenizer.ggml.scores")?;
    if scores.len() < vocabulary.len() {
        return Err(damaged(format!("it has {} tokens and {} scores", vocabulary.len(), scores.len())));
    }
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
    let mut steps = Vec::from_iter(leading_space.then(|| Prepend::new("▁".into()).into()));
    steps.push(Replace::new(" ", "▁").expect("a space is a valid pattern").into());
    let unknown = declared_token(metadata, vocabulary, "unknown")?.or(vocabulary.id("<unk>"));
    Ok(Scheme {
        normalizer: Some(normalizers::Sequence::new(steps).into()),
        pre_tokenizer: None,
        bpe: Bpe { ranking, whole_words: false, byte_fallback: true, unknown, fuse_unknown: true },
        spelling: Spelling { byte_level: false, byte_tokens: true, space: Some('▁'), leading_space },
        add_bos: true,
    })
}

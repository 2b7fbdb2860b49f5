//! The steps of `tokenizer.json` that come before and after the model: each is an object with a `type`.
//!
//! They are read by hand, since derived deserialisers for them add 45 kB to what a page downloads.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;
use tokenizers::{
    NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior,
    normalizers::{self, replace::ReplacePattern},
    pre_tokenizers::{
        bert::BertPreTokenizer,
        byte_level::ByteLevel,
        delimiter::CharDelimiterSplit,
        digits::Digits,
        fixed_length::FixedLength,
        metaspace::{Metaspace, PrependScheme},
        punctuation::Punctuation,
        sequence::Sequence,
        split::SplitPattern,
        unicode_scripts::UnicodeScripts,
        whitespace::{Whitespace, WhitespaceSplit},
    },
};

use super::json::{damaged, unsupported};
use crate::{
    Error, Pair, Result, character_map,
    detokenizer::Spelling,
    tokenizer::Frame,
    word_piece::CONTINUES,
    words::{MAX_REPLACEMENT_BYTES, splitter},
};

/// In a list of steps, with those of the lists within it. Each is a pass over the text.
const MAX_STEPS: usize = 256;

pub fn normalizer(step: &Value) -> Result<NormalizerWrapper> {
    // The oldest files leave the type to be told from the fields.
    let signs = [
        ("clean_text", "BertNormalizer"),
        ("strip_left", "Strip"),
        ("normalizers", "Sequence"),
        ("precompiled_charsmap", "Precompiled"),
        ("pattern", "Replace"),
        ("prepend", "Prepend"),
    ];
    let implied = signs.into_iter().find(|(key, _)| step.get(key).is_some()).map(|(_, kind)| kind);
    let flag = |key| field::<bool>(step, key);
    Ok(match step["type"].as_str().or(implied).unwrap_or_default() {
        "BertNormalizer" | "Bert" => {
            let (clean, chinese) = (flag("clean_text")?, flag("handle_chinese_chars")?);
            normalizers::BertNormalizer::new(clean, chinese, field(step, "strip_accents")?, flag("lowercase")?).into()
        }
        "Strip" => normalizers::Strip::new(flag("strip_left")?, flag("strip_right")?).into(),
        "StripAccents" => normalizers::StripAccents.into(),
        "NFC" => normalizers::NFC.into(),
        "NFD" => normalizers::NFD.into(),
        "NFKC" => normalizers::NFKC.into(),
        "NFKD" => normalizers::NFKD.into(),
        "Lowercase" => normalizers::Lowercase.into(),
        "Nmt" => normalizers::Nmt.into(),
        "ByteLevel" => normalizers::ByteLevel.into(),
        "Prepend" => normalizers::Prepend::new(replacement(step, "prepend")?).into(),
        "Replace" => {
            let pattern = pattern(step, ReplacePattern::String, ReplacePattern::Regex)?;
            normalizers::Replace::new(pattern, replacement(step, "content")?).map_err(damaged)?.into()
        }
        "Sequence" => {
            normalizers::Sequence::new(sequence(step, "normalizers")?.iter().map(normalizer).collect::<Result<_>>()?)
                .into()
        }
        "Precompiled" => match BASE64_STANDARD.decode(step["precompiled_charsmap"].as_str().unwrap_or_default()) {
            Ok(map) if map.is_empty() => normalizers::Sequence::new(Vec::new()).into(),
            map => map
                .ok()
                .and_then(|map| character_map::normalizer(&map))
                .ok_or_else(|| wrong(step, "precompiled_charsmap"))?,
        },
        _ => return Err(unknown("normalizer", step)),
    })
}

pub fn pre_tokenizer(step: &Value) -> Result<PreTokenizerWrapper> {
    let flag = |key| field::<bool>(step, key);
    let flag_or_true = |key| field::<Option<bool>>(step, key).map(|flag| flag != Some(false));
    Ok(match step["type"].as_str().unwrap_or_default() {
        "BertPreTokenizer" => BertPreTokenizer.into(),
        "Whitespace" => Whitespace.into(),
        "WhitespaceSplit" => WhitespaceSplit.into(),
        "UnicodeScripts" => UnicodeScripts.into(),
        "ByteLevel" => {
            ByteLevel::new(flag("add_prefix_space")?, flag("trim_offsets")?, flag_or_true("use_regex")?).into()
        }
        "CharDelimiterSplit" => CharDelimiterSplit::new(field(step, "delimiter")?).into(),
        "Digits" => Digits::new(flag("individual_digits")?).into(),
        "FixedLength" => match field::<Option<usize>>(step, "length")?.unwrap_or(5) {
            0 => return Err(wrong(step, "length")),
            length => FixedLength::new(length).into(),
        },
        "Metaspace" => {
            let places = field::<Option<_>>(step, "prepend_scheme")?.unwrap_or(PrependScheme::Always);
            if !flag_or_true("add_prefix_space")? && places != PrependScheme::Never {
                return Err(damaged("a Metaspace step's add_prefix_space does not match its prepend_scheme"));
            }
            Metaspace::new(field(step, "replacement")?, places, flag_or_true("split")?).into()
        }
        "Punctuation" => {
            Punctuation::new(field::<Option<_>>(step, "behavior")?.unwrap_or(SplitDelimiterBehavior::Isolated)).into()
        }
        "Split" => {
            let pattern = pattern(step, SplitPattern::String, SplitPattern::Regex)?;
            splitter(pattern, field(step, "behavior")?, flag("invert")?).map_err(damaged)?.into()
        }
        "Sequence" => {
            Sequence::new(sequence(step, "pretokenizers")?.iter().map(pre_tokenizer).collect::<Result<_>>()?).into()
        }
        _ => return Err(unknown("pre-tokenizer", step)),
    })
}

/// Puts a post-processor's tokens around those of `frame`.
pub fn post_processor(step: &Value, frame: &mut Frame) -> Result<()> {
    match step["type"].as_str().unwrap_or_default() {
        "Sequence" => return list(step, "processors")?.iter().try_for_each(|step| post_processor(step, frame)),
        "TemplateProcessing" => {
            if let [before, .., after] = &runs(step, "single")?[..] {
                frame.before.splice(..0, before.iter().copied());
                frame.after.extend(after);
            }
            if let Ok([_, between, _]) = runs(step, "pair").as_deref() {
                let is_typed = list(step, "pair")?.iter().any(|piece| piece["Sequence"]["type_id"] == 1);
                frame.pair = Some(Pair { between: between.clone(), is_typed });
            }
        }
        kind @ ("BertProcessing" | "RobertaProcessing") => {
            let id = |key| u32::deserialize(&step[key][1]).map_err(|_| wrong(step, key));
            let is_typed = kind == "BertProcessing";
            frame.before.insert(0, id("cls")?);
            frame.after.push(id("sep")?);
            frame.pair = Some(Pair { between: vec![id("sep")?; if is_typed { 1 } else { 2 }], is_typed });
        }
        // It adjusts offsets only.
        "ByteLevel" => {}
        _ => return Err(unknown("post-processor", step)),
    }
    Ok(())
}

/// The tokens before, between and after the texts of a template.
fn runs(step: &Value, template: &str) -> Result<Vec<Vec<u32>>> {
    let (mut runs, mut ids) = (Vec::new(), Vec::new());
    for piece in list(step, template)? {
        if piece.get("Sequence").is_some() {
            runs.push(std::mem::take(&mut ids));
            continue;
        }
        let id = piece["SpecialToken"]["id"].as_str().ok_or_else(|| wrong(step, template))?;
        let absent = || damaged(format!("the post-processor does not define {id:?}"));
        ids.extend(field::<Vec<u32>>(step["special_tokens"].get(id).ok_or_else(absent)?, "ids")?);
    }
    runs.push(ids);
    Ok(runs)
}

/// Records what a decoder does to a token's text.
pub fn decoder(step: &Value, spelling: &mut Spelling) -> Result<()> {
    let strips = |start: u64| step["start"] == start && step["stop"] == 0;
    match step["type"].as_str().unwrap_or_default() {
        "Sequence" => return list(step, "decoders")?.iter().try_for_each(|step| decoder(step, spelling)),
        "ByteLevel" => spelling.byte_level = true,
        "ByteFallback" => spelling.byte_tokens = true,
        "Fuse" => {}
        "Strip" if strips(0) => {}
        "Strip" if strips(1) && step["content"] == " " => spelling.leading_space = true,
        "Metaspace" => {
            spelling.space = Some(field(step, "replacement")?);
            spelling.leading_space = step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
        }
        "Replace" if step["content"] == " " => spelling.space = Some(field(&step["pattern"], "String")?),
        "WordPiece" if step["prefix"] == CONTINUES => {
            (spelling.word_pieces, spelling.tidy, spelling.leading_space) = (true, field(step, "cleanup")?, true)
        }
        "Strip" | "Replace" | "WordPiece" => return Err(unsupported(format!("the decoder {:.200}", step.to_string()))),
        _ => return Err(unknown("decoder", step)),
    }
    Ok(())
}

/// An absent field is null.
fn field<'a, T: Deserialize<'a>>(step: &'a Value, key: &str) -> Result<T> {
    T::deserialize(&step[key]).map_err(|_| wrong(step, key))
}

fn list<'a>(step: &'a Value, key: &str) -> Result<&'a Vec<Value>> {
    step[key].as_array().ok_or_else(|| wrong(step, key))
}

fn sequence<'a>(step: &'a Value, key: &str) -> Result<&'a Vec<Value>> {
    fn count(step: &Value, key: &str) -> usize {
        step[key].as_array().into_iter().flatten().map(|inner| 1 + count(inner, key)).sum()
    }
    if count(step, key) > MAX_STEPS {
        return Err(damaged(format!("it has more than {MAX_STEPS} {key}")));
    }
    list(step, key)
}

fn replacement(step: &Value, key: &str) -> Result<String> {
    let text = Some(field::<String>(step, key)?).filter(|text| text.len() <= MAX_REPLACEMENT_BYTES);
    text.ok_or_else(|| damaged(format!("a normalizer's {key:?} is longer than {MAX_REPLACEMENT_BYTES} bytes")))
}

fn pattern<P>(step: &Value, literal: fn(String) -> P, regex: fn(String) -> P) -> Result<P> {
    let given = |key| step["pattern"][key].as_str().map(String::from);
    given("String").map(literal).or_else(|| given("Regex").map(regex)).ok_or_else(|| wrong(step, "pattern"))
}

fn wrong(step: &Value, key: &str) -> Error {
    damaged(format!("{key:?} is missing or wrong in {:.200}", step.to_string()))
}

fn unknown(what: &str, step: &Value) -> Error {
    damaged(format!("it has a {what} of the unknown type {:.100}", step["type"].to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn normalizers_are_read_as_the_library_reads_them() {
        let bare = ["StripAccents", "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Nmt", "ByteLevel", "Other", "Strip"];
        let others = [
            json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": false, "lowercase": true}),
            json!({"clean_text": false, "handle_chinese_chars": true, "strip_accents": true, "lowercase": false}),
            json!({"type": "Strip", "strip_left": true, "strip_right": false}),
            json!({"normalizers": [{"prepend": "▁"}, {"pattern": {"String": " "}, "content": "▁"}]}),
            json!({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}),
            json!({"type": "Replace", "pattern": {"Regex": "("}, "content": " "}),
        ];
        for step in bare.map(|kind| json!({ "type": kind })).into_iter().chain(others) {
            let expected = NormalizerWrapper::deserialize(&step).ok();
            assert_eq!(json!(normalizer(&step).ok()), json!(expected), "{step}");
        }
    }

    #[test]
    fn pre_tokenizers_are_read_as_the_library_reads_them() {
        let bare =
            ["BertPreTokenizer", "Whitespace", "WhitespaceSplit", "UnicodeScripts", "FixedLength", "Punctuation"];
        let others = [
            json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": false}),
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}),
            json!({"type": "CharDelimiterSplit", "delimiter": "-"}),
            json!({"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true}]}),
            json!({"type": "Metaspace", "replacement": "▁", "add_prefix_space": true}),
            json!({"type": "Metaspace", "replacement": "▁", "add_prefix_space": false}),
            json!({"type": "Metaspace", "replacement": "_", "prepend_scheme": "first", "split": false}),
            json!({"type": "Punctuation", "behavior": "Contiguous"}),
            json!({"type": "Split", "pattern": {"String": "."}, "behavior": "MergedWithNext", "invert": false}),
            json!({"type": "Split", "pattern": {"Regex": "."}, "behavior": "Removed", "invert": true}),
            json!({"type": "Split", "pattern": ".", "behavior": "Removed", "invert": true}),
            json!({"individual_digits": true}),
        ];
        for step in bare.map(|kind| json!({ "type": kind })).into_iter().chain(others) {
            let expected = serde_json::from_str::<PreTokenizerWrapper>(&step.to_string()).ok();
            assert_eq!(json!(pre_tokenizer(&step).ok()), json!(expected), "{step}");
        }
    }
}

//! Doppler's own form of `tokenizer.json`, which has the vocabulary at the top and says little of how text is split.

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::{
    AddedToken,
    pre_tokenizers::metaspace::{Metaspace, PrependScheme},
};

use super::{brief, token, usual_start};
use crate::{
    Result,
    bpe::{Ranking, split_merge},
    folder::{
        Stored,
        config::Config,
        json::{damaged, unsupported},
        schema, steps,
    },
    rules::GPT2,
    scheme::{Model, Prefix, Scheme},
    unigram::Unigram,
    vocabulary::{Kind, Vocabulary},
};

/// `None` if the file has another form.
pub fn read(json: &str, config: &mut Config) -> Result<Option<Stored>> {
    let file = Value::Object(serde_json::from_str::<Map<_, _>>(json).unwrap_or_default());
    let Some(tokens) = file["vocab"].as_object().filter(|_| file["model"]["vocab"].is_null()) else { return Ok(None) };
    let mut vocabulary = Vocabulary::with_capacity(tokens.len());
    for (text, id) in tokens {
        let id = u32::deserialize(id).map_err(damaged)?;
        let piece_type = file["tokenTypes"][id as usize].as_i64().unwrap_or(1);
        vocabulary.insert(id, text, Kind::of_piece(piece_type as i32)).map_err(damaged)?;
    }
    let typed = |id| AddedToken::from(vocabulary.text(id), vocabulary.kind(id) == Kind::Special).normalized(false);
    let mut added: Vec<_> = vocabulary.added().map(|id| (id, typed(id))).collect();
    for listed in file["added_tokens"].as_array().into_iter().flatten() {
        let listed = schema::AddedToken::deserialize(listed).map_err(damaged)?;
        let (id, listed): (_, AddedToken) = (listed.id, listed.into());
        let kind = if listed.special { Kind::Special } else { Kind::Added };
        vocabulary.insert(id, &listed.content, kind).map_err(damaged)?;
        added.push((id, listed));
    }

    for name in ["bos", "eos", "pad", "unk"] {
        let keys = [name.into(), format!("{name}_token"), format!("{name}_token_id")];
        let given = keys.iter().flat_map(|key| [&file["specialTokens"][key], &file["special_tokens"][key]]);
        let id = given.filter_map(|given| token(&vocabulary, given)).next();
        config.assume(id.map(|id| (&*keys[1], vocabulary.text(id))));
    }
    config.assume(usual_start(&vocabulary).map(|id| ("bos_token", vocabulary.text(id))));
    for (flag, camel_case) in [("add_bos_token", "addBosToken"), ("add_eos_token", "addEosToken")] {
        if let Some(wanted) = file[camel_case].as_bool().or(file[flag].as_bool()) {
            config.keys.entry(flag).or_insert(wanted.into());
        }
    }
    let unknown = config.keys.get("unk_token").and_then(|given| token(&vocabulary, given));
    let scheme = scheme(&file, &vocabulary, unknown.or(vocabulary.id("<unk>")))?;
    Ok(Some(Stored { vocabulary, scheme, added: added.into_iter().collect(), frame: None }))
}

fn scheme(file: &Value, vocabulary: &Vocabulary, unknown: Option<u32>) -> Result<Scheme> {
    let list = |key: &str| file[key].as_array().map_or(&[][..], Vec::as_slice);
    // JSON has no infinity, so the lowest score is written as null.
    let scores: Vec<_> = list("scores").iter().map(|score| score.as_f64().map_or(f32::MIN, |s| s as f32)).collect();
    if !scores.is_empty() && scores.len() < file["vocab"].as_object().map_or(0, Map::len) {
        return Err(damaged(format!("it has more tokens than its {} scores", scores.len())));
    }
    let prefix = if file["addSpacePrefix"] == true { Prefix::WhereMissing } else { Prefix::Never };
    let ranking = match &*file["type"].as_str().ok_or_else(|| damaged("it has no type"))?.to_ascii_lowercase() {
        "bpe" if !list("merges").is_empty() => {
            Ranking::from_merges(vocabulary, list("merges").iter().map(pair)).map_err(damaged)?
        }
        "bpe" if !scores.is_empty() => Ranking::Scores(scores),
        "bpe" => Ranking::Ids,
        "unigram" if scores.is_empty() => return Err(damaged("it has no scores")),
        "unigram" => {
            let model = Model::Unigram(Unigram::new(scores, unknown));
            return Ok(Scheme { model, ..Scheme::sentence_piece(Ranking::Ids, prefix, unknown) });
        }
        other => return Err(unsupported(format_args!("a model of the type {:?}", brief(other)))),
    };

    let splitter = file["pre_tokenizer"].to_string();
    let splits = file.get("pre_tokenizer").filter(|step| !step.is_null()).map(steps::pre_tokenizer).transpose()?;
    // Gemma's vocabulary has both, since `Ġ` is also a letter.
    let has_byte_space = vocabulary.id("Ġ").is_some() && vocabulary.id("▁").is_none();
    if splitter.contains(r#""type":"ByteLevel""#) || splits.is_none() && has_byte_space {
        let mut scheme = Scheme::byte_level(&GPT2, ranking);
        let space = (prefix != Prefix::Never).then(|| Metaspace::new(' ', PrependScheme::Always, false).into());
        let splits = splits.map_or(scheme.pre_tokenizers, |splits| vec![splits]);
        scheme.pre_tokenizers = space.into_iter().chain(splits).collect();
        return Ok(scheme);
    }
    let mut scheme = Scheme::sentence_piece(ranking, prefix, unknown);
    scheme.pre_tokenizers.extend(splits);
    Ok(scheme)
}

fn pair(merge: &Value) -> std::result::Result<(&str, &str), String> {
    merge[0].as_str().zip(merge[1].as_str()).map_or_else(|| split_merge(merge.as_str().unwrap_or_default()), Ok)
}

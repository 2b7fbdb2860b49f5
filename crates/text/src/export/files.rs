//! A tokenizer as the files of a folder.

use serde_json::{Map, Value, json};
use tokenizers::NormalizerWrapper;

use super::{added, is_listed, merges};
use crate::{
    Pair, Tokenizer, bpe::Ranking, detokenizer::Spelling, scheme::Model, unigram::Unigram, vocabulary::Kind,
    word_piece::CONTINUES,
};

pub(super) fn write(tokenizer: &Tokenizer) -> Vec<(&'static str, String)> {
    let mut config = config(tokenizer);
    let mut files = vec![("tokenizer.json", definition(tokenizer))];
    match tokenizer.templates.get("default") {
        Some(only) if tokenizer.templates.len() == 1 => files.push(("chat_template.jinja", only.clone())),
        _ if tokenizer.templates.is_empty() => {}
        _ => {
            let list = tokenizer.templates.iter().map(|(name, source)| json!({ "name": name, "template": source }));
            config["chat_template"] = list.collect();
        }
    }
    files.push(("tokenizer_config.json", format!("{config:#}\n")));
    files
}

fn config(tokenizer: &Tokenizer) -> Value {
    let frames = |ids: &[u32], name: &str| {
        let named = tokenizer.named_tokens.get(name).and_then(|token| tokenizer.vocabulary.id(token));
        named.is_some_and(|id| ids == [id])
    };
    let mut config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": frames(&tokenizer.frame.before, "bos_token"),
        "add_eos_token": frames(&tokenizer.frame.after, "eos_token"),
        "clean_up_tokenization_spaces": false,
    });
    for (name, token) in &tokenizer.named_tokens {
        let place = if name.ends_with("_token") { &mut config } else { &mut config["extra_special_tokens"] };
        place[name] = token.as_str().into();
    }
    // A GGUF file has further end tokens only by id. Naming an ordinary token would make it special.
    let is_named = |text: &str| tokenizer.named_tokens.values().any(|named| named == text);
    let ends = added(tokenizer).filter(|(id, token)| tokenizer.end_tokens.contains(id) && !is_named(&token.content));
    let names = ["eot_token", "eom_token"].into_iter().filter(|&name| !tokenizer.named_tokens.contains_key(name));
    names.zip(ends).for_each(|(name, (_, token))| config[name] = token.content.as_str().into());
    config
}

/// The text of `tokenizer.json`. Its two long lists are written with no tree in between.
fn definition(tokenizer: &Tokenizer) -> String {
    let vocabulary = &*tokenizer.vocabulary;
    // Added tokens are listed too, which pins their ids.
    let ids = (0..vocabulary.len() as u32).filter(|&id| is_listed(tokenizer, id));
    let vocab = format!("\"vocab\":{{{}}}", joined(ids.map(|id| format!("{}:{id}", json!(vocabulary.text(id))))));
    let unknown = tokenizer.model.unknown().map(|id| vocabulary.text(id));
    let model = match &tokenizer.model {
        Model::Bpe(bpe) => {
            let settings = json!({
                "type": "BPE", "dropout": null, "unk_token": unknown,
                "continuing_subword_prefix": null, "end_of_word_suffix": null,
                "fuse_unk": bpe.fuse_unknown, "byte_fallback": bpe.byte_fallback, "ignore_merges": bpe.whole_words,
            });
            extended(&settings, &format!("{vocab},\"merges\":[{}]", listed_merges(tokenizer, &bpe.ranking)))
        }
        Model::WordPiece(word_piece) => {
            let settings = json!({
                "type": "WordPiece", "unk_token": unknown,
                "continuing_subword_prefix": CONTINUES, "max_input_chars_per_word": word_piece.max_chars,
            });
            extended(&settings, &vocab)
        }
        Model::Unigram(unigram) => {
            let byte_fallback = vocabulary.id("<0x00>").is_some();
            let settings = json!({ "type": "Unigram", "unk_id": unigram.unknown, "byte_fallback": byte_fallback });
            extended(&settings, &format!("\"vocab\":[{}]", scored(tokenizer, unigram)))
        }
    };
    let pre_tokenizer = match &tokenizer.pre_tokenizers[..] {
        [] => Value::Null,
        [only] => json!(only),
        all => json!({ "type": "Sequence", "pretokenizers": all }),
    };
    let steps = json!({
        "version": "1.0", "truncation": null, "padding": null,
        "added_tokens": added_tokens(tokenizer),
        "normalizer": tokenizer.normalizer.as_ref().map(unwrapped),
        "pre_tokenizer": pre_tokenizer,
        "post_processor": post_processor(tokenizer),
        "decoder": decoder(tokenizer.spelling),
    });
    extended(&steps, &format!("\"model\":{model}"))
}

/// A token's place in the list is its id, so a gap needs a stand-in.
fn scored(tokenizer: &Tokenizer, unigram: &Unigram) -> String {
    let token = |id: u32| match is_listed(tokenizer, id) {
        true => json!([tokenizer.vocabulary.text(id), unigram.scores.get(id as usize).unwrap_or(&0.0)]),
        false => json!([format!("[PAD{id}]"), 0.0]),
    };
    joined((0..tokenizer.vocabulary.len() as u32).map(|id| token(id).to_string()))
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.enumerate().fold(String::new(), |all, (index, item)| all + if index == 0 { "" } else { "," } + &item)
}

/// The text of an object that has fields, with some more.
fn extended(object: &Value, fields: &str) -> String {
    let mut text = object.to_string();
    text.pop();
    text + "," + fields + "}"
}

/// In the older form, which every reader knows, unless a token has a space in it.
fn listed_merges(tokenizer: &Tokenizer, ranking: &Ranking) -> String {
    let vocabulary = &*tokenizer.vocabulary;
    let pairs = merges::pairs(ranking, vocabulary);
    let texts = || pairs.iter().map(|&(left, right)| [vocabulary.text(left), vocabulary.text(right)]);
    let is_ambiguous = texts().flatten().any(|text| text.contains(' ') || text.starts_with("#version"));
    joined(texts().map(|pair| if is_ambiguous { json!(pair) } else { json!(pair.join(" ")) }.to_string()))
}

fn added_tokens(tokenizer: &Tokenizer) -> Value {
    let entries = added(tokenizer).map(|(id, token)| {
        json!({
            "id": id, "content": token.content, "single_word": token.single_word, "lstrip": token.lstrip,
            "rstrip": token.rstrip, "normalized": token.normalized,
            "special": tokenizer.vocabulary.kind(id) == Kind::Special,
        })
    });
    entries.collect()
}

fn unwrapped(normalizer: &NormalizerWrapper) -> &NormalizerWrapper {
    match normalizer {
        NormalizerWrapper::Sequence(steps) if steps.as_ref().len() == 1 => unwrapped(&steps.as_ref()[0]),
        _ => normalizer,
    }
}

fn post_processor(tokenizer: &Tokenizer) -> Value {
    let (Tokenizer { frame, vocabulary, .. }, Pair { between, is_typed }) = (tokenizer, tokenizer.pair());
    if frame.before.is_empty() && frame.after.is_empty() {
        return Value::Null;
    }
    let framed = |before: &[u32], name: &str, after: &[u32], type_id: u8| {
        let special = |&id: &u32| json!({ "SpecialToken": { "id": vocabulary.text(id), "type_id": type_id } });
        let text = json!({ "Sequence": { "id": name, "type_id": type_id } });
        Vec::from_iter(before.iter().map(special).chain([text]).chain(after.iter().map(special)))
    };
    let defined = frame.before.iter().chain(&between).chain(&frame.after).map(|&id| {
        let text = vocabulary.text(id);
        (text.into(), json!({ "id": text, "ids": [id], "tokens": [text] }))
    });
    json!({
        "type": "TemplateProcessing",
        "single": framed(&frame.before, "A", &frame.after, 0),
        "pair": ([framed(&frame.before, "A", &between, 0), framed(&[], "B", &frame.after, is_typed.into())].concat()),
        "special_tokens": Map::from_iter(defined),
    })
}

fn decoder(Spelling { byte_level, byte_tokens, space, word_pieces, tidy, leading_space }: Spelling) -> Value {
    if word_pieces {
        return json!({ "type": "WordPiece", "prefix": CONTINUES, "cleanup": tidy });
    }
    let steps = [
        space.map(|space| json!({ "type": "Replace", "pattern": { "String": space }, "content": " " })),
        byte_tokens.then(|| json!({ "type": "ByteFallback" })),
        Some(match byte_level {
            true => {
                json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false })
            }
            false => json!({ "type": "Fuse" }),
        }),
        leading_space.then(|| json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 })),
    ];
    match Vec::from_iter(steps.into_iter().flatten()).as_slice() {
        [only] => only.clone(),
        all => json!({ "type": "Sequence", "decoders": all }),
    }
}

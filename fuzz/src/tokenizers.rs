//! The recorded vocabularies, in each form. One that is accepted encodes, decodes and renders a conversation.

use std::sync::Arc;

use blueshift_formats::gguf::Metadata;
use blueshift_testkit::{Gguf, embedder, gguf_value};
use blueshift_text::{Chat, DecodeOptions, Tokenizer};
use pollster::block_on;
use serde_json::{Value, json};

use super::{
    Refusal, Sample, Verdict,
    file::File,
    folder::Damaged,
    models::{lone, parts},
};

const TEXT: &str = " The  tide's 12 <s>é🌊\r\n\t日本 </s>";

fn records() -> [Value; 3] {
    let texts = [
        include_str!("../../crates/text/tests/recorded.json"),
        include_str!("../../crates/text/tests/vocabularies.json"),
        include_str!("../../crates/text/tests/rdrr.json"),
    ];
    texts.map(|text| text.parse().unwrap())
}

fn fields(value: &Value) -> &serde_json::Map<String, Value> {
    value.as_object().unwrap()
}

pub fn ggufs() -> Vec<Sample> {
    let [recorded, bare, _] = records();
    let keys = fields(&recorded["tokenizers"]).iter().map(|(name, record)| (name.as_str(), &record["gguf"]));
    let file = |keys: &Value| {
        let mut file = Gguf::default();
        for (key, value) in fields(keys).iter().filter(|(_, value)| !value.is_null()) {
            let start = if key.starts_with("chat_template") { "tokenizer" } else { "tokenizer.ggml" };
            file.metadata.insert(format!("{start}.{key}"), gguf_value(value));
        }
        file
    };
    let files = keys.chain([("word pieces", &bare["word_piece_keys"])]).map(|(name, keys)| (name, file(keys)));
    let unigram = embedder("xlm-roberta").gguf().map(|file| ("unigram", Gguf { tensors: Vec::new(), ..file }));
    let read = |files| try_out(Tokenizer::from_gguf(&block_on(Metadata::read(parts(files)?.first))?)?);
    files.chain(unigram).map(|(name, file)| Sample::new(format!("the vocabulary {name}"), lone(&file), read)).collect()
}

pub fn folders() -> Vec<Sample> {
    let ([recorded, bare, rdrr], mut all) = (records(), Vec::new());
    let manifest = |kind: &str, template: &str| {
        json!({
            "modelType": "transformer", "eos_token_id": [2],
            "tokenizer": { "type": kind, "file": "tokenizer.json", "bosTokenId": 1, "addBosToken": true, "eosTokens": [2] },
            "inference": { "chatTemplate": { "type": template, "enabled": true, "thinking": false } },
        })
    };
    let templates = ["gemma", "llama3", "chatml", "qwen", "gpt-oss", "gemma"];
    for ((name, record), template) in fields(&recorded["tokenizers"]).iter().zip(templates) {
        let whole = &record["files"]["tokenizer.json"];
        let own_form = json!({
            "type": "bpe", "vocab": whole["model"]["vocab"], "merges": whole["model"]["merges"],
            "added_tokens": whole["added_tokens"], "pre_tokenizer": whole["pre_tokenizer"],
            "specialTokens": { "bos": 1, "eos": 2 }, "tokenTypes": [2, 3, 3], "addSpacePrefix": true,
        });
        for (form, file) in [("RDRR", whole), ("Doppler's form", &own_form)] {
            let files = json!({ "manifest.json": manifest("bundled", template), "tokenizer.json": file });
            all.push(folder(&format!("{name} in {form}"), &files));
        }
        all.push(folder(name, &record["files"]));
    }
    let unigram = json!({ "manifest.json": manifest("bundled", "gemma"), "tokenizer.json": rdrr["unigram"]["file"] });
    let mut pieces = bare["vocabularies"]["pieces"].clone();
    pieces["manifest.json"] = manifest("sentencepiece", "chatml");
    all.extend([folder("unigram in Doppler's form", &unigram), folder("pieces in RDRR", &pieces)]);
    for (name, record) in fields(&bare["folders"]) {
        let mut files = fields(&bare["vocabularies"][record["vocabulary"].as_str().unwrap()]).clone();
        files.extend(fields(&record["settings"]).clone());
        all.push(folder(name, &files.into()));
    }
    all.push(folder("unigram", &json!({ "tokenizer.json": embedder("xlm-roberta").texts["tokenizer.json"] })));
    all
}

/// In a record, a string is a file's text and an array its bytes.
fn folder(name: &str, files: &Value) -> Sample {
    let file = |content: &Value| match content {
        Value::String(text) => text.parse().map_or_else(|_| File::bytes(&**text), File::json),
        Value::Array(_) => File::bytes(serde_json::from_value::<Vec<u8>>(content.clone()).unwrap()),
        _ => File::json(content.clone()),
    };
    let read = |files: Arc<Damaged>| try_out(block_on(Tokenizer::from_folder(&*files))?);
    Sample::new(name, fields(files).iter().map(|(name, content)| (name.clone(), file(content))), read)
}

fn try_out(tokenizer: Option<Tokenizer>) -> Verdict {
    let tokenizer = tokenizer.ok_or("there is no vocabulary")?;
    let mut ids = tokenizer.encode(TEXT, true)?;
    ids.extend([0, 1, 2, tokenizer.vocab_size() as u32, u32::MAX]);
    tokenizer.decode(&ids, DecodeOptions::default());
    tokenizer.pair();
    let messages = [json!({ "role": "user", "content": TEXT })];
    _ = tokenizer.encode_chat(&Chat { now_s: Some(0), ..Chat::new(&messages) }).map_err(Refusal::from);
    Ok(())
}

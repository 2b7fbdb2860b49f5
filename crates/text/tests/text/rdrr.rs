//! Folders with RDRR's manifest.

use std::{
    io,
    sync::{Arc, LazyLock, Mutex},
};

use blueshift_formats::{Folder, Pending, Source};
use blueshift_text::{Chat, DecodeOptions, Error, Result, Tokenizer, open_files};
use pollster::block_on;
use serde_json::{Value, json};

use crate::{folder, from_files, recorded, vocabularies};

pub static RECORDED: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("../rdrr.json")).unwrap());

fn manifest(tokenizer: Value, template: Value) -> Value {
    let inference = json!({"chatTemplate": template});
    json!({"version": 1, "modelType": "transformer", "eos_token_id": [2], "tokenizer": tokenizer, "inference": inference})
}

/// A folder as Doppler writes it, with a recorded vocabulary, of which `<s>` is 1 and `</s>` is 2.
fn model(vocabulary: &str, mut tokenizer: Value, template: Value) -> Value {
    tokenizer["type"] = "bundled".into();
    let file = tokenizer["file"].as_str().unwrap_or("tokenizer.json").to_owned();
    json!({"manifest.json": manifest(tokenizer, template), file: recorded(vocabulary, "files")["tokenizer.json"]})
}

fn open(files: &Value) -> Tokenizer {
    from_files(files).unwrap().unwrap()
}

fn greet(tokenizer: &Tokenizer) -> Result<String> {
    tokenizer.render(&Chat::new(&[json!({"role": "user", "content": "Hi"})]))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[track_caller]
pub fn assert_encodes(tokenizer: &Tokenizer, cases: &Value) {
    for case in cases.as_array().unwrap() {
        assert_eq!(json!(tokenizer.encode(case["text"].as_str().unwrap(), true).unwrap()), case["ids"], "{case}");
    }
}

/// Notes what is asked of it, and may have a sibling called `base`.
struct Watched(Value, Option<Value>, Mutex<Vec<String>>);

impl Folder for Watched {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        self.2.lock().unwrap().push(name.into());
        Box::pin(async move { folder(&self.0).open(name).await })
    }

    fn sibling<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        assert_eq!(name, "base");
        Box::pin(async { Ok(self.1.as_ref().map(|files| Arc::new(folder(files)) as _)) })
    }
}

#[test]
fn the_vocabulary_is_the_file_that_the_manifest_names() {
    for name in ["gpt-2", "llama-bpe", "gemma"] {
        let mut files = model(name, json!({"file": "words/all.json"}), Value::Null);
        files["tokenizer.json"] = "another".into();
        let tokenizer = open(&files);
        assert_encodes(&tokenizer, &recorded(name, "cases"));
        assert_eq!((tokenizer.end_tokens(), tokenizer.has_template()), (&[2][..], false));
    }
    for file in ["../tokenizer.json", "/tokenizer.json", r"..\tokenizer.json", "a/../../b", "https://host/t.json", ""] {
        assert_refused(from_files(&model("gpt-2", json!({"file": file}), Value::Null)), "in the model's folder");
    }
    let only = |tokenizer| from_files(&json!({"manifest.json": manifest(tokenizer, Value::Null)}));
    assert_refused(only(json!({"type": "bundled", "file": "gone.json"})), r#""gone.json" is missing"#);
    assert_refused(only(json!({"type": "tiktoken"})), r#"the type "tiktoken""#);
    assert!(only(Value::Null).unwrap().is_none());
}

#[test]
fn a_sentence_piece_file_follows_its_own_settings() {
    let expected = &vocabularies::RECORDED["folders"]["mistral"]["ids"];
    let file = &vocabularies::RECORDED["vocabularies"]["pieces"]["tokenizer.model"];
    let with = |flag: Value| {
        let tokenizer = json!({"type": "sentencepiece", "sentencepieceModel": "sp.model", "addBosToken": flag});
        open(&json!({"manifest.json": manifest(tokenizer, Value::Null), "sp.model": file}))
    };
    vocabularies::assert_encodes("sp.model", &with(false.into()), true, expected);
    assert_eq!(with(Value::Null).encode("", true).unwrap(), [1]);
}

#[test]
fn the_manifests_flags_win_over_the_post_processor() {
    // Of these, GPT-2's adds nothing, Llama's the start, and Gemma's both.
    for (name, settings, ids) in [
        ("gemma", json!({}), &[1, 2][..]),
        ("gemma", json!({"addBosToken": true, "addEosToken": false}), &[1]),
        ("llama-bpe", json!({"addBosToken": false, "addEosToken": true}), &[2]),
        ("llama-bpe", json!({"addBosToken": true, "bosTokenId": 0}), &[0]),
        ("gpt-2", json!({"bosTokenId": 1}), &[]),
        ("gpt-2", json!({"addBosToken": true, "addEosToken": true, "eosTokenId": 381}), &[1, 381]),
    ] {
        assert_eq!(open(&model(name, settings.clone(), Value::Null)).encode("", true).unwrap(), ids, "{settings}");
    }
    assert_eq!(open(&model("gpt-2", json!({"eosTokens": [381, 0]}), Value::Null)).end_tokens(), [0, 2, 381]);
    assert_refused(from_files(&model("gpt-2", json!({"bosTokenId": 9999}), Value::Null)), "bosTokenId is 9999");
}

#[test]
fn dopplers_own_form_encodes_as_the_tokenizer_that_it_came_from() {
    for name in ["gpt-2", "smollm", "gemma"] {
        let mut files = model(name, json!({}), Value::Null);
        let whole = files["tokenizer.json"].take();
        files["tokenizer.json"] = json!({
            "type": "bpe", "vocab": whole["model"]["vocab"], "merges": whole["model"]["merges"],
            "added_tokens": whole["added_tokens"], "specialTokens": {"bos": "<s>", "eos": 2},
            "pre_tokenizer": if name == "smollm" { &whole["pre_tokenizer"] } else { &Value::Null },
            "addBosToken": name == "gemma", "addEosToken": name == "gemma",
        });
        let (tokenizer, cases) = (open(&files), recorded(name, "cases"));
        assert_encodes(&tokenizer, &cases);
        let ids = tokenizer.encode(cases[0]["text"].as_str().unwrap(), true).unwrap();
        assert_eq!(tokenizer.decode(&ids, DecodeOptions::default()), cases[0]["decoded"]);
    }

    let mut files = model("gpt-2", json!({}), Value::Null);
    files["tokenizer.json"] = RECORDED["unigram"]["file"].clone();
    assert_encodes(&open(&files), &RECORDED["unigram"]["cases"]);
    files["tokenizer.json"]["scores"] = json!([0]);
    assert_refused(from_files(&files), "more tokens than its 1 scores");
}

#[test]
fn the_vocabulary_may_be_with_the_weights_in_another_folder() {
    let mut base = model("gemma", json!({}), Value::Null);
    base["manifest.json"]["artifactIdentity"] = json!({"weightPackId": "pack", "shardSetHash": "set"});
    let mut variant = manifest(json!({"type": "bundled"}), json!({"type": "gemma", "enabled": true}));
    variant["weightsRef"] = json!({"artifactRoot": "../base/", "weightPackId": "pack", "shardSetHash": "set"});
    variant["weightsRef"]["manifestDigest"] = "0".repeat(64).into();
    let stranger = Watched(json!({"manifest.json": variant}), Some(base.clone()), Mutex::default());
    assert_refused(block_on(Tokenizer::from_folder(&stranger)), "manifestDigest");

    variant["weightsRef"]["manifestDigest"] =
        blueshift_testkit::sha256(base["manifest.json"].to_string().as_bytes()).into();
    let files = Watched(json!({"manifest.json": variant}), Some(base), Mutex::default());
    let tokenizer = block_on(Tokenizer::from_folder(&files)).unwrap().unwrap();
    assert_encodes(&tokenizer, &recorded("gemma", "cases"));
    assert!(tokenizer.has_template());
}

#[test]
fn what_a_vocabulary_says_can_neither_flood_nor_steer_a_terminal() {
    for (key, words) in [("type", "not implemented"), ("byte_fallback", "download or convert")] {
        let mut files = model("gpt-2", json!({}), Value::Null);
        files["tokenizer.json"]["model"][key] = "\u{1b}[2Jé".repeat(10_000).into();
        let message = from_files(&files).unwrap_err().to_string();
        assert!(message.len() < 2000 && message.contains(words) && !message.contains(char::is_control), "{message:?}");
    }
}

#[test]
fn named_templates_write_what_doppler_does_after_one_start_token() {
    for case in RECORDED["templates"].as_array().unwrap() {
        for (vocabulary, start) in [("gpt-2", ""), ("llama-bpe", "<s>")] {
            let template = json!({"type": case["type"], "enabled": true, "thinking": case["thinking"]});
            let tokenizer = open(&model(vocabulary, json!({}), template));
            match (tokenizer.render(&Chat::new(case["messages"].as_array().unwrap())), case["text"].as_str()) {
                (Ok(text), Some(expected)) => assert_eq!(text, [start, expected].concat()),
                (Err(Error::Conversation(_)), None) => {}
                (result, _) => panic!("{result:?} for {case}"),
            }
        }
    }
    let files = model("llama-bpe", json!({}), json!({"type": "llama3", "enabled": true}));
    let llama = open(&serde_json::from_str(&files.to_string().replace("<s>", "<|begin_of_text|>")).unwrap());
    let ids = llama.encode(&greet(&llama).unwrap(), false).unwrap();
    assert!(ids[0] == 1 && !ids[1..].contains(&1), "{ids:?}");
}

#[test]
fn a_named_template_can_be_switched_off_replaced_or_unknown() {
    let named = |name: &str, enabled: bool| model("gpt-2", json!({}), json!({"type": name, "enabled": enabled}));
    assert!(!open(&named("chatml", false)).has_template());
    for enabled in [true, false] {
        let mut files = named("chatml", enabled);
        files["chat_template.jinja"] = "{{ messages[0].content }}{{ eos_token }}".into();
        files["tokenizer_config.json"] = json!({"eos_token": "<unk>"});
        assert_eq!(greet(&open(&files)).unwrap(), "Hi<unk>");
    }
    assert_refused(greet(&open(&named("gemma4", true))), r#""gemma4", which is not implemented"#);
    assert_refused(greet(&open(&named("') }}\u{1b}", true))), r#""?? ???""#);

    let (qwen, messages) = (open(&named("qwen", true)), [json!({"role": "user", "content": "Hi"})]);
    let thinking = qwen.render(&Chat { enable_thinking: Some(true), ..Chat::new(&messages) }).unwrap();
    assert!(thinking.ends_with("assistant\n<think>\n"));
    let closed = qwen.render(&Chat { add_generation_prompt: false, ..Chat::new(&messages) }).unwrap();
    assert_eq!(closed, "<|im_start|>user\nHi<|im_end|>\n");
    let with_tools = qwen.render(&Chat { tools: Some(&[json!({"name": "clock"})]), ..Chat::new(&messages) }).unwrap();
    assert!(with_tools.starts_with("<|im_start|>system\n") && with_tools.contains("clock"), "{with_tools}");
}

#[test]
fn a_manifest_of_something_else_is_ignored_and_a_damaged_one_is_not() {
    let others = [
        json!({"name": "app", "tokenizer": {"type": "x"}}),
        json!({"modelType": "m", "tokenizer": {"type": "x"}}),
        json!("{"),
        json!([255]),
    ];
    for other in others {
        let mut files = recorded("gemma", "files");
        (files["manifest.json"], files["config.json"]) = (other, json!({}));
        assert_encodes(&open(&files), &recorded("gemma", "cases"));
    }
    let mut files = model("gpt-2", json!({}), Value::Null);
    files["manifest.json"] = r#"{"version": 1, "modelId": "m", "sha"#.into();
    assert_refused(from_files(&files), "manifest.json is damaged");
}

#[test]
fn a_host_can_fetch_every_file_beforehand() {
    let files = Watched(model("gpt-2", json!({"file": "words.json"}), Value::Null), None, Mutex::default());
    block_on(open_files(&files)).unwrap();
    let fetched = std::mem::take(&mut *files.2.lock().unwrap());
    block_on(Tokenizer::from_folder(&files)).unwrap().unwrap();
    assert!(files.2.lock().unwrap().iter().all(|name| fetched.contains(name)));
}

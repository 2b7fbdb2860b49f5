//! Folders with a bare vocabulary, WordPiece, and every splitting rule of GGUF.

use std::sync::LazyLock;

use blueshift_text::Tokenizer;
use serde_json::{Value, json};

use crate::{from_files, from_keys};

pub static RECORDED: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../vocabularies.json")).unwrap());

#[track_caller]
pub fn assert_encodes(name: &str, tokenizer: &Tokenizer, add_special: bool, expected: &Value) {
    let texts = RECORDED["texts"].as_array().unwrap();
    assert_eq!(texts.len(), expected.as_array().unwrap().len());
    for (index, text) in texts.iter().enumerate() {
        let ids = tokenizer.encode(text.as_str().unwrap(), add_special).unwrap();
        assert_eq!(json!(ids), expected[index], "{name}: {text}");
    }
}

/// A folder's files, of which the vocabulary is stored once for all that share it.
pub fn files(name: &str) -> Value {
    let folder = &RECORDED["folders"][name];
    let mut files = RECORDED["vocabularies"][folder["vocabulary"].as_str().unwrap()].clone();
    files.as_object_mut().unwrap().extend(folder["settings"].as_object().unwrap().clone());
    files
}

#[test]
fn each_folder_encodes_as_its_class_does() {
    for (name, folder) in RECORDED["folders"].as_object().unwrap() {
        assert_encodes(name, &from_files(&files(name)).unwrap().unwrap(), true, &folder["ids"]);
    }
}

#[test]
fn each_rule_splits_as_llama_cpp_does() {
    let mut keys = RECORDED["byte_level_keys"].clone();
    for (name, ids) in RECORDED["rules"].as_object().unwrap() {
        keys["pre"] = name.as_str().into();
        assert_encodes(name, &from_keys(&keys).unwrap().unwrap(), false, ids);
    }
}

/// llama.cpp cuts a word at a combining mark, where Kimi's own pattern does not.
#[test]
fn kimi_in_gguf_splits_as_tiktoken_does() {
    let mut keys = RECORDED["byte_level_keys"].clone();
    keys["pre"] = "kimi-k2".into();
    assert_encodes("kimi-k2", &from_keys(&keys).unwrap().unwrap(), false, &RECORDED["folders"]["kimi"]["ids"]);
}

#[test]
fn word_piece_in_gguf_encodes_as_bert_does() {
    let tokenizer = from_keys(&RECORDED["word_piece_keys"]).unwrap().unwrap();
    assert_encodes("bert", &tokenizer, true, &RECORDED["folders"]["bert"]["ids"]);
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    for (name, file) in [("gpt-2", "merges.txt"), ("kimi", "tiktoken.model")] {
        let mut files = files(name);
        files[file] = format!("\u{feff}{}\n", files[file].as_str().unwrap()).replace('\n', "\r\n").into();
        assert_encodes(name, &from_files(&files).unwrap().unwrap(), true, &RECORDED["folders"][name]["ids"]);
    }
}

#[test]
fn a_bare_vocabulary_that_is_damaged_or_of_another_class_is_refused() {
    let model = files("llama")["tokenizer.model"].as_array().unwrap().clone();
    for (name, file, content, cause) in [
        ("gpt-2", "merges.txt", None, "merges.txt is missing"),
        ("gpt-2", "merges.txt", Some(json!("no such")), "merges.txt is damaged"),
        (
            "gpt-2",
            "tokenizer_config.json",
            Some(json!({"tokenizer_class": "CLIPTokenizer"})),
            "\"CLIPTokenizer\" is not",
        ),
        ("llama", "tokenizer.model", Some(json!(model[..model.len() / 2])), "tokenizer.model is damaged"),
        ("llama", "tokenizer.model", Some(json!("version https://git-lfs")), "Git LFS pointer"),
        ("kimi", "tiktoken.model", Some(json!("YQ== 0\n? 1\n")), "line 2 is not a token"),
    ] {
        let mut files = files(name);
        files.as_object_mut().unwrap().remove(file);
        files.as_object_mut().unwrap().extend(content.map(|content| (file.into(), content)));
        let message = from_files(&files).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

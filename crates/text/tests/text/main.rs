//! Tokenizers and templates against their references. The `record*.py` scripts write the records.

mod bounds;
mod calls;
mod control;
mod export;
#[cfg(feature = "grammar")]
mod grammars;
mod rdrr;
mod reasoning;
mod templates;
mod tokenizers;
mod vocabularies;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use blueshift_formats::gguf::{self, Metadata};
use blueshift_text::{Result, Tokenizer};
use serde_json::Value;

static RECORDED: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("../recorded.json")).unwrap());

fn recorded(name: &str, part: &str) -> Value {
    RECORDED["tokenizers"][name][part].clone()
}

/// A string is a file's text, and an array its bytes; an object is written as JSON.
fn folder(files: &Value) -> BTreeMap<String, Arc<Vec<u8>>> {
    let bytes = |file: &Value| match file {
        Value::String(text) => text.clone().into_bytes(),
        Value::Array(_) => serde_json::from_value(file.clone()).unwrap(),
        _ => file.to_string().into_bytes(),
    };
    files.as_object().unwrap().iter().map(|(name, file)| (name.clone(), Arc::new(bytes(file)))).collect()
}

fn from_files(files: &Value) -> Result<Option<Tokenizer>> {
    pollster::block_on(Tokenizer::from_folder(&folder(files)))
}

fn metadata(keys: &Value) -> Metadata {
    fn convert(value: &Value) -> gguf::Value {
        match value {
            Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
            Value::String(text) => text.as_str().into(),
            Value::Bool(flag) => (*flag).into(),
            number => number.as_i64().map_or_else(|| (number.as_f64().unwrap() as f32).into(), Into::into),
        }
    }
    let mut metadata = Metadata::default();
    for (key, value) in keys.as_object().unwrap().iter().filter(|(_, value)| !value.is_null()) {
        let prefix = if key.starts_with("chat_template") { "tokenizer" } else { "tokenizer.ggml" };
        metadata.insert(format!("{prefix}.{key}"), convert(value));
    }
    metadata
}

fn from_keys(keys: &Value) -> Result<Option<Tokenizer>> {
    Tokenizer::from_gguf(&metadata(keys))
}

fn both_formats(name: &str) -> [Tokenizer; 2] {
    [from_files(&recorded(name, "files")), from_keys(&recorded(name, "gguf"))].map(|built| built.unwrap().unwrap())
}

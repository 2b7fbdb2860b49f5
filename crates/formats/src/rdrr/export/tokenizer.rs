//! What a manifest says of the tokenizer's files. Doppler reads only `tokenizer.json`.

use serde::Deserialize;
use serde_json::Value;

use super::{Details, object};
use crate::Family;

const VOCABULARY: &str = "tokenizer.json";

/// Doppler's chat formats, each with a token by which a template of its kind is known.
const CHAT_FORMATS: [(&str, &str); 4] = [
    ("gemma", "<start_of_turn>"),
    ("llama3", "<|start_header_id|>"),
    ("gpt-oss", "<|channel|>"),
    ("chatml", "<|im_start|>"),
];

/// The short parts of `tokenizer.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    added_tokens: Value,
    post_processor: Value,
}

impl Details<'_> {
    /// The key `tokenizer`, if there is one.
    pub(super) fn tokenizer(&self, vocab: usize) -> Option<Value> {
        let outline: Outline = serde_json::from_str(self.file(VOCABULARY)?).unwrap_or_default();
        let config = self.config();
        let mut keys = object([("type", "bundled".into()), ("file", VOCABULARY.into()), ("vocabSize", vocab.into())]);
        let mut added = outline.added_tokens.as_array().into_iter().flatten();
        if let Some(start) = added.find(|token| token["content"] == config["bos_token"]) {
            keys["bosTokenId"] = start["id"].clone();
        }
        // Unless the file itself frames a text, Doppler would have to guess that nothing does.
        if outline.post_processor.is_null() {
            keys["addBosToken"] = config["add_bos_token"].clone();
            keys["addEosToken"] = config["add_eos_token"].clone();
        }
        Some(keys)
    }

    /// The key `chatTemplate`, which names the nearest of Doppler's formats.
    pub(super) fn chat_template(&self, family: Family) -> Value {
        let listed = || self.config()["chat_template"].to_string();
        let template = self.file("chat_template.jinja").map_or_else(listed, Into::into);
        let name = CHAT_FORMATS.into_iter().find(|(_, token)| template.contains(token)).map(|(name, _)| name);
        let is_qwen = name == Some("chatml") && matches!(family, Family::Qwen35 | Family::Qwen35Moe);
        object([("type", if is_qwen { Some("qwen") } else { name }.into()), ("enabled", name.is_some().into())])
    }

    fn config(&self) -> Value {
        self.file("tokenizer_config.json").and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    fn file(&self, name: &str) -> Option<&str> {
        self.tokenizer_files.iter().find(|file| file.0 == name).map(|file| file.1.as_str())
    }
}

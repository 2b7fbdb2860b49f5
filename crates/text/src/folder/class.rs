//! Which tokenizer class `AutoTokenizer` would choose. A bare vocabulary does not say how to split text; its class does.

use blueshift_formats::Folder;
use serde_json::Value;

use super::config::{Config, read_object};
use crate::{Error, Result};

pub const MODEL_CONFIG: &str = "config.json";

/// The name of the class, without `Fast`; `None` for the generic one, which brings no rules of its own.
pub async fn of(folder: &dyn Folder, config: &Config) -> Result<Option<String>> {
    let model = read_object(folder, MODEL_CONFIG).await?;
    let declared = [&config.keys, &model].into_iter().find_map(|keys| keys.get("tokenizer_class")?.as_str());
    let declared = declared.map(|class| class.trim_end_matches("Fast"));
    let class = match model.get("model_type").and_then(Value::as_str).unwrap_or_default() {
        // transformers does not believe what these declare.
        "mistral" | "mixtral" | "phi3" => None,
        "qwen2" => Some("Qwen2Tokenizer"),
        "qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text" => Some("Qwen3_5Tokenizer"),

        _ if declared.is_some() => {
            declared.filter(|&class| !matches!(class, "PreTrainedTokenizer" | "TokenizersBackend"))
        }
        "gemma" | "gemma2" | "gemma3" | "gemma3_text" => Some("GemmaTokenizer"),
        "mamba" => Some("GPTNeoXTokenizer"),
        "qwen3" | "qwen3_moe" => Some("Qwen2Tokenizer"),
        "qwen3_5_text" => Some("Qwen3_5Tokenizer"),
        _ => None,
    };
    Ok(class.map(String::from))
}

pub fn unsupported(class: &str, file: &str, known: &str) -> Error {
    Error::Unsupported(format!(
        "the tokenizer class {class:?} is not implemented for {file}, which is read for {known}. Add the model's \
         tokenizer.json, or give the prompt as token ids"
    ))
}

//! `config.json`, as transformers 4 and 5 write it, as a [`Config`].
//!
//! transformers leaves out some values that equal a family's defaults, so `defaults.json` has its own: Llama's, and for
//! each other family those that differ. A `null` in the file switches a default off.

pub(super) mod decoder;
mod deepseek;
mod gemma;
mod gpt;
mod llama;
mod qwen;
mod recurrent;
pub(crate) mod rope;

pub(crate) use decoder::activation;
pub(crate) use qwen::deep_blocks;
use serde_json::Value;

use super::json::Json;
use crate::{Config, Embedder, Error, Family, Pooling, Result, error::Quoted};

const MODEL_TYPES: &[(&str, Family)] = &[
    ("bert", Family::Bert),
    ("camembert", Family::Bert),
    ("deepseek_v2", Family::DeepSeekV2),
    ("deepseek_v3", Family::DeepSeekV3),
    ("gemma", Family::Gemma),
    ("gemma2", Family::Gemma2),
    ("gemma3_text", Family::Gemma3),
    ("gpt2", Family::Gpt2),
    ("gpt_oss", Family::GptOss),
    ("kimi_k2", Family::DeepSeekV3),
    ("lfm2", Family::Lfm2),
    ("llama", Family::Llama),
    ("mamba", Family::Mamba),
    ("ministral", Family::Mistral),
    ("mistral", Family::Mistral),
    ("mixtral", Family::Mixtral),
    ("phi3", Family::Phi3),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("qwen3_5_moe_text", Family::Qwen35Moe),
    ("qwen3_5_text", Family::Qwen35),
    ("qwen3_moe", Family::Qwen3Moe),
    ("qwen3_vl_moe_text", Family::Qwen3VlMoe),
    ("qwen3_vl_text", Family::Qwen3Vl),
    ("roberta", Family::Bert),
    ("smollm3", Family::SmolLm3),
    ("xlm-roberta", Family::Bert),
];

/// Models that also take pictures, each with the family of its `text_config` where that names none.
const MULTIMODAL_TYPES: &[(&str, Family)] = &[
    ("gemma3", Family::Gemma3),
    ("kimi_k25", Family::DeepSeekV3),
    ("lfm2_vl", Family::Lfm2),
    ("llava", Family::Llama),
    ("mistral3", Family::Mistral),
    ("qwen3_5", Family::Qwen35),
    ("qwen3_5_moe", Family::Qwen35Moe),
    ("qwen3_vl", Family::Qwen3Vl),
    ("qwen3_vl_moe", Family::Qwen3VlMoe),
];

pub(super) fn parse(json: &Json) -> Result<Config> {
    let model_type: String = json.require("model_type")?;
    let family = Family::find(&model_type, &[MODEL_TYPES, MULTIMODAL_TYPES].concat())?;
    let is_headless = family != Family::Bert && is_headless(json)?;
    let mut config = if MULTIMODAL_TYPES.iter().any(|&(name, _)| name == model_type) {
        text_part(json, family)?
    } else {
        qwen::seeing(language_model(json, family)?, json, json)?
    };
    if is_headless || config.bidirectional {
        config.embedder.get_or_insert(Embedder::pooled(Pooling::Mean));
    }
    config.checked(&json.file)
}

fn text_part(json: &Json, usual_family: Family) -> Result<Config> {
    refuse_unimplemented(json)?;
    let text = json.section("text_config")?;
    let family = match text.get::<String>("model_type")? {
        Some(model_type) => Family::find(&model_type, MODEL_TYPES)?,
        None => usual_family,
    };
    let config = qwen::seeing(language_model(&text, family)?, &text, json)?;
    // The outer model has its own head, which transformers does not cap, and which two of them tie by default.
    let tied_by_default = config.tied_head || matches!(usual_family, Family::Mistral | Family::DeepSeekV3);
    Ok(Config { tied_head: json.or("tie_word_embeddings", tied_by_default)?, logit_cap: None, ..config })
}

fn language_model(json: &Json, family: Family) -> Result<Config> {
    refuse_unimplemented(json)?;
    if family != Family::Gemma3 {
        json.refuse_unless("use_bidirectional_attention", false)?;
    }
    if family != Family::Gemma2 {
        json.refuse_unless("attn_logit_softcapping", Value::Null)?;
    }
    let read = match family {
        Family::Bert => super::bert::config,
        Family::DeepSeekV2 => deepseek::v2,
        Family::DeepSeekV3 => deepseek::v3,
        Family::Gemma => gemma::gemma,
        Family::Gemma2 => gemma::gemma2,
        Family::Gemma3 => gemma::gemma3,
        Family::Gpt2 => gpt::gpt2,
        Family::GptOss => gpt::gpt_oss,
        Family::Lfm2 => recurrent::lfm2,
        Family::Llama => llama::llama,
        Family::Mamba => recurrent::mamba,
        Family::Mistral => llama::mistral,
        Family::Mixtral => llama::mixtral,
        Family::Phi3 => llama::phi3,
        Family::Qwen2 => qwen::qwen2,
        Family::Qwen3 => qwen::qwen3,
        Family::Qwen3Moe => qwen::qwen3_moe,
        Family::Qwen3Vl => qwen::qwen3_vl,
        Family::Qwen3VlMoe => qwen::qwen3_vl_moe,
        Family::Qwen35 => qwen::qwen3_5,
        Family::Qwen35Moe => qwen::qwen3_5_moe,
        Family::SmolLm3 => llama::smollm3,
    };
    Ok(Config { family, ..read(&with_defaults(json, family)?)? })
}

fn with_defaults(json: &Json, family: Family) -> Result<Json> {
    let defaults = Json::parse(&json.file, include_bytes!("defaults.json"))?;
    let mut merged = defaults.section("llama")?;
    merged.fields.extend(defaults.section(&family.to_string())?.fields);
    merged.fields.extend(json.fields.clone());
    Ok(merged)
}

/// Whether a decoder was saved without a head. One with a head for another task is refused.
fn is_headless(json: &Json) -> Result<bool> {
    let classes: Vec<String> = json.or("architectures", Vec::new())?;
    let generates = |class: &String| {
        ["ForCausalLM", "ForConditionalGeneration", "LMHeadModel"].iter().any(|end| class.ends_with(end))
    };
    match classes.first().filter(|_| !classes.iter().any(generates)) {
        Some(class) if class.ends_with("Model") => Ok(true),
        Some(class) => Err(Error::unsupported(
            format!("the architecture {}", Quoted(class)),
            "use a model that generates or embeds text",
        )),
        None => Ok(false),
    }
}

fn refuse_unimplemented(json: &Json) -> Result<()> {
    if !json.flag("use_bidirectional_attention")? {
        json.refuse_unless("is_causal", true)?;
    }
    json.refuse_unless("per_layer_config", serde_json::Map::new())
}

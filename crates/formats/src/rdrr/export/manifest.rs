//! The keys of a manifest that do not depend on where its shards are cut.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Details, Item, number, object, settings};
use crate::{
    Config, DType, Family, Generation,
    hf::Element,
    rdrr::{OWN_KEY, entry::type_name},
};

pub(super) fn settings(
    defaults: &Generation,
    config: &Config,
    details: &Details,
    items: &[Item],
) -> Map<String, Value> {
    let (mut inference, mut own) = settings::inference(config, items);
    own["generation"] = object([
        ("temperature", defaults.temperature.map(number).into()),
        ("topK", defaults.top_k.into()),
        ("topP", defaults.top_p.map(number).into()),
        ("minP", defaults.min_p.map(number).into()),
        ("repetitionPenalty", defaults.repetition_penalty.map(number).into()),
        ("padTokenId", defaults.pad_token.into()),
    ]);
    inference["chatTemplate"] = details.chat_template(config.family);
    let tokenizer = details.tokenizer(config.vocab);
    let mut all = Generation::default();
    all.declare_tokens(defaults.end_tokens.iter().chain(details.end_tokens).map(|&id| id.into()), None, config.vocab);

    let weights = commonest(items, &["matmul", "expert"]).unwrap_or(DType::F16);
    let model_type = match config.family {
        _ if config.embedder.is_some() => "embedding",
        Family::DeepSeekV2 | Family::DeepSeekV3 => "deepseek",
        Family::GptOss => "gpt-oss",
        Family::Mamba => "mamba",
        Family::Mixtral => "mixtral",
        _ => "transformer",
    };
    let fields = [
        ("version", Some(1.into())),
        ("modelId", Some(model_id(details.name).into())),
        ("modelType", Some(model_type.into())),
        ("quantization", Some(type_name(Element::Plain(weights)).into())),
        ("quantizationInfo", Some(tags(weights, items))),
        ("architecture", Some(settings::architecture(config))),
        ("moeConfig", Some(config.experts.as_ref().map(|experts| settings::experts(experts, config.family)).into())),
        ("inference", Some(inference)),
        (OWN_KEY, Some(own)),
        ("eos_token_id", (!all.end_tokens.is_empty()).then(|| all.end_tokens.into())),
        ("metadata", Some(object([("source", "blueshift".into()), ("hasTokenizer", tokenizer.is_some().into())]))),
        ("tokenizer", tokenizer),
    ];
    fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

/// Lower case, with a `-` for each run of other characters, and at most 64 long.
fn model_id(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let id = Vec::from_iter(words).join("-");
    Some(id[..id.len().min(64)].trim_end_matches('-')).filter(|id| !id.is_empty()).unwrap_or("model").into()
}

/// The type that most weights of these roles have.
fn commonest(items: &[Item], roles: &[&str]) -> Option<DType> {
    let mut weights = BTreeMap::<DType, u64>::new();
    for Item { tensor, .. } in items.iter().filter(|item| roles.contains(&item.role())) {
        if let Element::Plain(dtype) = tensor.dtype {
            *weights.entry(dtype).or_default() += tensor.shape.iter().product::<usize>() as u64;
        }
    }
    weights.into_iter().max_by_key(|&(_, count)| count).map(|(dtype, _)| dtype)
}

fn tags(weights: DType, items: &[Item]) -> Value {
    let tag = |dtype: DType| Value::from(dtype.to_string().replace("_K", "K").to_ascii_lowercase());
    let mut tags = object([("weights", tag(weights)), ("compute", "f32".into())]);
    for (key, role) in [("embeddings", "embedding"), ("lmHead", "lm_head")] {
        if let Some(dtype) = commonest(items, &[role]) {
            tags[key] = tag(dtype);
        }
    }
    if items.iter().any(|item| item.tensor.dtype == Element::Plain(DType::Q4_K)) {
        tags["layout"] = "row".into();
    }
    if items.iter().any(|item| item.tensor.dtype == Element::Byte) {
        (tags["experts"], tags["expertsFormat"]) = ("mxfp4".into(), "gpt-oss".into());
    }
    tags
}

//! Llama, and the families that differ little from it.

use super::{
    Json,
    decoder::{
        decoder, depth, every, experts, head_dim, per_layer, sliding, uniform, with_attention_bias, with_layers,
    },
    rope,
};
use crate::{Config, Layer, Result};

pub(super) fn llama(json: &Json) -> Result<Config> {
    with_biases(json, decoder(json, |rope| uniform(json, None, rope))?)
}

pub(super) fn mistral(json: &Json) -> Result<Config> {
    decoder(json, |rope| sliding(json, json.get("sliding_window")?, rope, |_| false))
}

pub(super) fn mixtral(json: &Json) -> Result<Config> {
    let config = decoder(json, |rope| uniform(json, json.get("sliding_window")?, rope))?;
    Ok(Config { experts: Some(experts(json, "intermediate_size")?), ..config })
}

pub(super) fn phi3(json: &Json) -> Result<Config> {
    let mut parameters = rope::parameters(json)?;
    // The first checkpoints had other names for LongRoPE.
    if matches!(rope::kind(&parameters)?.as_str(), "su" | "yarn") {
        parameters.fields.insert("rope_type".into(), "longrope".into());
    }
    let rope = rope::partial(json, &parameters, head_dim(json)?)?;
    with_layers(json, uniform(json, json.get("sliding_window")?, &rope)?, &rope)
}

/// Some layers have no RoPE, and only those may have a window.
pub(super) fn smollm3(json: &Json) -> Result<Config> {
    // Despite its name, the list has a 1 for each layer that rotates.
    let rotates: Vec<bool> = match per_layer::<u8>(json, "no_rope_layers")? {
        Some(flags) => flags.into_iter().map(|flag| flag != 0).collect(),
        None => (0..depth(json)?).map(every(json, "no_rope_layer_interval")?).map(|skips| !skips).collect(),
    };
    let window = if json.flag("use_sliding_window")? { json.get("sliding_window")? } else { None };
    let mut config = decoder(json, |rope| sliding(json, window, rope, |i| rotates[i]))?;
    for (layer, rotates) in config.layers.iter_mut().zip(rotates) {
        if let Layer::Attention { rope, .. } = layer {
            rope.take_if(|_| !rotates);
        }
    }
    with_biases(json, config)
}

fn with_biases(json: &Json, config: Config) -> Result<Config> {
    Ok(Config { mlp_bias: json.flag("mlp_bias")?, ..with_attention_bias(json, config)? })
}

//! What a model is anyway, in a manifest's terms, whichever way its file stores it.

use serde_json::Value;

use super::change::{number, slides};
use crate::{Checkpoint, Config, Family, Layer, RopeScaling, rdrr};

/// Whether the 1 that this family adds to its norms is already in the weights.
pub(super) fn has_baked_offset(config: &Config) -> bool {
    use Family::*;
    matches!(config.family, Gemma | Gemma2 | Gemma3 | Qwen35 | Qwen35Moe) && config.norm_offset == 0.0
}

pub(super) fn inference(checkpoint: &Checkpoint) -> Value {
    use Family::*;
    let config = &checkpoint.config;
    let mut all = rdrr::inference_of(checkpoint);
    if checkpoint.metadata.is_some() {
        // GGUF rearranges the weights, and the model stays the same.
        if has_baked_offset(config) {
            all["normalization"]["rmsNormWeightOffset"] = true.into();
        }
        if matches!(config.family, Llama | Mistral | Mixtral | SmolLm3) {
            all["rope"]["ropeInterleaved"] = false.into();
        }
    }
    // A manifest has no fields for these, and its own would pass them off as no scaling.
    for layer in &config.layers {
        let Layer::Attention { rope: Some(rope), .. } = layer else { continue };
        let (kind, factor) = match rope.scaling {
            RopeScaling::Llama3 { factor, .. } => ("llama3", factor),
            RopeScaling::Dynamic { factor, .. } => ("dynamic", factor),
            _ => continue,
        };
        (all["rope"]["ropeScalingType"], all["rope"]["ropeScalingFactor"]) = (kind.into(), factor.into());
    }
    all
}

/// Whether `value` says the same as the model's `own`, perhaps in other words.
pub(super) fn agrees(config: &Config, key: &str, own: &Value, value: &Value) -> bool {
    let is = |wanted: usize| number(value) == Some(wanted as f32);
    let pattern = pattern(&config.layers);
    is_same(own, value)
        || match (key, pattern) {
            ("partialRotaryFactor" | "ropeLocalPartialRotaryFactor", _) => own.is_null() && is(1),
            ("embeddingVocabSize", _) => is(config.vocab),
            ("type", Some((period, _))) => value == "every_n" || value == "alternating" && period == 2,
            ("period", Some((period, _))) => is(period),
            ("offset", Some((_, offset))) => is(offset),
            ("globalPattern", Some((2, offset))) => value == ["even", "odd"][offset],
            ("layerTypes", Some(_)) => value.is_null(),
            _ => false,
        }
}

fn is_same(own: &Value, value: &Value) -> bool {
    match (own, value) {
        (Value::Number(_), Value::Number(_)) => number(own) == number(value),
        (Value::Array(own), Value::Array(all)) => {
            own.len() == all.len() && own.iter().zip(all).all(|(own, value)| is_same(own, value))
        }
        _ => own == value,
    }
}

/// The period and the offset of the full layers among sliding ones.
fn pattern(layers: &[Layer]) -> Option<(usize, usize)> {
    let offset = layers.iter().position(|layer| !slides(layer))?;
    let fits = |period: usize| layers.iter().enumerate().all(|(i, layer)| slides(layer) != (i % period == offset));
    (2..=layers.len()).find(|&period| fits(period)).map(|period| (period, offset))
}

//! RoPE as keys and tensors of divisors.

use std::f64::consts::TAU;

use super::keys::Keys;
use crate::{
    Config, DType, Family, Layer, Rope, RopeScaling, Tensor, Yarn,
    config::{inverse_sqrt, yarn_gain},
    gguf::config::own::is_close,
    table::Tensors,
};

/// Turns Llama 3.1's scaling into the divisors that it comes to.
pub(crate) fn spell_out(rope: &mut Rope) {
    let RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, original_context } = rope.scaling else {
        return;
    };
    let [theta, factor, low, high] = [rope.theta, factor, low_freq_factor, high_freq_factor].map(f64::from);
    let divisor = |pair: usize| {
        let turns = original_context as f64 * theta.powf(-2.0 * pair as f64 / rope.dims as f64) / TAU;
        let kept = if turns <= low { 0.0 } else { ((turns - low) / (high - low).max(0.0)).min(1.0) };
        ((1.0 - kept) / factor + kept).recip() as f32
    };
    rope.scaling = RopeScaling::Divisors((0..rope.dims / 2).map(divisor).collect());
}

pub(super) fn write(keys: &mut Keys, config: &Config, tensors: &mut Tensors) {
    let first = |slides: bool| {
        config.layers.iter().find_map(|layer| match layer {
            Layer::Attention { window, rope } if window.is_some() == slides => rope.as_ref(),
            Layer::Latent(latent) => Some(&latent.rope),
            _ => None,
        })
    };
    let (global, local) = (first(false), first(true));
    if let (Family::Gemma2 | Family::Gemma3 | Family::GptOss, Some(local)) = (config.family, local) {
        keys.set("rope.freq_base_swa", local.theta);
    }
    let Some(rope) = global.or(local) else { return };
    keys.set("rope.dimension_count", rope.dims);
    keys.set("rope.freq_base", rope.theta);
    if let Some(sight) = config.sight {
        keys.set("rope.dimension_sections", [&sight.sections[..], &[0]].concat());
    }
    let implied = scaling(keys, config, &rope.scaling, tensors);
    if !is_close(rope.magnitude, implied) {
        keys.set("rope.scaling.attn_factor", rope.magnitude / implied);
    }
}

/// Gives the magnitude that a reader infers from what it wrote.
fn scaling(keys: &mut Keys, config: &Config, scaling: &RopeScaling, tensors: &mut Tensors) -> f32 {
    let mut divisors = |name: &str, all: &[f32]| {
        let bytes = all.iter().flat_map(|divisor| divisor.to_le_bytes()).collect();
        tensors.insert(format!("{name}.weight"), Tensor::from_bytes(DType::F32, &[all.len()], bytes));
    };
    match *scaling {
        RopeScaling::Linear(1.0) | RopeScaling::Dynamic { .. } | RopeScaling::Llama3 { .. } => {}
        RopeScaling::Linear(factor) => {
            keys.set("rope.scaling.type", "linear");
            keys.set("rope.scaling.factor", factor);
        }
        RopeScaling::Divisors(ref all) => divisors("rope_freqs", all),
        RopeScaling::Long { ref short, ref long, original_context } => {
            keys.set("rope.scaling.type", "longrope");
            keys.set("rope.scaling.original_context_length", original_context);
            divisors("rope_factors_short", short);
            divisors("rope_factors_long", long);
        }
        RopeScaling::Yarn(settings) => return yarn(keys, config, settings),
    }
    1.0
}

fn yarn(
    keys: &mut Keys,
    config: &Config,
    Yarn { factor, beta_slow, beta_fast, truncate, original_context }: Yarn,
) -> f32 {
    keys.set("rope.scaling.type", "yarn");
    keys.set("rope.scaling.factor", factor);
    keys.set("rope.scaling.original_context_length", original_context);
    keys.set("rope.scaling.yarn_beta_slow", beta_slow);
    keys.set("rope.scaling.yarn_beta_fast", beta_fast);
    keys.set("rope.scaling.yarn_truncate", truncate);

    // DeepSeek's gain on whole heads is part of the scale of its scores, once for the query and once for the key.
    let gain = (config.attention_scale / inverse_sqrt(config.head_dim as f64)).sqrt();
    if config.family != Family::DeepSeekV2 || factor <= 1.0 || is_close(gain, 1.0) {
        return yarn_gain(factor, 1.0);
    }
    keys.set("rope.scaling.yarn_log_multiplier", (gain - 1.0) / factor.ln());
    1.0
}

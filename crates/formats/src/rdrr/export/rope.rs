//! RoPE in Doppler's fields, and as transformers' parameters where those fields do not say all.

use serde_json::Value;

use super::{number, object};
use crate::{
    Config, Layer, Rope, RopeScaling, Yarn,
    gguf::export::rope::spell_out,
    rdrr::config::rope::{GLOBAL, Keys, LOCAL},
};

/// The RoPE of the layers that see everything, and that of the sliding ones if there are others too.
pub(super) fn ropes(config: &Config) -> (Option<&Rope>, Option<&Rope>) {
    let first = |slides: bool| {
        config.layers.iter().find_map(|layer| match layer {
            Layer::Attention { window, rope } if window.is_some() == slides => rope.as_ref(),
            Layer::Latent(latent) if !slides => Some(&latent.rope),
            _ => None,
        })
    };
    (first(false).or(first(true)), first(true))
}

/// Fills `inference.rope`, which has every key already, and our own key.
pub(super) fn write(config: &Config, fields: &mut Value, own: &mut Value) {
    fields["ropeInterleaved"] = config.rope_interleaved.into();
    let (global, local) = ropes(config);
    for (keys, rope) in [(&GLOBAL, global), (&LOCAL, local)] {
        let Some(rope) = rope else { continue };
        write_one(keys, rope, config, fields);
        if !matches!(rope.scaling, RopeScaling::Linear(_)) || rope.magnitude != 1.0 {
            own[keys.own] = parameters(rope);
        }
    }
    let Some(sight) = config.sight else { return };
    if global.is_some_and(|rope| rope.dims / 2 >= sight.sections.len()) {
        fields["mropeInterleaved"] = true.into();
        fields["mropeSection"] = sight.sections.to_vec().into();
    }
    if sight.deep_layers > 0 {
        own["deepStackLayers"] = sight.deep_layers.into();
    }
}

fn write_one(keys: &Keys, rope: &Rope, config: &Config, fields: &mut Value) {
    fields[keys.theta] = number(rope.theta);
    if rope.dims < config.head_dim {
        // Readers round the product down.
        let fraction = rope.dims as f64 / config.head_dim as f64;
        let is_short = fraction * (config.head_dim as f64) < rope.dims as f64;
        fields[keys.fraction] = if is_short { fraction.next_up() } else { fraction }.into();
    }
    let mut long_rope = |short: &[f32], long: &[f32], original_context: usize| {
        // Only the full layers have fields for the lists.
        if keys.own == GLOBAL.own {
            fields[keys.kind] = "longrope".into();
            fields["longropeShortFactor"] = numbers(short);
            fields["longropeLongFactor"] = numbers(long);
            fields["longropeOriginalMaxPos"] = original_context.into();
        }
    };
    let mut rope = rope.clone();
    spell_out(&mut rope);
    match rope.scaling {
        RopeScaling::Linear(1.0) | RopeScaling::Dynamic { .. } | RopeScaling::Llama3 { .. } => {}
        RopeScaling::Linear(factor) => (fields[keys.kind], fields[keys.factor]) = ("linear".into(), number(factor)),
        // LongRoPE that extends nothing divides each frequency and no more. So Doppler computes Llama 3.1's RoPE.
        RopeScaling::Divisors(all) => long_rope(&all, &all, config.context),
        RopeScaling::Long { short, long, original_context } => long_rope(&short, &long, original_context),
        RopeScaling::Yarn(Yarn { factor, beta_slow, beta_fast, original_context, .. }) => {
            (fields[keys.kind], fields[keys.factor]) = ("yarn".into(), number(factor));
            let values = [number(beta_fast), number(beta_slow), original_context.into()];
            keys.yarn.into_iter().zip(values).for_each(|(key, value)| fields[key] = value);
        }
    }
}

fn parameters(rope: &Rope) -> Value {
    let mut parameters = object([]);
    let mut set = |key: &str, value: Value| parameters[key] = value;
    let mut lists = |short: &[f32], long: &[f32]| {
        set("short_factor", numbers(short));
        set("long_factor", numbers(long));
    };
    let (kind, factor, original_context) = match rope.scaling {
        RopeScaling::Linear(factor) => ("linear", Some(factor), None),
        RopeScaling::Dynamic { factor, original_context } => ("dynamic", Some(factor), Some(original_context)),
        RopeScaling::Divisors(ref all) => {
            lists(all, all);
            ("longrope", None, None)
        }
        RopeScaling::Long { ref short, ref long, original_context } => {
            lists(short, long);
            ("longrope", None, Some(original_context))
        }
        RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, original_context } => {
            set("low_freq_factor", number(low_freq_factor));
            set("high_freq_factor", number(high_freq_factor));
            ("llama3", Some(factor), Some(original_context))
        }
        RopeScaling::Yarn(Yarn { factor, beta_slow, beta_fast, truncate, original_context }) => {
            set("beta_fast", number(beta_fast));
            set("beta_slow", number(beta_slow));
            set("truncate", truncate.into());
            ("yarn", Some(factor), Some(original_context))
        }
    };
    set("rope_type", kind.into());
    set("factor", factor.map(number).into());
    set("original_max_position_embeddings", original_context.into());
    set("attention_factor", number(rope.magnitude));
    parameters
}

fn numbers(all: &[f32]) -> Value {
    all.iter().copied().map(number).collect()
}

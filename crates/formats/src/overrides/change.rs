//! The keys that can change a config. No two sections have a key of the same name.

use serde_json::Value;

use super::stated::has_baked_offset;
use crate::{Activation, Config, Family, Layer, Rope, RopeScaling, config::inverse_sqrt, one_of};

const ACTIVATIONS: [(&str, Activation); 5] = [
    ("silu", Activation::Silu),
    ("swiglu", Activation::Silu),
    ("gelu", Activation::GeluTanh),
    ("geglu", Activation::GeluTanh),
    ("relu", Activation::Relu),
];

/// The problem with a value that no model could take.
pub(super) fn check(key: &str, value: &Value) -> Result<(), String> {
    let is_positive = number(value).is_some_and(|number| number.is_normal() && number > 0.0);
    let (fits, what) = match key {
        "queryPreAttnScalar" | "rmsNormEps" | "ropeTheta" | "ropeScalingFactor" | "ropeLocalScalingFactor" => {
            (is_positive, "a positive number")
        }
        "attnLogitSoftcapping" | "finalLogitSoftcapping" | "swigluLimit" | "ropeLocalTheta" => {
            (is_positive || value.is_null(), "a positive number or null")
        }
        "slidingWindow" => (window(value).is_some() || value.is_null(), "a number of tokens from 1 to 2^30, or null"),
        "rmsNormWeightOffset" | "tieWordEmbeddings" => (value.is_boolean(), "true or false"),
        "activation" => match value.as_str() {
            Some(name) => return one_of(key, name, &ACTIVATIONS.map(|(name, _)| name)).map(drop),
            None => (false, "a string"),
        },
        _ => return Ok(()),
    };
    if fits { Ok(()) } else { Err(format!("expected {what}")) }
}

/// Sets a value that has been checked. Gives `None`, and changes nothing, if this model would not heed it.
pub(super) fn apply(config: &mut Config, has_head: bool, key: &str, value: &Value) -> Option<()> {
    let attends = config.layers.iter().any(|layer| matches!(layer, Layer::Attention { .. }));
    let has_rms_norms = !matches!(config.family, Family::Bert | Family::Gpt2);
    match (key, &mut config.activation) {
        ("swigluLimit", Activation::ClampedSilu { limit, .. }) => *limit = number(value)?,
        ("activation", Activation::ClampedSilu { .. }) => return (value == "swiglu").then_some(()),
        ("activation", own) if config.family != Family::Mamba => {
            *own = ACTIVATIONS.into_iter().find(|(name, _)| value == name)?.1;
        }
        _ => match key {
            "rmsNormEps" => config.norm_eps = number(value)?,
            "rmsNormWeightOffset" if has_rms_norms && !has_baked_offset(config) => {
                config.norm_offset = value.as_bool()?.into();
            }
            "queryPreAttnScalar" if config.heads > 0 => config.attention_scale = inverse_sqrt(value.as_f64()?),
            "attnLogitSoftcapping" if attends => config.attention_cap = number(value),
            "finalLogitSoftcapping" if config.embedder.is_none() => config.logit_cap = number(value),
            "tieWordEmbeddings" if has_head && config.embedder.is_none() => config.tied_head = value.as_bool()?,
            "slidingWindow" => return slide(&mut config.layers, window(value)),
            _ => return rotate(&mut config.layers, key, value),
        },
    }
    Some(())
}

/// Changes the layers that slide. If none does, and all attend, then all are alike and take the window.
fn slide(layers: &mut [Layer], tokens: Option<usize>) -> Option<()> {
    let some_slide = layers.iter().any(slides);
    let all_attend = layers.iter().all(|layer| matches!(layer, Layer::Attention { .. }));
    (some_slide || all_attend).then(|| {
        for layer in layers.iter_mut().filter(|layer| slides(layer) == some_slide) {
            if let Layer::Attention { window, .. } = layer {
                *window = tokens;
            }
        }
    })
}

fn rotate(layers: &mut [Layer], key: &str, value: &Value) -> Option<()> {
    let (mut full, mut sliding): (Vec<&mut Rope>, Vec<_>) = (Vec::new(), Vec::new());
    for layer in layers {
        match layer {
            Layer::Attention { window: Some(_), rope } => sliding.extend(rope),
            Layer::Attention { rope, .. } => full.extend(rope),
            Layer::Latent(latent) => full.push(&mut latent.rope),
            _ => {}
        }
    }
    let theta = full.first().or(sliding.first())?.theta;
    let mut ropes = match key {
        // Sliding layers follow, unless they have a base of their own.
        "ropeTheta" => full.into_iter().chain(sliding.into_iter().filter(|rope| rope.theta == theta)).collect(),
        "ropeScalingType" | "ropeScalingFactor" if !full.is_empty() => full,
        _ => sliding,
    };
    let scaling = ropes.first()?.scaling.clone();
    match (key, scaling) {
        // A file's divisors were worked out for the base that it has.
        (_, RopeScaling::Divisors(_)) => return None,
        ("ropeTheta" | "ropeLocalTheta", _) => {
            ropes.iter_mut().for_each(|rope| rope.theta = number(value).unwrap_or(theta));
        }
        ("ropeScalingFactor" | "ropeLocalScalingFactor", RopeScaling::Linear(_)) => {
            let factor = number(value)?;
            ropes.iter_mut().for_each(|rope| rope.scaling = RopeScaling::Linear(factor));
        }
        ("ropeScalingType" | "ropeLocalScalingType", RopeScaling::Linear(_))
            if value.is_null() || value == "linear" => {}
        _ => return None,
    }
    Some(())
}

pub(super) fn slides(layer: &Layer) -> bool {
    matches!(layer, Layer::Attention { window: Some(_), .. })
}

pub(super) fn number(value: &Value) -> Option<f32> {
    value.as_f64().map(|number| number as f32)
}

fn window(value: &Value) -> Option<usize> {
    let fits = |tokens: &f64| tokens.fract() == 0.0 && (1.0..=f64::from(1 << 30)).contains(tokens);
    value.as_f64().filter(fits).map(|tokens| tokens as usize)
}

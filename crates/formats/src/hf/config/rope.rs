//! RoPE: `rope_scaling` and `rope_theta` in transformers 4, `rope_parameters` in 5.

use serde_json::Value;

use super::Json;
use crate::{
    Error, Result, Rope, RopeScaling, Yarn,
    config::{MAX_HEAD_DIM, yarn_gain},
    error::Quoted,
};

const PARTIAL: &str = "partial_rotary_factor";
const ORIGINAL: &str = "original_max_position_embeddings";

/// The parameters of a family that has one RoPE.
pub(super) fn parameters(json: &Json) -> Result<Json> {
    let old = json.section("rope_scaling")?;
    let parameters = if old.fields.is_empty() { json.section("rope_parameters")? } else { old };
    if parameters.fields.values().any(Value::is_object) {
        return Err(Error::unimplemented("a RoPE per layer type in this family"));
    }
    Ok(parameters)
}

pub(super) fn kind(parameters: &Json) -> Result<String> {
    parameters.or("rope_type", parameters.or("type", "default".into())?)
}

/// For a family that transformers cannot rotate in part.
pub(super) fn whole(json: &Json, parameters: &Json, dims: usize) -> Result<Rope> {
    let rope = partial(json, parameters, dims)?;
    if rope.dims != dims {
        return Err(Error::unimplemented(format!("{PARTIAL} in this family")));
    }
    Ok(rope)
}

pub(crate) fn partial(json: &Json, parameters: &Json, head_dim: usize) -> Result<Rope> {
    let context: usize = json.require("max_position_embeddings")?;
    let original_context = json.or(ORIGINAL, parameters.or(ORIGINAL, context as f64)?)? as usize;
    let stretch = || parameters.or("factor", (context as f64 / original_context as f64) as f32);
    let (scaling, magnitude) = match kind(parameters)?.as_str() {
        "default" => (RopeScaling::Linear(1.0), 1.0),
        "linear" => (RopeScaling::Linear(parameters.require("factor")?), 1.0),
        "dynamic" => (RopeScaling::Dynamic { factor: parameters.require("factor")?, original_context: context }, 1.0),
        "llama3" => (llama3(parameters, original_context)?, 1.0),
        "yarn" => yarn(parameters, stretch()?, original_context)?,
        "longrope" => longrope(parameters, stretch()?, original_context)?,
        other => {
            let remedy = "use a model with default, linear, dynamic, llama3, yarn or longrope RoPE";
            return Err(Error::unsupported(format!("the RoPE type {}", Quoted(other)), remedy));
        }
    };
    Ok(Rope {
        dims: (head_dim as f64 * parameters.or(PARTIAL, json.or(PARTIAL, 1.0)?)?) as usize,
        theta: parameters.or("rope_theta", json.or("rope_theta", Rope::THETA)?)?,
        scaling,
        magnitude,
    })
}

fn llama3(parameters: &Json, original_context: usize) -> Result<RopeScaling> {
    Ok(RopeScaling::Llama3 {
        factor: parameters.require("factor")?,
        low_freq_factor: parameters.require("low_freq_factor")?,
        high_freq_factor: parameters.require("high_freq_factor")?,
        original_context,
    })
}

fn yarn(parameters: &Json, factor: f32, original_context: usize) -> Result<(RopeScaling, f32)> {
    let nonzero = |key| parameters.get::<f32>(key).map(|value| value.filter(|&value| value != 0.0));
    let yarn = Yarn {
        factor,
        beta_slow: nonzero("beta_slow")?.unwrap_or(1.0),
        beta_fast: nonzero("beta_fast")?.unwrap_or(32.0),
        truncate: parameters.or("truncate", true)?,
        original_context,
    };
    let magnitude = match (nonzero("mscale")?, nonzero("mscale_all_dim")?) {
        (Some(rotated), Some(all)) => yarn_gain(factor, rotated) / yarn_gain(factor, all),
        _ => yarn_gain(factor, 1.0),
    };
    Ok((RopeScaling::Yarn(yarn), parameters.or("attention_factor", magnitude)?))
}

fn longrope(parameters: &Json, factor: f32, original_context: usize) -> Result<(RopeScaling, f32)> {
    // Each layer gets a copy before the config is checked.
    let factors = |key| match parameters.require::<Vec<f32>>(key)? {
        all if 2 * all.len() > MAX_HEAD_DIM => Err(parameters.invalid(format!("{key} has more entries than any head"))),
        all => Ok(all),
    };
    let (short, long) = (factors("short_factor")?, factors("long_factor")?);
    let magnitude = (1.0 + f64::from(factor).max(1.0).ln() / (original_context as f64).ln()).sqrt() as f32;
    Ok((RopeScaling::Long { short, long, original_context }, parameters.or("attention_factor", magnitude)?))
}

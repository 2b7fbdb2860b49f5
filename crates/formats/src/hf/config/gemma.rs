//! Gemma 1, 2 and 3.

use super::{
    Json,
    decoder::{activation, decoder, every, head_dim, mixed, sliding, uniform, with_attention_bias, with_layers},
    rope,
};
use crate::{Activation, Config, Layer, Result, Rope, config::inverse_sqrt, error::Quoted};

pub(super) fn gemma(json: &Json) -> Result<Config> {
    let mut config = decoder(json, |rope| uniform(json, None, rope))?;
    // The published checkpoints say "gelu" and were trained with its approximation.
    if json.require::<String>("hidden_act")? == "gelu" {
        config.activation = Activation::GeluTanh;
    }
    with_attention_bias(json, Config { norm_offset: 1.0, ..config })
}

pub(super) fn gemma2(json: &Json) -> Result<Config> {
    let config = decoder(json, |rope| sliding(json, json.get("sliding_window")?, rope, |i| i % 2 == 1))?;
    since_gemma2(json, Config { attention_cap: json.get("attn_logit_softcapping")?, ..config })
}

pub(super) fn gemma3(json: &Json) -> Result<Config> {
    let ropes = json.section("rope_parameters")?;
    if let Some(key) = ropes.fields.keys().find(|key| !["full_attention", "sliding_attention"].contains(&key.as_str()))
    {
        return Err(json.invalid(format!("rope_parameters has {} where a layer type belongs", Quoted(key))));
    }
    let (mut global, mut local) = (ropes.section("full_attention")?, ropes.section("sliding_attention")?);
    global.fields.extend(json.section("rope_scaling")?.fields);
    local.fields.entry("rope_theta").or_insert(json.or("rope_local_base_freq", Rope::THETA)?.into());
    let (global, local) = (rope::whole(json, &global, head_dim(json)?)?, rope::whole(json, &local, head_dim(json)?)?);

    let local = Layer::rotary(json.get("sliding_window")?, &local);
    let layers = mixed(json, &global, ("sliding_attention", local), every(json, "sliding_window_pattern")?)?;
    let bidirectional = json.flag("use_bidirectional_attention")?;
    since_gemma2(json, Config { bidirectional, ..with_layers(json, layers, &global)? })
}

fn since_gemma2(json: &Json, config: Config) -> Result<Config> {
    Ok(Config {
        attention_scale: inverse_sqrt(json.require("query_pre_attn_scalar")?),
        activation: activation(json, "hidden_activation")?,
        norm_offset: 1.0,
        logit_cap: json.get("final_logit_softcapping")?,
        ..with_attention_bias(json, config)?
    })
}

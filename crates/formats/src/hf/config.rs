//! `config.json`, as transformers 4 and 5 write it, as a [`Config`].
//!
//! transformers leaves out some values that equal a family's defaults, so the defaults here are its own.

use std::{collections::BTreeSet, num::NonZeroUsize};

use serde_json::Value;

use super::json::Json;
use crate::{Activation, Config, Error, Family, Layer, Result, Rope, RopeScaling, config::layer_count, error::Quoted};

const MODEL_TYPES: [(&str, Family); 4] =
    [("llama", Family::Llama), ("gemma3_text", Family::Gemma3), ("gemma3", Family::Gemma3), ("lfm2", Family::Lfm2)];

pub(super) fn parse(json: &Json) -> Result<Config> {
    let model_type: String = json.require("model_type")?;
    let family = Family::find(&model_type, &MODEL_TYPES)?;
    let classes: Vec<String> = json.or("architectures", Vec::new())?;
    let generates = |class: &String| class.ends_with("ForCausalLM") || class.ends_with("ForConditionalGeneration");
    if let Some(class) = classes.first().filter(|_| !classes.iter().any(generates)) {
        return Err(Error::unsupported(
            format!("the architecture {}", Quoted(class)),
            "use a model that generates text",
        ));
    }
    let text = if model_type == "gemma3" { &json.section("text_config")? } else { json };
    refuse_unimplemented(json)?;
    refuse_unimplemented(text)?;

    let mut config = match family {
        Family::Llama => llama(text)?,
        Family::Gemma3 => gemma3(text)?,
        Family::Lfm2 => lfm2(text)?,
    };
    if model_type == "gemma3" {
        // The outer model has its own head, which transformers does not cap.
        config.tied_head = json.or("tie_word_embeddings", config.tied_head)?;
        config.logit_cap = None;
    }
    config.checked(&json.file)
}

fn refuse_unimplemented(json: &Json) -> Result<()> {
    // MLX writes `quantization`.
    if let Some(key) = ["quantization_config", "quantization"].into_iter().find(|key| json.value(key).is_some()) {
        let method = json.fields[key]["quant_method"].as_str().map(|method| format!(" ({})", Quoted(method)));
        let what = format!("{key}{} in config.json", method.unwrap_or_default());
        return Err(Error::unsupported(what, "use the unquantised model, or a GGUF file of it"));
    }
    let neutral_values = [
        ("attn_logit_softcapping", Value::Null),
        ("use_bidirectional_attention", false.into()),
        ("is_causal", true.into()),
        ("per_layer_config", serde_json::Map::new().into()),
    ];
    match neutral_values.iter().find(|(key, neutral)| json.value(key).is_some_and(|value| value != neutral)) {
        Some((key, _)) => Err(Error::unimplemented(format!("{key} in config.json"))),
        None => Ok(()),
    }
}

fn llama(json: &Json) -> Result<Config> {
    let (hidden, heads) = (json.or("hidden_size", 4096)?, json.or("num_attention_heads", 32)?);
    let head_dim = head_dim(json, hidden, heads)?;
    let context = json.or("max_position_embeddings", 2048)?;
    let rope = single_rope(json, 10_000.0, context)?;
    Ok(Config {
        family: Family::Llama,
        vocab: json.or("vocab_size", 32_000)?,
        hidden,
        intermediate: json.or("intermediate_size", 11_008)?,
        layers: vec![Layer::Attention { window: None, rope }; depth(json, 32)?],
        heads,
        kv_heads: json.or("num_key_value_heads", heads)?,
        head_dim,
        attention_scale: inverse_sqrt(head_dim as f64),
        context,
        activation: activation(json, "hidden_act", Activation::Silu)?,
        norm_eps: json.or("rms_norm_eps", 1e-6)?,
        norm_offset: 0.0,
        rope_interleaved: false,
        tied_head: json.or("tie_word_embeddings", false)?,
        attention_bias: json.or("attention_bias", false)?,
        mlp_bias: json.or("mlp_bias", false)?,
        conv_bias: false,
        logit_cap: None,
    })
}

fn gemma3(json: &Json) -> Result<Config> {
    let context = json.or("max_position_embeddings", 131_072)?;
    let ropes = json.section("rope_parameters")?;
    if let Some(key) = ropes.fields.keys().find(|key| !["full_attention", "sliding_attention"].contains(&key.as_str()))
    {
        return Err(json.invalid(format!("rope_parameters has {} where a layer type belongs", Quoted(key))));
    }
    let mut global = ropes.section("full_attention")?;
    global.fields.extend(json.section("rope_scaling")?.fields);
    let global = rope(json, &global, json.or("rope_theta", 1e6)?, context)?;
    let local = rope(json, &ropes.section("sliding_attention")?, json.or("rope_local_base_freq", 1e4)?, context)?;

    let period = json.get("sliding_window_pattern")?.map_or(6, NonZeroUsize::get);
    let sliding = Layer::Attention { window: Some(json.or("sliding_window", 4096)?), rope: local };
    let full = Layer::Attention { window: None, rope: global };
    Ok(Config {
        family: Family::Gemma3,
        vocab: json.or("vocab_size", 262_208)?,
        hidden: json.or("hidden_size", 2304)?,
        intermediate: json.or("intermediate_size", 9216)?,
        layers: layers(json, depth(json, 26)?, full, ("sliding_attention", sliding), |i| (i + 1) % period == 0)?,
        heads: json.or("num_attention_heads", 8)?,
        kv_heads: json.or("num_key_value_heads", 4)?,
        head_dim: json.or("head_dim", 256)?,
        attention_scale: inverse_sqrt(json.or("query_pre_attn_scalar", 256.0)?),
        context,
        activation: activation(json, "hidden_activation", Activation::GeluTanh)?,
        norm_eps: json.or("rms_norm_eps", 1e-6)?,
        norm_offset: 1.0,
        rope_interleaved: false,
        tied_head: json.or("tie_word_embeddings", true)?,
        attention_bias: json.or("attention_bias", false)?,
        mlp_bias: false,
        conv_bias: false,
        logit_cap: json.get("final_logit_softcapping")?,
    })
}

fn lfm2(json: &Json) -> Result<Config> {
    let (hidden, heads) = (json.or("hidden_size", 2560)?, json.or("num_attention_heads", 32)?);
    let head_dim = head_dim(json, hidden, heads)?;
    let context = json.or("max_position_embeddings", 128_000)?;
    let full = Layer::Attention { window: None, rope: single_rope(json, json.or("theta", 1e6)?, context)? };
    let conv = Layer::Conv { width: json.or("conv_L_cache", 3)? };
    let full_indices: Option<BTreeSet<usize>> = json.get("full_attn_idxs")?;
    let is_full = |i| full_indices.as_ref().is_none_or(|indices| indices.contains(&i));
    Ok(Config {
        family: Family::Lfm2,
        vocab: json.or("vocab_size", 65_536)?,
        hidden,
        intermediate: lfm2_mlp_width(json)?,
        layers: layers(json, depth(json, 32)?, full, ("conv", conv), is_full)?,
        heads,
        kv_heads: json.or("num_key_value_heads", 8)?,
        head_dim,
        attention_scale: inverse_sqrt(head_dim as f64),
        context,
        activation: Activation::Silu,
        norm_eps: json.or("norm_eps", 1e-5)?,
        norm_offset: 0.0,
        rope_interleaved: false,
        tied_head: json.or("tie_embedding", json.or("tie_word_embeddings", true)?)?,
        attention_bias: false,
        mlp_bias: false,
        conv_bias: json.or("conv_bias", false)?,
        logit_cap: None,
    })
}

/// LFM2 states the width of an MLP with no gate. The gated one has two thirds of that, scaled and rounded up.
fn lfm2_mlp_width(json: &Json) -> Result<usize> {
    let stated: f64 = json.or("block_ff_dim", json.or("intermediate_size", 12_288.0)?)?;
    if !json.or("block_auto_adjust_ff_dim", true)? {
        return Ok(stated as usize);
    }
    let gated = (2.0 * stated / 3.0).floor();
    if json.fields.get("block_ffn_dim_multiplier") == Some(&Value::Null) {
        return Ok(gated as usize);
    }
    let multiple: f64 = json.or("block_multiple_of", 256.0)?;
    Ok((((gated * json.or("block_ffn_dim_multiplier", 1.0)?).floor() / multiple).ceil() * multiple) as usize)
}

fn depth(json: &Json, default: usize) -> Result<usize> {
    layer_count(&json.file, json.or("num_hidden_layers", default)?)
}

fn head_dim(json: &Json, hidden: usize, heads: usize) -> Result<usize> {
    json.or("head_dim", hidden.checked_div(heads).unwrap_or(0))
}

fn inverse_sqrt(value: f64) -> f32 {
    value.powf(-0.5) as f32
}

/// The layers of a family that mixes full attention with one other kind: by `layer_types`, or else by `is_full`.
fn layers(
    json: &Json,
    count: usize,
    full: Layer,
    (other_name, other): (&str, Layer),
    is_full: impl Fn(usize) -> bool,
) -> Result<Vec<Layer>> {
    let Some(types) = json.get::<Vec<String>>("layer_types")? else {
        return Ok((0..count).map(|i| if is_full(i) { full.clone() } else { other.clone() }).collect());
    };
    if types.len() != count {
        return Err(json.invalid(format!("layer_types has {} entries for {count} layers", types.len())));
    }
    let layer = |name: &String| match name.as_str() {
        "full_attention" => Ok(full.clone()),
        name if name == other_name => Ok(other.clone()),
        name => Err(Error::unimplemented(format!("the layer type {}", Quoted(name)))),
    };
    types.iter().map(layer).collect()
}

fn activation(json: &Json, key: &str, default: Activation) -> Result<Activation> {
    match json.get::<String>(key)?.as_deref() {
        None => Ok(default),
        Some("silu" | "swish") => Ok(Activation::Silu),
        Some("gelu_pytorch_tanh" | "gelu_new") => Ok(Activation::GeluTanh),
        Some(other) => Err(Error::unsupported(
            format!("the activation {} in {key}", Quoted(other)),
            "use a model with silu or gelu_pytorch_tanh",
        )),
    }
}

/// The RoPE of a family that has one: `rope_scaling` and `rope_theta` in transformers 4, `rope_parameters` in 5.
fn single_rope(json: &Json, default_theta: f32, context: usize) -> Result<Rope> {
    let old = json.section("rope_scaling")?;
    let parameters = if old.fields.is_empty() { json.section("rope_parameters")? } else { old };
    if parameters.fields.values().any(Value::is_object) {
        return Err(Error::unimplemented("a RoPE per layer type in this family"));
    }
    rope(json, &parameters, json.or("rope_theta", default_theta)?, context)
}

fn rope(json: &Json, parameters: &Json, default_theta: f32, context: usize) -> Result<Rope> {
    let rotated: f32 = parameters.or("partial_rotary_factor", json.or("partial_rotary_factor", 1.0)?)?;
    if rotated != 1.0 {
        return Err(Error::unimplemented(format!("partial_rotary_factor = {rotated}")));
    }
    let kind: Option<String> = parameters.get("rope_type")?.or(parameters.get("type")?);
    let scaling = match kind.as_deref() {
        None | Some("default") => RopeScaling::Linear(1.0),
        Some("linear") => RopeScaling::Linear(parameters.require("factor")?),
        Some("llama3") => {
            const ORIGINAL: &str = "original_max_position_embeddings";
            RopeScaling::Llama3 {
                factor: parameters.require("factor")?,
                low_freq_factor: parameters.require("low_freq_factor")?,
                high_freq_factor: parameters.require("high_freq_factor")?,
                original_context: json.or(ORIGINAL, parameters.or(ORIGINAL, context as f32)?)?,
            }
        }
        Some(other) => {
            let what = format!("the RoPE type {}", Quoted(other));
            return Err(Error::unsupported(what, "use a model with default, linear or llama3 RoPE"));
        }
    };
    Ok(Rope { theta: parameters.or("rope_theta", default_theta)?, scaling })
}

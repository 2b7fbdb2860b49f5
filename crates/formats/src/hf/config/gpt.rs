//! GPT-2 and gpt-oss.

use super::{
    Json,
    decoder::{activation, decoder, experts, sliding, with_attention_bias},
};
use crate::{
    Activation, Config, Layer, Result,
    config::{inverse_sqrt, layer_count},
};

pub(super) fn gpt2(json: &Json) -> Result<Config> {
    json.refuse_unless("scale_attn_by_inverse_layer_idx", false)?;
    json.refuse_unless("add_cross_attention", false)?;
    let (hidden, heads): (usize, usize) = (json.require("n_embd")?, json.require("n_head")?);
    let head_dim = hidden.checked_div(heads).unwrap_or(0);
    Ok(Config {
        vocab: json.require("vocab_size")?,
        hidden,
        intermediate: json.or("n_inner", hidden.saturating_mul(4))?,
        layers: vec![Layer::Attention { window: None, rope: None }; layer_count(&json.file, json.require("n_layer")?)?],
        heads,
        kv_heads: heads,
        head_dim,
        attention_scale: if json.flag("scale_attn_weights")? { inverse_sqrt(head_dim as f64) } else { 1.0 },
        context: json.require("n_positions")?,
        activation: activation(json, "activation_function")?,
        norm_eps: json.require("layer_norm_epsilon")?,
        tied_head: json.flag("tie_word_embeddings")?,
        qkv_bias: true,
        output_bias: true,
        mlp_bias: true,
        ..Config::default()
    })
}

pub(super) fn gpt_oss(json: &Json) -> Result<Config> {
    let config = decoder(json, |rope| sliding(json, json.get("sliding_window")?, rope, |i| i % 2 == 1))?;
    let (slope, limit) = (json.require("swiglu_alpha")?, json.require("swiglu_limit")?);
    Ok(Config {
        experts: Some(experts(json, "intermediate_size")?),
        activation: Activation::ClampedSilu { slope, limit },
        mlp_bias: true,
        ..with_attention_bias(json, config)?
    })
}

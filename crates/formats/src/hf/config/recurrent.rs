//! LFM2 and Mamba.

use std::collections::BTreeSet;

use super::{
    Json,
    decoder::{decoder, depth, mixed},
};
use crate::{Activation, Config, Layer, Result, Scan};

/// Mamba has no positions and so no limit. This is the one that its GGUF files state.
const MAMBA_CONTEXT: usize = 1 << 20;

pub(super) fn lfm2(json: &Json) -> Result<Config> {
    let json = &mut json.clone();
    // The first checkpoints had names of their own.
    for (old, new) in [("theta", "rope_theta"), ("tie_embedding", "tie_word_embeddings")] {
        json.fields.extend(json.value(old).cloned().map(|value| (new.into(), value)));
    }
    let conv = Layer::Conv { width: json.require("conv_L_cache")? };
    let full_indices: Option<BTreeSet<usize>> = json.get("full_attn_idxs")?;
    let is_full = |i| full_indices.as_ref().is_none_or(|indices| indices.contains(&i));
    Ok(Config {
        intermediate: lfm2_mlp_width(json)?,
        activation: Activation::Silu,
        norm_eps: json.require("norm_eps")?,
        conv_bias: json.flag("conv_bias")?,
        ..decoder(json, |rope| mixed(json, rope, ("conv", conv), is_full))?
    })
}

/// LFM2 states the width of an MLP with no gate. The gated one has two thirds of that, scaled and rounded up.
fn lfm2_mlp_width(json: &Json) -> Result<usize> {
    let stated: f64 = json.or("block_ff_dim", json.require("intermediate_size")?)?;
    if !json.flag("block_auto_adjust_ff_dim")? {
        return Ok(stated as usize);
    }
    let gated = (2.0 * stated / 3.0).floor();
    let Some(multiplier) = json.get::<f64>("block_ffn_dim_multiplier")? else { return Ok(gated as usize) };
    let multiple: f64 = json.require("block_multiple_of")?;
    Ok((((gated * multiplier).floor() / multiple).ceil() * multiple) as usize)
}

pub(super) fn mamba(json: &Json) -> Result<Config> {
    json.refuse_unless("hidden_act", "silu")?;
    let hidden: usize = json.require("hidden_size")?;
    let is_auto = json.value("time_step_rank").is_some_and(|rank| rank == "auto");
    let scan = Scan {
        state_dim: json.require("state_size")?,
        step_rank: if is_auto { hidden.div_ceil(16) } else { json.require("time_step_rank")? },
        conv_width: json.require("conv_kernel")?,
    };
    Ok(Config {
        vocab: json.require("vocab_size")?,
        hidden,
        intermediate: json.or("intermediate_size", (json.require::<f64>("expand")? * hidden as f64) as usize)?,
        layers: vec![Layer::Scan(scan); depth(json)?],
        context: MAMBA_CONTEXT,
        norm_eps: json.require("layer_norm_epsilon")?,
        tied_head: json.flag("tie_word_embeddings")?,
        mlp_bias: json.flag("use_bias")?,
        conv_bias: json.flag("use_conv_bias")?,
        ..Config::default()
    })
}

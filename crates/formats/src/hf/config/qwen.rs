//! Qwen 2, 3 and 3.5.

use super::{
    Json,
    decoder::{decoder, every, experts, head_dim, mixed, sliding, uniform, with_attention_bias, with_layers},
    rope,
};
use crate::{Config, DeltaNet, Experts, Layer, Result};

pub(super) fn qwen2(json: &Json) -> Result<Config> {
    Ok(Config { qkv_bias: true, ..with_late_windows(json)? })
}

pub(super) fn qwen3(json: &Json) -> Result<Config> {
    with_attention_bias(json, with_late_windows(json)?)
}

pub(super) fn qwen3_moe(json: &Json) -> Result<Config> {
    let mut experts = Experts { normalized: json.flag("norm_topk_prob")?, ..experts(json, "moe_intermediate_size")? };
    let (is_sparse, dense) = (every(json, "decoder_sparse_step")?, json.or("mlp_only_layers", Vec::<usize>::new())?);
    experts.layers.retain(|layer| is_sparse(*layer) && !dense.contains(layer));
    let config = decoder(json, |rope| uniform(json, window(json)?, rope))?;
    with_attention_bias(json, Config { experts: Some(experts), ..config })
}

/// For text the three positions of M-RoPE are equal, so its sections change nothing.
pub(super) fn qwen3_5(json: &Json) -> Result<Config> {
    json.refuse_unless("hidden_act", "silu")?;
    let rope = rope::partial(json, &rope::parameters(json)?, head_dim(json)?)?;
    let delta_net = Layer::DeltaNet(DeltaNet {
        key_heads: json.require("linear_num_key_heads")?,
        key_dim: json.require("linear_key_head_dim")?,
        value_heads: json.require("linear_num_value_heads")?,
        value_dim: json.require("linear_value_head_dim")?,
        tiled: false,
        conv_width: json.require("linear_conv_kernel_dim")?,
    });
    let layers = mixed(json, &rope, ("linear_attention", delta_net), every(json, "full_attention_interval")?)?;
    let config = with_attention_bias(json, with_layers(json, layers, &rope)?)?;
    Ok(Config { attention_gate: json.or("attn_output_gate", true)?, norm_offset: 1.0, ..config })
}

pub(super) fn qwen3_5_moe(json: &Json) -> Result<Config> {
    let shared_width = Some(json.require("shared_expert_intermediate_size")?);
    let experts = Experts { shared_width, ..experts(json, "moe_intermediate_size")? };
    Ok(Config { intermediate: experts.width, experts: Some(experts), ..qwen3_5(json)? })
}

fn with_late_windows(json: &Json) -> Result<Config> {
    let full_layers: usize = json.require("max_window_layers")?;
    decoder(json, |rope| sliding(json, window(json)?, rope, |i| i < full_layers))
}

fn window(json: &Json) -> Result<Option<usize>> {
    if json.flag("use_sliding_window")? { json.get("sliding_window") } else { Ok(None) }
}

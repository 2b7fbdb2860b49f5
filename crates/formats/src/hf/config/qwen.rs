//! Qwen 2, 3, 3-VL and 3.5.

use std::collections::BTreeSet;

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
    let (is_sparse, dense) =
        (every(json, "decoder_sparse_step")?, json.or("mlp_only_layers", BTreeSet::<usize>::new())?);
    experts.layers.retain(|layer| is_sparse(*layer) && !dense.contains(layer));
    let config = decoder(json, |rope| uniform(json, window(json)?, rope))?;
    with_attention_bias(json, Config { experts: Some(experts), ..config })
}

pub(super) fn qwen3_vl(json: &Json) -> Result<Config> {
    with_attention_bias(json, decoder(json, |rope| uniform(json, None, rope))?)
}

/// It renormalises the scores of its experts whatever the config says.
pub(super) fn qwen3_vl_moe(json: &Json) -> Result<Config> {
    let experts = qwen3_moe(json)?.experts.map(|experts| Experts { normalized: true, ..experts });
    Ok(Config { experts, ..qwen3_vl(json)? })
}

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

/// Adds what a model that takes pictures needs. `text` is the language model's part of the `whole` config.
pub(super) fn seeing(config: Config, text: &Json, whole: &Json) -> Result<Config> {
    let sections = rope::parameters(text).map_or(Ok(None), |rope| rope.get("mrope_section"))?;
    Ok(config.seeing(sections, deep_blocks(whole)?.len()))
}

/// The blocks of the tower whose results also go to the language model. Qwen 3.5 has none, whatever its config says.
pub(crate) fn deep_blocks(whole: &Json) -> Result<Vec<usize>> {
    match whole.require::<String>("model_type")?.as_str() {
        "qwen3_vl" | "qwen3_vl_moe" => whole.section("vision_config")?.or("deepstack_visual_indexes", vec![8, 16, 24]),
        _ => Ok(Vec::new()),
    }
}

fn with_late_windows(json: &Json) -> Result<Config> {
    let full_layers: usize = json.require("max_window_layers")?;
    decoder(json, |rope| sliding(json, window(json)?, rope, |i| i < full_layers))
}

fn window(json: &Json) -> Result<Option<usize>> {
    if json.flag("use_sliding_window")? { json.get("sliding_window") } else { Ok(None) }
}

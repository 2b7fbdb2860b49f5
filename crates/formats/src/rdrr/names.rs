//! A converter keeps the names of its source. These are brought to Llama's spelling, by which the family is told, and
//! then to the family's own.

use crate::{
    Config, Family, Result,
    hf::names::{MIXTRAL, of_text_model, prefixed},
    table::{Tensors, take},
};

pub(super) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(super) const GGUF_EMBEDDING: &str = "token_embd.weight";

/// Modules as LFM2 spells them, and as Llama does.
const LFM2: [(&str, &str); 9] = [
    ("model.embedding_norm.", "model.norm."),
    (".operator_norm.", ".input_layernorm."),
    (".ffn_norm.", ".post_attention_layernorm."),
    (".self_attn.out_proj.", ".self_attn.o_proj."),
    (".self_attn.q_layernorm.", ".self_attn.q_norm."),
    (".self_attn.k_layernorm.", ".self_attn.k_norm."),
    (".feed_forward.w1.", ".mlp.gate_proj."),
    (".feed_forward.w3.", ".mlp.up_proj."),
    (".feed_forward.w2.", ".mlp.down_proj."),
];

/// The other spellings that Doppler knows.
const OTHERS: [(&str, &str); 6] = [
    ("model.lm_head.", "lm_head."),
    (".attention.wq.", ".self_attn.q_proj."),
    (".attention.wk.", ".self_attn.k_proj."),
    (".attention.wv.", ".self_attn.v_proj."),
    (".attention.wo.", ".self_attn.o_proj."),
    (".feed_forward.w1_w3.", ".mlp.gate_up_proj."),
];

/// The modules of a layer that have a weight and may have a bias.
const BIASED: &str = "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.qkv_proj self_attn.o_proj \
    mlp.gate_proj mlp.up_proj mlp.gate_up_proj mlp.down_proj mlp.router conv.in_proj conv.conv conv.out_proj";
/// Those that have only a weight.
const UNBIASED: &str = "input_layernorm post_attention_layernorm pre_feedforward_layernorm post_feedforward_layernorm \
    self_attn.q_norm self_attn.k_norm mlp.gate linear_attn.in_proj_qkv linear_attn.in_proj_z linear_attn.in_proj_a \
    linear_attn.in_proj_b linear_attn.conv1d linear_attn.norm linear_attn.out_proj";

/// The name of a tensor in Llama's spelling, or `None` if no model for text uses it.
pub(crate) fn usual(stored: &str) -> Option<String> {
    let name = prefixed(of_text_model(stored)?);
    Some(LFM2.iter().chain(&OTHERS).chain(&MIXTRAL).fold(name, respell))
}

pub(super) fn respell(name: String, (old, new): &(&str, &str)) -> String {
    if name.contains(old) { name.replacen(old, new, 1) } else { name }
}

/// The number of a tensor's layer, and its name within that.
pub(crate) fn in_layer(name: &str) -> Option<(usize, &str)> {
    let (_, rest) = name.split_once(".layers.").or(name.split_once(".h.")).or(name.split_once(".layer."))?;
    let (number, rest) = rest.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

/// Whether a model whose manifest Doppler wrote has a use for the tensor with this usual name.
pub(super) fn is_known(name: &str, config: &Config) -> bool {
    let Some((layer, name)) = in_layer(name) else {
        return [EMBEDDING, "model.norm.weight", "lm_head.weight"].contains(&name);
    };
    let is_in = |modules: &str, ending| name.strip_suffix(ending).is_some_and(|it| modules.split(' ').any(|m| m == it));
    let is_known = match config.family {
        Family::GptOss if name == "self_attn.sinks" || name.starts_with("mlp.experts.") => true,
        Family::Qwen35Moe if name.starts_with("mlp.shared_expert") => !name.ends_with("bias"),
        _ if name.starts_with("mlp.experts.") => config.experts.is_some() && !name.ends_with("bias"),
        _ if ["linear_attn.A_log", "linear_attn.dt_bias"].contains(&name) => true,
        _ => is_in(UNBIASED, ".weight") || is_in(BIASED, ".weight") || is_in(BIASED, ".bias"),
    };
    is_known && layer < config.layers.len()
}

/// From the usual names to those that the family's description asks for.
pub(super) fn for_family(mut tensors: Tensors, config: &Config) -> Result<Tensors> {
    let width = config.intermediate;
    for layer in (0..config.layers.len()).filter(|_| config.family != Family::Phi3) {
        for (kind, shape) in [("weight", &[2 * width, config.hidden][..]), ("bias", &[2 * width])] {
            let named = |module: &str| format!("model.layers.{layer}.mlp.{module}.{kind}");
            if let Some(both) = take(&mut tensors, &named("gate_up_proj"), shape)? {
                tensors.insert(named("gate_proj"), both.rows(0..width));
                tensors.insert(named("up_proj"), both.rows(width..2 * width));
            }
        }
    }
    if config.family != Family::Lfm2 {
        return Ok(tensors);
    }
    let own = |name| LFM2.iter().fold(name, |name, &(own, usual)| respell(name, &(usual, own)));
    Ok(tensors.into_iter().map(|(name, tensor)| (own(name), tensor)).collect())
}

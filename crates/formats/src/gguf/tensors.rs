//! GGUF's tensor types and names. Every tensor in a file finds its Hugging Face name, or the file is refused.

use super::FILE;
use crate::{
    Config, DType, Error, Extent, Family, Layer, Result,
    error::Quoted,
    table::{self, Entry, Tensors},
};

/// ggml's types by number; `-` where one was withdrawn.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
    IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0";

/// Modules, each by its GGUF name and its Hugging Face name.
type Names = &'static [(&'static str, &'static str)];

const QKV: Names = &[("attn_q", "self_attn.q_proj"), ("attn_k", "self_attn.k_proj"), ("attn_v", "self_attn.v_proj")];
const OUTPUT: Names = &[("attn_output", "self_attn.o_proj")];
const MLP: Names = &[("ffn_gate", "mlp.gate_proj"), ("ffn_up", "mlp.up_proj"), ("ffn_down", "mlp.down_proj")];
const LLAMA_NORMS: Names = &[("attn_norm", "input_layernorm"), ("ffn_norm", "post_attention_layernorm")];
const GEMMA3_NORMS: Names = &[
    ("attn_norm", "input_layernorm"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_norm", "pre_feedforward_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
];
const LFM2_LAYER: Names = &[
    ("attn_norm", "operator_norm"),
    ("ffn_norm", "ffn_norm"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_up", "feed_forward.w3"),
    ("ffn_down", "feed_forward.w2"),
];
const LFM2_ATTENTION: Names = &[
    ("attn_q_norm", "self_attn.q_layernorm"),
    ("attn_k_norm", "self_attn.k_layernorm"),
    ("attn_output", "self_attn.out_proj"),
];
const LFM2_CONV: Names =
    &[("shortconv.in_proj", "conv.in_proj"), ("shortconv.conv", "conv.conv"), ("shortconv.out_proj", "conv.out_proj")];

/// The file's tensors by their GGUF names.
pub(super) fn locate(file: &Extent, data_offset: u64, entries: Vec<Entry<u32>>) -> Result<Tensors> {
    let typed = |Entry { name, dtype: id, shape, offset }| {
        let known = TYPE_NAMES.split(' ').nth(id as usize).filter(|&name| name != "-");
        let type_name = known.map_or_else(|| format!("number {id}"), String::from);
        let stored = || DType::ALL.into_iter().filter(|&dtype| dtype != DType::FP8);
        match stored().find(|dtype| dtype.to_string() == type_name) {
            Some(dtype) => Ok(Entry { name, dtype, shape, offset }),
            None => Err(table::unsupported_type(&name, &type_name, &stored().collect::<Vec<_>>())),
        }
    };
    let mut tensors = Tensors::new();
    table::locate(FILE, file, data_offset, entries.into_iter().map(typed).collect::<Result<_>>()?, &mut tensors)?;
    Ok(tensors)
}

/// Gives the tensors their Hugging Face names.
pub(super) fn rename(mut stored: Tensors, config: &Config) -> Result<Tensors> {
    let mut renamed = Tensors::new();
    let mut missing = None;
    for (from, to) in names(config) {
        match stored.remove(&from) {
            Some(tensor) => _ = renamed.insert(to, tensor),
            None => _ = missing.get_or_insert(from),
        }
    }
    // An unknown tensor comes first: it usually stands in for the missing one, and says more.
    match (stored.keys().next(), missing) {
        (Some(name), _) => {
            Err(Error::unimplemented(format!("the tensor {} in a {} model", Quoted(name), config.family)))
        }
        (None, Some(name)) => Err(Error::invalid(FILE, format!("it lacks the tensor {name}"))),
        (None, None) => Ok(renamed),
    }
}

/// Both names of every tensor that a model with this config has.
fn names(config: &Config) -> Vec<(String, String)> {
    let mut names = Vec::new();
    let mut add = |from: &str, to: &str, bias: bool| {
        for kind in ["weight"].into_iter().chain(bias.then_some("bias")) {
            names.push((format!("{from}.{kind}"), format!("{to}.{kind}")));
        }
    };
    add("token_embd", "model.embed_tokens", false);
    match config.family {
        Family::Lfm2 => add("token_embd_norm", "model.embedding_norm", false),
        _ => add("output_norm", "model.norm", false),
    }
    if !config.tied_head {
        add("output", "lm_head", false);
    }
    for (i, layer) in config.layers.iter().enumerate() {
        let Config { attention_bias, mlp_bias, conv_bias, .. } = *config;
        let decoder = |norms| vec![(norms, false), (QKV, attention_bias), (OUTPUT, attention_bias), (MLP, mlp_bias)];
        let groups = match (config.family, layer) {
            (Family::Llama, _) => decoder(LLAMA_NORMS),
            (Family::Gemma3, _) => decoder(GEMMA3_NORMS),
            (Family::Lfm2, Layer::Conv { .. }) => vec![(LFM2_LAYER, false), (LFM2_CONV, conv_bias)],
            (Family::Lfm2, _) => vec![(LFM2_LAYER, false), (QKV, false), (LFM2_ATTENTION, false)],
        };
        for (modules, bias) in groups {
            for (from, to) in modules {
                add(&format!("blk.{i}.{from}"), &format!("model.layers.{i}.{to}"), bias);
            }
        }
    }
    names
}

//! `config.json`: what is refused.

use std::sync::Arc;

use blueshift_formats::{Checkpoint, Result};
use blueshift_testkit::{Files, case, ready, safetensors};
use serde_json::{Value, json};

use crate::assert_refused;

pub fn open(config: &Value) -> Result<Checkpoint> {
    let files = [("config.json", config.to_string().into_bytes()), ("model.safetensors", safetensors(&[]))];
    ready(Checkpoint::from_folder(&Files::from(files.map(|(name, bytes)| (name.into(), Arc::new(bytes))))))
}

#[test]
fn what_is_not_implemented_or_not_possible_is_refused_by_name() {
    let refusals: &[(&str, &str, Value, &[&str])] = &[
        ("llama", "model_type", json!("t5"), &["\"t5\"", "gemma3_text", "llama, mamba", "qwen3_5"]),
        ("llama", "model_type", json!("\u{1b}[2J".repeat(1000)), &["architecture"]),
        ("llama", "model_type", json!(null), &["model_type"]),
        ("llama", "architectures", json!(["LlamaForSequenceClassification"]), &["LlamaForSequenceClassification"]),
        ("llama", "quantization_config", json!({ "quant_method": "gptq" }), &["\"gptq\"", "fp8 or mxfp4"]),
        ("llama", "quantization_config", json!({ "quant_method": "awq" }), &["\"awq\"", "fp8 or mxfp4"]),
        ("llama", "quantization", json!(4), &["quantization"]),
        ("llama", "hidden_act", json!("mish"), &["\"mish\"", "hidden_act", "gelu_new"]),
        ("llama", "partial_rotary_factor", json!(0.5), &["partial_rotary_factor"]),
        ("llama", "rope_parameters", json!({ "partial_rotary_factor": 0.5 }), &["partial_rotary_factor"]),
        ("llama", "rope_parameters", json!({ "rope_type": "axial" }), &["\"axial\"", "yarn or longrope"]),
        ("llama", "rope_parameters", json!({ "rope_type": "linear" }), &["factor"]),
        ("llama", "rope_parameters", json!({ "rope_theta": 0 }), &["RoPE base"]),
        ("llama", "rope_parameters", json!({ "full_attention": {} }), &["RoPE per layer type"]),
        ("llama", "rope_scaling", json!({ "type": "dynamic", "factor": -2.0 }), &["RoPE factor"]),
        ("llama", "is_causal", json!(false), &["is_causal"]),
        ("llama", "hidden_size", json!(0), &["hidden size is 0"]),
        ("llama", "hidden_size", json!(-96), &["hidden_size", "-96"]),
        ("llama", "hidden_size", json!("96\u{1b}"), &["hidden_size"]),
        ("llama", "num_hidden_layers", json!(0), &["number of layers"]),
        ("llama", "num_hidden_layers", json!(4_000_000_000_u32), &["number of layers"]),
        ("llama", "num_key_value_heads", json!(4), &["6 heads", "4 key-value"]),
        ("llama", "num_key_value_heads", json!(0), &["key-value heads is 0"]),
        ("llama", "head_dim", json!(33), &["even"]),
        ("llama", "vocab_size", json!(4_000_000_000_u32), &["vocabulary size"]),
        ("llama", "max_position_embeddings", json!(0), &["context length"]),
        ("llama", "rms_norm_eps", json!(1e300), &["norm epsilon"]),
        ("llama-odd", "num_attention_heads", json!(0), &["attention heads is 0"]),
        ("gemma3", "attn_logit_softcapping", json!(50.0), &["attn_logit_softcapping"]),
        ("llama", "use_bidirectional_attention", json!(true), &["use_bidirectional_attention"]),
        ("gemma3", "hidden_activation", json!("relu2"), &["relu2"]),
        ("gemma3", "sliding_window", json!(0), &["sliding window"]),
        ("gemma3", "query_pre_attn_scalar", json!(0), &["attention scale"]),
        ("gemma3", "rope_parameters", json!({ "rope_theta": 5.0 }), &["rope_theta", "layer type"]),
        ("gemma3", "layer_types", json!(["full_attention"]), &["1 entries for 3 layers"]),
        ("gemma3", "layer_types", json!(["conv", "conv", "conv"]), &["layer type \"conv\""]),
        ("gemma3-overflow", "sliding_window_pattern", json!(0), &["sliding_window_pattern"]),
        ("lfm2", "conv_L_cache", json!(0), &["convolution width"]),
        ("lfm2", "block_multiple_of", json!(0), &["MLP width"]),
    ];
    for (name, key, value, words) in refusals {
        let mut config = case(name).config;
        config[key] = value.clone();
        assert_refused(open(&config), words);
    }
}

#[test]
fn each_family_has_settings_that_are_refused() {
    let long = |len| json!({ "type": "longrope", "short_factor": vec![1; 48], "long_factor": vec![1; len] });
    let fp8 = |tile| json!({ "quant_method": "fp8", "weight_block_size": tile });
    let refusals: &[(&str, &str, Value, &[&str])] = &[
        ("deepseek_v2", "topk_method", json!("noaux_tc"), &["noaux_tc", "group_limited_greedy"]),
        ("deepseek_v2", "norm_topk_prob", json!(true), &["norm_topk_prob", "false"]),
        ("deepseek_v3", "scoring_func", json!("softmax"), &["scoring_func", "sigmoid"]),
        ("deepseek_v3", "moe_layer_freq", json!(2), &["moe_layer_freq"]),
        ("deepseek_v3", "n_group", json!(7), &["256 experts", "7 equal groups"]),
        ("deepseek_v3", "topk_group", json!(9), &["groups per token is 9"]),
        ("deepseek_v3", "num_experts_per_tok", json!(129), &["experts per token is 129", "128"]),
        ("deepseek_v3", "kv_lora_rank", json!(1000), &["rank of the keys and values"]),
        ("deepseek_v3", "qk_nope_head_dim", json!(0), &["rotated part"]),
        ("deepseek_v3", "quantization_config", fp8(json!([128, 0])), &["weight_block_size"]),
        ("deepseek_v3", "quantization_config", fp8(json!(null)), &["weight_block_size", "not supported"]),
        ("gemma2", "attn_logit_softcapping", json!(0), &["soft cap on attention"]),
        ("gpt2", "scale_attn_by_inverse_layer_idx", json!(true), &["scale_attn_by_inverse_layer_idx"]),
        ("gpt2", "n_head", json!(0), &["attention heads is 0"]),
        ("gpt_oss", "swiglu_limit", json!(-7), &["SwiGLU limit"]),
        ("gpt_oss", "rope_theta", json!(1), &["YaRN", "above 1"]),
        ("llava", "text_config", json!({ "model_type": "olmo" }), &["\"olmo\"", "qwen2"]),
        ("mamba", "hidden_act", json!("relu"), &["hidden_act", "silu"]),
        ("mamba", "state_size", json!(0), &["state size"]),
        ("mixtral", "num_local_experts", json!(4_000_000_000_u32), &["number of experts"]),
        ("phi3", "rope_scaling", long(47), &["47 divisors", "48 frequencies"]),
        ("phi3", "partial_rotary_factor", json!(1.5), &["rotated part"]),
        ("qwen3_5", "text_config", json!({ "quantization_config": { "quant_method": "awq" } }), &["awq"]),
        ("qwen3_5_text", "linear_num_value_heads", json!(24), &["24 linear value heads", "16 key heads"]),
        ("qwen3_moe", "decoder_sparse_step", json!(0), &["decoder_sparse_step"]),
        ("smollm3", "no_rope_layers", json!([1, 0]), &["2 entries for 36 layers"]),
    ];
    for (model_type, key, value, words) in refusals {
        assert_refused(open(&json!({ "model_type": model_type, *key: value })), words);
    }
}

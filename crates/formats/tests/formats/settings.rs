//! `config.json`: what absent keys mean, and what is refused.

use std::sync::Arc;

use blueshift_formats::{Checkpoint, Config, Layer, Result, Rope};
use blueshift_testkit::{Files, case, ready, safetensors};
use serde_json::{Value, json};

use crate::assert_refused;

fn open(config: &Value) -> Result<Checkpoint> {
    let files = [("config.json", config.to_string().into_bytes()), ("model.safetensors", safetensors(&[]))];
    ready(Checkpoint::from_folder(&Files::from(files.map(|(name, bytes)| (name.into(), Arc::new(bytes))))))
}

fn attention(window: Option<usize>, dims: usize, theta: f32) -> Layer {
    Layer::Attention { window, rope: Some(Rope::plain(dims, theta)) }
}

/// The values are those of `LlamaConfig()`, `Gemma3TextConfig()` and `Lfm2Config()` in transformers.
#[test]
fn absent_keys_have_the_defaults_of_transformers() {
    let defaults = |model_type: &str| open(&json!({ "model_type": model_type })).unwrap().config().clone();
    let sizes = |c: &Config| [c.vocab, c.hidden, c.intermediate, c.heads, c.kv_heads, c.head_dim, c.context];

    let llama = defaults("llama");
    assert_eq!(sizes(&llama), [32_000, 4096, 11_008, 32, 32, 128, 2048]);
    assert_eq!((llama.norm_eps, llama.tied_head), (1e-6, false));
    assert_eq!(llama.layers, vec![attention(None, 128, 1e4); 32]);

    let gemma = defaults("gemma3_text");
    assert_eq!(sizes(&gemma), [262_208, 2304, 9216, 8, 4, 256, 131_072]);
    assert_eq!((gemma.norm_eps, gemma.tied_head, gemma.attention_scale), (1e-6, true, 0.0625));
    let mut layers = vec![attention(Some(4096), 256, 1e4); 26];
    [5, 11, 17, 23].into_iter().for_each(|i| layers[i] = attention(None, 256, 1e6));
    assert_eq!(gemma.layers, layers);

    let lfm2 = defaults("lfm2");
    assert_eq!(sizes(&lfm2), [65_536, 2560, 8192, 32, 8, 80, 128_000]);
    assert_eq!((lfm2.norm_eps, lfm2.tied_head), (1e-5, true));
    assert_eq!(lfm2.layers, vec![attention(None, 80, 1e6); 32]);
}

#[test]
fn lfm2_may_state_its_mlp_width_in_three_ways() {
    let width = |mut config: Value| {
        config["model_type"] = "lfm2".into();
        open(&config).unwrap().config().intermediate
    };
    assert_eq!(width(json!({ "block_ff_dim": 6656 })), 4608);
    assert_eq!(width(json!({ "block_ff_dim": 6656, "block_ffn_dim_multiplier": null })), 4437);
    assert_eq!(width(json!({ "intermediate_size": 6656, "block_auto_adjust_ff_dim": false })), 6656);
}

#[test]
fn what_is_not_implemented_or_not_possible_is_refused_by_name() {
    let refusals: &[(&str, &str, Value, &[&str])] = &[
        ("llama", "model_type", json!("bert"), &["\"bert\"", "gemma3_text", "llama, mamba", "qwen3_5"]),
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
        ("gemma3", "use_bidirectional_attention", json!(true), &["use_bidirectional_attention"]),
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

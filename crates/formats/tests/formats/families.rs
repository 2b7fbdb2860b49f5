//! `config.json`: what each family's keys mean, and their absence. The expected values are those of transformers.

use blueshift_formats::{Config, ExpertGroups, Layer, Rope, RopeScaling};
use serde_json::{Value, json};

use crate::settings::open;

fn config(model_type: &str, mut keys: Value) -> Config {
    keys["model_type"] = model_type.into();
    open(&keys).unwrap().config().clone()
}

fn attention(window: Option<usize>, dims: usize, theta: f32) -> Layer {
    Layer::Attention { window, rope: Some(Rope::plain(dims, theta)) }
}

/// The window of each layer, or 0.
fn windows(config: &Config) -> Vec<usize> {
    let window = |layer: &Layer| if let Layer::Attention { window: Some(window), .. } = *layer { window } else { 0 };
    config.layers.iter().map(window).collect()
}

#[test]
fn absent_sizes_have_their_defaults() {
    let defaults = [
        ("deepseek_v3", [129_280, 7168, 18_432, 61, 128, 1, 192, 4096], 1e-6, false),
        ("gemma", [256_000, 3072, 24_576, 28, 16, 16, 256, 8192], 1e-6, true),
        ("gemma2", [256_000, 2304, 9216, 26, 8, 4, 256, 8192], 1e-6, true),
        ("gemma3_text", [262_208, 2304, 9216, 26, 8, 4, 256, 131_072], 1e-6, true),
        ("gpt2", [50_257, 768, 3072, 12, 12, 12, 64, 1024], 1e-5, true),
        ("gpt_oss", [201_088, 2880, 2880, 36, 64, 8, 64, 131_072], 1e-5, false),
        ("lfm2", [65_536, 2560, 8192, 32, 32, 8, 80, 128_000], 1e-5, true),
        ("llama", [32_000, 4096, 11_008, 32, 32, 32, 128, 2048], 1e-6, false),
        ("mamba", [50_280, 768, 1536, 32, 0, 0, 0, 1 << 20], 1e-5, true),
        ("mistral", [32_000, 4096, 14_336, 32, 32, 8, 128, 131_072], 1e-6, false),
        ("mixtral", [32_000, 4096, 14_336, 32, 32, 8, 128, 131_072], 1e-5, false),
        ("phi3", [32_064, 3072, 8192, 32, 32, 32, 96, 4096], 1e-5, false),
        ("qwen2", [151_936, 4096, 22_016, 32, 32, 32, 128, 32_768], 1e-6, false),
        ("qwen3", [151_936, 4096, 22_016, 32, 32, 32, 128, 32_768], 1e-6, false),
        ("qwen3_5_moe_text", [248_320, 2048, 512, 40, 16, 2, 256, 32_768], 1e-6, false),
        ("qwen3_5_text", [248_320, 4096, 12_288, 32, 16, 4, 256, 32_768], 1e-6, false),
        ("qwen3_moe", [151_936, 2048, 6144, 24, 32, 4, 64, 32_768], 1e-6, false),
        ("smollm3", [128_256, 2048, 11_008, 36, 16, 4, 128, 32_768], 1e-6, true),
    ];
    for (model_type, sizes, eps, tied) in defaults {
        let c = config(model_type, json!({}));
        let found = [c.vocab, c.hidden, c.intermediate, c.layers.len(), c.heads, c.kv_heads, c.head_dim, c.context];
        assert_eq!((found, c.norm_eps, c.tied_head), (sizes, eps, tied), "{model_type}");
    }
}

#[test]
fn absent_patterns_and_bases_have_their_defaults() {
    let layers = |model_type| config(model_type, json!({})).layers;
    assert_eq!(layers("llama"), vec![attention(None, 128, 1e4); 32]);
    assert_eq!(layers("lfm2"), vec![attention(None, 80, 1e6); 32]);
    let (local, global) = (attention(Some(4096), 256, 1e4), attention(None, 256, 1e6));
    assert_eq!(layers("gemma3_text")[10..13], [local.clone(), global, local]);
    assert_eq!(layers("smollm3")[2..4], [attention(None, 128, 2e6), Layer::Attention { window: None, rope: None }]);
    assert!(matches!(&layers("qwen3_5_text")[2..4], [Layer::DeltaNet(_), full] if *full == attention(None, 64, 1e4)));
}

#[test]
fn null_switches_a_default_off() {
    assert_eq!(windows(&config("mistral", json!({})))[0], 4096);
    assert_eq!(windows(&config("mistral", json!({ "sliding_window": null })))[0], 0);
    assert_eq!(config("qwen2", json!({ "num_attention_heads": 64, "num_key_value_heads": null })).kv_heads, 64);
    let gemma = config("gemma2", json!({ "attn_logit_softcapping": null }));
    assert_eq!((gemma.attention_cap, gemma.logit_cap), (None, Some(30.0)));
}

#[test]
fn a_window_counts_only_where_it_is_used() {
    let keys = |used| json!({ "num_hidden_layers": 4, "sliding_window": 9, "use_sliding_window": used, "max_window_layers": 2 });
    for (model_type, expected) in [("qwen2", [0, 0, 9, 9]), ("qwen3_moe", [9; 4]), ("smollm3", [0, 0, 0, 9])] {
        assert_eq!(windows(&config(model_type, keys(true))), expected);
        assert_eq!(windows(&config(model_type, keys(false))), [0; 4]);
    }
}

#[test]
fn some_layers_of_a_mixture_may_be_dense() {
    let keys = json!({ "num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3] });
    assert_eq!(config("qwen3_moe", keys).experts.unwrap().layers, [1, 5]);

    let experts = config("kimi_k2", json!({ "num_hidden_layers": 5, "n_routed_experts": 64 })).experts.unwrap();
    assert_eq!(
        (experts.layers, experts.count, experts.groups),
        (vec![3, 4], 64, Some(ExpertGroups { count: 8, kept: 4 }))
    );
}

#[test]
fn yarn_and_dynamic_rope_extend_the_stated_context() {
    let context = |scaling| config("qwen2", json!({ "rope_scaling": scaling })).context;
    assert_eq!(context(json!({ "type": "yarn", "factor": 4, "original_max_position_embeddings": 32_768.0 })), 131_072);
    assert_eq!(context(json!({ "type": "yarn", "factor": 4, "original_max_position_embeddings": 4096 })), 32_768);
    assert_eq!(context(json!({ "type": "dynamic", "factor": 2 })), 65_536);
}

#[test]
fn phi3_has_three_names_for_longrope() {
    for name in ["longrope", "su", "yarn"] {
        let scaling = json!({ "type": name, "short_factor": vec![1; 48], "long_factor": vec![2; 48] });
        let phi = config("phi3", json!({ "max_position_embeddings": 131_072, "rope_scaling": scaling }));
        let Layer::Attention { rope: Some(rope), .. } = &phi.layers[0] else { panic!("{:?}", phi.layers[0]) };
        assert!(matches!(rope.scaling, RopeScaling::Long { original_context: 4096, .. }));
        assert!((rope.magnitude - 1.190_238).abs() < 1e-6);
    }
}

#[test]
fn the_text_part_of_a_multimodal_model_is_the_model_for_text() {
    let parts = [
        ("gemma3", "gemma3_text"),
        ("kimi_k25", "kimi_k2"),
        ("lfm2_vl", "lfm2"),
        ("llava", "qwen2"),
        ("mistral3", "mistral"),
        ("qwen3_5", "qwen3_5_text"),
        ("qwen3_5_moe", "qwen3_5_moe_text"),
    ];
    for (outer, inner) in parts {
        let text = json!({ "model_type": inner, "vocab_size": 77, "tie_word_embeddings": true });
        assert_eq!(config(outer, json!({ "text_config": text })), config(inner, text.clone()));
        assert!(!config(outer, json!({ "text_config": text, "tie_word_embeddings": false })).tied_head);
    }
}

#[test]
fn lfm2_may_state_its_mlp_width_in_three_ways() {
    let width = |keys| config("lfm2", keys).intermediate;
    assert_eq!(width(json!({ "block_ff_dim": 6656 })), 4608);
    assert_eq!(width(json!({ "block_ff_dim": 6656, "block_ffn_dim_multiplier": null })), 4437);
    assert_eq!(width(json!({ "intermediate_size": 6656, "block_auto_adjust_ff_dim": false })), 6656);
}

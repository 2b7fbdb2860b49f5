//! A [`Config`] in the keys that llama.cpp has for its architecture, as far as they reach.

use super::rope;
use crate::{
    Config, DeltaNet, Experts, Family, Latent, Layer, Scan, Scoring,
    gguf::{
        Metadata, Value,
        config::{GEMMA_EMBEDDING, architecture_of, embedder, own},
    },
    table::Tensors,
};

/// The keys of one architecture, set without their prefix.
pub(super) struct Keys {
    metadata: Metadata,
    architecture: &'static str,
}

impl Keys {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.put(key, value.into());
    }

    fn put(&mut self, key: &str, value: Value) {
        self.metadata.insert(format!("{}.{key}", self.architecture), value);
    }

    /// A flag for each layer: as the period at whose end it is off if there is one, and else as a list.
    fn pattern(&mut self, [period_key, list_key]: [&str; 2], flags: Vec<bool>) {
        let period = flags.iter().take_while(|&&flag| flag).count() + 1;
        if (1_usize..).zip(&flags).all(|(layer, &flag)| flag != layer.is_multiple_of(period)) {
            self.set(period_key, period);
        } else {
            self.set(list_key, flags);
        }
    }
}

/// Adds the divisors of RoPE to `tensors`.
pub(super) fn write(config: &Config, tensors: &mut Tensors) -> Metadata {
    let is_gemma_embedding = config.family == Family::Gemma3 && config.bidirectional;
    let architecture = if is_gemma_embedding { GEMMA_EMBEDDING } else { architecture_of(config.family) };
    let mut keys = Keys { metadata: Metadata::default(), architecture };
    keys.metadata.insert("general.architecture", keys.architecture);
    sizes(&mut keys, config);
    windows(&mut keys, config);
    rope::write(&mut keys, config, tensors);
    if let Some(layer) = config.layers.iter().find(|layer| !matches!(layer, Layer::Attention { .. })) {
        mixer(&mut keys, config, layer);
    }
    particulars(&mut keys, config);
    config.experts.iter().for_each(|routed| experts(&mut keys, config.family, routed));
    embedding(&mut keys, config, tensors);
    keys.metadata
}

fn embedding(keys: &mut Keys, config: &Config, tensors: &Tensors) {
    let Some(own) = &config.embedder else { return };
    keys.set(embedder::POOLING, embedder::pooling_number(own));
    keys.set("attention.causal", !config.bidirectional);
    if let Some(types) = tensors.get("token_types.weight") {
        let count = types.shape.iter().product::<usize>() / config.hidden;
        keys.metadata.insert("tokenizer.ggml.token_type_count", count);
    }
    for module in (0..own.dense.len()).map(|index| embedder::module(false, index)) {
        if let Some(&[outputs, inputs]) = tensors.get(&format!("{module}.weight")).map(|weight| &weight.shape[..]) {
            keys.set(&format!("{module}_feat_in"), inputs);
            keys.set(&format!("{module}_feat_out"), outputs);
        }
    }
}

fn sizes(keys: &mut Keys, config: &Config) {
    keys.set("vocab_size", config.vocab);
    keys.set("block_count", config.layers.len());
    keys.set("context_length", config.context);
    keys.set("embedding_length", config.hidden);
    keys.set("feed_forward_length", if config.family == Family::Mamba { 0 } else { config.intermediate });
    keys.set("attention.head_count", config.heads);
    if config.heads > 0 {
        keys.set("attention.head_count_kv", config.kv_heads);
        keys.set("attention.key_length", config.head_dim);
        keys.set("attention.value_length", config.head_dim);
    }
    let is_rms = !matches!(config.family, Family::Bert | Family::Gpt2);
    keys.set(if is_rms { "attention.layer_norm_rms_epsilon" } else { "attention.layer_norm_epsilon" }, config.norm_eps);
    for (key, cap) in [("attn_logit_softcapping", config.attention_cap), ("final_logit_softcapping", config.logit_cap)]
    {
        // Gemma 2 has both unless a key says otherwise.
        if cap.is_some() || config.family == Family::Gemma2 {
            keys.set(key, cap.unwrap_or(0.0));
        }
    }
}

fn windows(keys: &mut Keys, config: &Config) {
    const WINDOW: &str = "attention.sliding_window";
    let windows = own::windows(config);
    let widest = windows.iter().copied().max().unwrap_or(0);
    match config.family {
        Family::Gemma2 | Family::Gemma3 | Family::GptOss => {
            keys.set(WINDOW, widest);
            keys.pattern(["attention.sliding_window_pattern"; 2], windows.iter().map(|&window| window > 0).collect());
        }
        Family::Llama | Family::Phi3 if windows.iter().all(|&window| window == widest.max(1)) => {
            keys.set(WINDOW, widest)
        }
        _ => {}
    }
}

/// The sizes of the layers that are not plain attention.
fn mixer(keys: &mut Keys, config: &Config, layer: &Layer) {
    let mut state_space = |inner: usize, state: usize, steps: usize, conv_width: usize| {
        keys.set("ssm.inner_size", inner);
        keys.set("ssm.state_size", state);
        keys.set("ssm.time_step_rank", steps);
        keys.set("ssm.conv_kernel", conv_width);
    };
    match *layer {
        Layer::Attention { .. } => {}
        Layer::Conv { width } => keys.set("shortconv.l_cache", width),
        Layer::Scan(Scan { state_dim, step_rank, conv_width }) => {
            state_space(config.intermediate, state_dim, step_rank, conv_width);
        }
        Layer::DeltaNet(DeltaNet { key_heads, key_dim, value_heads, value_dim, conv_width, .. }) => {
            state_space(value_heads * value_dim, key_dim, value_heads, conv_width);
            keys.set("ssm.group_count", key_heads);
        }
        Layer::Latent(Latent { query_rank, rank, value_dim, ref rope }) => {
            keys.set("attention.q_lora_rank", query_rank.unwrap_or(0));
            keys.set("attention.kv_lora_rank", rank);
            keys.set("attention.key_length", rank + rope.dims);
            keys.set("attention.value_length", rank);
            keys.set("attention.key_length_mla", config.head_dim);
            keys.set("attention.value_length_mla", value_dim);
        }
    }
}

/// What one family has in its own way. Some of these keys are required even if no layer is of their kind.
fn particulars(keys: &mut Keys, config: &Config) {
    let each = |is: fn(&Layer) -> bool| config.layers.iter().map(is).collect::<Vec<_>>();
    let attends = each(|layer| matches!(layer, Layer::Attention { .. }));
    let only_attends = !attends.contains(&false);
    match config.family {
        Family::Lfm2 => {
            let kv_heads = attends.iter().map(|&attends| config.kv_heads * usize::from(attends));
            keys.set("attention.head_count_kv", kv_heads.collect::<Vec<_>>());
            if only_attends {
                mixer(keys, config, &Layer::Conv { width: 3 });
            }
        }
        Family::Qwen35 | Family::Qwen35Moe => {
            let recurs = attends.iter().map(|&attends| !attends).collect();
            keys.pattern(["full_attention_interval", "attention.recurrent_layers"], recurs);
            if only_attends {
                let net =
                    DeltaNet { key_heads: 1, key_dim: 1, value_heads: 1, value_dim: 1, tiled: true, conv_width: 1 };
                mixer(keys, config, &Layer::DeltaNet(net));
            }
        }
        Family::Qwen3Vl | Family::Qwen3VlMoe => {
            keys.set("n_deepstack_layers", config.sight.map_or(0, |sight| sight.deep_layers));
        }
        Family::SmolLm3 => {
            let rotates = each(|layer| matches!(layer, Layer::Attention { rope: Some(_), .. }));
            keys.pattern(["attention.rope_pattern"; 2], rotates);
        }
        Family::DeepSeekV2 => {
            let experts = config.experts.as_ref();
            keys.set("leading_dense_block_count", experts.map_or(config.layers.len(), |experts| experts.layers[0]));
            keys.set("expert_feed_forward_length", 0);
            keys.set("expert_shared_count", experts.map_or(0, |all| all.shared_width.unwrap_or(0) / all.width));
        }
        _ => {}
    }
}

fn experts(keys: &mut Keys, family: Family, experts: &Experts) {
    keys.set("expert_count", experts.count);
    keys.set("expert_used_count", experts.picks);
    keys.set("expert_feed_forward_length", experts.width);
    if let Some(width) = experts.shared_width {
        keys.set("expert_shared_feed_forward_length", width);
    }
    if let Some(groups) = experts.groups {
        keys.set("expert_group_count", groups.count);
        keys.set("expert_group_used_count", groups.kept);
    }
    if family == Family::DeepSeekV2
        || (experts.scoring, experts.normalized, experts.scale) != (Scoring::Softmax, true, 1.0)
    {
        keys.set("expert_gating_func", if experts.scoring == Scoring::Softmax { 1 } else { 2 });
        keys.set("expert_weights_norm", experts.normalized);
        keys.set("expert_weights_scale", experts.scale);
    }
}

//! GGUF's tensor names. Every tensor in a file finds its Hugging Face name, or the file is refused.

use std::collections::btree_map::Entry;

use super::{FILE, config::embedder};
use crate::{
    Config, DeltaNet, Dense, Error, Experts, Family, Latent, Layer, Result, Scoring, Tensor, error::Quoted, stacks,
    table::Tensors,
};

/// Modules, each by its GGUF name and its Hugging Face name.
type Names = &'static [(&'static str, &'static str)];

const NORMS: Names = &[("attn_norm", "input_layernorm"), ("ffn_norm", "post_attention_layernorm")];
/// Those of Qwen 3.5 and gpt-oss.
const NEWER_NORMS: Names = &[("attn_norm", "input_layernorm"), ("post_attention_norm", "post_attention_layernorm")];
/// Gemma 2 and 3 have these too.
const MLP_NORMS: Names = &[("ffn_norm", "pre_feedforward_layernorm"), ("post_ffw_norm", "post_feedforward_layernorm")];
const HEAD_NORMS: Names = &[("attn_q_norm", "self_attn.q_norm"), ("attn_k_norm", "self_attn.k_norm")];
const QKV: Names = &[("attn_q", "self_attn.q_proj"), ("attn_k", "self_attn.k_proj"), ("attn_v", "self_attn.v_proj")];
const OUTPUT: Names = &[("attn_output", "self_attn.o_proj")];
const MLP: Names = &[("ffn_gate", "mlp.gate_proj"), ("ffn_up", "mlp.up_proj"), ("ffn_down", "mlp.down_proj")];
const BERT_TABLES: Names = &[
    ("token_embd", "embeddings.word_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("token_types", "embeddings.token_type_embeddings"),
];
const BERT_QKV: Names =
    &[("attn_q", "attention.self.query"), ("attn_k", "attention.self.key"), ("attn_v", "attention.self.value")];
const BERT: Names = &[
    ("attn_output", "attention.output.dense"),
    ("attn_output_norm", "attention.output.LayerNorm"),
    ("ffn_up", "intermediate.dense"),
    ("ffn_down", "output.dense"),
    ("layer_output_norm", "output.LayerNorm"),
];
const GPT2: Names = &[
    ("attn_norm", "ln_1"),
    ("attn_qkv", "attn.c_attn"),
    ("attn_output", "attn.c_proj"),
    ("ffn_norm", "ln_2"),
    ("ffn_up", "mlp.c_fc"),
    ("ffn_down", "mlp.c_proj"),
];
const LFM2: Names = &[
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
const DELTA_NET: Names = &[
    ("attn_qkv", "linear_attn.in_proj_qkv"),
    ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_alpha", "linear_attn.in_proj_a"),
    ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_conv1d", "linear_attn.conv1d"),
    ("ssm_norm", "linear_attn.norm"),
    ("ssm_out", "linear_attn.out_proj"),
];

/// Gives the tensors their Hugging Face names.
pub(crate) fn rename(stored: Tensors, config: &Config) -> Result<Tensors> {
    let Renaming { stored, mut renamed, missing, .. } = Renaming::of(stored, config);
    // An unknown tensor comes first: it usually stands in for the missing one, and says more.
    match (stored.keys().next(), missing.first()) {
        (Some(name), _) => {
            Err(Error::unimplemented(format!("the tensor {} in a {} model", Quoted(name), config.family)))
        }
        (None, Some((name, _))) => Err(Error::invalid(FILE, format!("it lacks the tensor {name}"))),
        (None, None) => stacks::split(&mut renamed, config).map(|()| renamed),
    }
}

/// Both names of each tensor of a model, GGUF's first: all that an empty file lacks.
pub(crate) fn all(config: &Config) -> Vec<(String, String)> {
    Renaming::of(Tensors::new(), config).missing
}

/// Moves every tensor that a model with this config has from `stored` to `renamed`.
struct Renaming<'a> {
    config: &'a Config,
    stored: Tensors,
    renamed: Tensors,
    /// Both names of those that were not there.
    missing: Vec<(String, String)>,
    /// What both names of a tensor in the current layer start with.
    prefixes: (String, String),
}

impl<'a> Renaming<'a> {
    fn of(stored: Tensors, config: &'a Config) -> Self {
        let mut all = Self { config, stored, renamed: Tensors::new(), missing: vec![], prefixes: Default::default() };
        all.model();
        all
    }

    fn model(&mut self) {
        let config = self.config;
        let (outer, layers): (Names, _) = match config.family {
            Family::Bert => (BERT_TABLES, "encoder.layer"),
            Family::Gpt2 => {
                (&[("token_embd", "transformer.wte"), ("position_embd", "transformer.wpe")], "transformer.h")
            }
            Family::Mamba => {
                (&[("token_embd", "backbone.embeddings"), ("output_norm", "backbone.norm_f")], "backbone.layers")
            }
            Family::Lfm2 => {
                (&[("token_embd", "model.embed_tokens"), ("token_embd_norm", "model.embedding_norm")], "model.layers")
            }
            _ => (&[("token_embd", "model.embed_tokens"), ("output_norm", "model.norm")], "model.layers"),
        };
        self.modules(outer, false);
        match config.family {
            Family::Bert => self.module("token_embd_norm", "embeddings.LayerNorm", true),
            Family::Gpt2 => self.module("output_norm", "transformer.ln_f", true),
            _ => {}
        }
        if let Some(own) = &config.embedder {
            for (index, dense) in own.dense.iter().enumerate() {
                self.module(&embedder::module(own.scores, index), &Dense::module(index), dense.biased);
            }
        }
        if !config.tied_head {
            self.module("output", "lm_head", false);
        }
        for (i, layer) in config.layers.iter().enumerate() {
            self.prefixes = (format!("blk.{i}."), format!("{layers}.{i}."));
            match config.family {
                Family::Bert => {
                    self.qkv(BERT_QKV, true);
                    self.modules(BERT, true);
                }
                Family::Gpt2 => self.modules(GPT2, true),
                Family::Lfm2 => self.lfm2(layer),
                Family::Mamba => self.mamba(),
                _ => self.decoder(layer, config.experts_in(i)),
            }
        }
    }

    fn decoder(&mut self, layer: &Layer, experts: Option<&Experts>) {
        let Config { family, mlp_bias, .. } = *self.config;
        match family {
            Family::Gemma2 | Family::Gemma3 => self.modules(&[NEWER_NORMS, MLP_NORMS].concat(), false),
            Family::GptOss | Family::Qwen35 | Family::Qwen35Moe => self.modules(NEWER_NORMS, false),
            _ => self.modules(NORMS, false),
        }
        match layer {
            Layer::DeltaNet(net) => self.delta_net(net),
            Layer::Latent(latent) => self.latent(latent),
            _ => self.attention(),
        }
        match (family, experts) {
            (_, Some(experts)) => self.experts(experts),
            (Family::Phi3, _) => {
                self.modules(&[("ffn_up", "mlp.gate_up_proj"), ("ffn_down", "mlp.down_proj")], mlp_bias)
            }
            _ => self.modules(MLP, mlp_bias),
        }
    }

    fn attention(&mut self) {
        let Config { family, qkv_bias, output_bias, .. } = *self.config;
        if family == Family::Phi3 {
            self.module("attn_qkv", "self_attn.qkv_proj", qkv_bias);
        } else {
            self.qkv(QKV, qkv_bias);
        }
        self.modules(OUTPUT, output_bias);
        match family {
            Family::Gemma3 | Family::Qwen3 | Family::Qwen3Moe | Family::Qwen35 | Family::Qwen35Moe => {
                self.modules(HEAD_NORMS, false);
            }
            Family::Qwen3Vl | Family::Qwen3VlMoe => self.modules(HEAD_NORMS, false),
            Family::GptOss => self.tensor("attn_sinks.weight", "self_attn.sinks"),
            _ => {}
        }
    }

    fn qkv(&mut self, names: Names, biased: bool) {
        let Config { heads, kv_heads, head_dim, attention_gate, .. } = *self.config;
        let (queries, keys) = (heads * head_dim * if attention_gate { 2 } else { 1 }, kv_heads * head_dim);
        self.unfuse("attn_qkv", &[("attn_q", queries), ("attn_k", keys), ("attn_v", keys)]);
        self.modules(names, biased);
    }

    fn latent(&mut self, latent: &Latent) {
        let Config { qkv_bias, output_bias, .. } = *self.config;
        if latent.query_rank.is_some() {
            self.module("attn_q_a", "self_attn.q_a_proj", qkv_bias);
            self.modules(&[("attn_q_a_norm", "self_attn.q_a_layernorm"), ("attn_q_b", "self_attn.q_b_proj")], false);
        } else {
            self.module("attn_q", "self_attn.q_proj", false);
        }
        self.module("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa", qkv_bias);
        self.module("attn_kv_a_norm", "self_attn.kv_a_layernorm", false);
        // Older files have the two as one, and some have both forms.
        if self.has("attn_k_b.weight") || !self.has("attn_kv_b.weight") {
            self.modules(&[("attn_k_b", "self_attn.k_b_proj"), ("attn_v_b", "self_attn.v_b_proj")], false);
            self.stored.remove(&format!("{}attn_kv_b.weight", self.prefixes.0));
        } else {
            self.module("attn_kv_b", "self_attn.kv_b_proj", false);
        }
        self.modules(OUTPUT, output_bias);
    }

    fn experts(&mut self, experts: &Experts) {
        let Config { family, mlp_bias, .. } = *self.config;
        let is_biased = family == Family::GptOss && mlp_bias;
        self.module("ffn_gate_inp", if family == Family::GptOss { "mlp.router" } else { "mlp.gate" }, is_biased);
        if experts.scoring == Scoring::Sigmoid {
            self.tensor("exp_probs_b.bias", "mlp.gate.e_score_correction_bias");
        }
        let is_fused = !is_biased && self.has("ffn_gate_up_exps.weight");
        for matrix in if is_fused { &["gate_up", "down"][..] } else { &["gate", "up", "down"] } {
            self.tensor(&format!("ffn_{matrix}_exps.weight"), &format!("mlp.experts.{matrix}_proj"));
            if is_biased {
                self.tensor(&format!("ffn_{matrix}_exps.bias"), &format!("mlp.experts.{matrix}_proj_bias"));
            }
        }
        let shared = match family {
            Family::Qwen35Moe => "mlp.shared_expert",
            Family::DeepSeekV2 | Family::DeepSeekV3 if experts.shared_width.is_some() => "mlp.shared_experts",
            _ => return,
        };
        for matrix in ["gate", "up", "down"] {
            self.module(&format!("ffn_{matrix}_shexp"), &format!("{shared}.{matrix}_proj"), mlp_bias);
        }
        if family == Family::Qwen35Moe {
            self.module("ffn_gate_inp_shexp", "mlp.shared_expert_gate", false);
        }
    }

    fn delta_net(&mut self, net: &DeltaNet) {
        let (keys, values) = (net.key_heads * net.key_dim, net.value_heads * net.value_dim);
        self.unfuse("attn_qkv_gate", &[("attn_qkv", 2 * keys + values), ("attn_gate", values)]);
        self.unfuse("ssm_beta_alpha", &[("ssm_beta", net.value_heads), ("ssm_alpha", net.value_heads)]);
        self.modules(DELTA_NET, false);
        self.tensor("ssm_a", "linear_attn.A");
        self.tensor("ssm_dt.bias", "linear_attn.dt_bias");
    }

    fn lfm2(&mut self, layer: &Layer) {
        self.modules(LFM2, false);
        match layer {
            Layer::Conv { .. } => self.modules(LFM2_CONV, self.config.conv_bias),
            _ => {
                self.qkv(QKV, false);
                self.modules(LFM2_ATTENTION, false);
            }
        }
    }

    fn mamba(&mut self) {
        self.modules(&[("attn_norm", "norm"), ("ssm_x", "mixer.x_proj")], false);
        self.modules(&[("ssm_in", "mixer.in_proj"), ("ssm_out", "mixer.out_proj")], self.config.mlp_bias);
        self.module("ssm_conv1d", "mixer.conv1d", self.config.conv_bias);
        self.module("ssm_dt", "mixer.dt_proj", true);
        self.tensor("ssm_a", "mixer.A");
        self.tensor("ssm_d", "mixer.D");
    }

    /// Some converters store several matrices as one. If this one is there, cuts it into parts of so many rows.
    fn unfuse(&mut self, fused: &str, parts: &[(&str, usize)]) {
        let rows: usize = parts.iter().map(|&(_, rows)| rows).sum();
        for (kind, axes) in [("weight", 2), ("bias", 1)] {
            let named = |module: &str| format!("{}{module}.{kind}", self.prefixes.0);
            let Entry::Occupied(entry) = self.stored.entry(named(fused)) else { continue };
            let Tensor { shape, dtype, .. } = entry.get();
            if shape.len() == axes && shape[0] == rows && (axes > 1 || dtype.block_len() == 1) {
                let (whole, mut end) = (entry.remove(), 0);
                for &(part, rows) in parts {
                    end += rows;
                    self.stored.insert(named(part), whole.rows(end - rows..end));
                }
            }
        }
    }

    fn modules(&mut self, names: &[(&str, &str)], biased: bool) {
        names.iter().for_each(|(from, to)| self.module(from, to, biased));
    }

    fn module(&mut self, from: &str, to: &str, biased: bool) {
        for kind in ["weight"].into_iter().chain(biased.then_some("bias")) {
            self.tensor(&format!("{from}.{kind}"), &format!("{to}.{kind}"));
        }
    }

    fn tensor(&mut self, from: &str, to: &str) {
        let (from, to) = (format!("{}{from}", self.prefixes.0), format!("{}{to}", self.prefixes.1));
        match self.stored.remove(&from) {
            Some(tensor) => _ = self.renamed.insert(to, tensor),
            None => self.missing.push((from, to)),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.stored.contains_key(&format!("{}{name}", self.prefixes.0))
    }
}

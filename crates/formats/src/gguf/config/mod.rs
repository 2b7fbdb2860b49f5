//! GGUF keys as a [`Config`]. Where a file is silent, its tensors tell, or else this assumes what llama.cpp does.

pub(super) mod embedder;
mod experts;
mod keys;
mod layers;
pub(super) mod own;
mod rope;

use keys::Keys;

use super::{FILE, Metadata};
use crate::{
    Activation, Config, Error, Family, Result, Scoring,
    config::{inverse_sqrt, layer_count},
    table::Tensors,
};

/// Gemma 3 with attention in both directions.
pub(super) const GEMMA_EMBEDDING: &str = "gemma-embedding";

const ARCHITECTURES: &[(&str, Family)] = &[
    ("bert", Family::Bert),
    ("deepseek2", Family::DeepSeekV2),
    ("gemma", Family::Gemma),
    ("gemma2", Family::Gemma2),
    ("gemma3", Family::Gemma3),
    (GEMMA_EMBEDDING, Family::Gemma3),
    ("gpt-oss", Family::GptOss),
    ("gpt2", Family::Gpt2),
    ("lfm2", Family::Lfm2),
    ("llama", Family::Llama),
    ("mamba", Family::Mamba),
    ("phi3", Family::Phi3),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("qwen35", Family::Qwen35),
    ("qwen35moe", Family::Qwen35Moe),
    ("qwen3moe", Family::Qwen3Moe),
    ("qwen3vl", Family::Qwen3Vl),
    ("qwen3vlmoe", Family::Qwen3VlMoe),
    ("smollm3", Family::SmolLm3),
];

/// Settings that only some families have, or none, each with the value at which it does nothing.
const RESERVED: [(&str, f32, &[Family]); 12] = {
    use Family::*;
    [
        ("expert_count", 0.0, &[DeepSeekV2, GptOss, Llama, Qwen35Moe, Qwen3Moe, Qwen3VlMoe]),
        ("attention.sliding_window", 0.0, &[Gemma2, Gemma3, GptOss, Llama, Phi3]),
        ("attn_logit_softcapping", 0.0, &[Gemma2]),
        ("final_logit_softcapping", 0.0, &[Gemma2, Gemma3]),
        ("attention.max_alibi_bias", 0.0, &[]),
        ("attention.clamp_kqv", 0.0, &[]),
        ("attention.scale", 0.0, &[]),
        ("attention.temperature_scale", 0.0, &[]),
        ("rope.scaling.yarn_ext_factor", 1.0, &[]),
        ("embedding_scale", 1.0, &[]),
        ("residual_scale", 1.0, &[]),
        ("logit_scale", 1.0, &[]),
    ]
};

/// A file's keys, and the family that its architecture stands for.
pub(super) struct Architecture<'a> {
    keys: Keys<'a>,
    family: Family,
    bidirectional: bool,
}

impl<'a> Architecture<'a> {
    /// Refuses what the metadata alone shows to be unusable.
    pub fn new(metadata: &'a Metadata) -> Result<Self> {
        if let Some(kind @ ("adapter" | "mmproj" | "imatrix")) = metadata.get("general.type")? {
            return Err(Error::unsupported(format!("a GGUF file of the type {kind:?}"), "give the model's own file"));
        }
        let keys = Keys { metadata, architecture: metadata.require("general.architecture")? };
        let family = Family::find(keys.architecture, ARCHITECTURES)?;
        for (key, neutral, _) in RESERVED.into_iter().filter(|(.., families)| !families.contains(&family)) {
            keys.refuse_unless(key, neutral)?;
        }
        let bidirectional = family == Family::Bert || keys.architecture == GEMMA_EMBEDDING;
        keys.refuse_unless("attention.causal", !bidirectional)?;
        keys.refuse_unless("ssm.dt_b_c_rms", false)?;
        Ok(Self { keys, family, bidirectional })
    }

    /// Takes out of `tensors` those that are settings of RoPE, and the layers that draft further tokens.
    pub async fn config(&self, tensors: &mut Tensors) -> Result<Config> {
        let (keys, count) = (&self.keys, self.depth(tensors)?);
        let mut config = self.sizes(tensors)?;
        config.experts = experts::read(keys, self.family, count, tensors)?;
        let rope = rope::read(keys, &config, tensors).await?;
        config.context = config.context.max(rope.reach());
        config.layers = layers::read(keys, self.family, count, rope)?;
        let config = config.seeing(keys.get("rope.dimension_sections")?, keys.get("n_deepstack_layers")?.unwrap_or(0));
        own::apply(keys.metadata, self.particulars(config, tensors)?)?.checked(FILE)
    }

    fn depth(&self, tensors: &mut Tensors) -> Result<usize> {
        let blocks = layer_count(FILE, self.keys.require("block_count")?)?;
        let count = blocks.saturating_sub(self.keys.get("nextn_predict_layers")?.unwrap_or(0));
        for prefix in (count..blocks).map(|drafting| format!("blk.{drafting}.")) {
            tensors.retain(|name, _| !name.starts_with(&prefix));
        }
        Ok(count)
    }

    /// What all families spell alike.
    fn sizes(&self, tensors: &Tensors) -> Result<Config> {
        let Self { ref keys, family, bidirectional } = *self;
        let embedding = tensors.get("token_embd.weight").ok_or_else(|| {
            Error::unsupported("a GGUF file with no token_embd.weight", "give one that has the model's weights")
        })?;
        let hidden: usize = keys.require("embedding_length")?;
        let heads = keys.shared("attention.head_count", (family == Family::Mamba).then_some(0))?;
        let stated_head_dim = keys.nonzero("attention.key_length_mla")?.or(keys.get("attention.key_length")?);
        let head_dim = stated_head_dim.or(hidden.checked_div(heads)).unwrap_or(0);
        if family != Family::DeepSeekV2 {
            keys.refuse_unless("attention.value_length", head_dim)?;
        }
        let (width, eps) = match family {
            Family::Bert | Family::Gpt2 => ("feed_forward_length", "attention.layer_norm_epsilon"),
            Family::Mamba => ("ssm.inner_size", "attention.layer_norm_rms_epsilon"),
            Family::Qwen35Moe => ("expert_feed_forward_length", "attention.layer_norm_rms_epsilon"),
            _ => ("feed_forward_length", "attention.layer_norm_rms_epsilon"),
        };
        let has = |endings: &[&str]| tensors.keys().any(|name| endings.iter().any(|ending| name.ends_with(ending)));
        Ok(Config {
            family,
            vocab: embedding.shape.first().copied().unwrap_or(0),
            hidden,
            intermediate: keys.shared(width, None)?,
            heads,
            kv_heads: keys.shared("attention.head_count_kv", Some(heads))?,
            head_dim,
            attention_scale: if heads == 0 { 0.0 } else { inverse_sqrt(head_dim as f64) },
            context: keys.require("context_length")?,
            norm_eps: keys.require(eps)?,
            rope_interleaved: interleaves(family),
            tied_head: !tensors.contains_key("output.weight"),
            qkv_bias: has(&[".attn_q.bias", ".attn_qkv.bias", ".attn_kv_a_mqa.bias"]),
            output_bias: has(&[".attn_output.bias"]),
            mlp_bias: has(&[".ffn_up.bias", ".ffn_up_exps.bias", ".ssm_in.bias"]),
            conv_bias: has(&[".shortconv.conv.bias", ".ssm_conv1d.bias"]),
            logit_cap: keys.nonzero("final_logit_softcapping")?,
            bidirectional,
            embedder: embedder::read(keys, bidirectional, tensors)?,
            ..Config::default()
        })
    }

    /// What one family has in its own way, mostly without a key.
    fn particulars(&self, mut config: Config, tensors: &Tensors) -> Result<Config> {
        let keys = &self.keys;
        match self.family {
            Family::Gemma | Family::Gemma2 | Family::Gemma3 => return self.gemma(config),
            Family::Bert => config.activation = Activation::Gelu,
            Family::Gpt2 => config.activation = Activation::GeluTanh,
            Family::GptOss => config.activation = Activation::ClampedSilu { slope: 1.702, limit: 7.0 },
            Family::Llama if config.experts.is_some() => config.family = Family::Mixtral,
            Family::Qwen35 | Family::Qwen35Moe => {
                let mut queries = tensors.iter().filter(|(name, _)| name.ends_with(".attn_q.weight"));
                let ungated_rows = config.heads.checked_mul(config.head_dim);
                config.attention_gate = queries.all(|(_, weight)| weight.shape.first().copied() != ungated_rows);
            }
            Family::DeepSeekV2 => {
                if config.experts.as_ref().is_some_and(|experts| experts.scoring == Scoring::Sigmoid) {
                    config.family = Family::DeepSeekV3;
                }
                config.kv_heads = 1;
                config.attention_scale *= rope::whole_head_gain(keys)?.unwrap_or(1.0).powi(2);
            }
            _ => {}
        }
        Ok(config)
    }

    fn gemma(&self, mut config: Config) -> Result<Config> {
        config.activation = Activation::GeluTanh;
        config.attention_scale = gemma_scale(&config);
        if self.family == Family::Gemma2 {
            let cap = |key, usual: f32| self.keys.get(key).map(|cap| cap.or(Some(usual)).filter(|&cap| cap != 0.0));
            config.attention_cap = cap("attn_logit_softcapping", 50.0)?;
            config.logit_cap = cap("final_logit_softcapping", 30.0)?;
        }
        Ok(config)
    }
}

/// The family that stands for this one's architecture.
pub(super) fn stand_in(family: Family) -> Family {
    match family {
        Family::Mistral | Family::Mixtral => Family::Llama,
        Family::DeepSeekV3 => Family::DeepSeekV2,
        family => family,
    }
}

/// The `general.architecture` of a family.
pub(crate) fn architecture_of(family: Family) -> &'static str {
    ARCHITECTURES.iter().find(|(_, known)| *known == stand_in(family)).expect("every family has an architecture").0
}

/// Whether an architecture rotates neighbours.
pub(super) fn interleaves(family: Family) -> bool {
    matches!(family, Family::DeepSeekV2 | Family::Llama | Family::SmolLm3)
}

/// The 27B models, which only their depth gives away, do not scale scores by their head size.
pub(super) fn gemma_scale(config: &Config) -> f32 {
    let is_27b = matches!((config.family, config.layers.len()), (Family::Gemma2, 46) | (Family::Gemma3, 62));
    inverse_sqrt(if is_27b { config.hidden.checked_div(config.heads).unwrap_or(0) } else { config.head_dim } as f64)
}

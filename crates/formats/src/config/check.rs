//! Establishes what a [`Config`] promises.

use super::{
    Activation, Config, DeltaNet, Embedder, ExpertGroups, Experts, Family, Latent, Layer, Rope, RopeScaling, Scan, Yarn,
};
use crate::{Error, Result};

const MAX_LAYERS: usize = 1024;
/// Of heads, experts or the taps of a convolution.
const MAX_COUNT: usize = 1024;
pub(crate) const MAX_HEAD_DIM: usize = 1024;
const MAX_WIDTH: usize = 1 << 20;
/// Of an embedder, after its pooling. Published ones have up to two.
const MAX_DENSE_LAYERS: usize = 64;
const MAX_TOKENS: usize = 1 << 30;

/// The problem, if there is one.
type Verdict = Result<(), String>;

impl Config {
    /// `file` is where the values came from.
    pub(crate) fn checked(self, file: &str) -> Result<Self> {
        model(&self).map_err(|problem| Error::invalid(file, problem))?;
        Ok(self)
    }
}

/// Checks a number of layers before a list of them is built.
pub(crate) fn layer_count(file: &str, count: usize) -> Result<usize> {
    size("number of layers", count, MAX_LAYERS).map_err(|problem| Error::invalid(file, problem))?;
    Ok(count)
}

fn model(config: &Config) -> Verdict {
    size("vocabulary size", config.vocab, 1 << 24)?;
    size("hidden size", config.hidden, MAX_WIDTH)?;
    size("MLP width", config.intermediate, MAX_WIDTH)?;
    size("number of layers", config.layers.len(), MAX_LAYERS)?;
    positive("norm epsilon", config.norm_eps)?;
    positive("soft cap on the logits", config.logit_cap.unwrap_or(1.0))?;
    if let Activation::ClampedSilu { slope, limit } = config.activation {
        positive("SwiGLU alpha", slope)?;
        positive("SwiGLU limit", limit)?;
    }
    config.layers.iter().try_for_each(|each| layer(config, each))?;
    config.experts.iter().try_for_each(experts)?;
    config.embedder.iter().try_for_each(embedder)?;
    let is_known = match config.family {
        Family::Bert => config.bidirectional && config.embedder.is_some(),
        Family::Gemma3 => !config.bidirectional || config.embedder.is_some(),
        _ => !config.bidirectional,
    };
    require(is_known, format!("whether its attention is causal does not suit a {} model", config.family))?;
    size("context length", config.context, MAX_TOKENS)
}

fn layer(config: &Config, layer: &Layer) -> Verdict {
    match *layer {
        Layer::Attention { window, rope: ref rotation } => {
            attention(config)?;
            size("sliding window", window.unwrap_or(1), MAX_TOKENS)?;
            rotation.iter().try_for_each(|rotation| rope(rotation, config.head_dim))
        }
        Layer::Latent(Latent { query_rank, rank, value_dim, rope: ref rotation }) => {
            attention(config)?;
            rope(rotation, config.head_dim - 1)?;
            size("rank of the queries", query_rank.unwrap_or(1), MAX_WIDTH)?;
            size("rank of the keys and values", rank, MAX_HEAD_DIM - rotation.dims)?;
            size("size of a value head", value_dim, MAX_HEAD_DIM)
        }
        Layer::Conv { width } => size("convolution width", width, MAX_COUNT),
        Layer::DeltaNet(DeltaNet { key_heads, key_dim, value_heads, value_dim, conv_width, .. }) => {
            size("number of linear value heads", value_heads, MAX_COUNT)?;
            size("number of linear key heads", key_heads, value_heads)?;
            size("size of a linear key head", key_dim, MAX_HEAD_DIM)?;
            size("size of a linear value head", value_dim, MAX_HEAD_DIM)?;
            size("convolution width", conv_width, MAX_COUNT)?;
            let uneven = format!("{value_heads} linear value heads cannot share {key_heads} key heads evenly");
            require(value_heads % key_heads == 0, uneven)
        }
        Layer::Scan(Scan { state_dim, step_rank, conv_width }) => {
            size("state size", state_dim, MAX_HEAD_DIM)?;
            size("rank of the time steps", step_rank, MAX_WIDTH)?;
            size("convolution width", conv_width, MAX_COUNT)
        }
    }
}

fn attention(config: &Config) -> Verdict {
    let Config { heads, kv_heads, head_dim, .. } = *config;
    size("number of attention heads", heads, MAX_COUNT)?;
    size("number of key-value heads", kv_heads, heads)?;
    size("head size", head_dim, MAX_HEAD_DIM)?;
    require(heads % kv_heads == 0, format!("{heads} heads cannot share {kv_heads} key-value heads evenly"))?;
    positive("attention scale", config.attention_scale)?;
    positive("soft cap on attention", config.attention_cap.unwrap_or(1.0))
}

fn rope(&Rope { dims, theta, ref scaling, magnitude }: &Rope, most_dims: usize) -> Verdict {
    size("rotated part of a head", dims, most_dims)?;
    require(dims % 2 == 0, format!("the rotated part of a head is {dims}, and RoPE needs an even one"))?;
    positive("RoPE base", theta)?;
    let extension = |factor: f32, original_context: usize| {
        positive("RoPE factor", factor)?;
        size("original context length", original_context, MAX_TOKENS)
    };
    let divisors = |all: &[f32]| {
        require(2 * all.len() == dims, format!("RoPE has {} divisors for {} frequencies", all.len(), dims / 2))?;
        all.iter().try_for_each(|&divisor| positive("RoPE divisor", divisor))
    };
    match *scaling {
        RopeScaling::Linear(factor) => positive("RoPE factor", factor)?,
        RopeScaling::Divisors(ref all) => divisors(all)?,
        RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, original_context } => {
            extension(factor, original_context)?;
            positive("RoPE low_freq_factor", low_freq_factor)?;
            positive("RoPE high_freq_factor", high_freq_factor)?;
        }
        RopeScaling::Yarn(Yarn { factor, beta_slow, beta_fast, original_context, .. }) => {
            extension(factor, original_context)?;
            positive("RoPE beta_slow", beta_slow)?;
            positive("RoPE beta_fast", beta_fast)?;
            require(theta > 1.0, format!("the RoPE base is {theta}, and YaRN needs one above 1"))?;
        }
        RopeScaling::Dynamic { factor, original_context } => {
            extension(factor, original_context)?;
            require(dims > 2, "dynamic RoPE needs more than one pair of elements".into())?;
        }
        RopeScaling::Long { ref short, ref long, original_context } => {
            extension(1.0, original_context)?;
            divisors(short)?;
            divisors(long)?;
        }
    }
    positive("RoPE attention factor", magnitude)
}

fn experts(experts: &Experts) -> Verdict {
    let count = experts.count;
    size("number of experts", count, MAX_COUNT)?;
    size("width of an expert", experts.width, MAX_WIDTH)?;
    size("width of the shared expert", experts.shared_width.unwrap_or(1), MAX_WIDTH)?;
    positive("scale of the experts", experts.scale)?;
    let groups = experts.groups.unwrap_or(ExpertGroups { count: 1, kept: 1 });
    size("number of expert groups", groups.count, count)?;
    size("number of groups per token", groups.kept, groups.count)?;
    require(count.is_multiple_of(groups.count), format!("{count} experts do not make {} equal groups", groups.count))?;
    size("number of experts per token", experts.picks, count / groups.count * groups.kept)
}

fn embedder(embedder: &Embedder) -> Verdict {
    size("number of dense layers", embedder.dense.len().max(1), MAX_DENSE_LAYERS)?;
    size("longest text", embedder.max_tokens.unwrap_or(1), MAX_TOKENS)?;
    size("number of dimensions", embedder.dimensions.unwrap_or(1), MAX_WIDTH)?;
    let is_listed = |wanted: &String| embedder.prompts.iter().any(|(name, _)| name == wanted);
    require(embedder.default_prompt.iter().all(is_listed), "its default prompt is not among its prompts".into())
}

pub(crate) fn size(name: &str, value: usize, limit: usize) -> Verdict {
    require((1..=limit).contains(&value), format!("the {name} is {value}, and must be from 1 to {limit}"))
}

pub(crate) fn positive(name: &str, value: f32) -> Verdict {
    require(value.is_finite() && value > 0.0, format!("the {name} is {value}, and must be a positive number"))
}

fn require(holds: bool, problem: String) -> Verdict {
    if holds { Ok(()) } else { Err(problem) }
}

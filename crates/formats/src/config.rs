//! A model's hyperparameters, the same whichever format they came from.
//!
//! A [`Config`] that a [`Checkpoint`](crate::Checkpoint) gives out has been checked: its sizes are positive, the width
//! of every activation fits in 32 bits, and its numbers are finite.

use std::fmt;

use crate::{Error, Result, error::Quoted};

/// The most layers a model may have.
const MAX_LAYERS: usize = 1024;

/// The widest head.
pub(crate) const MAX_HEAD_DIM: usize = 1024;

/// A kind of model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Family {
    Llama,
    Gemma3,
    Lfm2,
}

impl Family {
    /// Looks `name` up among the names that a format has for the families.
    pub(crate) fn find(name: &str, known: &[(&str, Self)]) -> Result<Self> {
        known.iter().find(|(known, _)| *known == name).map(|&(_, family)| family).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
            Error::unsupported(format!("the architecture {}", Quoted(name)), format!("use one of {}", names.join(", ")))
        })
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Llama => "llama",
            Self::Gemma3 => "gemma3",
            Self::Lfm2 => "lfm2",
        })
    }
}

/// Everything besides the weights that decides what a model computes.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The kind of model.
    pub family: Family,
    /// Rows of the embedding, which may be more than the tokenizer has tokens.
    pub vocab: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The inner width of each MLP.
    pub intermediate: usize,
    /// How each layer mixes tokens.
    pub layers: Vec<Layer>,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads; a divisor of `heads`.
    pub kv_heads: usize,
    /// The width of a head; even.
    pub head_dim: usize,
    /// What attention scores are multiplied by.
    pub attention_scale: f32,
    /// The most tokens that the model was made for.
    pub context: usize,
    /// The MLP's gate function.
    pub activation: Activation,
    /// The epsilon of every RMS norm.
    pub norm_eps: f32,
    /// What to add to each stored norm weight: 1 for Gemma as Hugging Face stores it, else 0.
    pub norm_offset: f32,
    /// Whether a rotation pairs neighbours, as in Llama's GGUF files, and not the two halves of a head.
    pub rope_interleaved: bool,
    /// Whether the embedding is also the output matrix.
    pub tied_head: bool,
    /// Whether the four projections of attention have biases.
    pub attention_bias: bool,
    /// Whether the three projections of the MLP have biases.
    pub mlp_bias: bool,
    /// Whether a convolution and the two projections around it have biases.
    pub conv_bias: bool,
    /// The bound that a tanh puts on the logits.
    pub logit_cap: Option<f32>,
}

/// How a layer mixes tokens.
#[derive(Clone, Debug, PartialEq)]
pub enum Layer {
    /// Causal attention.
    Attention {
        /// How many keys a token sees, its own among them; all if `None`.
        window: Option<usize>,
        /// The rotation of queries and keys.
        rope: Rope,
    },
    /// A causal convolution of each channel.
    Conv {
        /// How many tokens it spans.
        width: usize,
    },
}

/// The gate function of an MLP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x · sigmoid(x)`.
    Silu,
    /// GELU in its tanh approximation.
    GeluTanh,
}

/// Rotary position embedding over the whole head.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// The base of the frequencies.
    pub theta: f32,
    /// How they are lowered to reach a longer context.
    pub scaling: RopeScaling,
}

/// How RoPE's frequencies are lowered.
#[derive(Clone, Debug, PartialEq)]
pub enum RopeScaling {
    /// All are divided by one factor, which is 1 for plain RoPE.
    Linear(f32),
    /// Llama 3.1's: slow rotations are divided by `factor`, fast ones kept, and those between are blended.
    Llama3 {
        /// The divisor of slow rotations.
        factor: f32,
        /// A rotation is slow if it makes fewer turns than this within `original_context`.
        low_freq_factor: f32,
        /// A rotation is fast if it makes more turns than this.
        high_freq_factor: f32,
        /// The context before it was extended.
        original_context: f32,
    },
    /// Each has its own divisor: `[head_dim / 2]`.
    Divisors(Vec<f32>),
}

impl Config {
    /// Establishes what the module promises. `file` is where the values came from.
    pub(crate) fn checked(self, file: &str) -> Result<Self> {
        let require = |holds: bool, problem: String| if holds { Ok(()) } else { Err(Error::invalid(file, problem)) };
        let size = |name: &str, value: usize, limit: usize| {
            require((1..=limit).contains(&value), format!("the {name} is {value}, and must be from 1 to {limit}"))
        };
        let positive = |name: &str, value: f32| {
            require(value.is_finite() && value > 0.0, format!("the {name} is {value}, and must be a positive number"))
        };

        let Self { heads, kv_heads, head_dim, .. } = self;
        size("vocabulary size", self.vocab, 1 << 24)?;
        size("hidden size", self.hidden, 1 << 20)?;
        size("MLP width", self.intermediate, 1 << 20)?;
        size("number of layers", self.layers.len(), MAX_LAYERS)?;
        size("number of attention heads", heads, 1 << 10)?;
        size("number of key-value heads", kv_heads, heads)?;
        size("head size", head_dim, MAX_HEAD_DIM)?;
        size("context length", self.context, 1 << 30)?;
        require(heads % kv_heads == 0, format!("{heads} heads cannot share {kv_heads} key-value heads evenly"))?;
        require(head_dim % 2 == 0, format!("the head size is {head_dim}, and RoPE needs an even one"))?;
        positive("attention scale", self.attention_scale)?;
        positive("norm epsilon", self.norm_eps)?;
        positive("soft cap on the logits", self.logit_cap.unwrap_or(1.0))?;

        for layer in &self.layers {
            match layer {
                Layer::Conv { width } => size("convolution width", *width, 1 << 10)?,
                Layer::Attention { window, rope } => {
                    size("sliding window", window.unwrap_or(1), 1 << 30)?;
                    positive("RoPE base", rope.theta)?;
                    match rope.scaling {
                        RopeScaling::Linear(factor) => positive("RoPE factor", factor)?,
                        RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, original_context } => {
                            positive("RoPE factor", factor)?;
                            positive("RoPE low_freq_factor", low_freq_factor)?;
                            positive("RoPE high_freq_factor", high_freq_factor)?;
                            positive("original context length", original_context)?;
                        }
                        RopeScaling::Divisors(ref all) => all.iter().try_for_each(|&d| positive("RoPE divisor", d))?,
                    }
                }
            }
        }
        Ok(self)
    }
}

/// Checks a number of layers before a list of them is built.
pub(crate) fn layer_count(file: &str, count: usize) -> Result<usize> {
    if count > MAX_LAYERS {
        return Err(Error::invalid(file, format!("the number of layers is {count}, and the limit is {MAX_LAYERS}")));
    }
    Ok(count)
}

/// What a model's files say about generating with it. A sampling value is `None` where they are silent.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Generation {
    /// Every end token declared by id, without repeats. The tokenizer's files may name more.
    pub end_tokens: Vec<u32>,
    pub pad_token: Option<u32>,
    /// 0 if the model asks for greedy decoding.
    pub temperature: Option<f32>,
    /// 0 for no limit.
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

impl Generation {
    /// Drops repeats, and ids that no row of the logits has: configs hold stale ones, and -1 for "none".
    pub(crate) fn declare_tokens(&mut self, end: impl IntoIterator<Item = i64>, pad: Option<i64>, vocab: usize) {
        let token = |id: i64| u32::try_from(id).ok().filter(|&id| (id as usize) < vocab);
        let mut seen = std::collections::BTreeSet::new();
        self.end_tokens = end.into_iter().filter_map(token).filter(|&id| seen.insert(id)).collect();
        self.pad_token = pad.and_then(token);
    }
}

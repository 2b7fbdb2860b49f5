//! A model's hyperparameters, the same whichever format they came from.
//!
//! A [`Config`] that a [`Checkpoint`](crate::Checkpoint) gives out has been checked: its sizes are positive, the width
//! of every activation fits in 32 bits, and its numbers are finite.

mod check;
mod embedder;
mod experts;
mod family;
mod layer;
mod plan;
mod rope;
mod sight;

pub(crate) use check::{MAX_HEAD_DIM, layer_count, positive, size};
pub(crate) use embedder::prompts;
pub use embedder::{Dense, Embedder, Pooling, Squash};
pub use experts::{ExpertGroups, Experts, Scoring};
pub use family::Family;
pub use layer::{DeltaNet, Latent, Layer, Scan};
pub use plan::{Block, NormRole, Plan, PlanStep};
pub(crate) use rope::yarn_gain;
pub use rope::{Rope, RopeScaling, Yarn};
pub use sight::Sight;

/// Everything besides the weights that decides what a model computes. By default every option is off.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The kind of model.
    pub family: Family,
    /// Rows of the embedding, which may be more than the tokenizer has tokens.
    pub vocab: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The inner width of each MLP, or of each Mamba block.
    pub intermediate: usize,
    /// How each layer mixes tokens.
    pub layers: Vec<Layer>,
    /// What stands in for the MLP in some or all layers.
    pub experts: Option<Experts>,
    /// Query heads; 0 in a model without attention.
    pub heads: usize,
    /// Key and value heads; a divisor of `heads`.
    pub kv_heads: usize,
    /// The width of a query head.
    pub head_dim: usize,
    /// What attention scores are multiplied by.
    pub attention_scale: f32,
    /// The bound that a tanh puts on attention scores.
    pub attention_cap: Option<f32>,
    /// Whether each query head is stored with a gate for its result.
    pub attention_gate: bool,
    /// The most tokens that the model was made for.
    pub context: usize,
    /// The MLP's non-linearity.
    pub activation: Activation,
    /// The epsilon of the norms.
    pub norm_eps: f32,
    /// What to add to each stored norm weight: 1 for Gemma and Qwen 3.5 as Hugging Face stores them, else 0.
    pub norm_offset: f32,
    /// Whether a rotation pairs neighbours, as in Llama's GGUF files, and not the two halves of what it rotates.
    pub rope_interleaved: bool,
    /// Whether the embedding is also the output matrix.
    pub tied_head: bool,
    /// Whether the projections into attention have biases.
    pub qkv_bias: bool,
    /// Whether the projection out of attention has a bias.
    pub output_bias: bool,
    /// Whether the projections of an MLP or a Mamba block have biases.
    pub mlp_bias: bool,
    /// Whether convolutions have biases, and in LFM2 the two projections around them.
    pub conv_bias: bool,
    /// The bound that a tanh puts on the logits.
    pub logit_cap: Option<f32>,
    /// Whether a token also sees those after it. A window then reaches half its size to each side.
    pub bidirectional: bool,
    /// Set if the model is for embeddings or scores, as every bidirectional one is.
    pub embedder: Option<Embedder>,
    /// How it takes pictures, if its family does.
    pub sight: Option<Sight>,
    /// Replaces the order of the blocks in some layers.
    pub plan: Option<Plan>,
}

impl Config {
    /// The experts of a layer, if it has them in place of an MLP.
    pub fn experts_in(&self, layer: usize) -> Option<&Experts> {
        self.experts.as_ref().filter(|experts| experts.layers.contains(&layer))
    }
}

/// The non-linearity of an MLP.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    /// `x · sigmoid(x)`.
    #[default]
    Silu,
    /// GELU, by the error function.
    Gelu,
    /// GELU in its tanh approximation.
    GeluTanh,
    /// `max(x, 0)`.
    Relu,
    /// gpt-oss's gate: `gate · sigmoid(slope · gate) · (up + 1)`, after clamping both.
    ClampedSilu {
        /// The slope of the sigmoid.
        slope: f32,
        /// The upper bound of `gate`, and both bounds of `up`.
        limit: f32,
    },
}

/// The usual factor on attention scores, for heads of this width.
pub(crate) fn inverse_sqrt(width: f64) -> f32 {
    width.powf(-0.5) as f32
}

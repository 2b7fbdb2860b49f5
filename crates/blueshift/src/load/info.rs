//! What a model's headers say about it.

use blueshift_formats::{Checkpoint, Layer};
use blueshift_graph::Graph;

use super::{CacheType, memory::TYPICAL_LIMITS};
use crate::cache::Layout;

/// A model's family, shapes and sizes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Such as `llama`, `gemma3` or `lfm2`.
    pub family: String,
    /// `safetensors` or `gguf`.
    pub format: String,
    /// The number of values in the tensors.
    pub parameters: u64,
    /// How each layer mixes tokens.
    pub layers: Vec<LayerKind>,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The inner width of each MLP.
    pub intermediate: usize,
    /// Query heads in an attention layer.
    pub heads: usize,
    /// Key and value heads in an attention layer.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// The number of logits. The tokenizer may have fewer tokens.
    pub vocab: usize,
    /// The context that the model was made for.
    pub context: usize,
    /// The tensors, in the order of their names.
    pub tensors: Vec<TensorInfo>,
    /// The memory that the weights take.
    pub weight_bytes: u64,
    /// The graph less its nodes, which would keep the files open.
    state: Graph,
}

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LayerKind {
    /// Attention over all tokens so far.
    Attention,
    /// Attention over this many of the last tokens.
    SlidingAttention(usize),
    /// A causal convolution over this many tokens.
    Convolution(usize),
    /// Attention over all tokens so far, each compressed to this many values.
    LatentAttention(usize),
    /// A gated delta net.
    DeltaNet,
    /// Mamba's selective scan.
    SelectiveScan,
}

/// One stored tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in a Hugging Face checkpoint, whatever the format.
    pub name: String,
    /// Its stored type, such as `BF16` or `Q4_K`.
    pub dtype: String,
    /// Outermost axis first.
    pub shape: Vec<usize>,
    /// Its stored size.
    pub bytes: u64,
}

impl ModelInfo {
    pub(super) fn new(checkpoint: &Checkpoint, graph: &Graph) -> Self {
        let config = checkpoint.config();
        let layers = config.layers.iter().map(|layer| match *layer {
            Layer::Attention { window, .. } => window.map_or(LayerKind::Attention, LayerKind::SlidingAttention),
            Layer::Conv { width } => LayerKind::Convolution(width),
            Layer::Latent(ref latent) => LayerKind::LatentAttention(latent.rank + latent.rope.dims),
            Layer::DeltaNet(_) => LayerKind::DeltaNet,
            Layer::Scan(_) => LayerKind::SelectiveScan,
        });
        let tensors = checkpoint.tensors().map(|(name, tensor)| TensorInfo {
            name: name.into(),
            dtype: tensor.dtype.to_string(),
            shape: tensor.shape.clone(),
            bytes: tensor.data.size(),
        });
        let tensors: Vec<_> = tensors.collect();
        Self {
            family: config.family.to_string(),
            format: if checkpoint.gguf_metadata().is_some() { "gguf" } else { "safetensors" }.into(),
            parameters: tensors.iter().map(|tensor| tensor.shape.iter().map(|&n| n as u64).product::<u64>()).sum(),
            layers: layers.collect(),
            hidden: config.hidden,
            intermediate: config.intermediate,
            heads: config.heads,
            kv_heads: config.kv_heads,
            head_dim: config.head_dim,
            vocab: config.vocab,
            context: config.context,
            tensors,
            weight_bytes: graph.weight_bytes(),
            state: Graph { nodes: Vec::new(), ..graph.clone() },
        }
    }

    /// About how much memory the state of one sequence takes on its way to `tokens`.
    pub fn cache_bytes(&self, tokens: usize, cache_type: CacheType) -> u64 {
        self.layout(cache_type).peak_bytes(tokens, &TYPICAL_LIMITS)
    }

    pub(super) fn layout(&self, cache_type: CacheType) -> Layout {
        Layout::of(&self.state, cache_type.internal())
    }
}

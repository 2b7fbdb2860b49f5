//! What a model's headers say about it.

use blueshift_formats::{Checkpoint, Layer, Tensor};
use blueshift_graph::{Function, Graph, Op};

use super::{KvType, MOST_CONTEXT, plan::TYPICAL_LIMITS};
use crate::{Pooling, Purpose, cache::Layout, embedding::StoredReadout};

/// For a model that states no context.
const UNSTATED_CONTEXT: usize = 1 << 20;

/// A model's family, shapes and sizes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Such as `llama`, `gemma3` or `lfm2`.
    pub family: String,
    /// What it was made for.
    pub purpose: Purpose,
    /// `safetensors`, `gguf` or `rdrr`.
    pub format: String,
    /// The number of values in the tensors.
    pub parameters: u64,
    /// How each layer mixes tokens.
    pub layers: Vec<LayerKind>,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The inner width of each MLP.
    pub intermediate: usize,
    /// The routed experts in a layer that has them, or 0.
    pub experts: usize,
    /// The layers that have them.
    pub expert_layers: Vec<usize>,
    /// How many of them each token takes.
    pub active_experts: usize,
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
    /// The length of its embeddings.
    pub dimensions: usize,
    /// How it pools them, unless the caller chooses.
    pub pooling: Pooling,
    /// What its files offer to put before a text that is embedded, each by its name.
    pub prompts: Vec<(String, String)>,
    /// Whether it takes [pictures](crate::Picture). Its vision tower is in none of the other figures.
    pub sees: bool,
    /// The tensors, in the order of their names.
    pub tensors: Vec<TensorInfo>,
    /// The memory that the weights take.
    pub weight_bytes: u64,
    /// The rows of its table of positions, if it has one.
    positions: Option<usize>,
    /// The graph less its nodes and taps, which would keep the files open.
    pub(crate) state: Graph,
}

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LayerKind {
    /// Attention over all tokens so far, or in an encoder over all.
    Attention,
    /// Attention over this many of the last tokens, or in an encoder over half as many on each side.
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
    /// Its name in a Hugging Face checkpoint, whatever the format. A caller's family sees it as it is stored.
    pub name: String,
    /// Its stored type, such as `BF16` or `Q4_K`.
    pub dtype: String,
    /// Outermost axis first.
    pub shape: Vec<usize>,
    /// Its stored size.
    pub bytes: u64,
}

impl ModelInfo {
    pub(super) fn new(checkpoint: &Checkpoint, graph: &Graph, readout: &StoredReadout) -> Self {
        let (config, embedder) = (checkpoint.config(), &readout.settings);
        let layers = config.layers.iter().map(|layer| match *layer {
            Layer::Attention { window, .. } => window.map_or(LayerKind::Attention, LayerKind::SlidingAttention),
            Layer::Conv { width } => LayerKind::Convolution(width),
            Layer::Latent(ref latent) => LayerKind::LatentAttention(latent.rank + latent.rope.dims),
            Layer::DeltaNet(_) => LayerKind::DeltaNet,
            Layer::Scan(_) => LayerKind::SelectiveScan,
        });
        Self {
            format: checkpoint.format().into(),
            layers: layers.collect(),
            hidden: config.hidden,
            intermediate: config.intermediate,
            heads: config.heads,
            kv_heads: config.kv_heads,
            head_dim: config.head_dim,
            vocab: config.vocab,
            context: embedder.max_tokens.map_or(config.context, |tokens| tokens.min(config.context)),
            purpose: match &config.embedder {
                None => Purpose::Generation,
                Some(own) if own.scores => Purpose::Reranking,
                Some(_) => Purpose::Embedding,
            },
            dimensions: readout.dimensions(config.hidden),
            pooling: embedder.pooling,
            prompts: embedder.prompts.clone(),
            ..Self::of_graph(&config.family.to_string(), graph, checkpoint.tensors(), false)
        }
    }

    /// What a graph shows before it is fused. The sizes are those of the first op of each kind.
    pub(super) fn of_graph<'a>(
        family: &str,
        graph: &Graph,
        tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
        is_gguf: bool,
    ) -> Self {
        let tensors = tensors.map(|(name, tensor)| TensorInfo {
            name: name.into(),
            dtype: tensor.dtype.to_string(),
            shape: tensor.shape.clone(),
            bytes: tensor.data.size(),
        });
        let tensors: Vec<_> = tensors.collect();
        let layers = graph.nodes.iter().filter_map(|node| match &node.op {
            Op::Attention(op) => {
                let window = graph.windows[graph.caches[op.cache].kind];
                Some(window.map_or(LayerKind::Attention, LayerKind::SlidingAttention))
            }
            Op::Conv(op) => Some(LayerKind::Convolution(op.taps())),
            Op::Delta(_) => Some(LayerKind::DeltaNet),
            Op::Scan(_) => Some(LayerKind::SelectiveScan),
            _ => None,
        });
        let width = |is: fn(&Op) -> bool| graph.nodes.iter().find(|node| is(&node.op)).map_or(0, |node| node.width);
        let routing = graph.nodes.iter().find_map(|node| match &node.op {
            Op::Route { logits, routing } => Some((logits.width, routing.picks)),
            _ => None,
        });
        let (experts, active_experts) = routing.unwrap_or_default();
        let (kv_heads, head_dim) = graph.caches.first().map_or((0, 0), |cache| (cache.kv_heads, cache.head_dim));
        Self {
            family: family.into(),
            purpose: Purpose::Generation,
            dimensions: graph.head().map_or(0, |head| head.x.width),
            pooling: Pooling::Last,
            prompts: Vec::new(),
            format: if is_gguf { "gguf" } else { "safetensors" }.into(),
            parameters: tensors.iter().map(|tensor| tensor.shape.iter().map(|&n| n as u64).product::<u64>()).sum(),
            layers: layers.collect(),
            hidden: width(|op| matches!(op, Op::Embed { .. })),
            intermediate: width(|op| matches!(op, Op::Gate { .. } | Op::Map { function: Function::Activation(_), .. })),
            experts,
            expert_layers: graph
                .nodes
                .iter()
                .filter(|node| matches!(node.op, Op::Route { .. }))
                .filter_map(|node| node.layer())
                .collect(),
            active_experts,
            heads: width(|op| matches!(op, Op::Attention(_))) / head_dim.max(1),
            kv_heads,
            head_dim,
            vocab: graph.vocab(),
            context: graph.positions().unwrap_or(UNSTATED_CONTEXT),
            sees: false,
            tensors,
            weight_bytes: graph.weight_bytes(),
            positions: graph.positions(),
            state: Graph { nodes: Vec::new(), taps: Vec::new(), ..graph.clone() },
        }
    }

    /// The longest context that the model can run with, however little sense it makes there.
    pub(super) fn most_context(&self) -> usize {
        self.positions.unwrap_or(MOST_CONTEXT)
    }

    /// About how much memory the state of one sequence takes on its way to `tokens`.
    pub fn cache_bytes(&self, tokens: usize, kv_type: KvType) -> u64 {
        Layout::of(&self.state, kv_type.internal()).peak_bytes(tokens, &TYPICAL_LIMITS)
    }
}

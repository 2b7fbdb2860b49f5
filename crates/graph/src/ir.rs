//! The graph: a list of nodes in the order they run, each giving one row-major f32 matrix `[rows, width]`.
//!
//! The doc comment of each op is its definition.

use std::collections::HashSet;

use blueshift_formats::Tensor;

/// A model. Its last node gives the logits.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The ops, each reading only earlier ones.
    pub nodes: Vec<Node>,
    /// The attention state of each attention layer.
    pub caches: Vec<Cache>,
    /// The kinds of page, by the keys that a row sees, itself included: the last so many, or all of them.
    /// A sequence has one page table for each kind, shared by the layers of that kind.
    pub windows: Vec<Option<usize>>,
    /// The number of f32 values that each recurrent layer keeps in a slot.
    pub states: Vec<usize>,
    /// The distinct rotary embeddings.
    pub ropes: Vec<Rope>,
}

impl Graph {
    /// The number of logits in a row.
    pub fn vocab(&self) -> usize {
        self.nodes.last().map_or(0, |node| node.width)
    }

    /// Every weight matrix, a tied one once.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        let mut seen = HashSet::new();
        let weights = self.nodes.iter().filter_map(|node| node.op.weight());
        weights.flat_map(|weight| &weight.segments).filter(move |segment| seen.insert(&segment.name))
    }

    /// The stored size of the weight matrices.
    pub fn weight_bytes(&self) -> u64 {
        self.segments().map(|segment| segment.tensor.data.size()).sum()
    }
}

/// One op and the shape of its result.
#[derive(Clone, Debug)]
pub struct Node {
    /// The scope path, such as `model.layers.3.mlp.down_proj`.
    pub name: String,
    /// What is computed.
    pub op: Op,
    /// Columns of the result.
    pub width: usize,
    /// Which rows of the step it is computed for. Its inputs have the same rows, except under [`Op::Gather`].
    pub rows: Rows,
}

/// A set of a step's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// Every row.
    All,
    /// One row for each of the step's outputs. There may be none.
    Outputs,
}

/// Some adjacent columns of a node's result. The distance between its rows is the node's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// The index of the node.
    pub node: usize,
    /// The first column.
    pub start: usize,
    /// The number of columns.
    pub width: usize,
}

impl Value {
    /// Cuts the columns into `N` equal parts, with no copy.
    pub fn chunks<const N: usize>(self) -> [Self; N] {
        assert!(self.width.is_multiple_of(N), "{} columns do not make {N} chunks", self.width);
        let width = self.width / N;
        std::array::from_fn(|i| Self { start: self.start + i * width, width, ..self })
    }
}

/// What a node computes.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's formula names its fields")]
pub enum Op {
    /// `table[token] · scale`. A cell with no valid id reads the table's last row.
    Embed { table: Weight, scale: f32 },
    /// `norm(x) + add`.
    Norm { x: Value, norm: Norm, add: Option<Value> },
    /// A matrix product, with what was fused into it.
    Linear(Linear),
    /// `function(x)`, for each element.
    Map { x: Value, function: Function },
    /// `a + b`.
    Add(Value, Value),
    /// `a · b`, for each element.
    Mul(Value, Value),
    /// Causal self-attention over the cache.
    Attention(Box<Attention>),
    /// A causal convolution along each sequence.
    Conv(Box<Conv>),
    /// The rows of `x` that the step's outputs name.
    Gather(Value),
}

impl Op {
    /// The values that this op reads.
    pub fn inputs(&self) -> Vec<Value> {
        self.clone().inputs_mut().into_iter().map(|value| *value).collect()
    }

    pub(crate) fn inputs_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Embed { .. } => vec![],
            Self::Norm { x, add, .. } => [x].into_iter().chain(add).collect(),
            Self::Linear(Linear { x, epilogue: Epilogue::Add(add), .. }) => vec![x, add],
            Self::Linear(Linear { x, .. }) | Self::Map { x, .. } | Self::Gather(x) => vec![x],
            Self::Add(a, b) | Self::Mul(a, b) => vec![a, b],
            Self::Attention(op) => vec![&mut op.q, &mut op.k, &mut op.v],
            Self::Conv(op) => [&mut op.x].into_iter().chain(&mut op.gate_in).chain(&mut op.gate_out).collect(),
        }
    }

    /// The weight matrix that this op reads, if any.
    pub fn weight(&self) -> Option<&Weight> {
        match self {
            Self::Embed { table: weight, .. } | Self::Linear(Linear { weight, .. }) => Some(weight),
            _ => None,
        }
    }
}

/// A matrix `[out, in]`, as runs of rows that each keep their stored type.
#[derive(Clone, Debug)]
pub struct Weight {
    /// The runs, top to bottom. There is at least one, and all are equally wide.
    pub segments: Vec<Segment>,
}

impl Weight {
    /// Rows in all segments together.
    pub fn rows(&self) -> usize {
        self.segments.iter().map(Segment::rows).sum()
    }

    /// Columns.
    pub fn cols(&self) -> usize {
        self.segments[0].tensor.shape[1]
    }
}

/// One stored matrix.
#[derive(Clone, Debug)]
pub struct Segment {
    /// The tensor's name. Two segments with one name are the same data.
    pub name: String,
    /// `[rows, cols]`.
    pub tensor: Tensor,
    /// `[rows]`, added to the product.
    pub bias: Option<Tensor>,
}

impl Segment {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.tensor.shape[0]
    }
}

/// `x / sqrt(mean(x²) + eps) · (weight + offset)`.
#[derive(Clone, Debug)]
pub struct Norm {
    /// One factor for each column.
    pub weight: Tensor,
    /// 1 for checkpoints that store the factor less one, else 0.
    pub offset: f32,
    /// Keeps the divisor above zero.
    pub eps: f32,
}

impl Norm {
    /// Reads `weight + offset`.
    pub async fn factors(&self) -> std::io::Result<Vec<f32>> {
        Ok(self.weight.to_f32().await?.into_iter().map(|weight| weight + self.offset).collect())
    }
}

/// `epilogue(norm(x) · weightᵀ + bias)`.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[rows, in]`.
    pub x: Value,
    /// Applied to `x` first.
    pub norm: Option<Norm>,
    /// `[out, in]`.
    pub weight: Weight,
    /// Applied to the product.
    pub epilogue: Epilogue,
}

/// What happens to a product before it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Epilogue {
    /// Nothing.
    None,
    /// The value is added.
    Add(Value),
    /// `activation(gate) · up`, where the weight is two segments of one type and shape: gate, then up.
    Gated(Activation),
}

/// A non-linearity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x · sigmoid(x)`.
    Silu,
    /// `x/2 · (1 + tanh(sqrt(2/π) · (x + 0.044715·x³)))`.
    GeluTanh,
}

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// A non-linearity.
    Activation(Activation),
    /// `cap · tanh(x / cap)`.
    SoftCap(f32),
}

/// Norms and rotates each head of `q` and `k`, stores `k` and `v` at each row's cache index, and then gives
/// `softmax(scale · q·kᵀ) · v` over the keys that the row sees, `[rows, heads, head_dim]`.
///
/// Query head `h` uses cache head `h / (heads / kv_heads)`.
#[derive(Clone, Debug)]
pub struct Attention {
    /// `[rows, heads, head_dim]`.
    pub q: Value,
    /// `[rows, kv_heads, head_dim]`.
    pub k: Value,
    /// `[rows, kv_heads, head_dim]`.
    pub v: Value,
    /// Applied to each head of `q`, before the rotation.
    pub q_norm: Option<Norm>,
    /// Applied to each head of `k`, before the rotation.
    pub k_norm: Option<Norm>,
    /// An index into [`Graph::ropes`].
    pub rope: usize,
    /// The factor on the scores.
    pub scale: f32,
    /// An index into [`Graph::caches`].
    pub cache: usize,
}

/// The keys and values of one attention layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    /// Heads of keys, and of values.
    pub kv_heads: usize,
    /// Elements in a head. It is even.
    pub head_dim: usize,
    /// An index into [`Graph::windows`] and [`Sequence::pages`](crate::Sequence::pages).
    pub kind: usize,
}

/// A rotary position embedding (Su et al., 2021) over a whole head.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Radians per position, for each pair of elements.
    pub inverse_frequencies: Vec<f32>,
    /// Which elements form a pair.
    pub pairing: Pairing,
}

impl Rope {
    /// `[cos, sin]` for each pair. A pair `(a, b)` becomes `(a·cos − b·sin, b·cos + a·sin)`.
    ///
    /// The angle is rounded to f32 as transformers rounds it. Back ends all take their angles from here, since the
    /// sine of a GPU is only accurate near zero.
    pub fn turns(&self, position: u32) -> impl Iterator<Item = [f32; 2]> {
        self.inverse_frequencies.iter().map(move |frequency| {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            [cos, sin]
        })
    }
}

/// Which elements of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `i` and `i + head_dim / 2`, as in transformers.
    Halves,
    /// `2i` and `2i + 1`, as in a Llama GGUF file.
    Adjacent,
}

/// With `u = gate_in · x`, gives `gate_out[t] · (bias + Σⱼ kernel[j] · u[t − (taps − 1) + j])` for each column.
///
/// The `taps − 1` rows of `u` before a sequence's first row come from the slot that it reads, and the last
/// `taps − 1` go to the slot that it writes.
#[derive(Clone, Debug)]
pub struct Conv {
    /// `[rows, width]`.
    pub x: Value,
    /// Multiplies the input.
    pub gate_in: Option<Value>,
    /// Multiplies the result.
    pub gate_out: Option<Value>,
    /// `[width, taps]`.
    pub kernel: Tensor,
    /// `[width]`.
    pub bias: Option<Tensor>,
    /// An index into [`Graph::states`].
    pub state: usize,
}

impl Conv {
    /// The rows that one result depends on. There are at least two.
    pub fn taps(&self) -> usize {
        self.kernel.shape[1]
    }
}

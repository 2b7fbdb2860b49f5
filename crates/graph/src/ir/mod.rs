//! The graph: a list of nodes in the order they run, each giving one row-major f32 matrix `[rows, width]`.
//!
//! The doc comment of each op is its definition.

mod attention;
mod light;
mod product;
mod recurrent;
mod rope;
mod routing;
mod tap;

use std::collections::HashSet;

pub use attention::{Attention, Cache};
use blueshift_formats::Tensor;
pub use light::{Activation, Function, Norm};
pub use product::{Bank, Epilogue, Linear, Segment, Weight};
pub use recurrent::{Conv, Delta, HeadOrder, Scan};
pub use rope::{Pairing, Rope, Rotation, Stretch, Stretches};
pub use routing::{Groups, Routing, Scoring};
pub use tap::{Origin, Tap};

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
    /// Whether an [`Encoder`](crate::Encoder) runs it. Its steps then hold whole sequences, in which a row sees as far
    /// ahead as it sees back. Its caches are scratch space, which layers share, and its last node has every row.
    pub is_encoder: bool,
    /// Its stages, in the order in which a token meets them.
    pub taps: Vec<Tap>,
}

impl Graph {
    /// The number of logits in a row.
    pub fn vocab(&self) -> usize {
        self.nodes.last().map_or(0, |node| node.width)
    }

    /// The last product, which turns a hidden state into logits.
    pub fn head(&self) -> Option<&Linear> {
        self.nodes.iter().rev().find_map(|node| if let Op::Linear(product) = &node.op { Some(product) } else { None })
    }

    /// How many positions the model has, if it looks them up in a table.
    pub fn positions(&self) -> Option<usize> {
        let tables = self.nodes.iter().filter_map(|node| match &node.op {
            Op::Embed { table, by_position: true, .. } => Some(table.rows()),
            _ => None,
        });
        tables.min()
    }

    /// Every weight matrix, a tied one once.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        let mut seen = HashSet::new();
        let weights = self.nodes.iter().filter_map(|node| node.op.weight());
        weights.flat_map(|weight| &weight.segments).filter(move |segment| seen.insert(&segment.name))
    }

    /// Whether an op is a product with a bank of seats, whose matrices are not read at load.
    pub fn is_seated(&self, op: &Op) -> bool {
        let Op::Linear(Linear { bank: Some(Bank { routes: Some(routes), .. }), .. }) = op else { return false };
        matches!(self.nodes[routes.node].op, Op::Seats(_))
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

impl Node {
    /// The first number in its name.
    pub fn layer(&self) -> Option<usize> {
        layer_of(&self.name)
    }
}

/// The first number in a scope path.
pub(crate) fn layer_of(path: &str) -> Option<usize> {
    path.split('.').find_map(|part| part.parse().ok())
}

/// A set of a step's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// Every row.
    All,
    /// One row for each of the step's outputs. There may be none.
    Outputs,
}

/// A matrix with a row for each token: some adjacent columns of an op's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// The index of the node.
    #[doc(hidden)]
    pub node: usize,
    /// The first column. The distance between rows is the node's width.
    #[doc(hidden)]
    pub start: usize,
    /// The number of columns.
    pub width: usize,
}

impl Value {
    /// Cuts the columns into `N` equal parts, with no copy.
    pub fn chunks<const N: usize>(self) -> [Self; N] {
        assert!(self.width.is_multiple_of(N), "{} columns do not make {N} chunks", self.width);
        self.split([self.width / N; N])
    }

    /// Cuts the columns into parts of these widths, with no copy.
    pub fn split<const N: usize>(self, widths: [usize; N]) -> [Self; N] {
        assert_eq!(widths.iter().sum::<usize>(), self.width, "the parts must cover the columns");
        std::array::from_fn(|i| self.columns(widths[..i].iter().sum(), widths[i]))
    }

    /// `width` columns from `start` on, with no copy.
    pub fn columns(self, start: usize, width: usize) -> Self {
        assert!(start + width <= self.width, "{width} columns from {start} are not among {}", self.width);
        Self { start: self.start + start, width, ..self }
    }
}

/// What a node computes.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's formula names its fields")]
pub enum Op {
    /// `table[token] · scale`, or `table[position] · scale`. Past its end, the table gives its last row.
    Embed { table: Weight, scale: f32, by_position: bool },
    /// `x`, but in a row with a [vector](crate::Row::vector) the values of that from `start` on, plus `x` if it `adds`.
    Supply { x: Value, start: usize, adds: bool },
    /// `norm(x) + add`. A norm narrower than `x` is applied to each head of its width.
    Norm { x: Value, norm: Norm, add: Option<Value> },
    /// `norm(x − mean(x)) + bias`.
    LayerNorm { x: Value, norm: Norm, bias: Tensor },
    /// A matrix product, with what was fused into it.
    Linear(Linear),
    /// `function(x)`, for each element.
    Map { x: Value, function: Function },
    /// `a + b`.
    Add(Value, Value),
    /// `a · b`, for each element.
    Mul(Value, Value),
    /// `activation(gate) · activation.gated(x)`, for each element. A gate of one column serves the whole row.
    Gate { gate: Value, x: Value, activation: Activation },
    /// Each of the `heads` heads of `a`, followed by that head of `b`.
    Join { a: Value, b: Value, heads: usize },
    /// The numbers of the experts that a row picks, best first, and then their weights: `[rows, 2 · picks]`.
    Route { logits: Value, routing: Routing },
    /// `add + Σᵢ weights[i] · x[i]`, where `x` is `[rows, picks, width]`.
    Mix { x: Value, weights: Value, add: Option<Value> },
    /// Self-attention over the cache.
    Attention(Box<Attention>),
    /// A causal convolution along each sequence.
    Conv(Box<Conv>),
    /// A gated delta net along each sequence.
    Delta(Box<Delta>),
    /// A selective scan along each sequence.
    Scan(Box<Scan>),
    /// The rows of `x` that the step's outputs name.
    Gather(Value),
    /// Another back end computes it from these values, and a [`Relay`](crate::Relay) brings the result if it is needed.
    /// In an encoder it is an input.
    Elsewhere(Vec<Value>),
    /// For each of these picks, the seat that its expert has in the bank that follows. A [`Relay`](crate::Relay)
    /// supplies the numbers, and fills the seats. A pick whose number is that of no seat is left out of the product.
    Seats(Value),
}

impl Op {
    /// What is added to its result, if a residual connection was fused into it.
    pub fn addend(&self) -> Option<Value> {
        match *self {
            Self::Linear(Linear { epilogue: Epilogue::Add(add), .. }) => Some(add),
            Self::Norm { add, .. } | Self::Mix { add, .. } => add,
            _ => None,
        }
    }

    /// The values that this op reads.
    pub fn inputs(&self) -> Vec<Value> {
        self.clone().inputs_mut().into_iter().map(|value| *value).collect()
    }

    pub(crate) fn inputs_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Embed { .. } => vec![],
            Self::Norm { x, add, .. } => [x].into_iter().chain(add).collect(),
            Self::Linear(Linear { x, bank, epilogue, .. }) => {
                let add = if let Epilogue::Add(add) = epilogue { Some(add) } else { None };
                [x].into_iter().chain(add).chain(bank.as_mut().and_then(|bank| bank.routes.as_mut())).collect()
            }
            Self::LayerNorm { x, .. } | Self::Map { x, .. } | Self::Route { logits: x, .. } | Self::Gather(x) => {
                vec![x]
            }
            Self::Supply { x, .. } => vec![x],
            Self::Elsewhere(inputs) => inputs.iter_mut().collect(),
            Self::Seats(picks) => vec![picks],
            Self::Add(a, b) | Self::Mul(a, b) | Self::Gate { gate: a, x: b, .. } | Self::Join { a, b, .. } => {
                vec![a, b]
            }
            Self::Mix { x, weights, add } => [x, weights].into_iter().chain(add).collect(),
            Self::Delta(op) => vec![&mut op.q, &mut op.k, &mut op.v, &mut op.interval, &mut op.strength],
            Self::Scan(op) => vec![&mut op.x, &mut op.interval, &mut op.b, &mut op.c],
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

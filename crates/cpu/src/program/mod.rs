//! A graph with its tensors at hand: matrices in their stored type, and the small tensors decoded.

mod load;

use std::{collections::BTreeSet, ops::Range};

use blueshift_formats::DType;
use blueshift_graph::{self as graph, Activation, Bank, Buffers, Function, Rope, Rows, Value};

use crate::weights::Data;

pub struct Program {
    pub nodes: Vec<Node>,
    pub buffers: Buffers,
    pub ropes: Vec<Rope>,
    pub extremes: Extremes,
    /// The node of the [head](graph::Graph::head), if it is computed here.
    pub head: Option<usize>,
    /// The first of the nodes that serve nothing but the logits.
    pub logits_from: usize,
}

/// The largest sizes in a program, which decide how much scratch space its kernels need.
#[derive(Default)]
pub struct Extremes {
    /// The distinct inputs of products.
    pub inputs: BTreeSet<InputShape>,
    pub head_dim: usize,
    /// Query heads that share a cache head.
    pub group: usize,
    /// The sum of the ranks that one adapter has on one product.
    pub ranks: usize,
}

/// What one row of a step gives a product to multiply.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputShape {
    pub cols: usize,
    pub picks: usize,
    /// Whether the weights are blocks.
    pub quantized: bool,
}

pub struct Node {
    pub op: Op,
    pub width: usize,
    pub rows: Rows,
}

/// [`graph::Op`] defines each of these.
pub enum Op {
    Embed {
        table: Vec<Segment>,
        scale: f32,
        by_position: bool,
    },
    Supply {
        x: Value,
        start: usize,
        adds: bool,
    },
    Norm {
        x: Value,
        norm: Norm,
        add: Option<Value>,
    },
    LayerNorm {
        x: Value,
        norm: Norm,
        bias: Vec<f32>,
    },
    Linear {
        x: Value,
        product: Product,
        add: Option<Value>,
    },
    Map {
        x: Value,
        function: Function,
    },
    Add(Value, Value),
    Mul(Value, Value),
    Gate {
        gate: Value,
        x: Value,
        activation: Activation,
    },
    Join {
        a: Value,
        b: Value,
        heads: usize,
    },
    Route {
        logits: Value,
        routing: graph::Routing,
        bias: Option<Vec<f32>>,
    },
    Mix {
        x: Value,
        weights: Value,
        add: Option<Value>,
    },
    Attention(Attention),
    Conv(Conv),
    Delta(Delta),
    Scan(Scan),
    Gather(Value),
    /// Written from outside.
    Supplied,
}

impl Op {
    /// What a profile calls the code that computes it.
    pub fn kernel(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Norm { .. } | Self::LayerNorm { .. } => "norm",
            Self::Route { .. } => "route",
            Self::Mix { .. } => "mix",
            Self::Attention(_) => "attention",
            Self::Conv(_) => "conv",
            Self::Delta(_) => "delta",
            Self::Scan(_) => "scan",
            _ => "elementwise",
        }
    }
}

pub struct Norm {
    pub factors: Vec<f32>,
    pub eps: f32,
}

pub struct Product {
    pub norm: Option<Norm>,
    pub segments: Vec<Segment>,
    pub bank: Option<Bank>,
    /// If set, the segments of a matrix are a gate and what it multiplies.
    pub gate: Option<Activation>,
}

impl Product {
    pub fn picks(&self) -> usize {
        self.bank.map_or(1, |bank| bank.picks())
    }

    /// Which of the segments make a matrix of the bank. Without a bank there is only the first.
    pub fn matrix(&self, number: usize) -> Range<usize> {
        let len = self.segments.len() / self.bank.map_or(1, |bank| bank.matrices);
        number * len..(number + 1) * len
    }
}

pub struct Segment {
    pub dtype: DType,
    pub rows: usize,
    pub cols: usize,
    pub bias: Option<Vec<f32>>,
    pub data: Data,
}

pub struct Attention {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    pub q_norm: Option<Norm>,
    pub k_norm: Option<Norm>,
    pub rope: Option<usize>,
    pub scale: f32,
    pub cap: Option<f32>,
    pub sinks: Option<Vec<f32>>,
    pub cache: usize,
}

pub struct Conv {
    pub x: Value,
    pub gate_in: Option<Value>,
    pub gate_out: Option<Value>,
    /// `[taps, width]`.
    pub kernel: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub activation: Option<Activation>,
    pub state: usize,
}

pub struct Delta {
    pub op: Box<graph::Delta>,
    pub rate: Vec<f32>,
    pub interval_bias: Vec<f32>,
    /// What gives a head of queries or keys the length that it should have.
    pub q_norm: Norm,
    pub k_norm: Norm,
}

pub struct Scan {
    pub op: Box<graph::Scan>,
    /// `[size, width]`.
    pub rate: Vec<f32>,
    pub skip: Vec<f32>,
}

impl Segment {
    /// All rows, with no particular alignment.
    pub fn bytes(&self) -> &[u8] {
        self.data.bytes()
    }

    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        let row_bytes = self.dtype.bytes(self.cols);
        self.dtype.decode(&self.bytes()[row * row_bytes..][..row_bytes], out);
    }
}

/// Finds a row of a whole matrix: its segment, and its number there.
pub fn locate(segments: &[Segment], mut row: usize) -> (&Segment, usize) {
    for segment in segments {
        if row < segment.rows {
            return (segment, row);
        }
        row -= segment.rows;
    }
    panic!("the row is within the matrix")
}

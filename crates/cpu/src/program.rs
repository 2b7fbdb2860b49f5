//! A graph with its tensors at hand: matrices in their stored type, and the small tensors decoded.

use std::io;

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{self as graph, Activation, BackendError, Buffers, Epilogue, Function, Graph, Rope, Rows, Value};

use crate::weights::{Data, Weights};

pub struct Program {
    pub nodes: Vec<Node>,
    pub buffers: Buffers,
    pub ropes: Vec<Rope>,
    pub extremes: Extremes,
}

/// The largest sizes in a program, which decide how much scratch space its kernels need.
#[derive(Clone, Copy, Default)]
pub struct Extremes {
    /// Columns of a matrix of floats.
    pub float_cols: usize,
    /// Columns of a matrix of blocks.
    pub block_cols: usize,
    pub head_dim: usize,
    /// Query heads that share a cache head.
    pub group: usize,
}

pub struct Node {
    pub op: Op,
    pub width: usize,
    pub rows: Rows,
}

/// [`graph::Op`] defines each of these.
pub enum Op {
    Embed { table: Vec<Segment>, scale: f32 },
    Norm { x: Value, norm: Norm, add: Option<Value> },
    Linear { x: Value, product: Product, add: Option<Value> },
    Map { x: Value, function: Function },
    Add(Value, Value),
    Mul(Value, Value),
    Attention(Attention),
    Conv(Conv),
    Gather(Value),
}

pub struct Norm {
    pub factors: Vec<f32>,
    pub eps: f32,
}

pub struct Product {
    pub norm: Option<Norm>,
    pub segments: Vec<Segment>,
    /// If set, the segments are a gate and what it multiplies.
    pub gate: Option<Activation>,
}

pub struct Segment {
    pub dtype: DType,
    pub rows: usize,
    pub cols: usize,
    pub bias: Option<Vec<f32>>,
    data: Data,
}

pub struct Attention {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    pub q_norm: Option<Norm>,
    pub k_norm: Option<Norm>,
    pub rope: usize,
    pub scale: f32,
    pub cache: usize,
}

pub struct Conv {
    pub x: Value,
    pub gate_in: Option<Value>,
    pub gate_out: Option<Value>,
    /// `[taps, width]`.
    pub kernel: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub state: usize,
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

impl Program {
    pub async fn load(graph: &Graph, progress: &mut dyn FnMut(u64)) -> Result<Self, BackendError> {
        let weights = Weights::load(graph, progress).await?;
        let mut loader = Loader { graph, weights, extremes: Extremes::default() };
        let mut nodes = Vec::new();
        for node in &graph.nodes {
            let op = loader.op(&node.op).await.map_err(|error| match error.kind() {
                io::ErrorKind::OutOfMemory => BackendError::OutOfMemory(format!("the weights of {}", node.name)),
                _ => error.into(),
            })?;
            nodes.push(Node { op, width: node.width, rows: node.rows });
        }
        Ok(Self { nodes, buffers: graph.buffers(), ropes: graph.ropes.clone(), extremes: loader.extremes })
    }
}

struct Loader<'a> {
    graph: &'a Graph,
    weights: Weights<'a>,
    extremes: Extremes,
}

impl<'a> Loader<'a> {
    async fn op(&mut self, op: &'a graph::Op) -> io::Result<Op> {
        Ok(match op {
            graph::Op::Embed { table, scale } => Op::Embed { table: self.segments(table).await?, scale: *scale },
            graph::Op::Norm { x, norm, add } => Op::Norm { x: *x, norm: load_norm(norm).await?, add: *add },
            graph::Op::Linear(linear) => self.linear(linear).await?,
            &graph::Op::Map { x, function } => Op::Map { x, function },
            &graph::Op::Add(a, b) => Op::Add(a, b),
            &graph::Op::Mul(a, b) => Op::Mul(a, b),
            graph::Op::Attention(op) => {
                let graph::Attention { q, k, v, rope, scale, cache, .. } = **op;
                self.extremes.head_dim = self.extremes.head_dim.max(self.graph.caches[cache].head_dim);
                self.extremes.group = self.extremes.group.max(q.width / k.width);
                let (q_norm, k_norm) = (optional_norm(&op.q_norm).await?, optional_norm(&op.k_norm).await?);
                Op::Attention(Attention { q, k, v, q_norm, k_norm, rope, scale, cache })
            }
            graph::Op::Conv(op) => {
                let graph::Conv { x, gate_in, gate_out, state, .. } = **op;
                let by_column = op.kernel.to_f32().await?;
                let kernel = (0..op.taps()).flat_map(|tap| by_column[tap..].iter().step_by(op.taps())).copied();
                let bias = load_bias(&op.bias).await?;
                Op::Conv(Conv { x, gate_in, gate_out, kernel: kernel.collect(), bias, state })
            }
            &graph::Op::Gather(x) => Op::Gather(x),
        })
    }

    async fn linear(&mut self, linear: &'a graph::Linear) -> io::Result<Op> {
        let (add, gate) = match linear.epilogue {
            Epilogue::None => (None, None),
            Epilogue::Add(add) => (Some(add), None),
            Epilogue::Gated(activation) => (None, Some(activation)),
        };
        let segments = self.segments(&linear.weight).await?;
        for segment in &segments {
            let Extremes { float_cols, block_cols, .. } = &mut self.extremes;
            let cols = if segment.dtype.is_quantized() { block_cols } else { float_cols };
            *cols = segment.cols.max(*cols);
        }
        Ok(Op::Linear {
            x: linear.x,
            product: Product { norm: optional_norm(&linear.norm).await?, segments, gate },
            add,
        })
    }

    async fn segments(&mut self, weight: &'a graph::Weight) -> io::Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for segment @ graph::Segment { name, tensor, bias } in &weight.segments {
            let (data, bias) = (self.weights.get(name), load_bias(bias).await?);
            segments.push(Segment { dtype: tensor.dtype, rows: segment.rows(), cols: weight.cols(), bias, data });
        }
        Ok(segments)
    }
}

async fn load_norm(norm: &graph::Norm) -> io::Result<Norm> {
    Ok(Norm { factors: norm.factors().await?, eps: norm.eps })
}

async fn optional_norm(norm: &Option<graph::Norm>) -> io::Result<Option<Norm>> {
    let Some(norm) = norm else { return Ok(None) };
    load_norm(norm).await.map(Some)
}

async fn load_bias(bias: &Option<Tensor>) -> io::Result<Option<Vec<f32>>> {
    let Some(bias) = bias else { return Ok(None) };
    bias.to_f32().await.map(Some)
}

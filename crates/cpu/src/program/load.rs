//! Reads what a graph's ops need.

use std::io;

use blueshift_formats::Tensor;
use blueshift_graph::{self as graph, BackendError, Epilogue, Graph, Meter};

use super::{Attention, Conv, Delta, Extremes, InputShape, Node, Norm, Op, Product, Program, Scan, Segment};
use crate::weights::{Data, Weights};

impl Program {
    pub async fn load(graph: &Graph, meter: &Meter, progress: &mut dyn FnMut(u64)) -> Result<Self, BackendError> {
        let weights = Weights::load(graph, meter, progress).await?;
        let mut loader = Loader { graph, weights, extremes: Extremes::default() };
        let mut nodes = Vec::new();
        for node in &graph.nodes {
            let op = loader.op(&node.op).await.map_err(|error| match error.kind() {
                io::ErrorKind::OutOfMemory => BackendError::OutOfMemory(format!("the weights of {}", node.name)),
                _ => error.into(),
            })?;
            nodes.push(Node { op, width: node.width, rows: node.rows });
        }
        let last = |wanted: fn(&Op) -> bool| nodes.iter().rposition(|node| wanted(&node.op));
        // A node that is computed elsewhere may be the head, or keep state.
        let supplied = last(|op| matches!(op, Op::Supplied));
        let head =
            last(|op| matches!(op, Op::Linear { .. })).filter(|&head| Some(head) > supplied && !graph.is_encoder);
        let mixer = last(|op| matches!(op, Op::Attention(_) | Op::Conv(_) | Op::Delta(_) | Op::Scan(_)));
        let logits_from = head.filter(|&head| Some(head) > mixer).unwrap_or(nodes.len());
        let (buffers, ropes) = (graph.buffers(), graph.ropes.clone());
        Ok(Self { nodes, buffers, ropes, extremes: loader.extremes, head, logits_from })
    }

    /// Puts an expert in a seat of a node's bank.
    pub async fn fill(&mut self, node: usize, seat: usize, expert: &[graph::Segment]) -> Result<(), BackendError> {
        let Op::Linear { product, .. } = &mut self.nodes[node].op else { panic!("only a product has seats") };
        let seat = product.matrix(seat);
        for (held, segment) in product.segments[seat].iter_mut().zip(expert) {
            held.data.release();
            held.data = Data::of(segment).await?;
            held.bias = optional(&segment.bias).await?;
        }
        Ok(())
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
            &graph::Op::Embed { ref table, scale, by_position } => {
                Op::Embed { table: self.segments(table).await?, scale, by_position }
            }
            &graph::Op::Supply { x, start, adds } => Op::Supply { x, start, adds },
            graph::Op::LayerNorm { x, norm, bias } => {
                Op::LayerNorm { x: *x, norm: load_norm(norm).await?, bias: bias.to_f32().await? }
            }
            graph::Op::Norm { x, norm, add } => Op::Norm { x: *x, norm: load_norm(norm).await?, add: *add },
            graph::Op::Linear(linear) => self.linear(linear).await?,
            &graph::Op::Map { x, function } => Op::Map { x, function },
            &graph::Op::Add(a, b) => Op::Add(a, b),
            &graph::Op::Mul(a, b) => Op::Mul(a, b),
            &graph::Op::Gate { gate, x, activation } => Op::Gate { gate, x, activation },
            &graph::Op::Join { a, b, heads } => Op::Join { a, b, heads },
            graph::Op::Route { logits, routing } => {
                Op::Route { logits: *logits, routing: routing.clone(), bias: optional(&routing.bias).await? }
            }
            &graph::Op::Mix { x, weights, add } => Op::Mix { x, weights, add },
            graph::Op::Attention(op) => {
                let graph::Attention { q, k, v, rope, scale, cap, cache, .. } = **op;
                self.extremes.head_dim = self.extremes.head_dim.max(self.graph.caches[cache].head_dim);
                self.extremes.group = self.extremes.group.max(q.width / k.width);
                let (q_norm, k_norm) = (optional_norm(&op.q_norm).await?, optional_norm(&op.k_norm).await?);
                Op::Attention(Attention {
                    q,
                    k,
                    v,
                    q_norm,
                    k_norm,
                    rope,
                    scale,
                    cap,
                    sinks: optional(&op.sinks).await?,
                    cache,
                })
            }
            graph::Op::Conv(op) => {
                let graph::Conv { x, gate_in, gate_out, activation, state, .. } = **op;
                let (kernel, bias) = (transposed(&op.kernel).await?, optional(&op.bias).await?);
                Op::Conv(Conv { x, gate_in, gate_out, kernel, bias, activation, state })
            }
            graph::Op::Delta(op) => {
                let (rate, interval_bias) = (op.rate.to_f32().await?, op.interval_bias.to_f32().await?);
                let len = op.key_dim as f32;
                let norm = |factor: f32| Norm { factors: vec![factor; op.key_dim], eps: graph::Delta::EPS / len };
                Op::Delta(Delta {
                    op: op.clone(),
                    rate,
                    interval_bias,
                    q_norm: norm(1.0 / len),
                    k_norm: norm(1.0 / len.sqrt()),
                })
            }
            graph::Op::Scan(op) => {
                Op::Scan(Scan { op: op.clone(), rate: transposed(&op.rate).await?, skip: op.skip.to_f32().await? })
            }
            &graph::Op::Gather(x) => Op::Gather(x),
            graph::Op::Elsewhere(_) | graph::Op::Seats(_) => Op::Supplied,
        })
    }

    async fn linear(&mut self, linear: &'a graph::Linear) -> io::Result<Op> {
        let (add, gate) = match linear.epilogue {
            Epilogue::None => (None, None),
            Epilogue::Add(add) => (Some(add), None),
            Epilogue::Gated(activation) => (None, Some(activation)),
        };
        let segments = self.segments(&linear.weight).await?;
        let product = Product { norm: optional_norm(&linear.norm).await?, segments, bank: linear.bank, gate };
        let (cols, picks) = (linear.weight.cols(), product.picks());
        let shape = |segment: &Segment| InputShape { cols, picks, quantized: segment.dtype.is_quantized() };
        self.extremes.inputs.extend(product.segments.iter().map(shape));
        Ok(Op::Linear { x: linear.x, product, add })
    }

    async fn segments(&mut self, weight: &'a graph::Weight) -> io::Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for segment @ graph::Segment { name, tensor, bias } in &weight.segments {
            let (data, bias) = (self.weights.get(name), optional(bias).await?);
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

async fn optional(tensor: &Option<Tensor>) -> io::Result<Option<Vec<f32>>> {
    let Some(tensor) = tensor else { return Ok(None) };
    tensor.to_f32().await.map(Some)
}

async fn transposed(matrix: &Tensor) -> io::Result<Vec<f32>> {
    let (values, cols) = (matrix.to_f32().await?, matrix.shape[1]);
    Ok((0..cols).flat_map(|col| values[col..].iter().step_by(cols)).copied().collect())
}

//! Lowers a graph to its replay list. An op may give several dispatches, of which a step runs those that suit its shape.

mod attention;
mod light;
mod product;
mod sampling;

use blueshift_graph::{BackendError, Buffers, CELLS, CacheType, Graph, Node, Norm, Op, PAGE_TOKENS, Rows, Value};
use minijinja::context;

use crate::{
    Device, Result,
    kernel::{Kernel, Operand, float},
    replay::{Dispatch, Grid, Replay},
    step::{Encoder, MAX_OUTPUTS},
    weights::Weights,
};

/// Threads in a workgroup whose threads do not cooperate.
const THREADS: usize = 64;

/// A graph, ready to replay.
pub struct Program {
    pub replay: Replay,
    /// How many of the dispatches compute the logits. The rest draw tokens, and change the logits as they do.
    pub forward: usize,
    /// `[outputs, vocab]`.
    pub logits: wgpu::Buffer,
    /// A token for each output.
    pub drawn: wgpu::Buffer,
    pub vocab: usize,
    pub max_rows: usize,
    pub max_outputs: usize,
}

/// A node's small tensors, decoded. They are read before lowering, which cannot wait.
#[derive(Default)]
pub struct Vectors {
    factors: Vec<f32>,
    bias: Vec<f32>,
    taps: Vec<f32>,
}

impl Vectors {
    pub async fn read(op: &Op) -> Result<Self> {
        let mut vectors = Self::default();
        match op {
            Op::Norm { norm, .. } => vectors.factors = norm.factors().await?,
            Op::Linear(linear) => {
                if let Some(norm) = &linear.norm {
                    vectors.factors = norm.factors().await?;
                }
                vectors.bias = product::bias(op, &linear.weight).await?;
            }
            Op::Attention(attention) => vectors.factors = attention::factors(attention).await?,
            Op::Conv(conv) => {
                vectors.taps = conv.kernel.to_f32().await?;
                if let Some(bias) = &conv.bias {
                    vectors.bias = bias.to_f32().await?;
                }
            }
            _ => {}
        }
        Ok(vectors)
    }
}

pub fn lower(
    device: &Device,
    graph: &Graph,
    weights: &Weights,
    vectors: &[Vectors],
    encoder: &Encoder,
    cache_type: CacheType,
) -> Result<Program> {
    let plan = graph.buffers();
    let fitting = |rows: Rows, wanted: usize| {
        let widest = plan.shapes.iter().filter(|shape| shape.0 == rows).map(|shape| shape.1).max().unwrap_or(1);
        wanted.min((device.tuning.binding_bytes / (4 * widest as u64)) as usize)
    };
    let parameters: u64 = graph.segments().map(|s| s.rows() as u64 * s.tensor.shape[1] as u64).sum();
    let affordable = (device.tuning.step_products / parameters).min(device.tuning.step_rows as u64) as usize;
    let max_rows = (fitting(Rows::All, affordable) / PAGE_TOKENS).max(1) * PAGE_TOKENS;
    let max_outputs = fitting(Rows::Outputs, MAX_OUTPUTS).max(1);
    let mut lowering = Lowering {
        device,
        graph,
        weights,
        encoder,
        cache_type,
        max_rows,
        max_outputs,
        buffers: Vec::new(),
        plan,
        scratch: Vec::new(),
        row_scales: device.storage("row scales", 4 * max_rows as u64)?,
        cells: device.storage("cells", 4 * CELLS as u64)?,
        dispatches: Vec::new(),
        name: "",
    };
    let buffer =
        |&(rows, width): &(Rows, usize)| device.storage("activations", 4 * (lowering.capacity(rows) * width) as u64);
    lowering.buffers = lowering.plan.shapes.iter().map(buffer).collect::<Result<_>>()?;
    for (index, (node, vectors)) in graph.nodes.iter().zip(vectors).enumerate() {
        lowering.node(index, node, vectors)?;
    }
    let (forward, vocab) = (lowering.dispatches.len(), graph.vocab());
    let logits = lowering.result(graph.nodes.len() - 1).buffer;
    let drawn = lowering.sampling(&logits)?;
    let replay = Replay::compile(device, lowering.dispatches, encoder.params())?;
    Ok(Program { replay, forward, logits, drawn, vocab, max_rows, max_outputs })
}

struct Lowering<'a> {
    device: &'a Device,
    graph: &'a Graph,
    weights: &'a Weights,
    encoder: &'a Encoder,
    cache_type: CacheType,
    max_rows: usize,
    max_outputs: usize,
    plan: Buffers,
    buffers: Vec<wgpu::Buffer>,
    scratch: Vec<wgpu::Buffer>,
    row_scales: wgpu::Buffer,
    cells: wgpu::Buffer,
    dispatches: Vec<Dispatch>,
    /// The node being lowered.
    name: &'a str,
}

impl<'a> Lowering<'a> {
    fn node(&mut self, index: usize, node: &'a Node, vectors: &Vectors) -> Result<()> {
        self.name = &node.name;
        let out = self.result(index);
        match &node.op {
            Op::Embed { table, scale } => self.embed(&node.op, table, *scale, &out),
            Op::Linear(linear) => self.product(node, linear, vectors, &out)?,
            Op::Attention(attention) => self.attention(attention, vectors, &out)?,
            Op::Conv(conv) => self.conv(conv, vectors, &out)?,
            Op::Norm { x, norm, add } => {
                let kernel =
                    Self::scaling(&self.operand(*x), Some(norm), self.constants(&vectors.factors)?.as_ref(), 0);
                let kernel = kernel.input("add", add.map(|add| self.operand(add))).output(&out);
                let rows = node.rows;
                self.push(kernel, move |step| [1, step.count(rows), 1]);
            }
            Op::Map { x, function } => self.elementwise(node, *x, None, &light::formula(*function), &out),
            Op::Add(a, b) => self.elementwise(node, *a, Some(*b), "a + b", &out),
            Op::Mul(a, b) => self.elementwise(node, *a, Some(*b), "a * b", &out),
            Op::Gather(x) => self.elementwise(node, *x, None, "a", &out),
        }
        Ok(())
    }

    fn push(&mut self, kernel: Kernel, grid: impl Grid) {
        self.dispatches.push(Dispatch::new(self.name, kernel, grid));
    }

    fn capacity(&self, rows: Rows) -> usize {
        if rows == Rows::All { self.max_rows } else { self.max_outputs }
    }

    fn operand(&self, value: Value) -> Operand {
        Operand { start: value.start, width: value.width, ..self.result(value.node) }
    }

    fn result(&self, node: usize) -> Operand {
        let width = self.graph.nodes[node].width;
        Operand { buffer: self.buffers[self.plan.of_node[node]].clone(), stride: width, start: 0, width }
    }

    /// A buffer that lives only between the dispatches of one node.
    fn scratch(&mut self, floats: usize) -> Result<wgpu::Buffer> {
        if self.scratch.iter().all(|buffer| buffer.size() < 4 * floats as u64) {
            self.scratch.push(self.device.storage("scratch", 4 * floats as u64)?);
        }
        Ok(self.scratch.last().expect("the last is the largest").clone())
    }

    /// The values on the device, if there are any.
    fn constants(&self, values: &[f32]) -> Result<Option<wgpu::Buffer>> {
        if values.is_empty() {
            return Ok(None);
        }
        let buffer = self.device.storage(self.name, size_of_val(values) as u64)?;
        self.device.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(values));
        Ok(Some(buffer))
    }

    fn unsupported(&self, problem: &str) -> BackendError {
        BackendError::Device(format!("{}: {problem}; use the CPU", self.name))
    }
}

fn norm_params(norm: Option<&Norm>) -> minijinja::Value {
    norm.map_or(false.into(), |norm| context! { eps => float(norm.eps) })
}

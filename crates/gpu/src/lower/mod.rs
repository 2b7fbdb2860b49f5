//! Lowers a graph to its replay list. An op may give several dispatches, of which a step runs those that suit its shape.

mod adapted;
mod attention;
mod experts;
mod light;
mod product;
mod recurrent;
mod sampling;
mod tiles;
mod vectors;

use std::collections::HashMap;

use adapted::Mail;
use blueshift_graph::{BackendError, Buffers, CELLS, Graph, KvType, Linear, Node, Norm, Op, PAGE_TOKENS, Rows, Value};
use minijinja::context;
pub use vectors::{Vectors, row_biases};

use crate::{
    Device, Result, Setup, Tuning,
    kernel::{Kernel, Operand, float},
    pace::{Pace, products},
    replay::{Dispatch, Grid, Replay},
    shelves::Site,
    step::{Encoder, MAX_OUTPUTS},
    weights::{Part, Weights},
};

/// Threads in a workgroup whose threads do not cooperate.
const THREADS: usize = 64;

/// A deterministic step streams the weights for every row. That is about so many times slower than tiles, so it takes
/// fewer rows, and it would gain nothing from more than these.
const STREAMING_COST: u64 = 8;
const STREAMED_ROWS: usize = 192;

/// Some kernels have a workgroup for each row, and an axis holds no more.
const MOST_ROWS: usize = u16::MAX as usize;

/// A graph, ready to replay.
pub struct Program {
    pub replay: Replay,
    /// The first dispatch of each node, and then that of those which draw tokens, and change the logits as they do.
    pub starts: Vec<usize>,
    /// Each node's. The last has the logits, `[outputs, vocab]`.
    pub results: Vec<wgpu::Buffer>,
    /// The last product, which may be left out if no logits are needed.
    pub head: Option<Head>,
    /// The banks of seats, by their node.
    pub seats: HashMap<usize, Seats>,
    /// The products that adapters may change.
    pub sites: Vec<Site>,
    pub mail: Mail,
    pub deterministic: bool,
    /// How an encoder's step is cut into submissions.
    pub pace: Option<Pace>,
    /// A token for each output.
    pub drawn: wgpu::Buffer,
    pub vocab: usize,
    pub max_rows: usize,
    pub max_outputs: usize,
}

pub struct Head {
    pub node: usize,
    pub rows: Rows,
    pub x: Operand,
}

/// Where a bank keeps the experts that come and go.
pub struct Seats {
    pub parts: Vec<Part>,
    pub ways: usize,
    pub bias: Option<wgpu::Buffer>,
}

pub fn lower(
    device: &Device,
    graph: &Graph,
    weights: &Weights,
    vectors: &[Vectors],
    encoder: &Encoder,
    setup: &Setup,
) -> Result<Program> {
    let plan = graph.buffers();
    let fitting = |rows: Rows, wanted: usize| {
        let widest = plan.shapes.iter().filter(|shape| shape.0 == rows).map(|shape| shape.1).fold(1, usize::max);
        wanted.min((device.tuning.binding_bytes / (4 * widest as u64)) as usize)
    };
    let (&Setup { kv_type, deterministic, .. }, tuning) = (setup, &device.tuning);
    let (cost, rows) = match deterministic {
        true => (STREAMING_COST, STREAMED_ROWS.min(attention::splittable_rows(graph, tuning))),
        false => (1, usize::MAX),
    };
    let affordable =
        (tuning.step_products / cost / products_per_row(graph)).min(tuning.step_rows.min(rows) as u64) as usize;
    let pace = graph.is_encoder.then(|| Pace::new(graph, tuning.step_products / cost));
    let wanted =
        if graph.is_encoder { setup.encoder_rows.min(MOST_ROWS).next_multiple_of(PAGE_TOKENS) } else { affordable };
    let max_rows = (fitting(Rows::All, wanted.min(MOST_ROWS)) / PAGE_TOKENS).max(1) * PAGE_TOKENS;
    let max_outputs = fitting(Rows::Outputs, MAX_OUTPUTS).max(1);
    let streamed_rows = if deterministic { max_rows.max(max_outputs) } else { tuning.matvec_up_to };
    let mail = Mail::new(graph, streamed_rows, tuning.patience.filter(|_| !deterministic));
    // Other kernels for one request would change the bits of its neighbours.
    let wide = Some(tuning.widened()).filter(|wide| wide != tuning && !deterministic && !graph.is_encoder);
    let mut lowering = Lowering {
        device,
        tuning,
        wide: wide.as_ref(),
        if_wide: None,
        graph,
        weights,
        encoder,
        kv_type,
        deterministic,
        max_rows,
        max_outputs,
        buffers: Vec::new(),
        plan,
        scratch: HashMap::new(),
        cells: device.storage("cells", 4 * CELLS as u64)?,
        dispatches: Vec::new(),
        seats: HashMap::new(),
        sites: Vec::new(),
        mail,
        node: 0,
    };
    let buffer =
        |&(rows, width): &(Rows, usize)| device.storage("activations", 4 * (lowering.capacity(rows) * width) as u64);
    lowering.buffers = lowering.plan.shapes.iter().map(buffer).collect::<Result<_>>()?;
    let mut starts = vec![0];
    for (index, (node, vectors)) in graph.nodes.iter().zip(vectors).enumerate() {
        lowering.node(index, node, vectors)?;
        starts.push(lowering.dispatches.len());
    }
    let results: Vec<_> = (0..graph.nodes.len()).map(|node| lowering.result(node).buffer).collect();
    let last = results.len() - 1;
    let drawn = match graph.nodes[last].op {
        Op::Elsewhere(_) => device.storage("sampling", 0)?,
        _ if graph.is_encoder => device.storage("sampling", 0)?,
        _ => lowering.sampling(&results[last])?,
    };
    let head = graph.nodes.iter().enumerate().rev().find_map(|(node, Node { op, rows, .. })| {
        let Op::Linear(product) = op else { return None };
        Some(Head { node, rows: *rows, x: lowering.operand(product.x) })
    });
    let Lowering { dispatches, seats, sites, .. } = lowering;
    let (replay, vocab) = (Replay::new(dispatches, encoder.params()), graph.vocab());
    Ok(Program {
        replay,
        starts,
        results,
        head,
        seats,
        sites,
        mail,
        deterministic,
        pace,
        drawn,
        vocab,
        max_rows,
        max_outputs,
    })
}

/// Whether adapters may change an op.
pub fn is_site(op: &Op) -> bool {
    matches!(op, Op::Linear(Linear { bank: None, .. }))
}

/// The weights that one row is multiplied by, and at least one.
fn products_per_row(graph: &Graph) -> u64 {
    graph.nodes.iter().map(|node| products(&node.op)).sum::<u64>().max(1)
}

struct Lowering<'a> {
    device: &'a Device,
    /// That of the steps whose kernels are being chosen.
    tuning: &'a Tuning,
    /// That of wide steps, if it differs.
    wide: Option<&'a Tuning>,
    /// See [`Dispatch::if_wide`].
    if_wide: Option<bool>,
    graph: &'a Graph,
    weights: &'a Weights,
    encoder: &'a Encoder,
    kv_type: KvType,
    /// Whether each row must get its results from the same pipelines, and in the same order of sums, in any step.
    deterministic: bool,
    max_rows: usize,
    max_outputs: usize,
    plan: Buffers,
    buffers: Vec<wgpu::Buffer>,
    /// By purpose.
    scratch: HashMap<&'static str, wgpu::Buffer>,
    cells: wgpu::Buffer,
    dispatches: Vec<Dispatch>,
    seats: HashMap<usize, Seats>,
    sites: Vec<Site>,
    mail: Mail,
    /// The node being lowered.
    node: usize,
}

impl<'a> Lowering<'a> {
    fn node(&mut self, index: usize, node: &'a Node, vectors: &Vectors) -> Result<()> {
        self.node = index;
        let out = self.result(index);
        match &node.op {
            Op::Embed { table, scale, by_position } => self.embed(&node.op, table, *scale, *by_position, &out),
            Op::Supply { x, start, adds } => {
                self.each_element(node, "supply", [("x", Some(*x))], context! { start, adds }, &out)
            }
            Op::Linear(linear) => self.product(index, linear, vectors, &out)?,
            Op::Attention(attention) => self.attention(attention, vectors, &out)?,
            Op::Conv(conv) => self.conv(conv, vectors, &out)?,
            Op::Delta(delta) => self.delta(delta, vectors, &out)?,
            Op::Scan(scan) => self.scan(scan, vectors, &out)?,
            Op::Route { logits, routing } => self.route(node, *logits, routing, vectors, &out)?,
            Op::Mix { x, weights, add } => self.each_element(
                node,
                "mix",
                [("x", Some(*x)), ("weights", Some(*weights)), ("add", *add)],
                context! {},
                &out,
            ),
            Op::Join { a, b, heads } => {
                self.each_element(node, "join", [("a", Some(*a)), ("b", Some(*b))], context! { heads }, &out)
            }
            Op::Norm { x, norm, add } => self.norm(node, *x, norm, *add, vectors, &out)?,
            Op::LayerNorm { x, norm, .. } => self.norm(node, *x, norm, None, vectors, &out)?,
            Op::Map { x, function } => self.elementwise(node, *x, None, &light::formula(*function), &out),
            Op::Gate { gate, x, activation } => {
                self.elementwise(node, *gate, Some(*x), &light::gated(*activation), &out)
            }
            Op::Add(a, b) => self.elementwise(node, *a, Some(*b), "a + b", &out),
            Op::Mul(a, b) => self.elementwise(node, *a, Some(*b), "a * b", &out),
            Op::Gather(x) => self.elementwise(node, *x, None, "a", &out),
            Op::Elsewhere(_) | Op::Seats(_) => {}
        }
        Ok(())
    }

    fn push(&mut self, kernel: Kernel, grid: impl Grid) {
        self.dispatches.push(Dispatch { node: self.node, kernel, grid: Box::new(grid), if_wide: self.if_wide });
    }

    /// Lowers something that may round its input: for the usual steps, and again for wide ones.
    fn narrow_and_wide(&mut self, lower: &dyn Fn(&mut Self) -> Result<()>) -> Result<()> {
        let (narrow, Some(wide)) = (self.tuning, self.wide) else { return lower(self) };
        for (if_wide, tuning) in [(false, narrow), (true, wide)] {
            (self.if_wide, self.tuning) = (Some(if_wide), tuning);
            lower(self)?;
        }
        (self.if_wide, self.tuning) = (None, narrow);
        Ok(())
    }

    fn name(&self) -> &'a str {
        &self.graph.nodes[self.node].name
    }

    fn capacity(&self, rows: Rows) -> usize {
        if rows == Rows::All { self.max_rows } else { self.max_outputs }
    }

    fn operand(&self, value: Value) -> Operand {
        Operand { start: value.start, width: value.width, ..self.result(value.node) }
    }

    fn result(&self, node: usize) -> Operand {
        Operand::packed(self.buffers[self.plan.of_node[node]].clone(), self.graph.nodes[node].width)
    }

    /// A buffer that lives only between the dispatches of one node.
    fn scratch(&mut self, purpose: &'static str, words: usize) -> Result<wgpu::Buffer> {
        if self.scratch.get(purpose).is_none_or(|buffer| buffer.size() < 4 * words as u64) {
            self.scratch.insert(purpose, self.device.storage(purpose, 4 * words as u64)?);
        }
        Ok(self.scratch[purpose].clone())
    }

    /// The values on the device, if there are any.
    fn constants(&self, values: &[f32]) -> Result<Option<wgpu::Buffer>> {
        if values.is_empty() {
            return Ok(None);
        }
        let buffer = self.device.storage(self.name(), size_of_val(values) as u64)?;
        self.device.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(values));
        Ok(Some(buffer))
    }

    fn unsupported(&self, problem: &str) -> BackendError {
        BackendError::Device(format!("{}: {problem}; use the CPU", self.name()))
    }
}

fn norm_params(norm: Option<&Norm>) -> minijinja::Value {
    norm.map_or(false.into(), |norm| context! { eps => float(norm.eps) })
}

/// The field of `step.wgsl` that counts a node's rows.
fn count_name(node: &Node) -> &'static str {
    if node.rows == Rows::All { "rows" } else { "outputs" }
}

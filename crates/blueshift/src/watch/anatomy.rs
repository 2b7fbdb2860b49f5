//! What is kept of a graph once a back end has it: enough to find its stages, and to say what its kernels move.

use std::{io, sync::Arc};

use blueshift_formats::Tensor;
use blueshift_graph::{Graph, KvType, Linear, Node, Op, Origin, PAGE_TOKENS, Rows, Step, Tap};

#[derive(Default)]
pub struct Anatomy {
    pub nodes: Vec<Facts>,
    pub taps: Vec<Tap>,
    /// The first of the nodes that serve only the logits.
    pub head: usize,
}

pub struct Facts {
    pub name: Arc<str>,
    pub layer: Option<usize>,
    pub width: usize,
    pub rows: Rows,
    /// In bytes: all its weights, and what one row reads of them.
    weights: [u64; 2],
    /// The activations that a row reads and writes.
    row_bytes: u64,
    /// What one key of its cache takes, and its window.
    cache: Option<(u64, Option<usize>)>,
    /// The recurrent state of one sequence.
    state_bytes: u64,
}

impl Anatomy {
    /// Unless it `keeps_files`, it holds on to none, and so lacks the stages that need a weight.
    pub async fn of(graph: &Graph, kv_type: KvType, keeps_files: bool) -> io::Result<Self> {
        let mut taps = Vec::new();
        for mut tap in graph.taps.iter().filter(|_| !graph.is_encoder).cloned() {
            if keeps_files || detach(&mut tap.source).await? {
                taps.push(tap);
            }
        }
        let head = graph.nodes.iter().rposition(|node| matches!(node.op, Op::Linear(_))).unwrap_or(graph.nodes.len());
        Ok(Self { nodes: graph.nodes.iter().map(|node| Facts::of(node, graph, kv_type)).collect(), taps, head })
    }

    /// The number of values in a node's result.
    pub fn len(&self, node: usize, step: &Step) -> usize {
        step.count(self.nodes[node].rows) * self.nodes[node].width
    }
}

/// Copies the small tensors that it has, and says whether those are all.
async fn detach(source: &mut Origin) -> io::Result<bool> {
    let mut pending = vec![source];
    while let Some(source) = pending.pop() {
        match source {
            Origin::Product(..) => return Ok(false),
            Origin::Normed(_, blueshift_graph::Norm { weight: tensor, .. })
            | Origin::Scores { sinks: Some(tensor), .. } => {
                *tensor = Tensor::from_bytes(tensor.dtype, &tensor.shape, tensor.data.bytes().await?.into_owned());
            }
            _ => {}
        }
        pending.extend(source.inputs());
    }
    Ok(true)
}

impl Facts {
    fn of(node: &Node, graph: &Graph, kv_type: KvType) -> Self {
        let segments = node.op.weight().into_iter().flat_map(|weight| &weight.segments);
        let all: u64 = segments.map(|segment| segment.tensor.data.size()).sum();
        let (mut each, mut cache, mut state) = (all, None, None);
        match &node.op {
            Op::Embed { table, .. } => each = all / table.rows() as u64,
            Op::Linear(Linear { bank: Some(bank), .. }) => each = all / bank.matrices as u64 * bank.picks() as u64,
            Op::Attention(op) => {
                let own = graph.caches[op.cache];
                let key_bytes = 2 * own.kv_heads * kv_type.head_bytes(own.head_dim) / PAGE_TOKENS;
                cache = Some((key_bytes as u64, graph.windows[own.kind]));
            }
            Op::Conv(op) => state = Some(op.state),
            Op::Delta(op) => state = Some(op.state),
            Op::Scan(op) => state = Some(op.state),
            _ => {}
        }
        Self {
            name: node.name.as_str().into(),
            layer: node.layer(),
            width: node.width,
            rows: node.rows,
            weights: [all, each],
            row_bytes: 4 * node.op.inputs().iter().fold(node.width, |sum, input| sum + input.width) as u64,
            cache,
            state_bytes: state.map_or(0, |state| 4 * graph.states[state] as u64),
        }
    }

    /// What it must read and write in a step, if nothing is read twice. Rows are taken to pick different experts.
    pub fn bytes(&self, step: &Step) -> u64 {
        let ([all, each], rows) = (self.weights, step.count(self.rows) as u64);
        let states = step.sequences.iter().map(|sequence| {
            let (first, last) = (&step.rows[sequence.rows.start], &step.rows[sequence.rows.end - 1]);
            let keys = |(bytes, window)| bytes * (last.index as usize + 1 - first.visible(window).start) as u64;
            2 * self.state_bytes + self.cache.map_or(0, keys)
        });
        all.min(rows * each) + rows * self.row_bytes + states.sum::<u64>()
    }
}

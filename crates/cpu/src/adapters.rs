//! The adapters that are loaded, and which rows of a step each one changes.

use std::ops::Range;

use blueshift_formats::DType;
use blueshift_graph::{Adapted, Adapter, BackendError, Rows, Step, Update};
use bytemuck::Pod;

use crate::{
    kernels::Kernels,
    memory::Buffer,
    program::{InputShape, Op, Program, Segment},
    weights::Data,
};

/// An [`Update`] as a set of kernels holds it. It adds `factor · B · A · x`.
pub struct LowRank {
    pub rows: Range<usize>,
    /// `[rank, in]`.
    pub a: Segment,
    /// In an order of the kernels' own.
    pub b: Segment,
    pub factor: f32,
}

impl LowRank {
    pub fn rank(&self) -> usize {
        self.a.rows
    }

    /// Makes a matrix for `a` or `b`. `fill` gets zeros.
    pub fn matrix<E: Pod>(
        dtype: DType,
        [rows, cols]: [usize; 2],
        fill: impl FnOnce(&mut [E]),
    ) -> Result<Segment, BackendError> {
        let mut bytes = Buffer::<u8>::default();
        bytes.reserve(rows * dtype.bytes(cols), "an adapter")?;
        fill(bytemuck::cast_slice_mut(&mut bytes));
        Ok(Segment { dtype, rows, cols, bias: None, data: Data::Read(bytes.into()) })
    }
}

#[derive(Default)]
pub struct Adapters {
    /// By number, the updates of each node. A number that is not in use has no nodes.
    loaded: Vec<Vec<Vec<LowRank>>>,
    /// For all rows and for the outputs, the runs that share an adapter and its scale.
    runs: [Vec<(Range<usize>, Adapted)>; 2],
}

/// What an adapter does to some rows of one product.
pub struct Change<'a> {
    pub tokens: Range<usize>,
    pub scale: f32,
    pub updates: &'a [LowRank],
}

/// Those of all adapters in a step.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    adapters: &'a Adapters,
    node: usize,
    rows: Rows,
}

impl<'a> Changes<'a> {
    pub fn iter(self) -> impl Iterator<Item = Change<'a>> {
        let changes = self.adapters.runs[self.rows as usize].iter().map(move |(tokens, adapted)| {
            let updates = &self.adapters.loaded[adapted.number as usize][self.node];
            Change { tokens: tokens.clone(), scale: adapted.scale, updates }
        });
        changes.filter(|change| !change.updates.is_empty())
    }
}

impl Adapters {
    /// Also widens the program's extremes to what the adapter needs.
    pub fn load(
        &mut self,
        number: u32,
        adapter: &Adapter,
        program: &mut Program,
        kernels: &dyn Kernels,
    ) -> Result<(), BackendError> {
        let mut nodes: Vec<Vec<LowRank>> = program.nodes.iter().map(|_| Vec::new()).collect();
        for update in &adapter.updates {
            match program.nodes.get(update.node).map(|node| &node.op) {
                Some(Op::Supplied) => {}
                Some(Op::Linear { product, .. }) if product.bank.is_none() && fits(update, &product.segments) => {
                    nodes[update.node].push(kernels.hold(update)?);
                }
                _ => return Err(BackendError::Device(format!("an adapter does not fit node {}", update.node))),
            }
        }
        let extremes = &mut program.extremes;
        for updates in &nodes {
            extremes.ranks = extremes.ranks.max(updates.iter().map(LowRank::rank).sum());
            for update in updates {
                extremes.inputs.insert(InputShape { cols: update.a.cols, picks: 1, quantized: false });
            }
        }
        self.loaded.resize_with(self.loaded.len().max(number as usize + 1), Vec::new);
        self.loaded[number as usize] = nodes;
        Ok(())
    }

    pub fn unload(&mut self, number: u32) {
        self.loaded.get_mut(number as usize).map(std::mem::take);
    }

    pub fn held_bytes(&self) -> u64 {
        let updates = self.loaded.iter().flatten().flatten();
        updates.map(|update| (update.a.bytes().len() + update.b.bytes().len()) as u64).sum()
    }

    pub fn plan(&mut self, step: &Step) -> Result<(), BackendError> {
        let [all, outputs] = &mut self.runs;
        all.clear();
        outputs.clear();
        for sequence in &step.sequences {
            let Some(adapted @ Adapted { number, .. }) = sequence.adapter else { continue };
            if self.loaded.get(number as usize).is_none_or(Vec::is_empty) {
                return Err(BackendError::Device(format!("no adapter is loaded as number {number}")));
            }
            extend(all, sequence.rows.clone(), adapted);
        }
        for (index, output) in step.outputs.iter().enumerate() {
            if let Some(&(_, adapted)) = all.iter().find(|(rows, _)| rows.contains(&output.row)) {
                extend(outputs, index..index + 1, adapted);
            }
        }
        Ok(())
    }

    /// The step must have been planned.
    pub fn changes(&self, node: usize, rows: Rows) -> Changes<'_> {
        Changes { adapters: self, node, rows }
    }
}

fn fits(Update { rows, rank, a, b, .. }: &Update, segments: &[Segment]) -> bool {
    let within = !rows.is_empty() && rows.end <= segments.iter().map(|segment| segment.rows).sum();
    let ranked = (1..=Update::MOST_RANK).contains(rank);
    within && ranked && a.len() == rank * segments[0].cols && b.len() == rows.len() * rank
}

fn extend(runs: &mut Vec<(Range<usize>, Adapted)>, rows: Range<usize>, adapted: Adapted) {
    match runs.last_mut() {
        Some((last, same)) if last.end == rows.start && *same == adapted => last.end = rows.end,
        _ => runs.push((rows, adapted)),
    }
}

//! A graph's weights on the device.

mod layout;
mod upload;

use std::collections::{HashMap, HashSet};

use blueshift_graph::{Epilogue, Graph, Held, Linear, Op, Segment, Weight};
pub use layout::{GROUP, Layout};
pub use upload::Upload;

use crate::{Device, Result, Setup};

/// Keeps a part's workgroups, of two rows or more, within the 65,535 that a dispatch may have along an axis.
const PART_ROWS: usize = 131_000;

/// A weight on the device.
#[derive(Debug)]
pub struct Matrix {
    pub parts: Vec<Part>,
    /// Whether rounding the weights to f16 would neither overflow nor lose them among the subnormal numbers. That is
    /// assumed until they are uploaded.
    pub fits_f16: bool,
}

/// As many of a weight's rows as fit one buffer, and so one dispatch.
#[derive(Clone, Debug)]
pub struct Part {
    pub buffer: wgpu::Buffer,
    pub runs: Vec<Run>,
}

/// Adjacent rows of one type.
#[derive(Clone, Debug)]
pub struct Run {
    pub layout: Layout,
    /// The first row, counted in the whole weight.
    pub first: usize,
    pub rows: usize,
    /// Where it starts in the part's buffer.
    pub offset_bytes: usize,
}

impl Part {
    /// Whether the activations that meet these rows of `cols` weights may be rounded to int8.
    pub fn may_round(&self, cols: usize) -> bool {
        self.runs.iter().all(|run| run.layout.dtype.is_quantized() && !run.layout.dtype.is_narrow_and_padded(cols))
    }
}

impl Run {
    fn end_bytes(&self) -> usize {
        self.offset_bytes + self.rows * self.layout.row_bytes()
    }
}

/// How many segments make a *strand*, whose rows alternate on the device. A gated product has gate and up together, so
/// that one thread gets both sums; otherwise each segment stands alone.
pub fn ways(op: &Op) -> usize {
    if matches!(op, Op::Linear(Linear { epilogue: Epilogue::Gated(_), .. })) { 2 } else { 1 }
}

fn strands<'a>(op: &Op, weight: &'a Weight) -> std::slice::Chunks<'a, Segment> {
    weight.segments.chunks(ways(op))
}

/// What a segment takes on a device, where rows are padded.
pub fn device_bytes(segment: &Segment) -> u64 {
    Layout::new(segment.tensor.dtype, segment.tensor.shape[1]).row_bytes() as u64 * segment.rows() as u64
}

/// Every weight of a graph. One that is used twice is stored once.
#[derive(Debug, Default)]
pub struct Weights(HashMap<Vec<Vec<String>>, Matrix>);

impl Weights {
    /// All is allocated first, so that a model that is too large fails before any of it is read.
    pub async fn allocate(device: &Device, graph: &Graph, setup: &Setup) -> Result<Self> {
        let (mut weights, mut bytes) = (Self::default(), [0; 2]);
        for (op, weight) in distinct(graph) {
            let parts = device.checked("the weights", || allocate(device, op, weight)).await;
            // A browser would free a dropped buffer only when it next collects garbage.
            let parts = parts.inspect_err(|_| weights.buffers().for_each(wgpu::Buffer::destroy))?;
            bytes[usize::from(graph.is_seated(op))] += parts.iter().map(|part| part.buffer.size()).sum::<u64>();
            // Nothing is known of the experts that will take the seats.
            weights.0.insert(key(op, weight), Matrix { parts, fits_f16: !graph.is_seated(op) });
        }
        [Held::Weights, Held::Experts].into_iter().zip(bytes).for_each(|(kind, bytes)| setup.meter.set(kind, bytes));
        Ok(weights)
    }

    /// Says whether all did fit f16. `progress` is told how many stored bytes are done.
    pub async fn upload(
        &mut self,
        device: &Device,
        graph: &Graph,
        setup: &Setup,
        progress: &mut dyn FnMut(u64),
    ) -> Result<bool> {
        let (mut upload, mut done_bytes, mut all_fit) = (Upload::new(device, &setup.host_meter), 0, true);
        for (op, weight) in distinct(graph).filter(|(op, _)| !graph.is_seated(op)) {
            let Matrix { parts, fits_f16 } = self.0.get_mut(&key(op, weight)).expect("it was allocated");
            let mut sent = |bytes, peak| {
                *fits_f16 &= (1e-3..=65504.0).contains(&peak);
                done_bytes += bytes;
                progress(done_bytes);
            };
            upload.rows(&weight.segments, ways(op), 0, parts, &mut sent).await?;
            all_fit &= *fits_f16;
        }
        Ok(all_fit)
    }

    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        self.0.values().flat_map(|matrix| &matrix.parts).map(|part| &part.buffer)
    }

    pub fn get(&self, op: &Op, weight: &Weight) -> &Matrix {
        &self.0[&key(op, weight)]
    }
}

fn key(op: &Op, weight: &Weight) -> Vec<Vec<String>> {
    strands(op, weight).map(|strand| strand.iter().map(|segment| segment.name.clone()).collect()).collect()
}

fn distinct(graph: &Graph) -> impl Iterator<Item = (&Op, &Weight)> {
    let (weighted, mut seen) =
        (graph.nodes.iter().filter_map(|node| Some((&node.op, node.op.weight()?))), HashSet::new());
    weighted.filter(move |(op, weight)| seen.insert(key(op, weight)))
}

/// Cuts a weight into parts, never between a gate row and its up row.
fn allocate(device: &Device, op: &Op, weight: &Weight) -> Result<Vec<Part>> {
    let limit = device.tuning.binding_bytes as usize;
    let mut parts: Vec<Vec<Run>> = vec![vec![]];
    let mut first = 0;
    for strand in strands(op, weight) {
        let layout = Layout::new(strand[0].tensor.dtype, weight.cols());
        let end = first + strand.len() * strand[0].rows();
        while first < end {
            let runs = parts.last_mut().expect("there is a part");
            let (offset_bytes, used) = runs.last().map_or((0, 0), |run| (run.end_bytes(), first - runs[0].first));
            let room = (limit.saturating_sub(offset_bytes) / layout.row_bytes()).min(PART_ROWS - used) / 2 * 2;
            if room == 0 && !runs.is_empty() {
                parts.push(vec![]);
                continue;
            }
            let rows = room.max(2).min(end - first);
            match runs.last_mut() {
                Some(run) if run.layout == layout => run.rows += rows,
                _ => runs.push(Run { layout, first, rows, offset_bytes }),
            }
            first += rows;
        }
    }
    let part = |runs: Vec<Run>| {
        let bytes = runs.last().map_or(0, Run::end_bytes);
        Ok(Part { buffer: device.storage(&weight.segments[0].name, bytes as u64)?, runs })
    };
    parts.into_iter().map(part).collect()
}

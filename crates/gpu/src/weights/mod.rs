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
    /// Whether rounding the weights to f16 would neither overflow nor lose them among the subnormal numbers.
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
    /// `progress` is told how many stored bytes are done.
    pub async fn upload(device: &Device, graph: &Graph, setup: &Setup, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        // All is allocated first, so that a model that is too large fails before any of it is read.
        let allocated = allocate_all(device, graph).await?;
        for (kind, seated) in [(Held::Weights, false), (Held::Experts, true)] {
            let parts = allocated.iter().filter(|(op, ..)| graph.is_seated(op) == seated).flat_map(|weight| &weight.2);
            setup.meter.set(kind, parts.map(|part| part.buffer.size()).sum());
        }
        let (mut weights, mut upload, mut done_bytes) = (Self::default(), Upload::new(device, &setup.host_meter), 0);
        for (op, weight, parts) in allocated {
            // Nothing is known yet of the experts that will take the seats.
            let mut fits_f16 = !graph.is_seated(op);
            if !graph.is_seated(op) {
                let mut sent = |bytes, peak| {
                    fits_f16 &= (1e-3..=65504.0).contains(&peak);
                    done_bytes += bytes;
                    progress(done_bytes);
                };
                upload.rows(&weight.segments, ways(op), 0, &parts, &mut sent).await?;
            }
            weights.0.insert(key(op, weight), Matrix { parts, fits_f16 });
        }
        Ok(weights)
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

type Allocated<'a> = (&'a Op, &'a Weight, Vec<Part>);

async fn allocate_all<'a>(device: &Device, graph: &'a Graph) -> Result<Vec<Allocated<'a>>> {
    let weighted = graph.nodes.iter().filter_map(|node| Some((&node.op, node.op.weight()?)));
    let (mut seen, mut allocated) = (HashSet::new(), Vec::new());
    for (op, weight) in weighted.filter(|(op, weight)| seen.insert(key(op, weight))) {
        let parts = device.checked("the weights", || allocate(device, op, weight)).await;
        let parts = parts.inspect_err(|_| free(&allocated))?;
        allocated.push((op, weight, parts));
    }
    Ok(allocated)
}

/// A browser would free a dropped buffer only when it next collects garbage.
fn free(allocated: &[Allocated]) {
    allocated.iter().flat_map(|(_, _, parts)| parts).for_each(|part| part.buffer.destroy());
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

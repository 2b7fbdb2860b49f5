//! Puts a graph's weights on the device, a piece at a time, so that the host never holds a copy of them.

mod layout;

use std::collections::{HashMap, HashSet};

use blueshift_formats::Tensor;
use blueshift_graph::{Epilogue, Graph, Linear, Op, Segment, Weight};
pub use layout::{GROUP, Layout};

use crate::{Device, Result};

/// How much is repacked and sent at once.
const PIECE_BYTES: usize = 16 << 20;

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
#[derive(Debug)]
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

/// Segments whose rows alternate on the device. A gated product has gate and up together, so that one thread gets both
/// sums; otherwise each segment stands alone.
pub fn strands<'a>(op: &Op, weight: &'a Weight) -> std::slice::Chunks<'a, Segment> {
    weight.segments.chunks(if matches!(op, Op::Linear(Linear { epilogue: Epilogue::Gated(_), .. })) { 2 } else { 1 })
}

/// Every weight of a graph. One that is used twice is stored once.
#[derive(Debug, Default)]
pub struct Weights(HashMap<Vec<Vec<String>>, Matrix>);

impl Weights {
    /// `progress` is told how many stored bytes are done.
    pub async fn upload(device: &Device, graph: &Graph, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        // All is allocated first, so that a model that is too large fails before any of it is read.
        let allocated = allocate_all(device, graph).await?;
        let mut weights = Self::default();
        let mut upload =
            Upload { device, piece: Vec::new(), previous: None, peaks: Vec::new(), done_bytes: 0, progress };
        for (op, weight, parts) in allocated {
            let mut first = 0;
            for strand in strands(op, weight) {
                upload.strand(strand, first, &parts).await?;
                first += strand.len() * strand[0].rows();
            }
            let fits_f16 = std::mem::take(&mut upload.peaks).iter().all(|peak| (1e-3..=65504.0).contains(peak));
            weights.0.insert(key(op, weight), Matrix { parts, fits_f16 });
        }
        Ok(weights)
    }

    /// Finds out whether the weights would fit.
    pub async fn rehearse(device: &Device, graph: &Graph) -> Result<()> {
        allocate_all(device, graph).await.map(|allocated| free(&allocated))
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

struct Upload<'a> {
    device: &'a Device,
    piece: Vec<u8>,
    /// The last piece sent. A browser gives no index to wait for, but calls back.
    previous: Option<(Option<wgpu::SubmissionIndex>, futures_channel::oneshot::Receiver<()>)>,
    /// The largest magnitude in each piece of each segment.
    peaks: Vec<f32>,
    done_bytes: u64,
    progress: &'a mut dyn FnMut(u64),
}

impl Upload<'_> {
    /// Sends the rows of a strand, which are the weight's from `first` on.
    async fn strand(&mut self, strand: &[Segment], first: usize, parts: &[Part]) -> Result<()> {
        let ways = strand.len();
        for (part, run) in parts.iter().flat_map(|part| part.runs.iter().map(move |run| (part, run))) {
            let row_bytes = run.layout.row_bytes();
            let end = (run.first + run.rows).min(first + ways * strand[0].rows());
            let piece_rows = (PIECE_BYTES / row_bytes).max(1) * ways;
            for start in (run.first.max(first)..end).step_by(piece_rows) {
                let rows = piece_rows.min(end - start);
                self.piece.clear();
                self.piece.resize(rows * row_bytes, 0);
                for (way, segment) in strand.iter().enumerate() {
                    self.repack(&segment.tensor, (start - first) / ways, run.layout, way, ways).await?;
                }
                self.send(&part.buffer, run.offset_bytes + (start - run.first) * row_bytes).await?;
            }
        }
        Ok(())
    }

    /// Fills every `ways`-th row of the piece, from row `first` of a tensor on.
    async fn repack(&mut self, tensor: &Tensor, first: usize, layout: Layout, way: usize, ways: usize) -> Result<()> {
        let targets = self.piece.chunks_exact_mut(layout.row_bytes()).skip(way).step_by(ways);
        let stored_bytes = tensor.dtype.bytes(tensor.shape[1]) as u64;
        let extent = tensor.data.slice(first as u64 * stored_bytes, targets.len() as u64 * stored_bytes);
        let extent = extent.expect("the rows are within the tensor");
        let mut peak = 0f32;
        for (stored, target) in extent.bytes().await?.chunks_exact(stored_bytes as usize).zip(targets) {
            layout.repack(stored, target);
            peak = peak.max(layout.peak(stored));
        }
        self.peaks.push(peak);
        self.done_bytes += extent.size();
        Ok(())
    }

    /// Waits for the piece before this one, so that staging memory holds two at most.
    async fn send(&mut self, buffer: &wgpu::Buffer, offset_bytes: usize) -> Result<()> {
        let queue = &self.device.queue;
        let (done, receiver) = futures_channel::oneshot::channel();
        let send = || {
            queue.write_buffer(buffer, offset_bytes as u64, &self.piece);
            let submission = queue.submit([]);
            queue.on_submitted_work_done(|| _ = done.send(()));
            Ok(submission)
        };
        let submission = self.device.checked("the weights", send).await?;
        if let Some((submission, receiver)) = self.previous.replace((submission, receiver)) {
            match submission {
                Some(_) => self.device.drive(submission)?,
                None => receiver.await.map_err(|_| self.device.failure("an upload was dropped"))?,
            }
        }
        (self.progress)(self.done_bytes);
        Ok(())
    }
}

//! Repacks rows of weights and sends them, a piece at a time, so that the host never holds a copy of them.

use blueshift_formats::{Advice, Tensor};
use blueshift_graph::{Held, Meter, Segment};

use super::{Layout, Part};
use crate::{Device, Result, threads};

/// How much is repacked and sent at once.
const PIECE_BYTES: usize = 16 << 20;
/// Less of it is not worth a thread.
const SHARE_BYTES: usize = 1 << 20;

pub struct Upload {
    device: Device,
    /// The host's.
    meter: Meter,
    piece: Vec<u8>,
    /// The last piece sent. A browser gives no index to wait for, but calls back.
    previous: Option<(Option<wgpu::SubmissionIndex>, futures_channel::oneshot::Receiver<()>)>,
}

impl Upload {
    pub fn new(device: &Device, meter: &Meter) -> Self {
        Self { device: device.clone(), meter: meter.clone(), piece: Vec::new(), previous: None }
    }

    /// Sends segments as a weight's rows from `first` on, `ways` of them alternating. `sent` is told the stored bytes
    /// and the largest magnitude of each piece of each segment.
    pub async fn rows(
        &mut self,
        segments: &[Segment],
        ways: usize,
        mut first: usize,
        parts: &[Part],
        sent: &mut dyn FnMut(u64, f32),
    ) -> Result<()> {
        for strand in segments.chunks(ways) {
            let strand_end = first + ways * strand[0].rows();
            for (part, run) in parts.iter().flat_map(|part| part.runs.iter().map(move |run| (part, run))) {
                let (row_bytes, end) = (run.layout.row_bytes(), strand_end.min(run.first + run.rows));
                let piece_rows = (PIECE_BYTES / (ways * row_bytes)).max(1) * ways;
                for start in (run.first.max(first)..end).step_by(piece_rows) {
                    self.piece.resize(piece_rows.min(end - start) * row_bytes, 0);
                    for (way, segment) in strand.iter().enumerate() {
                        let (bytes, peak) =
                            self.repack(&segment.tensor, (start - first) / ways, run.layout, way, ways).await?;
                        sent(bytes, peak);
                    }
                    self.send(&part.buffer, run.offset_bytes + (start - run.first) * row_bytes).await?;
                }
            }
            first = strand_end;
        }
        Ok(())
    }

    /// Fills every `ways`-th row of the piece, from row `first` of a tensor on.
    async fn repack(
        &mut self,
        tensor: &Tensor,
        first: usize,
        layout: Layout,
        way: usize,
        ways: usize,
    ) -> Result<(u64, f32)> {
        let (row_bytes, stored_bytes) = (layout.row_bytes(), tensor.dtype.bytes(tensor.shape[1]));
        let (rows, share_rows) = (self.piece.len() / (ways * row_bytes), SHARE_BYTES.div_ceil(row_bytes));
        let extent = tensor.data.slice(first as u64 * stored_bytes as u64, (rows * stored_bytes) as u64);
        let extent = extent.expect("the rows are within the tensor");
        let stored = extent.bytes().await?;
        let shares = stored.chunks(share_rows * stored_bytes).zip(self.piece.chunks_mut(share_rows * ways * row_bytes));
        let peaks = threads::map(shares, |(stored, targets)| {
            let targets = targets.chunks_exact_mut(row_bytes).skip(way).step_by(ways);
            stored.chunks_exact(stored_bytes).zip(targets).fold(0f32, |peak, (stored, target)| {
                target.fill(0);
                layout.repack(stored, target);
                peak.max(layout.peak(stored))
            })
        });
        extent.advise(Advice::Done);
        // The stored rows, the piece, and two pieces in wgpu's staging memory.
        self.meter.borrow(Held::Working, extent.size() + 3 * self.piece.len() as u64);
        Ok((extent.size(), peaks.into_iter().fold(0.0, f32::max)))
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
        match self.previous.replace((submission, receiver)) {
            Some((submission @ Some(_), _)) => self.device.drive(submission),
            Some((None, receiver)) => receiver.await.map_err(|_| self.device.failure("an upload was dropped")),
            None => Ok(()),
        }
    }
}

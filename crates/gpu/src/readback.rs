//! Brings results to the host, through a pool of mappable buffers.

use crate::{Device, Result};

#[derive(Debug, Default)]
pub struct Readbacks(Vec<wgpu::Buffer>);

impl Readbacks {
    /// A free buffer of about `bytes`, or a new one. Sizes are powers of two, so that few kinds are kept.
    pub fn take(&mut self, device: &Device, bytes: u64) -> wgpu::Buffer {
        let size = bytes.next_power_of_two().max(16);
        match self.0.iter().position(|buffer| buffer.size() == size) {
            Some(at) => self.0.swap_remove(at),
            None => device.buffer("readback", size, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST),
        }
    }

    /// The device may still be writing to the buffer: whatever writes to it next comes later in the queue.
    pub fn put(&mut self, buffer: wgpu::Buffer) {
        self.0.push(buffer);
    }
}

/// Waits for the submission that fills `buffer`, and looks at its bytes.
pub async fn read<T>(
    device: &Device,
    buffer: &wgpu::Buffer,
    submission: Option<wgpu::SubmissionIndex>,
    look: impl FnOnce(&[u8]) -> T,
) -> Result<T> {
    let (sender, mapped) = futures_channel::oneshot::channel();
    let map = || {
        buffer.map_async(wgpu::MapMode::Read, .., |result| _ = sender.send(result));
        device.drive(submission)
    };
    device.checked("the results", map).await?;
    mapped.await.map_err(|error| device.failure(error))?.map_err(|error| device.failure(error))?;
    let copy = || {
        let value = look(&buffer.get_mapped_range(..).map_err(|error| device.failure(error))?);
        buffer.unmap();
        Ok(value)
    };
    device.checked("the results", copy).await
}

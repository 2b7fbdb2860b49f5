//! Brings results to the host, through a pool of mappable buffers.

use futures_channel::oneshot;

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

    /// Frees the buffers of more than `bytes`.
    pub fn trim(&mut self, bytes: u64) {
        self.0.extract_if(.., |buffer| buffer.size() > bytes).for_each(|buffer| buffer.destroy());
    }
}

type Mapped = oneshot::Receiver<std::result::Result<(), wgpu::BufferAsyncError>>;

/// Results on their way.
pub struct Reading {
    pub buffer: wgpu::Buffer,
    submission: Option<wgpu::SubmissionIndex>,
    /// In a browser each request is a round trip to another process, so it is sent along with the work.
    requested: Option<Mapped>,
}

impl Reading {
    /// Submits commands that fill `buffer`.
    pub fn submit(device: &Device, commands: wgpu::CommandBuffer, buffer: wgpu::Buffer) -> Self {
        let submission = device.queue.submit([commands]);
        Self { submission, requested: cfg!(target_family = "wasm").then(|| request(&buffer)), buffer }
    }

    /// Waits for the bytes, and looks at them.
    pub async fn read<T>(&mut self, device: &Device, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let mapped = device.unawaited("the results", || {
            let mapped = self.requested.take().unwrap_or_else(|| request(&self.buffer));
            device.drive(self.submission.take()).map(|()| mapped)
        })?;
        mapped.await.map_err(|error| device.failure(error))?.map_err(|error| device.failure(error))?;
        device.unawaited("the results", || {
            let value = look(&self.buffer.get_mapped_range(..).map_err(|error| device.failure(error))?);
            self.buffer.unmap();
            Ok(value)
        })
    }
}

fn request(buffer: &wgpu::Buffer) -> Mapped {
    let (sender, mapped) = oneshot::channel();
    buffer.map_async(wgpu::MapMode::Read, .., |result| _ = sender.send(result));
    mapped
}

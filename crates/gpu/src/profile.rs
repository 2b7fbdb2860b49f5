//! Lists the dispatches of a step, and times each by the device's own clock if it has one.

use std::{mem, time::Duration};

use blueshift_graph::Launch;
use wgpu::{BufferUsages, Features};

use crate::{
    Device, Gpu, Result,
    replay::{Dispatch, Ready},
};

/// Each takes two timestamps.
const DISPATCHES_PER_SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

pub struct Stopwatch {
    device: Device,
    launches: Vec<Launch>,
    /// Where the ticks at the start and the end of each will be, as [`Gpu::fetch`] takes them.
    ticks: Vec<(wgpu::Buffer, u64, u64)>,
}

impl Device {
    pub(crate) fn has_clock(&self) -> bool {
        self.raw.features().contains(Features::TIMESTAMP_QUERY)
    }
}

impl Stopwatch {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), launches: Vec::new(), ticks: Vec::new() }
    }

    pub fn record(&mut self, commands: &mut wgpu::CommandEncoder, all: &[Ready]) {
        let is_stamped = self.device.has_clock();
        self.launches.extend(all.iter().map(|ready| {
            let Dispatch { node, kernel, .. } = ready.dispatch;
            let name = format!("{} {}", kernel.template, kernel.choice.0).trim_end().into();
            Launch { node: *node, kernel: name, why: kernel.choice.1, time: Duration::ZERO, is_stamped }
        }));
        if is_stamped {
            return all.chunks(DISPATCHES_PER_SET).for_each(|some| self.stamp(commands, some));
        }
        let mut pass = commands.begin_compute_pass(&Default::default());
        all.iter().for_each(|ready| ready.start(&mut pass));
    }

    fn stamp(&mut self, commands: &mut wgpu::CommandEncoder, all: &[Ready]) {
        let (device, count) = (&self.device, 2 * all.len() as u32);
        let set = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let (query_set, numbered) = (&device.raw.create_query_set(&set), (0..).step_by(2).zip(all));
        if device.raw.features().contains(Features::TIMESTAMP_QUERY_INSIDE_PASSES) {
            let mut pass = commands.begin_compute_pass(&Default::default());
            for (first, ready) in numbered {
                pass.write_timestamp(query_set, first);
                ready.start(&mut pass);
                pass.write_timestamp(query_set, first + 1);
            }
        } else {
            // WebGPU and Metal stamp only the ends of a pass.
            for (first, ready) in numbered {
                let (beginning_of_pass_write_index, end_of_pass_write_index) = (Some(first), Some(first + 1));
                let ends = wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index,
                    end_of_pass_write_index,
                };
                let pass = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(ends) };
                ready.start(&mut commands.begin_compute_pass(&pass));
            }
        }
        let bytes = 8 * u64::from(count);
        let ticks = device.buffer("times", bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        commands.resolve_query_set(query_set, 0..count, &ticks, 0);
        self.ticks.push((ticks, 0, bytes));
    }
}

impl Gpu {
    /// What has been recorded since the last call.
    pub(crate) async fn read_stopwatch(&mut self) -> Result<Vec<Launch>> {
        let Some(stopwatch) = &mut self.stopwatch else { return Ok(Vec::new()) };
        let (mut launches, spans) = (mem::take(&mut stopwatch.launches), mem::take(&mut stopwatch.ticks));
        if !spans.is_empty() {
            let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&self.fetch(&spans).await?);
            let tick_ns = f64::from(self.device.queue.get_timestamp_period());
            for (launch, [start, end]) in launches.iter_mut().zip(ticks) {
                launch.time = Duration::from_nanos((end.saturating_sub(start) as f64 * tick_ns) as u64);
            }
        }
        Ok(launches)
    }
}

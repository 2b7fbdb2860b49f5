//! Times each dispatch of a step by the device's own clock.

use std::time::Duration;

use blueshift_graph::{BackendError, Step};

use crate::{
    Gpu, Result,
    readback::{Readbacks, Reading},
    step::Shape,
};

impl Gpu {
    /// Runs a step, drops its outcomes, and gives the name and duration of each dispatch.
    pub async fn profile(&mut self, step: &Step) -> Result<Vec<(String, Duration)>> {
        if !self.device.raw.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES) {
            return Err(BackendError::Device("this device cannot time single dispatches".into()));
        }
        self.stage(step)?.wait().await?;
        let (device, shape) = (&self.device, Shape::of(step, &self.shelves));
        let mut labels = Vec::new();
        let run = || {
            let count = wgpu::QUERY_SET_MAX_QUERIES;
            let stamps = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
            let stamps = device.raw.create_query_set(&stamps);
            let mut commands = device.raw.create_command_encoder(&Default::default());
            commands.begin_compute_pass(&Default::default()).write_timestamp(&stamps, 0);
            let replay = &self.program.replay;
            replay.record(&mut commands, 0..replay.len(), &shape, |pass, label| {
                labels.push(label.to_owned());
                pass.write_timestamp(&stamps, labels.len() as u32);
            });
            let bytes = 8 * (labels.len() as u64 + 1);
            let resolved =
                device.buffer("times", bytes, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
            let readback = Readbacks::default().take(device, bytes);
            commands.resolve_query_set(&stamps, 0..labels.len() as u32 + 1, &resolved, 0);
            commands.copy_buffer_to_buffer(&resolved, 0, &readback, 0, bytes);
            Ok(Reading::submit(device, commands.finish(), readback))
        };
        let mut reading = device.checked("a profile", run).await?;
        let ticks: Vec<u64> = reading.read(device, bytemuck::pod_collect_to_vec).await?;
        let tick = f64::from(device.queue.get_timestamp_period()) * 1e-9;
        let times = ticks.windows(2).map(|pair| Duration::from_secs_f64(pair[1].saturating_sub(pair[0]) as f64 * tick));
        Ok(labels.into_iter().zip(times).collect())
    }
}

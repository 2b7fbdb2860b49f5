//! Runs a step a few nodes at a time, for an encoder, a watcher or a model that does not fit. The queue keeps writes and
//! work in order.

use std::ops::Range;

use blueshift_formats::Pending;
use blueshift_graph::{Backend, Launch, Outcome, Part, Segment, Step};

use crate::{
    Gpu, Result,
    lower::{Seats, row_biases},
    pace::Submission,
    state::Growing,
    step::{ATTENDING, Shape},
};

impl Gpu {
    fn write_words(&mut self, buffer: wgpu::Buffer, first: usize, values: &[impl bytemuck::Pod]) -> Result<()> {
        self.queue(|_, device| device.queue.write_buffer(&buffer, 4 * first as u64, bytemuck::cast_slice(values)))
    }

    fn start_nodes(&mut self, nodes: Range<usize>, shape: &Shape) -> Result<()> {
        let dispatches = self.program.starts[nodes.start]..self.program.starts[nodes.end];
        if dispatches.is_empty() {
            return Ok(());
        }
        self.queue(|gpu, device| {
            let mut commands = device.raw.create_command_encoder(&Default::default());
            gpu.program.replay.record(&mut commands, dispatches, shape, gpu.stopwatch.as_mut());
            device.queue.submit([commands.finish()]);
        })
    }
}

impl Part for Gpu {
    fn begin(&mut self, step: &Step) -> Result<()> {
        let staged = self.stage(step)?;
        self.verdicts.push(staged);
        Ok(())
    }

    fn run(&mut self, step: &Step, nodes: Range<usize>) -> Result<()> {
        let mut shape = Shape::of(step, &self.shelves);
        let Some(pace) = &self.program.pace else { return self.start_nodes(nodes, &shape) };
        for Submission { nodes, attending } in pace.submissions(nodes, &shape) {
            let words = self.state.buffer(Growing::Step).clone();
            self.write_words(words, ATTENDING, &[attending.start as u32, attending.end as u32])?;
            shape.attending = attending;
            self.start_nodes(nodes, &shape)?;
        }
        Ok(())
    }

    fn read(&mut self, node: usize, len: usize) -> Pending<'_, Result<Vec<f32>>> {
        Box::pin(async move { self.fetch(&[(self.program.results[node].clone(), 0, 4 * len as u64)]).await })
    }

    fn write(&mut self, node: usize, values: &[f32]) -> Result<()> {
        self.write_words(self.program.results[node].clone(), 0, values)
    }

    fn fill<'a>(&'a mut self, node: usize, seat: usize, expert: &'a [Segment]) -> Pending<'a, Result<()>> {
        Box::pin(async move {
            let Seats { parts, ways, bias } = &self.program.seats[&node];
            let first = seat * expert.iter().map(Segment::rows).sum::<usize>();
            self.upload.rows(expert, *ways, first, parts, &mut |_, _| {}).await?;
            let Some(bias) = bias.clone() else { return Ok(()) };
            let values = row_biases(expert, *ways).await?;
            self.write_words(bias, first, &values)
        })
    }

    fn conclude<'a>(&'a mut self, step: &'a Step) -> Pending<'a, Result<Vec<Outcome>>> {
        Box::pin(async move {
            let ticket = self.launch(step, self.program.starts[self.program.results.len()])?;
            self.finish(ticket).await
        })
    }

    fn has_clock(&self) -> bool {
        self.device.has_clock()
    }

    fn launches(&mut self) -> Pending<'_, Result<Vec<Launch>>> {
        Box::pin(self.read_stopwatch())
    }
}

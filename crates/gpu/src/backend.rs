//! Runs steps: one write, one replay and one submission each, with any number in flight.

use std::collections::HashMap;

use blueshift_formats::Pending;
use blueshift_graph::{Backend, CacheType, Graph, Limits, Outcome, Step, Ticket};

use crate::{
    Device, Result,
    device::Verdict,
    lower::{Program, Vectors, lower},
    readback::{Readbacks, Reading},
    state::{Growing, State, max_pages},
    step::{Encoder, MAX_OUTPUTS, NONE, Shape},
    weights::Weights,
};

/// While the device runs one step, the next is queued and the host records a third.
const STEPS_IN_FLIGHT: usize = 3;

/// A readback holds a token for each output, and then the rows of logits that were asked for.
const TOKEN_BYTES: u64 = 4 * MAX_OUTPUTS as u64;

/// A graph on a GPU.
pub struct Gpu {
    pub(crate) device: Device,
    pub(crate) program: Program,
    state: State,
    max_pages: usize,
    encoder: Encoder,
    readbacks: Readbacks,
    flights: HashMap<Ticket, Flight>,
    submitted: u64,
}

struct Flight {
    verdicts: [Verdict; 2],
    reading: Reading,
    /// For each output, whether it has a token and whether it has logits.
    wanted: Vec<(bool, bool)>,
}

impl Gpu {
    /// Uploads the weights and compiles every kernel. `progress` is told how many bytes of weights are done.
    pub async fn load(
        device: &Device,
        graph: &Graph,
        cache_type: CacheType,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        device.check_baseline()?;
        let graph = &graph.clone().narrowed();
        let weights = Weights::upload(device, graph, progress).await?;
        let mut vectors = Vec::new();
        for node in &graph.nodes {
            vectors.push(Vectors::read(&node.op).await?);
        }
        let encoder = Encoder::new(graph);
        let prepare = || {
            let mut program = lower(device, graph, &weights, &vectors, &encoder, cache_type)?;
            let state = State::new(device, graph, cache_type, encoder.usual_bytes(program.max_rows))?;
            program.replay.bind(device, &state);
            let mut readbacks = Readbacks::default();
            for buffer in [(); STEPS_IN_FLIGHT].map(|()| readbacks.take(device, TOKEN_BYTES)) {
                readbacks.put(buffer);
            }
            let (device, flights) = (device.clone(), HashMap::new());
            let max_pages = max_pages(&device, graph, cache_type);
            Ok(Self { device, program, state, max_pages, encoder, readbacks, flights, submitted: 0 })
        };
        device.checked("the activations", prepare).await
    }

    /// Allocates the weights and frees them again, without reading any: no API tells how much memory a GPU has. Gives
    /// the pages of one kind that the cache could have.
    pub async fn rehearse(device: &Device, graph: &Graph, cache_type: CacheType) -> Result<usize> {
        device.check_baseline()?;
        Weights::rehearse(device, graph).await.map(|()| max_pages(device, graph, cache_type))
    }

    /// Makes room for a step, and queues the writing of its words.
    pub(crate) fn stage(&mut self, step: &Step) -> Result<Verdict> {
        assert!(step.rows.len() <= self.program.max_rows && step.outputs.len() <= self.program.max_outputs);
        let words = self.encoder.encode(step);
        let shortfalls = self.state.shortfalls(&self.device, step, words.len() as u64);
        let mut verdict = Verdict::default();
        if !shortfalls.is_empty() {
            let grown;
            (grown, verdict) = self.device.watch("the cache", || {
                let grown = shortfalls.iter().try_for_each(|&(id, bytes)| self.state.grow(&self.device, id, bytes));
                self.program.replay.bind(&self.device, &self.state);
                grown
            });
            verdict.so_far().and(grown)?;
        }
        self.device.unawaited("a step", || {
            self.device.queue.write_buffer(self.state.buffer(Growing::Step), 0, words);
            Ok(verdict)
        })
    }

    fn record(&self, step: &Step, readback: &wgpu::Buffer) -> wgpu::CommandBuffer {
        let Program { replay, logits, drawn, forward, vocab, .. } = &self.program;
        let (shape, row_bytes) = (Shape::of(step), 4 * *vocab as u64);
        let mut commands = self.device.raw.create_command_encoder(&Default::default());
        // Drawing changes the logits, so those that are wanted are copied before it, between two passes.
        let split = if step.outputs.iter().any(|output| output.logits) { *forward } else { 0 };
        if split > 0 {
            replay.record(&mut commands, 0..split, &shape, |_, _| {});
        }
        let wanted = (0..).zip(&step.outputs).filter(|(_, output)| output.logits);
        for (to, (from, _)) in (0..).zip(wanted) {
            commands.copy_buffer_to_buffer(logits, from * row_bytes, readback, TOKEN_BYTES + to * row_bytes, row_bytes);
        }
        replay.record(&mut commands, split..replay.len(), &shape, |_, _| {});
        commands.copy_buffer_to_buffer(drawn, 0, readback, 0, drawn.size());
        commands.finish()
    }
}

impl Backend for Gpu {
    fn limits(&self) -> Limits {
        Limits {
            rows: self.program.max_rows,
            outputs: self.program.max_outputs,
            pages: self.max_pages,
            steps_in_flight: STEPS_IN_FLIGHT,
        }
    }

    fn submit(&mut self, step: &Step) -> Result<Ticket> {
        let staged = self.stage(step)?;
        let wanted: Vec<_> = step.outputs.iter().map(|output| (output.sample.is_some(), output.logits)).collect();
        let logit_bytes = 4 * (wanted.iter().filter(|wanted| wanted.1).count() * self.program.vocab) as u64;
        let device = self.device.clone();
        let (reading, mut verdict) = device.watch("a step", || {
            let readback = self.readbacks.take(&device, TOKEN_BYTES + logit_bytes);
            Reading::submit(&device, self.record(step, &readback), readback)
        });
        verdict.so_far()?;
        self.submitted += 1;
        self.flights.insert(Ticket(self.submitted), Flight { verdicts: [staged, verdict], reading, wanted });
        Ok(Ticket(self.submitted))
    }

    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Result<Vec<Outcome>>> {
        let Flight { verdicts, mut reading, wanted } = self.flights.remove(&ticket).expect("a ticket of ours");
        Box::pin(async move {
            for verdict in verdicts {
                verdict.wait().await?;
            }
            let outcomes = |bytes: &[u8]| {
                let (tokens, logits) = bytes.split_at(TOKEN_BYTES as usize);
                let tokens = tokens.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
                let mut rows = logits.chunks(4 * self.program.vocab).map(bytemuck::pod_collect_to_vec);
                let outcome = |(&(drew, has_logits), token): (&(bool, bool), u32)| Outcome {
                    token: (drew && token != NONE).then_some(token),
                    logits: has_logits.then(|| rows.next()).flatten(),
                };
                wanted.iter().zip(tokens).map(outcome).collect()
            };
            let outcomes = reading.read(&self.device, outcomes).await?;
            self.readbacks.put(reading.buffer);
            Ok(outcomes)
        })
    }

    fn discard(&mut self, ticket: Ticket) {
        self.readbacks.put(self.flights.remove(&ticket).expect("a ticket of ours").reading.cancel());
    }
}

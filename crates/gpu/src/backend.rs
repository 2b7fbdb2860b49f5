//! Runs steps: one write, one replay and one submission each, with any number in flight.

use std::collections::{HashMap, HashSet};

use blueshift_formats::Pending;
use blueshift_graph::{Backend, CacheType, Graph, Held, Limits, Meter, Outcome, Step, Ticket};

use crate::{
    Device, Result,
    device::Verdict,
    lower::{Program, Vectors, lower},
    readback::{Readbacks, Reading},
    state::{Growing, State, max_pages},
    step::{Encoder, MAX_OUTPUTS, NONE, Shape},
    weights::{Upload, Weights},
};

/// While the device runs one step, the next is queued and the host records a third.
pub const STEPS_IN_FLIGHT: usize = 3;

/// A readback holds a token for each output, and then the rows of logits that were asked for.
const TOKEN_BYTES: u64 = 4 * MAX_OUTPUTS as u64;

/// How a graph is loaded.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// How keys and values are stored.
    pub cache_type: CacheType,
    /// Whether a row's results have the same bits whatever else is in its step, and however its sequence is cut.
    pub deterministic: bool,
    /// For each kind, the pages beyond which the cache grows no further than a step needs. Empty for no such bound.
    pub ample_pages: Vec<u64>,
    /// The same, for slots.
    pub ample_slots: Option<u64>,
    /// Is told what the device holds.
    pub meter: Meter,
    /// Is told what the host holds for uploads.
    pub host_meter: Meter,
}

impl From<CacheType> for Setup {
    fn from(cache_type: CacheType) -> Self {
        Self { cache_type, ..Self::default() }
    }
}

/// A graph on a GPU.
pub struct Gpu {
    pub(crate) device: Device,
    pub(crate) program: Program,
    state: State,
    max_pages: usize,
    encoder: Encoder,
    meter: Meter,
    pub(crate) readbacks: Readbacks,
    pub(crate) upload: Upload,
    /// On the work since the last wait.
    pub(crate) verdicts: Vec<Verdict>,
    flights: HashMap<Ticket, Flight>,
    submitted: u64,
}

struct Flight {
    verdicts: Vec<Verdict>,
    reading: Reading,
    /// For each output, whether it has a token and whether it has logits.
    wanted: Vec<(bool, bool)>,
}

impl Gpu {
    /// Uploads the weights and compiles every kernel. `progress` is told how many bytes of weights are done.
    pub async fn load(
        device: &Device,
        graph: &Graph,
        setup: impl Into<Setup>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        device.check_baseline()?;
        let (graph, setup) = (&graph.clone().narrowed(), &setup.into());
        let weights = Weights::upload(device, graph, setup, progress).await?;
        let mut vectors = Vec::new();
        for node in &graph.nodes {
            vectors.push(Vectors::read(&node.op).await?);
        }
        let encoder = Encoder::new(graph);
        let prepare = || {
            let mut program = lower(device, graph, &weights, &vectors, &encoder, setup.cache_type)?;
            let state = State::new(device, graph, setup, encoder.usual_bytes(program.max_rows))?;
            program.replay.bind(device, &state);
            let mut readbacks = Readbacks::default();
            for buffer in [(); STEPS_IN_FLIGHT].map(|()| readbacks.take(device, TOKEN_BYTES)) {
                readbacks.put(buffer);
            }
            #[expect(clippy::mutable_key_type, reason = "a buffer is hashed by its identity")]
            let mut counted: HashSet<_> = weights.buffers().collect();
            let working = program.replay.buffers().chain([state.buffer(Growing::Step)]);
            setup
                .meter
                .set(Held::Working, working.filter(|buffer| counted.insert(buffer)).map(wgpu::Buffer::size).sum());
            setup.meter.set(Held::Cache, state.cache_bytes());
            Ok(Self {
                device: device.clone(),
                program,
                state,
                max_pages: max_pages(device, graph, setup.cache_type),
                encoder,
                meter: setup.meter.clone(),
                readbacks,
                upload: Upload::new(device, &setup.host_meter),
                verdicts: Vec::new(),
                flights: HashMap::new(),
                submitted: 0,
            })
        };
        device.checked("the activations", prepare).await
    }

    /// Makes room for a step, and queues the writing of its words.
    pub(crate) fn stage(&mut self, step: &Step) -> Result<Verdict> {
        assert!(step.rows.len() <= self.program.max_rows && step.outputs.len() <= self.program.max_outputs);
        let words = self.encoder.encode(step);
        let shortfalls = self.state.shortfalls(step, words.len() as u64);
        let mut verdict = Verdict::default();
        if !shortfalls.is_empty() {
            let replaced = shortfalls.iter().map(|&(id, _)| self.state.buffer(id).size()).max().unwrap_or(0);
            let grown;
            (grown, verdict) = self.device.watch("the cache", || {
                let grown = shortfalls.iter().try_for_each(|&(id, bytes)| self.state.grow(&self.device, id, bytes));
                self.program.replay.bind(&self.device, &self.state);
                grown
            });
            self.meter.set(Held::Cache, self.state.cache_bytes());
            self.meter.borrow(Held::Working, replaced);
            verdict.so_far().and(grown)?;
        }
        self.device.unawaited("a step", || {
            self.device.queue.write_buffer(self.state.buffer(Growing::Step), 0, words);
            Ok(verdict)
        })
    }

    /// Starts a staged step from one of its dispatches, and asks for its outcomes.
    pub(crate) fn launch(&mut self, step: &Step, first: usize) -> Result<Ticket> {
        let wanted: Vec<_> = step.outputs.iter().map(|output| (output.sample.is_some(), output.logits)).collect();
        let logit_bytes = 4 * (wanted.iter().filter(|wanted| wanted.1).count() * self.program.vocab) as u64;
        let (device, mut verdicts) = (self.device.clone(), std::mem::take(&mut self.verdicts));
        let (reading, mut verdict) = device.watch("a step", || {
            let readback = self.readbacks.take(&device, TOKEN_BYTES + logit_bytes);
            Reading::submit(&device, self.record(step, first, &readback), readback)
        });
        verdict.so_far()?;
        verdicts.push(verdict);
        self.submitted += 1;
        self.flights.insert(Ticket(self.submitted), Flight { verdicts, reading, wanted });
        Ok(Ticket(self.submitted))
    }

    fn record(&self, step: &Step, first: usize, readback: &wgpu::Buffer) -> wgpu::CommandBuffer {
        let Program { replay, starts, results, drawn, vocab, .. } = &self.program;
        let (logits, forward) = (&results[results.len() - 1], starts[results.len()]);
        let (shape, row_bytes) = (Shape::of(step), 4 * *vocab as u64);
        let mut commands = self.device.raw.create_command_encoder(&Default::default());
        // Drawing changes the logits, so those that are wanted are copied before it, between two passes.
        let split = if step.outputs.iter().any(|output| output.logits) { forward } else { first };
        if split > first {
            replay.record(&mut commands, first..split, &shape, |_, _| {});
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
        self.verdicts.push(staged);
        self.launch(step, 0)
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
                    hidden: None,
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

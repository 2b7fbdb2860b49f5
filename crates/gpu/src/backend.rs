//! Runs steps: one write, one replay and one submission each, with any number in flight.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use blueshift_formats::Pending;
use blueshift_graph::{
    Adapter, Backend, Graph, Held, KvType, Limits, Meter, Outcome, Place, Rows, Step, Ticket, Watch,
};

use crate::{
    Device, Result,
    device::Verdict,
    kernel::Operand,
    lower::{Head, Program, Vectors, is_site, lower},
    profile::Stopwatch,
    readback::{Readbacks, Reading},
    replay::Pipelines,
    shelves::Shelves,
    state::{Growing, State, Unit, max_pages},
    step::{Encoder, MAX_OUTPUTS, NONE, Shape},
    weights::{Upload, Weights},
};

/// While the device runs one step, the next is queued and the host records a third.
pub const STEPS_IN_FLIGHT: usize = 3;

/// A readback holds a token for each output, and then each output's logits and hidden state, if they were asked for.
const TOKEN_BYTES: u64 = 4 * MAX_OUTPUTS as u64;

/// How a graph is loaded.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// How keys and values are stored.
    pub kv_type: KvType,
    /// Whether a row's results have the same bits whatever else is in its step, and however its sequence is cut.
    pub deterministic: bool,
    /// For each kind, the pages beyond which the cache grows no further than a step needs. Empty for no such bound.
    pub ample_pages: Vec<u64>,
    /// The same, for slots.
    pub ample_slots: Option<u64>,
    /// The rows that an encoder's step should hold. It gets fewer if their activations could not be bound.
    pub encoder_rows: usize,
    /// Is told what the device holds.
    pub meter: Meter,
    /// Is told what the host holds for uploads.
    pub host_meter: Meter,
}

impl From<KvType> for Setup {
    fn from(kv_type: KvType) -> Self {
        Self { kv_type, ..Self::default() }
    }
}

/// A graph on a GPU.
pub struct Gpu {
    pub(crate) device: Device,
    pub(crate) program: Program,
    pub(crate) state: State,
    pub(crate) shelves: Shelves,
    /// Each site's node in the graph as it was given, which is how adapters name it.
    pub(crate) site_nodes: Vec<usize>,
    max_pages: usize,
    encoder: Encoder,
    pub(crate) meter: Meter,
    readbacks: Readbacks,
    pub(crate) upload: Upload,
    /// On the work since the last wait.
    pub(crate) verdicts: Vec<Verdict>,
    /// Set during a profiled step.
    pub(crate) stopwatch: Option<Stopwatch>,
    flights: HashMap<Ticket, Flight>,
    submitted: u64,
}

struct Flight {
    verdicts: Vec<Verdict>,
    reading: Reading,
    wanted: Vec<Wanted>,
}

/// What an output asked for, with the lengths.
struct Wanted {
    token: bool,
    logits: Option<usize>,
    hidden: Option<usize>,
}

impl Gpu {
    /// Uploads the weights, and meanwhile compiles every kernel. `progress` is told how many bytes of weights are done.
    pub async fn load(
        device: &Device,
        graph: &Graph,
        setup: impl Into<Setup>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        device.check_baseline()?;
        let site_nodes = (0..graph.nodes.len()).filter(|&node| is_site(&graph.nodes[node].op)).collect();
        let (graph, setup) = (&graph.clone().narrowed(), &setup.into());
        let mut weights = Weights::allocate(device, graph, setup).await?;
        let mut vectors = Vec::new();
        for node in &graph.nodes {
            vectors.push(Vectors::read(&node.op).await?);
        }
        let encoder = Encoder::new(graph);
        let start = |weights: &Weights, compiled: Pipelines| {
            let mut program = lower(device, graph, weights, &vectors, &encoder, setup)?;
            let shelves = Shelves::new(device, &program)?;
            program.replay.inherit(compiled);
            Ok((program.replay.compile(device, &shelves), program, shelves))
        };
        let mut started = device.checked("the activations", || start(&weights, Pipelines::default())).await?;
        let all_fit_f16 = weights.upload(device, graph, setup, progress).await?;
        if !all_fit_f16 && device.tuning.matrix_units.is_some() {
            let (compiling, ..) = { started };
            started = device.checked("the activations", || start(&weights, compiling.finish()?)).await?;
        }
        let (compiling, mut program, shelves) = started;
        let prepare = || {
            program.replay.pipelines = compiling.finish()?;
            let state = State::new(device, graph, setup, encoder.usual_bytes(program.max_rows))?;
            program.replay.bind(device, &state, &shelves);
            let mut readbacks = Readbacks::default();
            for buffer in [(); STEPS_IN_FLIGHT].map(|()| readbacks.take(device, TOKEN_BYTES)) {
                readbacks.put(buffer);
            }
            #[expect(clippy::mutable_key_type, reason = "a buffer is hashed by its identity")]
            let mut counted: HashSet<_> = weights.buffers().collect();
            let working = program.replay.buffers().chain([state.buffer(Growing::Step), &state.transit]);
            setup
                .meter
                .set(Held::Working, working.filter(|buffer| counted.insert(buffer)).map(wgpu::Buffer::size).sum());
            setup.meter.set(Held::Cache, state.cache_bytes());
            shelves.bytes().into_iter().for_each(|(kind, bytes)| setup.meter.exchange(kind, 0, bytes));
            Ok(Self {
                device: device.clone(),
                program,
                state,
                shelves,
                site_nodes,
                max_pages: max_pages(device, graph, setup.kv_type),
                encoder,
                meter: setup.meter.clone(),
                readbacks,
                upload: Upload::new(device, &setup.host_meter),
                verdicts: Vec::new(),
                stopwatch: None,
                flights: HashMap::new(),
                submitted: 0,
            })
        };
        device.checked("the activations", prepare).await
    }

    /// Does some work whose verdict can wait for the next result.
    pub(crate) fn queue<T>(&mut self, work: impl FnOnce(&mut Self, &Device) -> T) -> Result<T> {
        let device = self.device.clone();
        let (value, mut verdict) = device.watch("a step", || work(self, &device));
        verdict.so_far()?;
        self.verdicts.push(verdict);
        Ok(value)
    }

    /// What the work so far leaves in some spans, laid end to end. Each is a buffer, an offset and a size in bytes.
    pub(crate) async fn fetch(&mut self, spans: &[(wgpu::Buffer, u64, u64)]) -> Result<Vec<f32>> {
        let total = spans.iter().map(|span| span.2).sum();
        let mut reading = self.queue(|gpu, device| {
            let readback = gpu.readbacks.take(device, total);
            let mut commands = device.raw.create_command_encoder(&Default::default());
            let mut to = 0;
            for (buffer, offset, bytes) in spans {
                commands.copy_buffer_to_buffer(buffer, *offset, &readback, to, *bytes);
                to += bytes;
            }
            Reading::submit(device, commands.finish(), readback)
        })?;
        for verdict in mem::take(&mut self.verdicts) {
            verdict.wait().await?;
        }
        let values = reading.read(&self.device, |all| bytemuck::pod_collect_to_vec(&all[..total as usize])).await?;
        self.readbacks.put(reading.buffer);
        Ok(values)
    }

    /// Lets `change` replace buffers of the state, and binds those that it leaves, even if it fails.
    fn resize(&mut self, change: &dyn Fn(&mut State, &Device) -> Result<()>) -> Result<Verdict> {
        let (changed, mut verdict) = self.device.watch("the cache", || {
            let changed = change(&mut self.state, &self.device);
            self.program.replay.bind(&self.device, &self.state, &self.shelves);
            changed
        });
        self.meter.set(Held::Cache, self.state.cache_bytes());
        verdict.so_far().and(changed).map(|()| verdict)
    }

    /// Grows the buffers that have fewer than the `wanted` units.
    pub(crate) fn make_room(&mut self, wanted: &dyn Fn(Unit) -> u64) -> Result<Verdict> {
        let shortfalls = self.state.shortfalls(wanted);
        let Some(replaced) = shortfalls.iter().map(|&(id, _)| self.state.buffer(id).size()).max() else {
            return Ok(Verdict::default());
        };
        let grown =
            self.resize(&|state, device| shortfalls.iter().try_for_each(|&(id, bytes)| state.grow(device, id, bytes)));
        self.meter.borrow(Held::Working, replaced);
        grown
    }

    /// Makes room for a step, and queues the writing of its words.
    pub(crate) fn stage(&mut self, step: &Step) -> Result<Verdict> {
        assert!(step.rows.len() <= self.program.max_rows && step.outputs.len() <= self.program.max_outputs);
        self.stopwatch = step.is_profiled.then(|| Stopwatch::new(&self.device));
        if step.is_wide && !self.program.replay.has_wide {
            self.widen()?;
        }
        self.encoder.encode(step);
        let step_bytes = self.encoder.bytes().len();
        let verdict = self.make_room(&|unit| unit.needed_by(step, step_bytes))?;
        self.device.unawaited("a step", || {
            self.device.queue.write_buffer(self.state.buffer(Growing::Step), 0, self.encoder.bytes());
            Ok(verdict)
        })
    }

    /// Compiles the kernels of wide steps.
    fn widen(&mut self) -> Result<()> {
        self.queue(|Self { program: Program { replay, .. }, state, shelves, .. }, device| {
            replay.has_wide = true;
            replay.pipelines = replay.compile(device, shelves).finish().inspect_err(|_| replay.has_wide = false)?;
            replay.bind(device, state, shelves);
            Ok(())
        })?
    }

    /// Starts a staged step from one of its dispatches, and asks for its outcomes.
    pub(crate) fn launch(&mut self, step: &Step, first: usize) -> Result<Ticket> {
        let Program { vocab, head, .. } = &self.program;
        let hidden = || head.as_ref().expect("a hidden state is the input of a head").x.width;
        let wanted = step.outputs.iter().map(|output| Wanted {
            token: output.sample.is_some(),
            logits: output.logits.then_some(*vocab),
            hidden: output.hidden.then(hidden),
        });
        let wanted: Vec<_> = wanted.collect();
        let floats: usize = wanted.iter().flat_map(|wanted| [wanted.logits, wanted.hidden]).flatten().sum();
        let (device, mut verdicts) = (self.device.clone(), mem::take(&mut self.verdicts));
        let (reading, mut verdict) = device.watch("a step", || {
            let readback = self.readbacks.take(&device, TOKEN_BYTES + 4 * floats as u64);
            Reading::submit(&device, self.record(step, first, &readback), readback)
        });
        verdict.so_far()?;
        verdicts.push(verdict);
        self.submitted += 1;
        self.flights.insert(Ticket(self.submitted), Flight { verdicts, reading, wanted });
        Ok(Ticket(self.submitted))
    }

    fn record(&mut self, step: &Step, first: usize, readback: &wgpu::Buffer) -> wgpu::CommandBuffer {
        let Program { replay, starts, results, head, drawn, vocab, .. } = &self.program;
        let (logits, shape) =
            (Operand::packed(results[results.len() - 1].clone(), *vocab), Shape::of(step, &self.shelves));
        let needs_logits = step.outputs.iter().any(|output| output.logits || output.sample.is_some());
        let end = match head {
            Some(Head { node, rows: Rows::Outputs, .. }) if !needs_logits => starts[*node].max(first),
            _ => replay.len(),
        };
        let mut commands = self.device.raw.create_command_encoder(&Default::default());
        // Drawing changes the logits, so the rows that are wanted are copied before it, between two passes.
        let copies = step.outputs.iter().any(|output| output.logits || output.hidden);
        let split = if copies { starts[results.len()].min(end) } else { first };
        if split > first {
            replay.record(&mut commands, first..split, &shape, self.stopwatch.as_mut());
        }
        let mut to = TOKEN_BYTES;
        let mut copy = |from: &Operand, row: usize| {
            let (offset, bytes) = (4 * (row * from.stride + from.start) as u64, 4 * from.width as u64);
            commands.copy_buffer_to_buffer(&from.buffer, offset, readback, to, bytes);
            to += bytes;
        };
        for (index, output) in step.outputs.iter().enumerate() {
            if output.logits {
                copy(&logits, index);
            }
            if let Some(Head { x, rows, .. }) = head.as_ref().filter(|_| output.hidden) {
                copy(x, if *rows == Rows::All { output.row } else { index });
            }
        }
        replay.record(&mut commands, split..end, &shape, self.stopwatch.as_mut());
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
                let (tokens, mut floats) = bytes.split_at(TOKEN_BYTES as usize);
                let tokens = tokens.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
                let mut take = |len: usize| floats.split_off(..4 * len).map(bytemuck::pod_collect_to_vec);
                let outcome = |(wanted, token): (&Wanted, u32)| Outcome {
                    token: (wanted.token && token != NONE).then_some(token),
                    logits: wanted.logits.and_then(&mut take),
                    hidden: wanted.hidden.and_then(&mut take),
                };
                wanted.iter().zip(tokens).map(outcome).collect()
            };
            let outcomes = reading.read(&self.device, outcomes).await?;
            self.readbacks.put(reading.buffer);
            Ok(outcomes)
        })
    }

    fn watch<'a>(&'a mut self, step: &'a Step, watch: &'a mut Watch<'_>) -> Pending<'a, Result<Vec<Outcome>>> {
        let nodes = self.program.results.len();
        Box::pin(watch.step(self, step, nodes))
    }

    fn copy_page(&mut self, kind: usize, from: u32, to: u32) -> Result<()> {
        self.duplicate(kind, from, to)
    }

    fn read_state(&mut self, place: Place) -> Pending<'_, Result<Vec<f32>>> {
        Box::pin(self.read_place(place))
    }

    fn write_state(&mut self, place: Place, values: &[f32]) -> Result<()> {
        self.write_place(place, values)
    }

    fn forget(&mut self) -> Result<()> {
        self.readbacks.trim(TOKEN_BYTES);
        let shrunk = self.resize(&State::shrink)?;
        self.verdicts.push(shrunk);
        Ok(())
    }

    fn load_adapter<'a>(&'a mut self, number: u32, adapter: &'a Adapter) -> Pending<'a, Result<()>> {
        Box::pin(self.shelve(number, adapter))
    }

    fn unload_adapter(&mut self, number: u32) {
        // Without room for the smaller shelves it stays, unused, until its number is loaded again.
        _ = self.unshelve(number);
    }
}

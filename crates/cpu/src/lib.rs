//! Internal to Blueshift: the CPU back end and the scalar oracle.
//!
//! One executor walks the graph and owns pages, slots and buffers. The arithmetic comes from a set of kernels: the
//! oracle's, which are plainly right, or the fast ones, which are generic over the instruction set and the weight
//! format.

mod adapters;
mod attention;
mod cached;
mod elements;
mod executor;
mod fast;
mod isa;
mod kernels;
mod memory;
mod oracle;
mod pool;
mod program;
mod recurrent;
mod routing;
mod simd;
mod state;
mod weights;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use blueshift_formats::Pending;
use blueshift_graph::{
    Adapter, Backend, BackendError, Graph, Held, KvType, Launch, Limits, Meter, Outcome, Part, Place, Segment, Step,
    Ticket, Watch,
};

pub use isa::Isa;
#[cfg(all(target_family = "wasm", target_feature = "atomics"))]
pub use pool::threads::{abandon_thread, lend_thread};

use crate::{executor::Executor, pool::Pool, program::Program};

/// More rows would only enlarge the buffers. A browser is slower, and its worker hears of no abort during a step.
const ROWS: usize = if cfg!(all(target_family = "wasm", target_os = "unknown")) { 64 } else { 512 };
/// Each output holds a row of logits, which may be a megabyte.
const LIMITS: Limits = Limits { rows: ROWS, outputs: 64, pages: u32::MAX as usize, steps_in_flight: 1 };

/// How a graph is run.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The kernels.
    pub isa: Isa,
    /// The threads that work on a step, the caller's included. With 1, none is spawned.
    pub threads: usize,
    /// How keys and values are stored.
    pub kv_type: KvType,
    /// Whether a row's results have the same bits whatever else is in its step, and however its sequence is cut.
    pub deterministic: bool,
}

/// A graph loaded for the CPU. A step is computed while it is submitted.
pub struct Cpu {
    executor: Executor,
    limits: Limits,
    outcomes: HashMap<Ticket, Vec<Outcome>>,
    submitted: u64,
    meter: Meter,
    /// The seats that have been filled, each with its node.
    filled: HashSet<(usize, usize)>,
    /// The size of the graph's own weights, to which the meter adds the adapters.
    weight_bytes: u64,
}

impl Cpu {
    /// Loads a graph, optimised or not. Weights that are mapped are used in place, and the others are read.
    /// `progress` is told how many bytes of those are done.
    pub async fn load(graph: &Graph, options: Options, progress: &mut dyn FnMut(u64)) -> Result<Self, BackendError> {
        Self::metered(graph, options, Meter::default(), progress).await
    }

    /// The same, with an account of the memory that it holds.
    pub async fn metered(
        graph: &Graph,
        options: Options,
        meter: Meter,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, BackendError> {
        let kernels = options.isa.kernels(options.deterministic)?;
        let program = Program::load(graph, &meter, progress).await?;
        let executor = Executor::new(graph, program, kernels, Pool::new(options.threads)?, options.kv_type);
        let weight_bytes = meter.read().kinds[Held::Weights as usize].current;
        // An encoder's sequence cannot be cut, so only memory bounds it.
        let limits = Limits { rows: if graph.is_encoder { 1 << 30 } else { ROWS }, ..LIMITS };
        Ok(Self {
            executor,
            limits,
            outcomes: HashMap::new(),
            submitted: 0,
            meter,
            filled: HashSet::new(),
            weight_bytes,
        })
    }

    /// Loads a graph on the reference for all other kernels: scalar code on one thread, with an f32 cache.
    pub async fn oracle(graph: &Graph) -> Result<Self, BackendError> {
        Self::load(
            graph,
            Options { isa: Isa::Scalar, threads: 1, kv_type: KvType::F32, deterministic: false },
            &mut |_| {},
        )
        .await
    }

    /// Brings the meter up to date after something that may have allocated, even if it failed.
    fn counted<T>(&self, result: T) -> T {
        let [cache, activations] = self.executor.held_bytes();
        self.meter.set(Held::Cache, cache);
        self.meter.set(Held::Working, activations);
        result
    }

    fn count_adapters(&self) {
        self.meter.set(Held::Weights, self.weight_bytes + self.executor.adapters.held_bytes());
    }
}

impl Backend for Cpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, step: &Step) -> Result<Ticket, BackendError> {
        self.begin(step)?;
        self.executor.run(step, 0..self.executor.program.nodes.len())?;
        let outcomes = self.executor.outcomes(step);
        self.submitted += 1;
        self.outcomes.insert(Ticket(self.submitted), outcomes);
        Ok(Ticket(self.submitted))
    }

    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Result<Vec<Outcome>, BackendError>> {
        let outcomes = self.outcomes.remove(&ticket).expect("the ticket is from this back end");
        Box::pin(async { Ok(outcomes) })
    }

    fn watch<'a>(
        &'a mut self,
        step: &'a Step,
        watch: &'a mut Watch<'_>,
    ) -> Pending<'a, Result<Vec<Outcome>, BackendError>> {
        let nodes = self.executor.program.nodes.len();
        Box::pin(watch.step(self, step, nodes))
    }

    fn copy_page(&mut self, kind: usize, from: u32, to: u32) -> Result<(), BackendError> {
        let copied = self.executor.pages.copy(kind, from, to);
        self.counted(copied)
    }

    fn read_state(&mut self, place: Place) -> Pending<'_, Result<Vec<f32>, BackendError>> {
        let values = match place {
            Place::Page { kind, number } => self.executor.pages.read(kind, number),
            Place::Slot(number) => self.executor.slots.read(number),
        };
        Box::pin(std::future::ready(self.counted(values)))
    }

    fn write_state(&mut self, place: Place, values: &[f32]) -> Result<(), BackendError> {
        let written = match place {
            Place::Page { kind, number } => self.executor.pages.write(kind, number, values),
            Place::Slot(number) => self.executor.slots.write(number, values),
        };
        self.counted(written)
    }

    fn forget(&mut self) -> Result<(), BackendError> {
        self.executor.pages.kinds.fill_with(Vec::new);
        self.executor.slots.slots = Vec::new();
        self.counted(Ok(()))
    }

    fn load_adapter<'a>(&'a mut self, number: u32, adapter: &'a Adapter) -> Pending<'a, Result<(), BackendError>> {
        let loaded = self.executor.load_adapter(number, adapter);
        self.count_adapters();
        Box::pin(std::future::ready(loaded))
    }

    fn unload_adapter(&mut self, number: u32) {
        self.executor.adapters.unload(number);
        self.count_adapters();
    }
}

impl Part for Cpu {
    fn begin(&mut self, step: &Step) -> Result<(), BackendError> {
        let prepared = self.executor.prepare(step);
        self.counted(prepared)
    }

    fn run(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), BackendError> {
        self.executor.run(step, nodes)
    }

    fn read(&mut self, node: usize, len: usize) -> Pending<'_, Result<Vec<f32>, BackendError>> {
        Box::pin(async move { Ok(self.executor.result(node)[..len].to_vec()) })
    }

    fn write(&mut self, node: usize, values: &[f32]) -> Result<(), BackendError> {
        self.executor.result(node)[..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn fill<'a>(
        &'a mut self,
        node: usize,
        seat: usize,
        expert: &'a [Segment],
    ) -> Pending<'a, Result<(), BackendError>> {
        Box::pin(async move {
            if self.filled.insert((node, seat)) {
                self.meter.exchange(Held::Experts, 0, expert.iter().map(|segment| segment.tensor.data.size()).sum());
            }
            self.executor.program.fill(node, seat, expert).await
        })
    }

    fn conclude<'a>(&'a mut self, step: &'a Step) -> Pending<'a, Result<Vec<Outcome>, BackendError>> {
        Box::pin(async { Ok(self.executor.outcomes(step)) })
    }

    fn has_clock(&self) -> bool {
        false
    }

    fn launches(&mut self) -> Pending<'_, Result<Vec<Launch>, BackendError>> {
        Box::pin(std::future::ready(Ok(std::mem::take(&mut self.executor.launches))))
    }
}

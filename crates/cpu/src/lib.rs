//! Internal to Blueshift: the CPU back end and the scalar oracle.
//!
//! One executor walks the graph and owns pages, slots and buffers. The arithmetic comes from a set of kernels: the
//! oracle's, which are plainly right, or the fast ones, which are generic over the instruction set and the weight
//! format.

mod attention;
mod cached;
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

use std::collections::HashMap;

use blueshift_formats::Pending;
use blueshift_graph::{Backend, BackendError, CacheType, Graph, Limits, Outcome, Step, Ticket};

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
    pub cache_type: CacheType,
}

/// A graph loaded for the CPU. A step is computed while it is submitted.
pub struct Cpu {
    executor: Executor,
    outcomes: HashMap<Ticket, Vec<Outcome>>,
    submitted: u64,
}

impl Cpu {
    /// Loads a graph, optimised or not. Weights that are mapped are used in place, and the others are read.
    /// `progress` is told how many bytes of those are done.
    pub async fn load(graph: &Graph, options: Options, progress: &mut dyn FnMut(u64)) -> Result<Self, BackendError> {
        let kernels = options.isa.kernels()?;
        let program = Program::load(graph, progress).await?;
        let executor = Executor::new(graph, program, kernels, Pool::new(options.threads)?, options.cache_type);
        Ok(Self { executor, outcomes: HashMap::new(), submitted: 0 })
    }

    /// Loads a graph on the reference for all other kernels: scalar code on one thread, with an f32 cache.
    pub async fn oracle(graph: &Graph) -> Result<Self, BackendError> {
        Self::load(graph, Options { isa: Isa::Scalar, threads: 1, cache_type: CacheType::F32 }, &mut |_| {}).await
    }
}

impl Backend for Cpu {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn submit(&mut self, step: &Step) -> Result<Ticket, BackendError> {
        let outcomes = self.executor.run(step)?;
        self.submitted += 1;
        self.outcomes.insert(Ticket(self.submitted), outcomes);
        Ok(Ticket(self.submitted))
    }

    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Result<Vec<Outcome>, BackendError>> {
        let outcomes = self.outcomes.remove(&ticket).expect("the ticket is from this back end");
        Box::pin(async { Ok(outcomes) })
    }

    fn discard(&mut self, ticket: Ticket) {
        self.outcomes.remove(&ticket);
    }
}

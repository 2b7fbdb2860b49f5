//! The fast kernels, written once over [`Simd`].
//!
//! A row's sums are added in an order that does not depend on the other rows, but for two shortcuts: many tokens take tiles
//! of the weights, and attention splits its pages among idle threads. Deterministic mode takes neither.

mod ahead;
mod attention;
mod blocks;
mod floats;
mod formats;
mod gemm;
mod groups;
mod input;
mod low_rank;
mod math;
mod product;
mod tasks;

use blueshift_graph::{self as graph, BackendError, Function};

use crate::{
    adapters::LowRank,
    attention::Layer,
    kernels::{Kernels, Operands},
    memory::Buffer,
    pool::Pool,
    program::{Extremes, Norm},
    recurrent::Update,
    simd::{Simd, vectorized},
};

pub struct Fast<S> {
    simd: S,
    deterministic: bool,
    input: input::Input,
    down: low_rank::Down,
    tasks: tasks::Tasks,
    attention: attention::Plan,
    /// One for each thread, used by whichever kernel is running.
    scratch: Vec<Buffer<f32>>,
}

impl<S: Simd> Fast<S> {
    pub fn boxed(simd: S, deterministic: bool) -> Box<dyn Kernels> {
        Box::new(Self {
            simd,
            deterministic,
            input: Default::default(),
            down: Default::default(),
            tasks: Default::default(),
            attention: Default::default(),
            scratch: Vec::new(),
        })
    }
}

impl<S: Simd> Kernels for Fast<S> {
    fn reserve(&mut self, extremes: &Extremes, rows: usize, threads: usize) -> Result<(), BackendError> {
        self.input.reserve(self.simd, extremes, rows)?;
        self.down.reserve(extremes, rows)?;
        self.attention.reserve(extremes, threads)?;
        let cols = extremes.inputs.iter().map(|input| input.cols.next_multiple_of(input::SCALED_TOGETHER));
        let len = cols.fold(product::SCRATCH_LEN.max(attention::scratch_len(extremes)), usize::max);
        self.scratch.resize_with(threads, Buffer::default);
        self.scratch.iter_mut().try_for_each(|scratch| scratch.reserve(len, "the threads' work"))
    }

    fn hold(&self, update: &graph::Update) -> Result<LowRank, BackendError> {
        low_rank::hold::<S>(update)
    }

    fn multiply(&mut self, pool: &mut Pool, operands: &Operands, out: &mut [f32]) {
        let streamed_tokens = if self.deterministic { usize::MAX } else { S::STREAMED_TOKENS };
        self.tasks.plan(operands, pool.threads(), 2 * S::LANES, streamed_tokens);
        let input = self.input.prepare(self.simd, pool, &mut self.scratch, operands, &self.tasks);
        let up = self.down.run(self.simd, pool, &mut self.scratch, operands.changes, &input, streamed_tokens);
        product::Job { simd: self.simd, operands, tasks: &self.tasks, input, up }.run(pool, &mut self.scratch, out);
    }

    fn last_product(&self) -> (&'static str, &'static str) {
        match (self.tasks.has_tiles(), self.deterministic) {
            (true, _) => ("tiles", "enough rows share the weights to pay for unpacking them"),
            (false, true) => ("stream", "deterministic mode has one kernel for all steps"),
            (false, false) => ("stream", "few rows meet the weights where they lie"),
        }
    }

    fn attend(&mut self, pool: &mut Pool, layer: &Layer, out: &mut [f32]) {
        self.attention.run(self.simd, pool, &mut self.scratch, layer, !self.deterministic, out);
    }

    fn normalize(&self, norm: &Norm, x: &mut [f32]) {
        vectorized!(self.simd, math::normalize(self.simd, norm, x));
    }

    fn apply(&self, function: Function, x: &mut [f32]) {
        vectorized!(self.simd, math::apply(self.simd, function, x));
    }

    fn exp(&self, x: &mut [f32]) {
        vectorized!(self.simd, math::exp(self.simd, x));
    }

    fn remember(&self, update: Update, state: &mut [f32], out: &mut [f32]) {
        vectorized!(self.simd, update.apply(state, out));
    }
}

//! The fast kernels, written once over [`Simd`].

mod attention;
mod blocks;
mod floats;
mod formats;
mod gemm;
mod groups;
mod input;
mod math;
mod product;

use blueshift_graph::{BackendError, Function};

use crate::{
    attention::Layer,
    kernels::Kernels,
    memory::{Buffer, Matrix},
    pool::Pool,
    program::{Extremes, Norm, Product},
    simd::{Simd, vectorized},
};

pub struct Fast<S> {
    simd: S,
    input: input::Input,
    attention: attention::Plan,
    /// One for each thread, used by whichever kernel is running.
    scratch: Vec<Buffer<f32>>,
}

impl<S: Simd> Fast<S> {
    pub fn boxed(simd: S) -> Box<dyn Kernels> {
        Box::new(Self { simd, input: Default::default(), attention: Default::default(), scratch: Vec::new() })
    }
}

impl<S: Simd> Kernels for Fast<S> {
    fn reserve(&mut self, extremes: Extremes, rows: usize, threads: usize) -> Result<(), BackendError> {
        self.input.reserve(extremes, rows)?;
        self.attention.reserve(extremes, threads)?;
        let len = product::SCRATCH_LEN.max(extremes.block_cols).max(attention::scratch_len(extremes));
        self.scratch.resize_with(threads, Buffer::default);
        self.scratch.iter_mut().try_for_each(|scratch| scratch.reserve(len, "the threads' work"))
    }

    fn multiply(&mut self, pool: &mut Pool, product: &Product, x: Matrix, add: Option<Matrix>, out: &mut [f32]) {
        let input = self.input.prepare(self.simd, pool, &mut self.scratch, product, x);
        product::Job { simd: self.simd, product, input, add }.run(pool, &mut self.scratch, out);
    }

    fn attend(&mut self, pool: &mut Pool, layer: &Layer, out: &mut [f32]) {
        self.attention.run(self.simd, pool, &mut self.scratch, layer, out);
    }

    fn normalize(&self, norm: &Norm, x: &mut [f32]) {
        vectorized!(self.simd, math::normalize(self.simd, norm, x));
    }

    fn apply(&self, function: Function, x: &mut [f32]) {
        vectorized!(self.simd, math::apply(self.simd, function, x));
    }
}

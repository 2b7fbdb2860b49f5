//! What the executor leaves to a set of kernels: all arithmetic that is worth doing in more than one way.

use blueshift_graph::{BackendError, Function};

use crate::{
    attention::Layer,
    memory::Matrix,
    pool::Pool,
    program::{Extremes, Norm, Product},
};

/// The results are row-major and packed. No method is called with zero rows.
pub trait Kernels: Send + Sync {
    /// Makes room for a step of `rows` rows, so that nothing can fail once the step has begun.
    fn reserve(&mut self, _extremes: Extremes, _rows: usize, _threads: usize) -> Result<(), BackendError> {
        Ok(())
    }

    /// Computes a linear op. `add` is the value of an adding epilogue.
    fn multiply(&mut self, pool: &mut Pool, product: &Product, x: Matrix, add: Option<Matrix>, out: &mut [f32]);

    /// Attends over a cache that already holds the step's keys and values.
    fn attend(&mut self, pool: &mut Pool, layer: &Layer, out: &mut [f32]);

    /// Normalises one row in place.
    fn normalize(&self, norm: &Norm, x: &mut [f32]);

    /// Applies a function in place.
    fn apply(&self, function: Function, x: &mut [f32]);
}

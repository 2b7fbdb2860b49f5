//! What the executor leaves to a set of kernels: all arithmetic that is worth doing in more than one way.

use blueshift_graph::{self as graph, BackendError, Function, Step};

use crate::{
    adapters::{Changes, LowRank},
    attention::Layer,
    memory::Matrix,
    pool::Pool,
    program::{Extremes, Norm, Product},
    recurrent::Update,
};

/// The results are row-major and packed. No method is called with zero rows. Once a step is interrupted, they may be
/// left unfinished.
pub trait Kernels: Send + Sync {
    /// Makes room for a step of `rows` rows, so that nothing can fail once the step has begun.
    fn reserve(&mut self, _extremes: &Extremes, _rows: usize, _threads: usize) -> Result<(), BackendError> {
        Ok(())
    }

    /// Copies an update of an adapter into the form that [`multiply`](Self::multiply) needs.
    fn hold(&self, update: &graph::Update) -> Result<LowRank, BackendError>;

    /// Computes a linear op.
    fn multiply(&mut self, pool: &mut Pool, operands: &Operands, out: &mut [f32]);

    /// How the latest product was done, and why.
    fn last_product(&self) -> (&'static str, &'static str) {
        ("scalar", "the oracle has one kernel")
    }

    /// Attends over a cache that already holds the step's keys and values.
    fn attend(&mut self, pool: &mut Pool, layer: &Layer, out: &mut [f32]);

    /// Normalises one row in place.
    fn normalize(&self, norm: &Norm, x: &mut [f32]);

    /// Applies a function in place.
    fn apply(&self, function: Function, x: &mut [f32]);

    /// `eˣ` in place.
    fn exp(&self, x: &mut [f32]);

    /// [`Update::apply`], with the widest vectors that there are.
    fn remember(&self, update: Update, state: &mut [f32], out: &mut [f32]);
}

/// A product with what it reads. A *token* is one pick of one row, and without a bank simply a row.
pub struct Operands<'a> {
    pub step: &'a Step,
    pub product: &'a Product,
    pub x: Matrix<'a>,
    /// The value of an adding epilogue.
    pub add: Option<Matrix<'a>>,
    pub routes: Option<Matrix<'a>>,
    /// A product with a bank has none.
    pub changes: Changes<'a>,
}

impl Operands<'_> {
    pub fn tokens(&self) -> usize {
        self.x.rows * self.product.picks()
    }

    /// The tokens that have a matrix. In a bank of seats some may not, and their results stay as they are.
    pub fn seated(&self) -> impl Iterator<Item = usize> {
        (0..self.tokens()).filter(|&token| self.matrix(token) < self.product.bank.map_or(1, |bank| bank.matrices))
    }

    /// What a token multiplies.
    #[inline]
    pub fn input(&self, token: usize) -> &[f32] {
        let (picks, stride) = (self.product.picks(), self.product.bank.map_or(0, |bank| bank.stride));
        &self.x.row(token / picks)[token % picks * stride..][..self.product.segments[0].cols]
    }

    /// The number of the matrix that it multiplies by.
    pub fn matrix(&self, token: usize) -> usize {
        let picks = self.product.picks();
        self.routes.map_or(token % picks, |routes| routes.row(token / picks)[token % picks] as usize)
    }
}

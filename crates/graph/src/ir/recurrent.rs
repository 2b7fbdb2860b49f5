//! The ops that carry a state along each sequence. It comes from the slot that the sequence reads, or is zero, and goes
//! to the slot that it writes.

use blueshift_formats::Tensor;

use crate::{Activation, Value};

/// With `u = gate_in · x`, gives `gate_out[t] · activation(bias + Σⱼ kernel[j] · u[t − (taps − 1) + j])` for each column.
///
/// The `taps − 1` rows of `u` before a sequence's first row come from the slot that it reads, and the last
/// `taps − 1` go to the slot that it writes.
#[derive(Clone, Debug)]
pub struct Conv {
    /// `[rows, width]`.
    pub x: Value,
    /// Multiplies the input.
    pub gate_in: Option<Value>,
    /// Multiplies the result.
    pub gate_out: Option<Value>,
    /// `[width, taps]`.
    pub kernel: Tensor,
    /// `[width]`.
    pub bias: Option<Tensor>,
    /// Applied to the sum.
    pub activation: Option<Activation>,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

impl Conv {
    /// The rows that one result depends on. There are at least two.
    pub fn taps(&self) -> usize {
        self.kernel.shape[1]
    }
}

/// The gated delta rule, which [`DeltaInputs`](crate::DeltaInputs) defines. Each value head has a state of
/// `[key_dim, value_dim]`. Each head of `q` and of `k` is first divided by `√(Σx² + EPS)`.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the inputs are described there")]
pub struct Delta {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    pub interval: Value,
    pub strength: Value,
    pub rate: Tensor,
    pub interval_bias: Tensor,
    /// Elements in a head of `q` or `k`.
    pub key_dim: usize,
    /// Which value heads share a key head.
    pub order: HeadOrder,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

/// How more value heads share fewer key heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeadOrder {
    /// Neighbours share one, as in transformers.
    Grouped,
    /// They take the key heads in turn, as in GGUF.
    Tiled,
}

impl Delta {
    /// Keeps the length of a head above zero.
    pub const EPS: f32 = 1e-6;

    /// Value heads.
    pub fn heads(&self) -> usize {
        self.interval.width
    }

    /// Elements in a value head.
    pub fn value_dim(&self) -> usize {
        self.v.width / self.heads()
    }

    /// Heads of `q`, and of `k`.
    pub fn key_heads(&self) -> usize {
        self.k.width / self.key_dim
    }

    /// How many adjacent value heads use one key head. Value head `h` uses `h / run % key_heads`.
    pub fn run(&self) -> usize {
        match self.order {
            HeadOrder::Grouped => self.heads() / self.key_heads(),
            HeadOrder::Tiled => 1,
        }
    }
}

/// The selective scan, which [`ScanInputs`](crate::ScanInputs) defines.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the inputs are described there")]
pub struct Scan {
    pub x: Value,
    pub interval: Value,
    pub b: Value,
    pub c: Value,
    pub rate: Tensor,
    pub skip: Tensor,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

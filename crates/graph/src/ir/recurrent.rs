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

/// The gated delta rule (Yang et al., 2024). Each value head has a state `S` of `[key_dim, value_dim]`, and a row does:
///
/// ```text
/// S ← S · exp(rate · softplus(interval + interval_bias))
/// S ← S + k ⊗ sigmoid(strength) · (v − Sᵀk)
/// result = Sᵀq / √key_dim
/// ```
///
/// Each head of `q` and of `k` is first divided by `√(Σx² + EPS)`.
#[derive(Clone, Debug)]
pub struct Delta {
    /// `[rows, key_heads, key_dim]`.
    pub q: Value,
    /// `[rows, key_heads, key_dim]`.
    pub k: Value,
    /// `[rows, heads, value_dim]`, as is the result.
    pub v: Value,
    /// `[rows, heads]`.
    pub interval: Value,
    /// `[rows, heads]`.
    pub strength: Value,
    /// `[heads]`, negative.
    pub rate: Tensor,
    /// `[heads]`.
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

/// The selective scan (Gu and Dao, 2023). Each column has a state `h` of `size` values, and with
/// `Δ = softplus(interval)` a row does:
///
/// ```text
/// h ← h · exp(Δ · rate) + Δ · x · b
/// result = h · c + skip · x
/// ```
#[derive(Clone, Debug)]
pub struct Scan {
    /// `[rows, width]`, as is the result.
    pub x: Value,
    /// `[rows, width]`.
    pub interval: Value,
    /// `[rows, size]`.
    pub b: Value,
    /// `[rows, size]`.
    pub c: Value,
    /// `[width, size]`, negative.
    pub rate: Tensor,
    /// `[width]`.
    pub skip: Tensor,
    /// An index into [`Graph::states`](crate::Graph::states).
    pub state: usize,
}

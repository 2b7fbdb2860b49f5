//! Attention, and the cache that it keeps.

use blueshift_formats::Tensor;

use crate::{Norm, Value};

/// Norms and rotates each head of `q` and `k`, stores `k` and `v` at each row's cache index, and then gives
/// `softmax(scale · q·kᵀ) · v` over the keys that the row sees, `[rows, heads, head_dim]`.
///
/// Query head `h` uses cache head `h / (heads / kv_heads)`.
#[derive(Clone, Debug)]
pub struct Attention {
    /// `[rows, heads, head_dim]`.
    pub q: Value,
    /// `[rows, kv_heads, head_dim]`.
    pub k: Value,
    /// `[rows, kv_heads, head_dim]`.
    pub v: Value,
    /// Applied to each head of `q`, before the rotation.
    pub q_norm: Option<Norm>,
    /// Applied to each head of `k`, before the rotation.
    pub k_norm: Option<Norm>,
    /// An index into [`Graph::ropes`](crate::Graph::ropes), if heads are rotated.
    pub rope: Option<usize>,
    /// The factor on the scores.
    pub scale: f32,
    /// Bounds the scaled scores, as [`Function::SoftCap`](crate::Function::SoftCap) does.
    pub cap: Option<f32>,
    /// `[heads]`: one more score in each softmax, whose value is zero.
    pub sinks: Option<Tensor>,
    /// An index into [`Graph::caches`](crate::Graph::caches).
    pub cache: usize,
}

/// The keys and values of one attention layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    /// Heads of keys, and of values.
    pub kv_heads: usize,
    /// Elements in a head.
    pub head_dim: usize,
    /// An index into [`Graph::windows`](crate::Graph::windows) and [`Sequence::pages`](crate::Sequence::pages).
    pub kind: usize,
}

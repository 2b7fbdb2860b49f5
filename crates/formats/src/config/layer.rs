//! The ways in which a layer mixes tokens.

use super::Rope;

/// How a layer mixes tokens.
#[derive(Clone, Debug, PartialEq)]
pub enum Layer {
    /// Attention, which is causal unless the config says otherwise.
    Attention {
        /// How many keys a token sees, its own among them; all if `None`.
        window: Option<usize>,
        /// The rotation of queries and keys, if there is one.
        rope: Option<Rope>,
    },
    /// Causal attention whose keys and values all come from one short vector per token.
    Latent(Latent),
    /// A causal convolution of each channel.
    Conv {
        /// How many tokens it spans.
        width: usize,
    },
    /// A gated delta net.
    DeltaNet(DeltaNet),
    /// Mamba's selective scan.
    Scan(Scan),
}

impl Layer {
    /// Attention with a rotation.
    pub(crate) fn rotary(window: Option<usize>, rope: &Rope) -> Self {
        Self::Attention { window, rope: Some(rope.clone()) }
    }
}

/// The sizes of latent attention.
#[derive(Clone, Debug, PartialEq)]
pub struct Latent {
    /// The width that queries are compressed to, if they are.
    pub query_rank: Option<usize>,
    /// The width that keys and values are compressed to.
    pub rank: usize,
    /// The width of a value head.
    pub value_dim: usize,
    /// The rotation of the last elements of each query head, and of one key that all heads share.
    pub rope: Rope,
}

/// The sizes of a gated delta net.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaNet {
    /// Heads of queries, and of keys.
    pub key_heads: usize,
    /// Their width.
    pub key_dim: usize,
    /// Heads of values; a multiple of `key_heads`.
    pub value_heads: usize,
    /// Their width.
    pub value_dim: usize,
    /// Whether value heads take the key heads in turn, as in GGUF, and not in runs.
    pub tiled: bool,
    /// How many tokens the convolution before it spans.
    pub conv_width: usize,
}

/// The sizes of a selective scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    /// The values that each channel remembers.
    pub state_dim: usize,
    /// The width that the time steps are projected through.
    pub step_rank: usize,
    /// How many tokens the convolution before it spans.
    pub conv_width: usize,
}

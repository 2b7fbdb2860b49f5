//! The types in which a back end may store keys and values, and what each costs.

use crate::{Graph, PAGE_TOKENS};

/// How keys and values are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvType {
    /// Half precision. What [exceeds its range](Self::fitted) is stored as NaN.
    #[default]
    F16,
    /// Single precision.
    F32,
    /// An int8 for each element, and an f32 scale for each [`SCALED_TOGETHER`](Self::SCALED_TOGETHER) of a head.
    Q8_0,
}

impl KvType {
    /// The elements that share a scale in [`Q8_0`](Self::Q8_0). A head's last block may have fewer.
    pub const SCALED_TOGETHER: usize = 32;

    /// What [`F16`](Self::F16) rounds in the place of `x`. A bound would give wrong numbers in silence, and a score of
    /// minus infinity would vanish in the softmax, but NaN reaches the logits.
    #[inline(always)]
    pub fn fitted(x: f32) -> f32 {
        if x.abs() <= 65504.0 { x } else { f32::NAN }
    }

    /// Bytes for the keys of one head in one page, and for its values.
    pub const fn head_bytes(self, head_dim: usize) -> usize {
        PAGE_TOKENS
            * match self {
                Self::F16 => 2 * head_dim,
                Self::F32 => 4 * head_dim,
                Self::Q8_0 => head_dim + 4 * head_dim.div_ceil(Self::SCALED_TOGETHER),
            }
    }
}

impl Graph {
    /// The size of one page of a kind: keys and values, in all layers of that kind.
    pub fn page_bytes(&self, kind: usize, kv_type: KvType) -> u64 {
        let caches = self.caches.iter().filter(|cache| cache.kind == kind);
        caches.map(|c| (2 * c.kv_heads * kv_type.head_bytes(c.head_dim)) as u64).sum()
    }
}

//! Where each [`Stage`] of a model is found.
//!
//! Reading a stage never changes which kernels run. So what a fused kernel does not store is worked out afterwards, from
//! what that kernel read and wrote.

use blueshift_formats::{Stage, Tensor};

use crate::{Norm, Rope, Value, Weight};

/// One stage of one layer.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Tap {
    pub stage: Stage,
    pub layer: Option<usize>,
    pub source: Origin,
}

/// How to get a row of a stage.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of the ops")]
pub enum Origin {
    /// A node leaves it.
    Stored(Value),
    /// The first less the second: what a kernel has added to the residual stream.
    Less(Box<[Self; 2]>),
    /// A norm of it, or of each head.
    Normed(Box<Self>, Norm),
    /// Its product with a weight.
    Product(Box<Self>, Weight),
    /// Each head of it, rotated.
    Rotated { x: Box<Self>, head_dim: usize, rope: Rope },
    /// The weights that queries give to keys.
    Scores {
        q_and_k: Box<[Self; 2]>,
        head_dim: usize,
        scale: f32,
        cap: Option<f32>,
        sinks: Option<Tensor>,
        window: Option<usize>,
    },
}

impl Origin {
    /// What it is worked out from.
    pub fn inputs(&mut self) -> &mut [Self] {
        match self {
            Self::Stored(_) => &mut [],
            Self::Less(both) | Self::Scores { q_and_k: both, .. } => &mut both[..],
            Self::Normed(x, _) | Self::Product(x, _) | Self::Rotated { x, .. } => std::slice::from_mut(x),
        }
    }

    /// The stored values that it needs.
    pub fn values(&self) -> Vec<Value> {
        match self {
            Self::Stored(value) => vec![*value],
            Self::Less(both) | Self::Scores { q_and_k: both, .. } => both.iter().flat_map(Self::values).collect(),
            Self::Normed(x, _) | Self::Product(x, _) | Self::Rotated { x, .. } => x.values(),
        }
    }

    /// Puts what `moved` gives in the place of each stored value, and says whether it gave something for all.
    pub(crate) fn follow(&mut self, moved: &dyn Fn(Value) -> Option<Self>) -> bool {
        match self {
            Self::Stored(value) => moved(*value).map(|source| *self = source).is_some(),
            _ => self.inputs().iter_mut().all(|input| input.follow(moved)),
        }
    }
}

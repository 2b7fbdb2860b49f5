//! How a row picks its experts.

use blueshift_formats::Tensor;

/// A row's logits become scores. It picks the experts whose `score + bias` is highest, the first of equals, and weighs
/// each by its score.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Routing {
    /// Experts for each row.
    pub picks: usize,
    /// From logits to scores.
    pub scoring: Scoring,
    /// `[experts]`. It steers the choice, and not the weights.
    pub bias: Option<Tensor>,
    /// Limits the choice to the best groups of adjacent experts.
    pub groups: Option<Groups>,
    /// Whether the weights are divided by their sum.
    pub normalized: bool,
    /// A last factor on the weights.
    pub scale: f32,
}

impl Routing {
    /// The most experts in a layer.
    #[doc(hidden)]
    pub const MAX_EXPERTS: usize = 1024;

    /// The `picks` best by a softmax, with weights that add up to one.
    pub fn top(picks: usize) -> Self {
        Self { picks, scoring: Scoring::Softmax, bias: None, groups: None, normalized: true, scale: 1.0 }
    }
}

/// How logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scoring {
    /// Over all experts.
    Softmax,
    /// Each on its own.
    Sigmoid,
}

impl Scoring {
    /// Other crates ask this, since they cannot match all variants. So a new one stops the build here.
    #[doc(hidden)]
    pub fn is_softmax(self) -> bool {
        match self {
            Self::Softmax => true,
            Self::Sigmoid => false,
        }
    }
}

/// Equal groups of experts (DeepSeek-AI, 2024).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Groups {
    /// How many there are.
    pub count: usize,
    /// How many a row may pick from.
    pub kept: usize,
    /// A group ranks by the sum of its so many highest `score + bias`.
    pub ranked_by: usize,
}

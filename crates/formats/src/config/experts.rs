//! Mixtures of experts.

/// MLPs of which a router picks a few for each token.
#[derive(Clone, Debug, PartialEq)]
pub struct Experts {
    /// The layers that have them.
    pub layers: Vec<usize>,
    /// How many there are in a layer.
    pub count: usize,
    /// How many a token uses.
    pub picks: usize,
    /// The inner width of each.
    pub width: usize,
    /// The inner width of one more, which every token uses.
    pub shared_width: Option<usize>,
    /// How the router's logits become scores.
    pub scoring: Scoring,
    /// Keeps each token's choice within a few groups.
    pub groups: Option<ExpertGroups>,
    /// Whether the picked scores are divided by their sum.
    pub normalized: bool,
    /// What they are then multiplied by.
    pub scale: f32,
}

/// How a router scores experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// A softmax over all experts. A group is as good as its best.
    Softmax,
    /// DeepSeek V3's: a sigmoid of each, plus a bias that counts only for the choice. A group is as good as its best two.
    Sigmoid,
}

/// Equal runs of experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertGroups {
    /// How many there are.
    pub count: usize,
    /// How many a token may choose from.
    pub kept: usize,
}

impl ExpertGroups {
    /// The groups, if they limit the choice.
    pub(crate) fn limiting(count: usize, kept: usize) -> Option<Self> {
        (count != kept).then_some(Self { count, kept })
    }
}

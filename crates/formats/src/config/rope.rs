//! The settings of rotary position embedding.

/// Rotary position embedding.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// How many elements of a head rotate; even.
    pub dims: usize,
    /// The base of the frequencies.
    pub theta: f32,
    /// How they are lowered to reach a longer context.
    pub scaling: RopeScaling,
    /// What the rotated elements are multiplied by.
    pub magnitude: f32,
}

impl Rope {
    /// The base where a model states none.
    pub(crate) const THETA: f32 = 10_000.0;

    /// RoPE with no scaling.
    pub fn plain(dims: usize, theta: f32) -> Self {
        Self { dims, theta, scaling: RopeScaling::Linear(1.0), magnitude: 1.0 }
    }

    /// The context that the scaling is meant to reach, where models often state the one that it starts from.
    pub(crate) fn reach(&self) -> usize {
        match self.scaling {
            RopeScaling::Dynamic { factor, original_context }
            | RopeScaling::Yarn(Yarn { factor, original_context, .. }) => {
                (f64::from(factor) * original_context as f64) as usize
            }
            _ => 0,
        }
    }
}

/// How RoPE's frequencies are lowered.
#[derive(Clone, Debug, PartialEq)]
pub enum RopeScaling {
    /// All are divided by one factor, which is 1 for plain RoPE.
    Linear(f32),
    /// Each has its own divisor: `[dims / 2]`.
    Divisors(Vec<f32>),
    /// Llama 3.1's: slow rotations are divided by `factor`, fast ones kept, and those between are blended.
    Llama3 {
        /// The divisor of slow rotations.
        factor: f32,
        /// A rotation is slow if it makes fewer turns than this within `original_context`.
        low_freq_factor: f32,
        /// A rotation is fast if it makes more turns than this.
        high_freq_factor: f32,
        /// The context before it was extended.
        original_context: usize,
    },
    /// Like Llama 3.1's, but blended by the number of the pair.
    Yarn(Yarn),
    /// The base grows with the length of the sequence.
    Dynamic {
        /// How fast it grows.
        factor: f32,
        /// The length up to which it stays.
        original_context: usize,
    },
    /// LongRoPE (Ding et al., 2024): the length of the sequence chooses between two lists of divisors.
    Long {
        /// For a sequence within `original_context`: `[dims / 2]`.
        short: Vec<f32>,
        /// For a longer one.
        long: Vec<f32>,
        /// The context before it was extended.
        original_context: usize,
    },
}

/// The settings of YaRN (Peng et al., 2023).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    /// The divisor of slow rotations.
    pub factor: f32,
    /// A rotation is slow if it makes fewer turns than this within `original_context`.
    pub beta_slow: f32,
    /// A rotation is fast if it makes more turns than this.
    pub beta_fast: f32,
    /// Whether the blend is widened to start and end at whole pairs.
    pub truncate: bool,
    /// The context before it was extended.
    pub original_context: usize,
}

/// How much YaRN lengthens queries and keys for a context that is `factor` times as long. Its `strength` is usually 1.
pub(crate) fn yarn_gain(factor: f32, strength: f32) -> f32 {
    (1.0 + 0.1 * f64::from(strength) * f64::from(factor).max(1.0).ln()) as f32
}

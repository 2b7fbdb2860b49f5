//! Norms, and functions of one element.

use blueshift_formats::Tensor;

/// `x / sqrt(mean(x²) + eps) · (weight + offset)`.
#[derive(Clone, Debug)]
pub struct Norm {
    /// One factor for each column.
    #[doc(hidden)]
    pub weight: Tensor,
    /// 1 for checkpoints that store the factor less one, else 0.
    #[doc(hidden)]
    pub offset: f32,
    /// Keeps the divisor above zero.
    #[doc(hidden)]
    pub eps: f32,
}

impl Norm {
    /// The columns that are normalised together.
    pub fn width(&self) -> usize {
        self.weight.shape[0]
    }

    /// Reads `weight + offset`.
    #[doc(hidden)]
    pub async fn factors(&self) -> std::io::Result<Vec<f32>> {
        Ok(self.weight.to_f32().await?.into_iter().map(|weight| weight + self.offset).collect())
    }
}

/// A non-linearity.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x · sigmoid(x)`.
    Silu,
    /// `x/2 · (1 + erf(x / √2))`.
    Gelu,
    /// `x/2 · (1 + tanh(sqrt(2/π) · (x + 0.044715·x³)))`.
    GeluTanh,
    /// `max(x, 0)`.
    Relu,
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `m · sigmoid(slope · m)` for `m = min(x, limit)`. What it gates is clamped to `±limit`, and gets 1 added.
    #[allow(missing_docs)]
    ClampedSilu { slope: f32, limit: f32 },
}

impl Activation {
    /// What this activation multiplies when it gates `x`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn gated(self, x: f32) -> f32 {
        if let Self::ClampedSilu { limit, .. } = self { x.clamp(-limit, limit) + 1.0 } else { x }
    }
}

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// A non-linearity.
    Activation(Activation),
    /// `cap · tanh(x / cap)`.
    SoftCap(f32),
    /// `factor · x`.
    Scale(f32),
}

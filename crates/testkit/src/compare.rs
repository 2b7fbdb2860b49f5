//! Measures of how far a result is from its reference.

/// `‖actual − expected‖ / ‖expected‖`. It is infinite, never NaN, if a value is not finite, so any bound catches that.
#[track_caller]
pub fn relative_l2(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len(), "the result and the reference differ in length");
    let error: f64 = actual.iter().zip(expected).map(|(&a, &e)| (f64::from(a) - f64::from(e)).powi(2)).sum();
    let norm: f64 = expected.iter().map(|&e| f64::from(e).powi(2)).sum();
    match error {
        0.0 => 0.0,
        _ if !error.is_finite() => f32::INFINITY,
        _ => (error / norm).sqrt() as f32,
    }
}

/// How far a path through the engine may be from transformers in f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// The [`relative_l2`] error of the logits.
    pub logits: f32,
    /// Greedy tokens may part only where the reference's lead is under this.
    pub lead: f32,
}

impl Tolerance {
    /// The scalar oracle with an f32 cache, on any format.
    pub const ORACLE: Self = Self { logits: 1e-4, lead: 0.01 };
    /// Fast paths on float weights.
    pub const FLOAT: Self = Self { logits: 0.03, lead: 0.15 };
    /// Fast paths on block formats, against the decoded weights.
    pub const BLOCKS: Self = Self { logits: 0.08, lead: 0.5 };
}

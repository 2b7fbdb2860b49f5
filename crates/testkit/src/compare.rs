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

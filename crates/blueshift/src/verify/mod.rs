//! Proof that a device computes the right thing, and measures of how far two models are apart.

mod against;
mod kernels;
mod trial;

use std::fmt;

pub use against::Comparison;
pub use kernels::every_kernel;
pub use trial::{Pass, Trial};

use crate::{DeviceInfo, Stage};

/// How a device has fared against the scalar oracle. It displays as a report to paste into an issue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// What was checked.
    pub device: DeviceInfo,
    /// The model, in a few words. The self-check has none.
    pub model: Option<String>,
    /// The hashes that its files were found to match.
    pub hashes: usize,
    /// In the order in which they ran.
    pub checks: Vec<Check>,
}

/// One result of the device beside the oracle's, which got the same inputs. So an error is this op's own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Check {
    /// The tokens in the step.
    pub rows: usize,
    /// The op's layer.
    pub layer: Option<usize>,
    /// The first stage that the result reaches.
    pub stage: Option<Stage>,
    /// The op, named for its first weight.
    pub op: String,
    /// The device's kernels for it.
    pub kernel: String,
    /// The relative L2 error of the worst row. It is infinite if a value is not finite.
    pub error: f32,
    /// The most that rounding explains.
    pub bound: f32,
}

impl Check {
    /// Whether the error is within its bound.
    pub fn is_ok(&self) -> bool {
        self.error <= self.bound
    }
}

impl Verification {
    /// The first that is beyond its bound, if any is.
    pub fn first_failure(&self) -> Option<&Check> {
        self.checks.iter().find(|check| !check.is_ok())
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, op, kernel, error, bound, .. } = self;
        self.layer.iter().try_for_each(|layer| write!(f, "layer {layer}, "))?;
        self.stage.iter().try_for_each(|stage| write!(f, "stage {stage}, "))?;
        write!(f, "{op} by {kernel}, with {rows} rows: the error is {error:.1e}, and the bound {bound:.0e}")
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, model, hashes, checks } = self;
        let os = if cfg!(target_family = "wasm") { "web" } else { std::env::consts::OS };
        writeln!(f, "Blueshift  {} on {os}, {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)?;
        writeln!(f, "Device     {device}")?;
        device.driver.iter().try_for_each(|driver| writeln!(f, "Driver     {driver}"))?;
        writeln!(f, "Features   {}", device.features.join(", "))?;
        match model {
            Some(model) if *hashes > 0 => writeln!(f, "Model      {model}; {hashes} hashes match"),
            Some(model) => writeln!(f, "Model      {model}; its files have no hashes"),
            None => writeln!(f, "Model      none: seeded weights of every type"),
        }?;
        let failures = checks.iter().filter(|check| !check.is_ok()).count();
        let nearest = checks.iter().max_by(|a, b| (a.error / a.bound).total_cmp(&(b.error / b.bound)));
        match (self.first_failure(), nearest) {
            (Some(first), _) => {
                write!(f, "Result     FAILED: {failures} of {} checks\nFirst      {first}", checks.len())
            }
            (None, Some(nearest)) => write!(f, "Result     ok: {} checks\nNearest    {nearest}", checks.len()),
            (None, None) => write!(f, "Result     nothing to check"),
        }
    }
}

/// `‖actual − expected‖ / scale`, or infinity if a value is not finite.
fn distance(actual: &[f32], expected: &[f32], scale: f64) -> f32 {
    match length(actual.iter().zip(expected).map(|(a, b)| a - b)) {
        0.0 => 0.0,
        error if error.is_finite() => (error / scale) as f32,
        _ => f32::INFINITY,
    }
}

fn length(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|x| f64::from(x) * f64::from(x)).sum::<f64>().sqrt()
}

//! Seeded checkpoints and comparisons for Blueshift's tests.

mod compare;
mod random;
mod skip;

pub use compare::{Tolerance, relative_l2};
pub use random::{Rng, random_tensor};
pub use skip::{Missing, full, skip};

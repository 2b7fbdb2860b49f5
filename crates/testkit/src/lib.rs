//! Seeded checkpoints and comparisons for Blueshift's tests

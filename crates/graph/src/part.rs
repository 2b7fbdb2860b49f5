//! What the relay, an encoder and a watched step ask of a device.

use std::ops::Range;

use blueshift_formats::Pending;

use crate::{Backend, BackendError, Launch, Outcome, Segment, Step};

type Result<T> = std::result::Result<T, BackendError>;

/// A back end that can also run a step a few nodes at a time.
pub trait Part: Backend {
    /// Makes room for a step, and makes it the one that the other calls are about.
    fn begin(&mut self, step: &Step) -> Result<()>;

    /// Starts some nodes.
    fn run(&mut self, step: &Step, nodes: Range<usize>) -> Result<()>;

    /// The first `len` values of a node's result.
    fn read(&mut self, node: usize, len: usize) -> Pending<'_, Result<Vec<f32>>>;

    /// Supplies a node's result.
    fn write(&mut self, node: usize, values: &[f32]) -> Result<()>;

    /// Puts an expert in a seat of a node's bank. What has been started still sees the one before.
    fn fill<'a>(&'a mut self, node: usize, seat: usize, expert: &'a [Segment]) -> Pending<'a, Result<()>>;

    /// Draws from the logits, once the last node has been started.
    fn conclude<'a>(&'a mut self, step: &'a Step) -> Pending<'a, Result<Vec<Outcome>>>;

    /// Whether it times its own kernels.
    fn has_clock(&self) -> bool;

    /// The kernels that a [profiled](Step::is_profiled) step has started since the last call.
    fn launches(&mut self) -> Pending<'_, Result<Vec<Launch>>>;
}

/// Lets a thread attend to other things.
pub type Pause = fn() -> Pending<'static, ()>;

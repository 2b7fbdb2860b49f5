//! Reports on work that takes a while.

use std::sync::{Arc, Mutex, PoisonError};

/// Where reports go, from any thread.
pub(crate) type Report = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// Has threads take turns with a caller's function.
pub(crate) fn shared(report: impl FnMut(Progress<'_>) + Send + 'static) -> Report {
    let report = Mutex::new(report);
    Arc::new(move |progress| report.lock().unwrap_or_else(PoisonError::into_inner)(progress))
}

/// How far a phase has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done.
    pub phase: Phase,
    /// The amount that is done, in the phase's unit.
    pub done: u64,
    /// The whole amount, if it is known.
    pub total: Option<u64>,
    /// The file that has just advanced, in a download.
    pub file: Option<&'a str>,
}

impl Progress<'_> {
    pub(crate) fn new(phase: Phase, done: u64, total: u64) -> Self {
        Self { phase, done, total: Some(total), file: None }
    }
}

/// A kind of work that reports [`Progress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Fetching files, in bytes. One count runs over them all, and its total grows as more turn out to be needed.
    Download,
    /// Comparing the weights with their hashes, in bytes.
    Verify,
    /// Bringing the weights to the device, in bytes.
    Load,
    /// Reading the prompt, in tokens. Cached ones are done from the start.
    Prefill,
    /// Writing a converted model, in bytes.
    Convert,
}

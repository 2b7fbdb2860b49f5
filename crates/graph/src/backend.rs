//! What the engine asks of a device.

use blueshift_formats::Pending;

use crate::{Adapter, Step, Watch};

/// A graph compiled for one device, with its weights, pages, slots and cells.
pub trait Backend: MaybeSend {
    /// What a step may ask for.
    fn limits(&self) -> Limits;

    /// Starts a step that is within the limits. It may return before the work is done.
    /// If it fails, nothing has changed but what the step was to write.
    fn submit(&mut self, step: &Step) -> Result<Ticket, BackendError>;

    /// Waits for a step, and gives one outcome for each of its outputs. Tickets may be finished in any order.
    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Result<Vec<Outcome>, BackendError>>;

    /// Runs a step to its end, and shows what `watch` asks for. No other step is in flight.
    fn watch<'a>(
        &'a mut self,
        step: &'a Step,
        watch: &'a mut Watch<'_>,
    ) -> Pending<'a, Result<Vec<Outcome>, BackendError>>;

    /// Makes one page of a kind a copy of another, in its turn among the steps. Sequences that part within a page need it.
    fn copy_page(&mut self, kind: usize, from: u32, to: u32) -> Result<(), BackendError>;

    /// What the steps so far have left in a page or a slot, in the order that [`Place`] defines.
    fn read_state(&mut self, place: Place) -> Pending<'_, Result<Vec<f32>, BackendError>>;

    /// Fills a page or a slot, in its turn among the steps. It takes what any back end has read for this graph.
    fn write_state(&mut self, place: Place, values: &[f32]) -> Result<(), BackendError>;

    /// Gives back the memory that pages and slots have grown to, and with it their contents. No step is in flight.
    fn forget(&mut self) -> Result<(), BackendError>;

    /// Takes in an adapter under a number that is not in use. Steps may be in flight. If it fails, nothing has changed.
    fn load_adapter<'a>(&'a mut self, number: u32, adapter: &'a Adapter) -> Pending<'a, Result<(), BackendError>>;

    /// Frees an adapter that no later step names. Steps in flight still see it.
    fn unload_adapter(&mut self, number: u32);

    /// Brings distinct experts of a layer to the device, if they are not always there. With `pin`, they take the place of
    /// the layer's pinned ones, and must be fewer than its seats.
    fn keep_experts<'a>(
        &'a mut self,
        _layer: usize,
        _experts: &'a [usize],
        _pin: bool,
    ) -> Pending<'a, Result<(), BackendError>> {
        Box::pin(async { Ok(()) })
    }
}

/// `Send`, except on the web, where a device belongs to one thread.
#[cfg(not(target_family = "wasm"))]
pub use Send as MaybeSend;
/// `Send`, except on the web, where a device belongs to one thread.
#[cfg(target_family = "wasm")]
pub trait MaybeSend {}
#[cfg(target_family = "wasm")]
impl<T> MaybeSend for T {}

/// A submitted step, to be finished.
#[derive(Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Ticket(pub u64);

/// A piece of state. Its values have one order on all back ends, which snapshots store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// For each of the [`Graph::caches`](crate::Graph::caches) of that kind, keys and then values, each
    /// `[PAGE_TOKENS, kv_heads, head_dim]`. Tokens that were never written hold anything at all.
    #[allow(missing_docs)]
    Page { kind: usize, number: u32 },
    /// Each of the [`Graph::states`](crate::Graph::states) in turn: `[taps − 1, width]` with the oldest row first for a
    /// convolution, `[heads, key_dim, value_dim]` for a delta net, and `[width, state]` for a scan.
    Slot(u32),
}

/// The bounds of a back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Rows in a step: a multiple of [`PAGE_TOKENS`](crate::PAGE_TOKENS).
    pub rows: usize,
    /// Outputs in a step.
    pub outputs: usize,
    /// Pages of any one kind that the device can address. Its memory may run out sooner.
    pub pages: usize,
    /// How many steps a generation should keep in flight for the device never to wait.
    pub steps_in_flight: usize,
}

/// The answer to one [`Output`](crate::Output).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The sampled id. `None` if none was asked for, or if no logit was finite.
    pub token: Option<u32>,
    /// The logits, if they were asked for.
    pub logits: Option<Vec<f32>>,
    /// The head's input, if it was asked for.
    pub hidden: Option<Vec<f32>>,
}

/// Why a back end could not load a graph or run a step.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BackendError {
    /// Memory ran out. The text says for what.
    #[error("the device has too little memory for {0}")]
    OutOfMemory(String),
    /// The device is absent, lost or unable to run this model. The text is a whole message.
    #[error("{0}")]
    Device(String),
    /// The step's [`interrupt`](Step::interrupt) was set.
    #[error("the step was interrupted")]
    Interrupted,
    /// The weights could not be read.
    #[error("cannot read the weights: {0}")]
    Read(std::sync::Arc<std::io::Error>),
}

impl From<std::io::Error> for BackendError {
    fn from(error: std::io::Error) -> Self {
        Self::Read(error.into())
    }
}

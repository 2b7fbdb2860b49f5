//! Gets between an engine and its back end.

use blueshift_formats::Pending;
use blueshift_graph::{Adapter, Backend, BackendError, Limits, MaybeSend, Outcome, Place, Step, Ticket, Watch};

/// The outcomes of a step, in due course.
pub type Outcomes<'a> = Pending<'a, Result<Vec<Outcome>, BackendError>>;

/// Has a say in the calls that run steps. By default each is passed on.
#[allow(missing_docs, reason = "they are those of `Backend`")]
pub trait Meddler: MaybeSend + Sized + 'static {
    fn limits(&self, inner: &dyn Backend) -> Limits {
        inner.limits()
    }

    fn submit(&mut self, inner: &mut dyn Backend, step: &Step) -> Result<Ticket, BackendError> {
        inner.submit(step)
    }

    fn finish<'a>(&'a mut self, inner: &'a mut dyn Backend, ticket: Ticket) -> Outcomes<'a> {
        inner.finish(ticket)
    }

    fn watch<'a>(&'a mut self, inner: &'a mut dyn Backend, step: &'a Step, watch: &'a mut Watch<'_>) -> Outcomes<'a> {
        inner.watch(step, watch)
    }

    /// The back end, with this before it.
    fn around(self, inner: Box<dyn Backend>) -> Box<dyn Backend> {
        Box::new(Meddled(self, inner))
    }
}

struct Meddled<M>(M, Box<dyn Backend>);

impl<M: Meddler> Backend for Meddled<M> {
    fn limits(&self) -> Limits {
        self.0.limits(&*self.1)
    }

    fn submit(&mut self, step: &Step) -> Result<Ticket, BackendError> {
        self.0.submit(&mut *self.1, step)
    }

    fn finish(&mut self, ticket: Ticket) -> Outcomes<'_> {
        self.0.finish(&mut *self.1, ticket)
    }

    fn watch<'a>(&'a mut self, step: &'a Step, watch: &'a mut Watch<'_>) -> Outcomes<'a> {
        self.0.watch(&mut *self.1, step, watch)
    }

    fn copy_page(&mut self, kind: usize, from: u32, to: u32) -> Result<(), BackendError> {
        self.1.copy_page(kind, from, to)
    }

    fn read_state(&mut self, place: Place) -> Pending<'_, Result<Vec<f32>, BackendError>> {
        self.1.read_state(place)
    }

    fn write_state(&mut self, place: Place, values: &[f32]) -> Result<(), BackendError> {
        self.1.write_state(place, values)
    }

    fn forget(&mut self) -> Result<(), BackendError> {
        self.1.forget()
    }

    fn load_adapter<'a>(&'a mut self, number: u32, adapter: &'a Adapter) -> Pending<'a, Result<(), BackendError>> {
        self.1.load_adapter(number, adapter)
    }

    fn unload_adapter(&mut self, number: u32) {
        self.1.unload_adapter(number);
    }

    fn keep_experts<'a>(
        &'a mut self,
        layer: usize,
        experts: &'a [usize],
        pin: bool,
    ) -> Pending<'a, Result<(), BackendError>> {
        self.1.keep_experts(layer, experts, pin)
    }
}

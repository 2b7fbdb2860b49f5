//! One back end, shared by any number of runs.
//!
//! A [`Run`] locks the back end for one call at a time, so runs interleave step by step. The books have a lock of their
//! own that is never held while waiting, which lets a run be dropped anywhere.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use blueshift_graph::{self as graph, Backend, BackendError, Limits, Outcome, Output, Row, Step, Ticket, Token};

use crate::{
    Error, ErrorKind, Result,
    cache::{Cache, Sequence, Stock},
};

pub struct Engine {
    backend: async_lock::Mutex<Box<dyn Backend>>,
    books: Mutex<Books>,
}

struct Books {
    cache: Cache,
    /// Tickets of runs that ended while another had the back end.
    abandoned: Vec<Ticket>,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, stock: Stock) -> Self {
        Self { backend: backend.into(), books: Books { cache: Cache::new(stock), abandoned: Vec::new() }.into() }
    }

    /// Frees every kept sequence.
    pub fn clear(&self) {
        let mut books = self.books();
        while books.cache.evict() {}
    }

    /// See [`Backend::keep_experts`].
    pub async fn keep_experts(&self, layer: usize, experts: &[usize], pin: bool) -> Result<()> {
        self.backend.lock().await.keep_experts(layer, experts, pin).await.map_err(Error::backend)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn discard_abandoned(&self, backend: &mut dyn Backend) {
        let abandoned = mem::take(&mut self.books().abandoned);
        abandoned.into_iter().for_each(|ticket| backend.discard(ticket));
    }
}

/// A sequence at work. Dropping it rolls back the steps in flight.
pub struct Run {
    engine: Arc<Engine>,
    sequence: Sequence,
    /// The steps in flight, oldest first.
    tickets: VecDeque<Ticket>,
    /// Whether the sequence outlives the run.
    keep: bool,
}

impl Run {
    /// Starts from an empty state, and leaves nothing behind.
    pub fn cold(engine: Arc<Engine>) -> Self {
        Self { engine, sequence: Sequence::default(), tickets: VecDeque::new(), keep: false }
    }

    /// Starts from what is cached of `prompt`, and leaves its state for later runs.
    pub fn resuming(engine: Arc<Engine>, prompt: &[u32]) -> Self {
        let sequence = engine.books().cache.resume(prompt);
        Self { engine, sequence, tickets: VecDeque::new(), keep: true }
    }

    /// Keeps later runs from building on a state that has gone wrong.
    pub fn distrust(&mut self) {
        self.keep = false;
    }

    /// Whether all that is cached is void once the sequence has `length` tokens.
    pub fn is_void_at(&self, length: usize) -> bool {
        self.engine.books().cache.stock.layout.stretches.void_at(length)
    }

    /// Goes back to an empty state. No step may be in flight.
    pub fn restart(&mut self) {
        self.engine.books().cache.free(mem::take(&mut self.sequence));
    }

    pub async fn limits(&self) -> Limits {
        self.engine.backend.lock().await.limits()
    }

    /// The number of tokens in finished steps.
    pub fn committed(&self) -> usize {
        self.sequence.committed()
    }

    /// The number of tokens in submitted steps.
    pub fn planned(&self) -> usize {
        self.sequence.planned()
    }

    pub fn in_flight(&self) -> usize {
        self.tickets.len()
    }

    /// Starts a step over the next tokens, and gives the cell that `outputs` was offered.
    ///
    /// With no room, the oldest kept sequences make way. Running ahead is not worth that: if steps are in flight, the
    /// answer is `None`, and the caller tries again after finishing one.
    pub async fn submit(
        &mut self,
        tokens: &[Token],
        prompt_len: usize,
        outputs: impl Fn(u32) -> Vec<Output>,
    ) -> Result<Option<u32>> {
        let mut backend = self.engine.backend.lock().await;
        self.engine.discard_abandoned(&mut **backend);
        let start = self.planned() as u32;
        let length = prompt_len.max(self.planned() + tokens.len());
        loop {
            let reservation = self.sequence.reserve(&mut self.engine.books().cache.stock, tokens.len());
            let submitted = reservation.map(|reservation| {
                let rows = (start..).zip(tokens).map(|(index, &token)| Row { token, index, position: index }).collect();
                let sequence = graph::Sequence {
                    rows: 0..tokens.len(),
                    length,
                    pages: reservation.pages,
                    slots: reservation.slots,
                    adapter: None,
                };
                let step =
                    Step { rows, sequences: vec![sequence], outputs: outputs(reservation.cell), ..Step::default() };
                (backend.submit(&step), reservation.cell)
            });
            let shortage = match submitted {
                Some((Ok(ticket), cell)) => {
                    self.tickets.push_back(ticket);
                    return Ok(Some(cell));
                }
                Some((Err(error), _)) => {
                    self.sequence.retract(&mut self.engine.books().cache.stock);
                    let BackendError::OutOfMemory(what) = error else { return Err(Error::backend(error)) };
                    format!("the device has too little memory for {what}")
                }
                None => "the memory for caches is used up".into(),
            };
            if !self.tickets.is_empty() {
                return Ok(None);
            }
            if !self.engine.books().cache.evict() {
                let len = start as usize + tokens.len();
                let remedy = "shorten the text, run fewer replies at once, or allow more memory";
                return Err(Error::new(ErrorKind::TooLarge, format!("{shortage}, at {len} tokens; {remedy}")));
            }
        }
    }

    /// Waits for the oldest step in flight and commits it. `tokens` has the sequence's tokens at least that far.
    pub async fn finish(&mut self, tokens: &[u32], prompt_len: usize) -> Result<Vec<Outcome>> {
        let mut backend = self.engine.backend.lock().await;
        let ticket = self.tickets.pop_front().expect("a step is in flight");
        let outcomes = backend.finish(ticket).await.map_err(Error::backend)?;
        self.sequence.commit(&mut self.engine.books().cache.stock, tokens, prompt_len);
        Ok(outcomes)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let sequence = mem::take(&mut self.sequence);
        let mut books = self.engine.books();
        if self.keep {
            books.cache.keep(sequence)
        } else {
            books.cache.free(sequence)
        }
        books.abandoned.extend(self.tickets.drain(..));
        drop(books);
        if let Some(mut backend) = self.engine.backend.try_lock() {
            self.engine.discard_abandoned(&mut **backend);
        }
    }
}

/// Where the chunk that begins at `start` ends. Edges depend on nothing but the back end's size of step, so that runs
/// of one prompt cut it alike.
pub fn chunk_end(start: usize, rows: usize, len: usize) -> usize {
    (start + 1).next_multiple_of(rows).min(len)
}

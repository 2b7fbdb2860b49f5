//! Has draft models make the guesses that requests wait for. To its engine each draft is an ordinary request, so the
//! drafts of one step are batched too.

use std::{
    collections::BTreeMap,
    iter,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Engine, Pin, Task};
use crate::{
    sampling::Sampler,
    schedule::{Goal, JobId, Request, Reuse, Writing},
};

/// One request's draft model.
pub struct Drafter {
    /// What the draft model has read.
    pin: Pin,
    /// The request's own, so that both models draw with the same noise.
    sampler: Sampler,
    reply_start: usize,
    /// The draft model's, and the ids that both models have.
    context: usize,
    vocab: usize,
    /// The draft that is being made, and the length that it follows.
    draft: Option<(Task, usize)>,
}

impl Drafter {
    pub fn new(engine: &Arc<Engine>, sampler: Sampler, reply_start: usize, context: usize, vocab: usize) -> Self {
        Self { pin: engine.pin(), sampler, reply_start, context, vocab, draft: None }
    }

    /// A request for `count` tokens after `tokens`, if the draft model can read those.
    fn request(&self, tokens: &[u32], count: usize) -> Option<Request> {
        let writing = Writing {
            sampler: self.sampler.clone(),
            reply_start: self.reply_start,
            full_len: self.context.min(tokens.len() + count),
            ends: Box::new(|_| false),
            speculation: None,
            guidance: None,
        };
        let is_legible = tokens.len() < self.context && tokens.iter().all(|&id| (id as usize) < self.vocab);
        is_legible.then(|| Request::new(tokens.to_vec(), Reuse::Extend(self.pin.id), Goal::Write(writing.into())))
    }
}

/// This lock is taken before any engine's books, and is not held during a step.
#[derive(Default)]
pub struct Drafters(Mutex<BTreeMap<JobId, Drafter>>);

impl Drafters {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, Drafter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine {
    /// Makes the drafts that are due, until the `caller` is cancelled. Of a prompt that a draft model has yet to read,
    /// this reads one chunk.
    pub(super) async fn draft(&self, caller: JobId) {
        for (engine, id) in self.ask() {
            while !self.books().scheduler.is_cancelled(caller) {
                engine.work(id, |scheduler| scheduler.is_at_rest(id)).await;
                let scheduler = &engine.books().scheduler;
                if scheduler.is_at_rest(id) || scheduler.is_behind(id) {
                    break;
                }
            }
        }
        self.answer();
    }

    /// Starts the drafts that are wanted, and gives all that are being made.
    fn ask(&self) -> Vec<(Arc<Engine>, JobId)> {
        let mut drafters = self.drafters.lock();
        for (&id, drafter) in drafters.iter_mut().filter(|(_, drafter)| drafter.draft.is_none()) {
            let mut books = self.books();
            let Some((tokens, count)) = books.scheduler.question(id) else { continue };
            let (len, request) = (tokens.len(), drafter.request(tokens, count));
            let Some(request) = request else {
                books.scheduler.answer(id, len, Vec::new());
                continue;
            };
            drop(books);
            drafter.draft = Some((drafter.pin.engine.submit(request, None), len));
        }
        let drafts = drafters.values().filter_map(|drafter| drafter.draft.as_ref());
        drafts.map(|(task, _)| (task.engine.clone(), task.id)).collect()
    }

    /// Hands in the drafts that are done, and as much as there is of those that failed or would have to wait.
    fn answer(&self) {
        let mut done = Vec::new();
        for (&id, Drafter { draft, vocab, .. }) in self.drafters.lock().iter_mut() {
            let Some((task, len)) = draft.take_if(|(task, _)| task.engine.books().scheduler.is_at_rest(task.id)) else {
                continue;
            };
            let drawn = iter::from_fn(|| task.engine.books().scheduler.news(task.id).drawn);
            let guesses = drawn.map(|drawn| drawn.id.min(*vocab as u32 - 1)).collect();
            self.books().scheduler.answer(id, len, guesses);
            done.push(task);
        }
        // Dropping a task takes its engine's drafters.
        drop(done);
    }
}

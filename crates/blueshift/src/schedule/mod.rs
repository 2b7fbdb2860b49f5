//! Decides what each step computes, and what becomes of its outcomes. It holds no tensors, and never waits.
//!
//! Requests join and leave between steps. Older ones go first, for rows and for memory.

mod activity;
mod guard;
mod guidance;
mod job;
mod pictures;
mod plan;
mod request;
mod room;
mod speculation;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use activity::Activity;
use blueshift_graph::{BackendError, Limits, Outcome, PAGE_TOKENS};
pub use guard::{Fault, Interest};
pub use guidance::{Errand, Guidance};
use job::{FEW_ROWS, Job};
pub use request::{Drawn, Ending, Goal, News, Request, Reuse, Tally, Text, Want, Writing};
pub use speculation::{MOST_GUESSES, Pace, Speculation};

use crate::{
    Error, Result,
    cache::{Cache, History, Pool},
};

pub type JobId = u64;

/// What a model is loaded with, and a preset may change.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The most steps in flight.
    pub steps_ahead: usize,
    pub most_guesses: usize,
    /// Whether the finiteness guard is on.
    pub is_guarded: bool,
    /// Whether keys and values are stored as f32.
    pub is_cache_wide: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { steps_ahead: usize::MAX, most_guesses: MOST_GUESSES, is_guarded: true, is_cache_wide: false }
    }
}

pub struct Scheduler {
    pub cache: Cache,
    policy: Policy,
    /// The job whose caller runs the steps, and hears of nothing during one.
    pub driver: Option<JobId>,
    /// The requests at work, oldest first.
    jobs: BTreeMap<JobId, Job>,
    /// Those that have ended, until their callers have heard all.
    ended: BTreeMap<JobId, Job>,
    /// The steps that were planned and are not concluded, oldest first.
    flights: VecDeque<Flight>,
    cells: Pool,
    /// The back end's, when a step was last planned.
    limits: Option<Limits>,
    /// What the device last had no memory for.
    refusal: Option<String>,
    /// The device has failed.
    is_lost: bool,
    submitted: JobId,
}

struct Flight {
    parts: Vec<Part>,
    cells: Vec<u32>,
    interrupt: Arc<AtomicBool>,
}

/// One job in a step.
struct Part {
    job: JobId,
    epoch: u32,
    rows: usize,
    outputs: usize,
    /// What the guard has found in its rows.
    fault: Option<Fault>,
}

impl Scheduler {
    pub fn new(cache: Cache, policy: Policy) -> Self {
        Self {
            cache,
            policy,
            driver: None,
            jobs: BTreeMap::new(),
            ended: BTreeMap::new(),
            flights: VecDeque::new(),
            cells: Pool::default(),
            limits: None,
            refusal: None,
            is_lost: false,
            submitted: 0,
        }
    }

    /// Takes a request, which starts from the most that is computed of it.
    pub fn submit(&mut self, request: Request) -> JobId {
        let mut job = Job::new(request, &self.cache.stock.layout);
        if !job.is_cold {
            let found = self.cache.resume(&job.query(), reusable(&self.jobs), 0);
            job.adopt(&mut self.cache.stock, found.history);
            // Where two prompts have parted, a third is likely to.
            let is_far = found.common >= job.history.len() + PAGE_TOKENS;
            job.marks.extend(is_far.then_some(found.common.min(job.query().most)));
            self.follow(&mut job);
        }
        if let Reuse::Extend(pin) = job.reuse {
            // Or its last page would be shared, and copied for each token.
            self.cache.pin(pin, History::new(&self.cache.stock.layout, job.history.origin));
        }
        self.submitted += 1;
        self.jobs.insert(self.submitted, job);
        self.submitted
    }

    /// Has a new job wait for the one that is about to compute the most of its tokens.
    fn follow(&mut self, job: &mut Job) {
        let (query, stretches) = (job.query(), self.cache.stock.layout.stretches);
        let alike = self.jobs.iter_mut().filter(|(_, other)| {
            let rotates_alike = stretches.key(other.prompt_len) == stretches.key(query.prompt_len);
            other.reuse != Reuse::Never && other.history.origin == query.origin && rotates_alike
        });
        let shared = alike.filter_map(|(&id, other)| {
            let len = query.shared(&other.tokens[..other.prompt_len], &other.pictures.stamps).min(query.most);
            let is_worth = len >= job.history.len() + PAGE_TOKENS && len > other.history.len();
            is_worth.then_some((id, len, other))
        });
        if let Some((id, len, leader)) = shared.rev().max_by_key(|(_, len, _)| *len).filter(|_| self.cache.is_shared())
        {
            leader.marks.push(len);
            job.leader = Some((id, len));
        }
    }

    pub fn has_news(&self, id: JobId) -> bool {
        self.jobs.get(&id).is_none_or(Job::has_news)
    }

    /// Whether a job has ended, or waits for a seat or for memory.
    pub fn is_at_rest(&self, id: JobId) -> bool {
        self.jobs.get(&id).is_none_or(|job| job.is_stalled)
    }

    /// Whether a job has chunks to read.
    pub fn is_behind(&self, id: JobId) -> bool {
        self.jobs.get(&id).is_some_and(|job| job.unread() > FEW_ROWS)
    }

    pub fn is_cancelled(&self, id: JobId) -> bool {
        self.jobs.get(&id).is_none_or(|job| job.is_cancelled)
    }

    /// Whether steps are in flight, and no job is left that would finish them.
    pub fn is_abandoned(&self) -> bool {
        self.jobs.is_empty() && !self.flights.is_empty()
    }

    pub fn tally(&self, id: JobId) -> Tally {
        self.jobs.get(&id).or(self.ended.get(&id)).expect("a job stays until it is removed").tally
    }

    pub fn news(&mut self, id: JobId) -> News {
        self.jobs.get_mut(&id).or(self.ended.get_mut(&id)).expect("a job stays until it is removed").news()
    }

    /// Ends a job: with its next token if that is near, and else at once. What it has computed is kept.
    pub fn cancel(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.is_cancelled = true;
        job.interrupt.store(true, Ordering::Relaxed);
        let is_near = job.history.len() >= job.prompt_len && job.is_flowing();
        self.interrupt(|part| is_near || part.job == id || self.driver == Some(id));
        if !is_near {
            self.end(id, Ok(Ending::Cancelled));
        }
    }

    /// Gives up the steps with some chunks, which on a CPU can take many seconds. Others in them are planned again.
    fn interrupt(&self, among: impl Fn(&Part) -> bool) {
        for flight in self.flights.iter().filter(|f| f.parts.iter().any(|part| part.rows > FEW_ROWS && among(part))) {
            flight.interrupt.store(true, Ordering::Relaxed);
        }
    }

    /// Forgets a job, and cancels it if it is at work.
    pub fn remove(&mut self, id: JobId) {
        self.interrupt(|part| part.job == id);
        self.end(id, Ok(Ending::Cancelled));
        self.ended.remove(&id);
    }

    fn end(&mut self, id: JobId, ending: Result<Ending>) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        let history = mem::take(&mut job.history);
        match job.reuse {
            Reuse::Cache | Reuse::After(_) if ending.is_ok() => self.cache.keep(history),
            Reuse::Extend(pin) if ending.is_ok() => self.cache.pin(pin, history),
            _ => history.free(&mut self.cache.stock),
        }
        job.ending = Some(ending);
        self.ended.insert(id, job);
        self.jobs.values_mut().for_each(|job| job.is_paused = false);
        if self.jobs.is_empty() {
            (self.cache.stock.ceiling_bytes, self.refusal) = (u64::MAX, None);
        }
    }

    /// The tokens of a job that waits for a draft model, and how many guesses it wants.
    pub fn question(&mut self, id: JobId) -> Option<(&[u32], usize)> {
        let (pace, job, layout) = (self.pace(self.limits?), self.jobs.get_mut(&id)?, &self.cache.stock.layout);
        let waits = job.history.in_flight() == 0 && job.guesses(layout, pace).is_none();
        let count = job.wanted_guesses(layout, pace);
        waits.then_some((&job.tokens, count))
    }

    fn pace(&self, limits: Limits) -> Pace {
        let share = limits.outputs.min(limits.rows) / self.jobs.len().max(1);
        let most_guesses = self.policy.most_guesses.min(share.saturating_sub(1));
        Pace { runs_ahead: limits.steps_in_flight.min(self.policy.steps_ahead) > 1, most_guesses }
    }

    /// The guesses that follow `len` tokens of a job. With none, it goes on unaided for a while.
    pub fn answer(&mut self, id: JobId, len: usize, guesses: Vec<u32>) {
        if let Some(Job { goal: Goal::Write(writing), .. }) = self.jobs.get_mut(&id)
            && let Some(speculation) = &mut writing.speculation
        {
            speculation.offer(len, guesses);
        }
    }

    /// The number of steps that were planned and are not concluded.
    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// The back end has refused the newest step.
    pub fn refused(&mut self, error: BackendError) {
        let flight = self.flights.pop_back().expect("a step was planned");
        self.fail(flight, error);
    }

    /// Takes in the oldest step's outcomes.
    pub fn conclude(&mut self, outcomes: Result<Vec<Outcome>, BackendError>, now: Duration) {
        let flight = self.flights.pop_front().expect("a step is in flight");
        let mut outcomes = match outcomes {
            Ok(outcomes) => outcomes.into_iter(),
            Err(error) => return self.fail(flight, error),
        };
        self.cells.give(flight.cells);
        for part in flight.parts {
            let mut own = outcomes.by_ref().take(part.outputs).collect();
            if self.jobs.get(&part.job).is_none_or(|job| job.epoch != part.epoch) || !self.vet(&part, &mut own) {
                continue;
            }
            let job = self.jobs.get_mut(&part.job).expect("it is at work");
            if let Some(ending) = job.commit(&mut self.cache.stock, own, now).transpose() {
                self.end(part.job, ending);
            }
        }
    }

    fn fail(&mut self, flight: Flight, error: BackendError) {
        self.cells.give(flight.cells);
        let mut failed = Vec::new();
        for part in flight.parts {
            if let Some(job) = self.jobs.get_mut(&part.job).filter(|job| job.epoch == part.epoch) {
                job.retract(&mut self.cache.stock);
                failed.push(part.job);
            }
        }
        if !self.can_retry(&error) {
            failed.into_iter().for_each(|id| self.end(id, Err(Error::backend(error.clone()))));
        }
    }

    /// If the cache could not grow, it keeps within what it has.
    fn can_retry(&mut self, error: &BackendError) -> bool {
        self.is_lost |= matches!(error, BackendError::Device(_));
        match error {
            BackendError::OutOfMemory(what) if self.cache.stock.refute() => self.refusal.insert(what.clone()),
            _ => return matches!(error, BackendError::Interrupted),
        };
        true
    }
}

fn reusable(jobs: &BTreeMap<JobId, Job>) -> impl Iterator<Item = &History> {
    jobs.values().filter(|job| job.reuse != Reuse::Never).map(|job| &job.history)
}

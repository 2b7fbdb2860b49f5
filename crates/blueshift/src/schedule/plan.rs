//! Fills a step: a row for each running reply, and chunks of prompts in what is left.

use std::time::Duration;

use blueshift_graph::{Backend, Limits, PAGE_TOKENS, Step};

use super::{Ending, Flight, JobId, Part, Scheduler, job::Job, reusable};
use crate::{Error, cache::CHUNKS_IN_FLIGHT};

/// The rows of prompts in a step that also serves running replies, which wait for all of it.
const SHARED_ROWS: usize = 2 * PAGE_TOKENS;

/// A prompt is not begun or cut for fewer, unless steps are smaller.
const LEAST_ROWS: usize = PAGE_TOKENS / 2;

/// What a step has to spare, beyond a row for each running reply and an output for each job.
struct Spare {
    rows: usize,
    outputs: usize,
    prompt_rows: usize,
    /// For one prompt. A long one leaves half, so that a short one behind it need not wait for its end.
    chunk_rows: usize,
}

impl Scheduler {
    /// The next step, if one is due. It must then be submitted, and later concluded or said to be refused.
    /// `backend` is only asked to copy and forget pages.
    pub fn plan(&mut self, backend: &mut dyn Backend, now: Duration) -> Option<Step> {
        let limits = backend.limits();
        self.limits = Some(limits);
        let is_watched = self.jobs.values().any(|job| job.interest().is_any());
        let ahead = if is_watched { 1 } else { limits.steps_in_flight.min(self.policy.steps_ahead) };
        if self.flights.len() >= ahead.max(1) {
            return None;
        }
        let (due, pace) = (self.due(&limits), self.pace(limits));
        let mut spare = Spare::new(&limits, &due);
        let (mut step, mut parts) = (Step::default(), Vec::new());
        for (id, flows) in due {
            if !flows {
                self.catch_up(id);
            }
            let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.is_paused) else { continue };
            let rows = if flows { 1 + spare.rows } else { spare.rows.min(spare.prompt_rows).min(spare.chunk_rows) };
            if !flows && rows < job.unread().min(LEAST_ROWS).min(limits.rows.div_ceil(2)) {
                continue;
            }
            let Some(share) = job.share(&mut self.cache.stock, pace, rows, 1 + spare.outputs) else {
                continue;
            };

            let is_alone = parts.is_empty() && self.flights.is_empty();
            if !self.make_room(id, share.len(), is_alone, backend) {
                // Later prompts would only take what this job is waiting for.
                spare.prompt_rows = 0;
                continue;
            }
            let job = self.jobs.get_mut(&id).expect("a job with room is at work");
            if let Err(error) = job.history.unshare(&mut self.cache.stock, backend) {
                if !self.can_retry(&error) {
                    self.end(id, Err(Error::backend(error)));
                }
                continue;
            }
            let (rows, earlier_outputs) = (share.len(), step.outputs.len());
            job.tally.began.get_or_insert(now);
            job.join(&mut step, share, &mut self.cache.stock, &mut self.cells);
            let outputs = step.outputs.len() - earlier_outputs;
            spare.spend(flows, rows, outputs);
            parts.push(Part { job: id, epoch: job.epoch, rows, outputs, fault: None });
        }
        self.jobs.values_mut().for_each(|job| job.is_stalled = job.history.in_flight() == 0);
        while let Some((&id, _)) = self.jobs.iter().find(|(_, job)| job.is_cancelled && job.is_stalled) {
            self.end(id, Ok(Ending::Cancelled));
        }
        if parts.is_empty() {
            return None;
        }
        let cells = step.outputs.iter().filter_map(|output| Some(output.sample.as_ref()?.cell)).collect();
        self.flights.push_back(Flight { parts, cells, interrupt: step.interrupt.clone() });
        Some(step)
    }

    /// The jobs that have rows to submit, oldest first, and whether each is a running reply.
    fn due(&mut self, limits: &Limits) -> Vec<(JobId, bool)> {
        if let Some(oldest) = self.jobs.values_mut().next() {
            oldest.is_paused = false;
        }
        let awaits_leader = |job: &Job| {
            let leader = job.leader.and_then(|(id, len)| Some((self.jobs.get(&id)?, len)));
            leader.is_some_and(|(leader, len)| leader.history.len() < len)
        };
        // Prompts wait while memory is short, and for the last token of a cancelled reply.
        let mut holds_back = self.jobs.values().any(|job| job.is_cancelled);
        let seated = self.jobs.iter().take(limits.outputs.min(limits.rows));
        let due = seated.filter(|(_, job)| {
            holds_back |= job.is_paused;
            let may_read = || !holds_back && job.history.in_flight() < CHUNKS_IN_FLIGHT && !awaits_leader(job);
            !job.is_paused && job.unread() > 0 && (job.is_flowing() || may_read())
        });
        due.map(|(&id, job)| (id, job.is_flowing())).collect()
    }

    /// Lets a job skip what others have computed since it came.
    fn catch_up(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        if job.is_cold || job.history.in_flight() > 0 || job.unread() < PAGE_TOKENS {
            return;
        }
        let found = self.cache.resume(&job.query(), reusable(&self.jobs), job.history.len() + PAGE_TOKENS).history;
        let job = self.jobs.get_mut(&id).expect("it is at work");
        job.leader = None;
        if !found.is_empty() {
            job.adopt(&mut self.cache.stock, found);
        }
    }
}

impl Spare {
    fn new(limits: &Limits, due: &[(JobId, bool)]) -> Self {
        let replies = due.iter().filter(|(_, flows)| *flows).count();
        let prompt_rows = if replies > 0 { SHARED_ROWS.min(limits.rows) } else { limits.rows };
        Self {
            rows: limits.rows - replies,
            outputs: limits.outputs - due.len(),
            prompt_rows,
            chunk_rows: if due.len() - replies > 1 { prompt_rows.div_ceil(2) } else { prompt_rows },
        }
    }

    fn spend(&mut self, flows: bool, rows: usize, outputs: usize) {
        self.rows -= rows - usize::from(flows);
        self.outputs -= outputs.saturating_sub(1);
        self.prompt_rows -= if flows { 0 } else { rows };
    }
}

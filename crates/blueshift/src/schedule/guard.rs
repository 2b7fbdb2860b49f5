//! The finiteness guard. A sound step costs it nothing, since NaN anywhere reaches the logits.
//!
//! A request whose logits are spoiled goes back to the last state that gave sound ones. It is then watched, to find the
//! op at fault, and that step is done again with wide kernels. If those fail too, so does the request.
//!
//! A draw also finds nothing if the request has banned every token. So the cache is dropped only once a cold run has
//! shown that the numbers were at fault.

use std::{mem, sync::Arc};

use blueshift_graph::Outcome;

use super::{Goal, Part, Scheduler, Want, job::Job};
use crate::{Error, ErrorKind, watch::Watcher};

#[derive(Default)]
pub struct Guard {
    /// The job is watched until it has read so many tokens.
    watched_until: usize,
    /// It is reading its prompt anew, and the state that it had may have come from the cache or gone there.
    suspects_cache: bool,
    /// Once this is set, it stays so.
    pub is_wide: bool,
    pub warnings: Vec<String>,
}

/// What a job wants to see of a step.
pub struct Interest {
    pub watcher: Option<Arc<Watcher>>,
    /// Whether it is looking for a fault.
    pub is_guarded: bool,
    pub fault: Option<Fault>,
}

/// The first value of a step that is not finite.
pub struct Fault {
    pub op: Arc<str>,
    pub layer: Option<usize>,
    pub position: usize,
}

impl Interest {
    pub fn is_any(&self) -> bool {
        self.is_guarded || self.watcher.is_some()
    }
}

impl Job {
    pub fn interest(&self) -> Interest {
        let watcher = self.watcher.clone().filter(|watcher| watcher.is_due(self.tokens.len()).0);
        Interest { watcher, is_guarded: self.guard.watched_until > 0, fault: None }
    }

    /// Whether an outcome has nothing to use.
    fn is_spoiled(&self, outcome: &Outcome) -> bool {
        match self.goal {
            Goal::Write(_) => outcome.token.is_none(),
            Goal::Read { want: Want::Hidden, .. } => !outcome.hidden.iter().flatten().all(|value| value.is_finite()),
            Goal::Read { .. } => !outcome.logits.iter().flatten().any(|logit| logit.is_finite()),
        }
    }

    fn describe(&self, Fault { op, layer, position }: &Fault) -> String {
        let layer = layer.map(|layer| format!("layer {layer}")).unwrap_or("the model".into());
        let reply_start = if let Goal::Write(writing) = &self.goal { writing.reply_start } else { usize::MAX };
        let step = match position.checked_sub(reply_start) {
            Some(beyond) => format!("step {} of decode", beyond + 1),
            None => format!("step 0, token {position} of the prompt"),
        };
        format!("{layer} gave NaN or infinite values in {step} ({op})")
    }
}

impl Scheduler {
    /// Those of the newest step, one for each sequence.
    pub fn interests(&self) -> Vec<Interest> {
        let parts = self.flights.back().into_iter().flat_map(|flight| &flight.parts);
        let none = || Interest { watcher: None, is_guarded: false, fault: None };
        parts.map(|part| self.jobs.get(&part.job).map_or_else(none, Job::interest)).collect()
    }

    /// Takes back the interests of a step that has been watched.
    pub fn report(&mut self, interests: Vec<Interest>) {
        let parts = self.flights.back_mut().into_iter().flat_map(|flight| &mut flight.parts);
        parts.zip(interests).for_each(|(part, own)| part.fault = own.fault.filter(|_| own.is_guarded));
    }

    /// Says whether a job's share of a step stands. If not, the job has been taken back or has ended.
    pub(super) fn vet(&mut self, part: &Part, outcomes: &mut Vec<Outcome>) -> bool {
        let (job, cache) = (self.jobs.get_mut(&part.job).expect("it is at work"), &mut self.cache);
        let end = job.history.len() + part.rows;
        if job.guard.watched_until > 0 {
            if let Some(fault) = part.fault.as_ref().filter(|_| outcomes.iter().all(|outcome| outcome.token.is_none()))
            {
                return self.mend(part, fault);
            }
            if end >= job.guard.watched_until {
                job.guard.watched_until = 0;
                let is_sound = !outcomes.iter().any(|outcome| job.is_spoiled(outcome));
                if mem::take(&mut job.guard.suspects_cache) && is_sound {
                    cache.forget(|_| true);
                }
                if is_sound && !job.guard.is_wide {
                    job.guard.warnings.push(format!(
                        "token {} gave NaN, infinite values or an unknown id, and did not when it was read again",
                        end - 1
                    ));
                }
            }
            return true;
        }
        let Some(sound) = outcomes.iter().position(|outcome| self.policy.is_guarded && job.is_spoiled(outcome)) else {
            return true;
        };
        if let Goal::Write(writing) = &mut job.goal {
            if sound > 0 {
                // The row of a guess will come again by itself, if the guess was right.
                outcomes.truncate(sound);
                return true;
            }
            writing.speculation = None;
        }
        job.retract(&mut cache.stock);
        job.guard.watched_until = end;
        if job.history.len() < job.prompt_len {
            // No logits have vouched for this state, or for what it was taken from.
            job.history.truncate(&mut cache.stock, 0);
            (job.is_cold, job.leader, job.tally.cached) = (true, None, 0);
            job.guard.suspects_cache = true;
        }
        false
    }

    fn mend(&mut self, part: &Part, fault: &Fault) -> bool {
        let job = self.jobs.get_mut(&part.job).expect("it is at work");
        let problem = job.describe(fault);
        job.retract(&mut self.cache.stock);
        if mem::take(&mut job.guard.suspects_cache) {
            self.cache.forget(|_| true);
        }
        if job.guard.is_wide {
            let remedy = match self.policy.is_cache_wide {
                true => "check the model's weights",
                false => {
                    "if its keys or values exceed f16, use an f32 cache (--kv-type f32), and else check its weights"
                }
            };
            self.end(
                part.job,
                Err(Error::new(ErrorKind::Numerics, format!("{problem}, with f32 kernels too; {remedy}"))),
            );
        } else {
            job.guard.is_wide = true;
            job.guard.warnings.push(format!("{problem}; doing that again with f32 kernels"));
        }
        false
    }
}

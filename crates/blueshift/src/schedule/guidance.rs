//! Guides, which say after each token which may come next.
//!
//! A mask can take milliseconds, so guides are lent out between a step's end and its conclusion, while the books are
//! open to others. A masked reply has one step in flight. Under a dormant guide it runs ahead and guesses as any other,
//! and what was drawn after the token that wakes the guide is dropped.

use blueshift_graph::Outcome;
use blueshift_text::{self as text, Guide, Mask};

use super::{Goal, JobId, Scheduler};
use crate::{Error, Result};

/// A reply's guide, and what it said last.
pub struct Guidance {
    /// `None` while it is lent.
    guide: Option<Box<dyn Guide>>,
    pub(super) mask: Option<Mask>,
    /// On the step that is about to be concluded.
    pub(super) verdict: Option<Verdict>,
}

pub(super) struct Verdict {
    /// How many of the step's tokens stand.
    pub tokens: usize,
    /// Whether the last of them completes the reply.
    pub is_done: Result<bool>,
}

/// A guide away from the books, with the tokens that it is to hear of.
pub struct Errand {
    job: JobId,
    drawn: Vec<u32>,
    guidance: Guidance,
}

impl Guidance {
    pub fn new(mut guide: Box<dyn Guide>) -> Result<Self> {
        Ok(Self { mask: guide.mask().map_err(Error::text)?, guide: Some(guide), verdict: None })
    }

    /// Says whether the reply is complete.
    fn push(&mut self, id: u32) -> text::Result<bool> {
        let guide = self.guide.as_mut().expect("it came back from its last errand");
        guide.push(id)?;
        self.mask = if guide.is_done() { None } else { guide.mask()? };
        Ok(guide.is_done())
    }
}

impl Errand {
    pub fn run(&mut self) {
        for (tokens, &id) in (1..).zip(&self.drawn) {
            let is_done = self.guidance.push(id).map_err(Error::text);
            let is_dormant = matches!(is_done, Ok(false)) && self.guidance.mask.is_none();
            self.guidance.verdict = Some(Verdict { tokens, is_done });
            if !is_dormant {
                break;
            }
        }
    }
}

impl Scheduler {
    /// Lends the guides that the oldest step has drawn tokens for. They must be run and given back before anything is
    /// planned or concluded.
    pub fn lend_guides(&mut self, mut outcomes: &[Outcome]) -> Vec<Errand> {
        let parts = &self.flights.front().expect("a step is in flight").parts;
        let errands = parts.iter().filter_map(|part| {
            let own = outcomes.split_off(..part.outputs)?;
            let job = self.jobs.get_mut(&part.job).filter(|job| job.epoch == part.epoch)?;
            job.guidance()?;
            // A step that drew nothing may be done again, under the same mask.
            let drawn = Some(job.standing(own)).filter(|drawn| !drawn.is_empty())?;
            let guidance = Guidance { guide: job.guidance()?.guide.take(), mask: None, verdict: None };
            Some(Errand { job: part.job, drawn, guidance })
        });
        errands.collect()
    }

    pub fn take_back(&mut self, errands: Vec<Errand>) {
        for Errand { job, guidance, .. } in errands {
            if let Some(Goal::Write(writing)) = self.jobs.get_mut(&job).map(|job| &mut job.goal) {
                writing.guidance = Some(guidance);
            }
        }
    }
}

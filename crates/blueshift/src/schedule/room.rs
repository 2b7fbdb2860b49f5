//! Who makes way when memory runs out. Whatever is given up is computed again when it is needed.

use blueshift_graph::Backend;

use super::{JobId, Scheduler};
use crate::{Error, ErrorKind, Result, cache::Spared};

impl Scheduler {
    /// Makes room for a job's next rows, and says whether there is. If not, the job waits. One that `is_alone`, with
    /// nothing else in flight, has nothing to wait for: it starts again or fails.
    pub(super) fn make_room(&mut self, id: JobId, rows: usize, is_alone: bool, backend: &mut dyn Backend) -> bool {
        loop {
            let needs = self.jobs[&id].history.needs(&self.cache.stock, rows);
            if self.cache.stock.has_room(&needs) {
                return true;
            }
            if self.cache.evict() || self.shed() || self.pause(|other| other > id) {
                continue;
            }
            if !is_alone {
                return false;
            }
            if !self.cache.evict_pinned() && !self.pause(|other| other < id) {
                self.start_again(id, rows, &needs, backend);
                return false;
            }
        }
    }

    /// Takes an adapter's bytes out of the budget. If the pools have grown into those, all state is given up, which running
    /// requests forbid.
    pub fn set_aside(&mut self, bytes: u64, backend: &mut dyn Backend) -> Result<()> {
        let (budget, grown) = (self.cache.stock.budget_bytes, self.cache.stock.bytes());
        let spare = budget.saturating_sub(if self.jobs.is_empty() && self.flights.is_empty() { 0 } else { grown });
        if bytes >= spare {
            let remedy = if spare < budget { "try again when the running requests have ended, or " } else { "" };
            let message =
                format!("the adapter takes {bytes} bytes, and the budget leaves {spare}; {remedy}allow more memory");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if grown + bytes > budget {
            while self.cache.evict() || self.cache.evict_pinned() {}
            backend.forget().map_err(Error::backend)?;
            self.cache.stock.forget();
        }
        self.cache.stock.budget_bytes -= bytes;
        Ok(())
    }

    /// Takes a vision tower's bytes out of the budget. Pools that have grown into those make way as in any shortage.
    pub fn cede(&mut self, bytes: u64) -> Result<()> {
        let budget = &mut self.cache.stock.budget_bytes;
        if bytes >= *budget {
            let message =
                format!("the vision tower takes {bytes} bytes, and the budget leaves {budget}; allow more memory");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        *budget -= bytes;
        Ok(())
    }

    /// Takes the spare checkpoints of the youngest job that has any.
    fn shed(&mut self) -> bool {
        self.jobs.values_mut().rev().any(|job| job.history.shed(&mut self.cache.stock, Spared::None))
    }

    /// Takes the end of the history of the youngest among some jobs.
    fn pause(&mut self, among: impl Fn(JobId) -> bool) -> bool {
        let idle = self.jobs.iter_mut().rev().filter(|(id, job)| among(**id) && job.history.in_flight() == 0);
        idle.into_iter().any(|(_, job)| {
            let gave = job.shorten(&mut self.cache.stock);
            job.is_paused |= gave;
            gave
        })
    }

    /// Only this job holds anything, and that is too much, unless some pool has grown at the cost of another.
    fn start_again(&mut self, id: JobId, rows: usize, needs: &[usize], backend: &mut dyn Backend) {
        let (job, stock) = (self.jobs.get_mut(&id).expect("it is at work"), &mut self.cache.stock);
        let len = job.history.len();
        if stock.has_room_if_tight(needs) && job.starved_at.is_none_or(|before| len > before) {
            job.starved_at = Some(len);
            while job.shorten(stock) {}
            match backend.forget() {
                Ok(()) => stock.forget(),
                Err(error) => self.end(id, Err(Error::backend(error))),
            }
            return;
        }
        let shortage = match &self.refusal {
            Some(what) => format!("the device has too little memory for {what}"),
            None => "the memory for caches is used up".into(),
        };
        let message = format!("{shortage}, at {} tokens; shorten the text, or allow more memory", len + rows);
        self.end(id, Err(Error::new(ErrorKind::TooLarge, message)));
    }
}

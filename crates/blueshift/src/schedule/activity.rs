//! What a server reports of a model.

use super::Scheduler;

/// What a model is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// Requests that are being computed.
    pub running: usize,
    /// Those that have not begun, or have made way for others.
    pub waiting: usize,
    /// The pages and slots that are held.
    pub cache_bytes: u64,
    /// The most that they may take, if a bound is known.
    pub budget_bytes: Option<u64>,
    /// The device has failed, so the model has to be loaded again.
    pub is_lost: bool,
}

impl Scheduler {
    pub fn activity(&self) -> Activity {
        let waiting = self.jobs.values().filter(|job| job.tally.began.is_none() || job.is_paused).count();
        let stock = &self.cache.stock;
        Activity {
            running: self.jobs.len() - waiting,
            waiting,
            cache_bytes: stock.pools.iter().map(|pool| pool.taken() as u64 * pool.unit_bytes).sum(),
            // With no bound it is all that a number holds, less the adapters.
            budget_bytes: Some(stock.budget_bytes).filter(|&bytes| bytes < u64::MAX / 2),
            is_lost: self.is_lost,
        }
    }
}

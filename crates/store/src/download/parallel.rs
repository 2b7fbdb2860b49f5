//! A few requests at a time.

use std::{
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use crate::{Error, Result};

const AT_ONCE: usize = 4;

/// Holds the first error of a batch, which ends the rest.
#[derive(Default)]
pub(crate) struct Stop(OnceLock<Error>);

impl Stop {
    /// The error that this gives is never shown, since an earlier one is.
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |_| Err(Error::transfer("a file", "another has failed")))
    }
}

/// The results of `work` for all items in their order, or the first error.
pub(crate) fn parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I, &Stop) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (next, stop, results) = (AtomicUsize::new(0), Stop::default(), Mutex::new(Vec::new()));
    let worker = || {
        while let (Ok(()), index) = (stop.check(), next.fetch_add(1, Ordering::Relaxed))
            && let Some(item) = items.get(index)
        {
            match work(item, &stop) {
                Ok(result) => results.lock().unwrap_or_else(PoisonError::into_inner).push((index, result)),
                Err(error) => _ = stop.0.set(error),
            }
        }
    };
    thread::scope(|scope| {
        // The work of a thread that cannot be started falls to the others.
        (1..AT_ONCE.min(items.len())).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, worker));
        worker();
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|&(index, _)| index);
    stop.0.into_inner().map_or_else(|| Ok(results.into_iter().map(|(_, result)| result).collect()), Err)
}

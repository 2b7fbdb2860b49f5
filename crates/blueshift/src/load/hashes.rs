//! Opens a checkpoint and compares its weights with their hashes. A damaged shard that was downloaded is fetched again.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering},
};

use blueshift_formats::{self as formats, Checkpoint, rdrr::Check};

use super::{Files, open::checkpoint};
use crate::{Error, Phase, Progress, Result};

const ATTEMPTS: usize = 3;

/// The checkpoint in `files`, once every hash that its format has is found right. That reads all its weights.
pub async fn verified(files: &Files, threads: usize, report: &(dyn Fn(Progress<'_>) + Sync)) -> Result<Checkpoint> {
    let first = checkpoint(files).await?;
    Ok(mend(files, first.checks(), threads, report).await?.unwrap_or(first))
}

/// Runs the checks of an open checkpoint. If a shard had to be fetched again, it gives the one that takes its place.
pub async fn mend(
    files: &Files,
    checks: &[Check],
    threads: usize,
    report: &(dyn Fn(Progress<'_>) + Sync),
) -> Result<Option<Checkpoint>> {
    let Files::Folder(folder) = files else { return Ok(None) };
    let (mut attempts, mut newer) = (0, None);
    loop {
        let checks = newer.as_ref().map_or(checks, Checkpoint::checks);
        let mut failures = run(checks, threads, report).await;
        if failures.is_empty() {
            return Ok(newer);
        }
        // Even the last attempt leaves no damaged copy behind.
        let mut may_heal = false;
        for (index, _) in failures.iter().filter(|(_, error)| matches!(error, formats::Error::Damaged { .. })) {
            may_heal |= checks[*index].discard(&**folder).await.map_err(Error::formats)?;
        }
        attempts += 1;
        if !may_heal || attempts == ATTEMPTS {
            let first = (0..failures.len()).min_by_key(|&i| failures[i].0).expect("there is a failure");
            return Err(Error::formats(failures.swap_remove(first).1));
        }
        newer = Some(checkpoint(files).await?);
    }
}

/// The checks that fail, each by its index.
async fn run(checks: &[Check], threads: usize, report: &(dyn Fn(Progress<'_>) + Sync)) -> Vec<(usize, formats::Error)> {
    let total_bytes = checks.iter().map(Check::size).sum();
    let (next, results) = (AtomicUsize::new(0), Mutex::new((0, Vec::new())));
    let work = async || loop {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let Some(check) = checks.get(index) else { break };
        let verdict = check.run().await;
        let (done_bytes, failures) = &mut *results.lock().unwrap_or_else(PoisonError::into_inner);
        failures.extend(verdict.err().map(|error| (index, error)));
        *done_bytes += check.size();
        report(Progress::new(Phase::Verify, *done_bytes, total_bytes));
    };
    help(threads.min(checks.len()), &work);
    work().await;
    results.into_inner().unwrap_or_else(PoisonError::into_inner).1
}

/// Runs `work` to its end on so many threads, or on as many as can be started.
#[cfg(feature = "native")]
fn help(threads: usize, work: &(impl AsyncFn() + Sync)) {
    std::thread::scope(|scope| {
        for _ in (0..threads).filter(|_| threads > 1) {
            _ = std::thread::Builder::new().spawn_scoped(scope, || pollster::block_on(work()));
        }
    });
}

#[cfg(not(feature = "native"))]
fn help(_threads: usize, _work: &impl AsyncFn()) {}

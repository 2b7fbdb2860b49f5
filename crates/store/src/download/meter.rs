//! One count over all the files of a model that have had to be downloaded so far.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use super::Remote;
use crate::{OnProgress, Progress};

pub(super) struct Meter {
    on_progress: Option<OnProgress>,
    counts: Mutex<Counts>,
}

#[derive(Clone, Copy)]
struct Count {
    done_bytes: u64,
    size: Option<u64>,
}

/// The sums are wide, since a server may declare any size.
#[derive(Default)]
struct Counts {
    files: BTreeMap<String, Count>,
    done_bytes: u128,
    total_bytes: u128,
    unknown_sizes: usize,
}

impl Counts {
    fn set(&mut self, name: &str, new: Count) {
        let old = self.files.insert(name.into(), new).unwrap_or(Count { done_bytes: 0, size: Some(0) });
        let size = |count: Count| u128::from(count.size.unwrap_or(0));
        self.done_bytes = self.done_bytes + u128::from(new.done_bytes) - u128::from(old.done_bytes);
        self.total_bytes = self.total_bytes + size(new) - size(old);
        self.unknown_sizes = self.unknown_sizes + usize::from(new.size.is_none()) - usize::from(old.size.is_none());
    }
}

impl Meter {
    pub fn new(on_progress: Option<OnProgress>) -> Self {
        Self { on_progress, counts: Mutex::default() }
    }

    /// Adds files to the total, each with the bytes of it that are here already.
    pub fn expect<'a>(&self, files: impl Iterator<Item = (&'a Remote, u64)>) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        files.for_each(|(file, done_bytes)| counts.set(&file.name, Count { done_bytes, size: file.size }));
    }

    pub fn advance(&self, name: &str, done_bytes: u64) {
        self.report(name, |size| Count { done_bytes, size: size.map(|size| size.max(done_bytes)) });
    }

    pub fn finish(&self, name: &str, size: u64) {
        self.report(name, |_| Count { done_bytes: size, size: Some(size) });
    }

    fn report(&self, file: &str, count: impl FnOnce(Option<u64>) -> Count) {
        let Some(on_progress) = &self.on_progress else { return };
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let new = count(counts.files.get(file).and_then(|old| old.size));
        counts.set(file, new);
        let total_bytes = counts.total_bytes.try_into().ok().filter(|_| counts.unknown_sizes == 0);
        on_progress(Progress { file, done_bytes: counts.done_bytes.try_into().unwrap_or(u64::MAX), total_bytes });
    }
}

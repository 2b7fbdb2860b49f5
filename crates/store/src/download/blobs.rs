//! The contents of one model's files, each under a key, and the locks that let processes share them.
//!
//! ```text
//! .locks/<model>/<key>.lock       held while that blob is written; Python's `huggingface_hub` takes it too
//! .locks/<model>/blueshift.lock   shared while the model's files are fetched and opened, exclusive to delete any
//! <model>/blobs/<key>             complete and checked; `<key>.incomplete` until then
//! ```

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use super::Remote;
use crate::{Error, Result, disk};

const CLAIM: &str = "blueshift.lock";
const LOCK_POLL: Duration = Duration::from_millis(50);
/// Long enough for another process to open a model that is in the cache.
const REMOVAL_POLLS: usize = 40;

pub(crate) struct Blobs {
    /// The model's folder.
    pub folder: PathBuf,
    locks: PathBuf,
}

impl Blobs {
    pub fn new(root: &Path, model: &str) -> Self {
        Self { folder: root.join(model), locks: root.join(".locks").join(model) }
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.folder.join("blobs").join(key)
    }

    pub fn partial(&self, key: &str) -> PathBuf {
        self.path(&format!("{key}.incomplete"))
    }

    pub fn has(&self, file: &Remote) -> bool {
        disk::size(&self.path(&file.key)).is_some_and(|found| file.size.is_none_or(|size| size == found))
    }

    /// The size of a blob, or of as much of it as has arrived.
    pub fn bytes(&self, key: &str) -> u64 {
        disk::size(&self.path(key)).or_else(|| disk::size(&self.partial(key))).unwrap_or(0)
    }

    /// How much of a file need not be fetched.
    pub(super) fn present_bytes(&self, file: &Remote) -> u64 {
        let path = if self.has(file) { self.path(&file.key) } else { self.partial(&file.key) };
        disk::size(&path).unwrap_or(0).min(file.size.unwrap_or(u64::MAX))
    }

    pub(super) fn check_room(&self, files: &[Remote]) -> Result<()> {
        let lacking = files.iter().filter_map(|file| Some((&file.key, file.size? - self.present_bytes(file))));
        let needed_bytes = BTreeMap::from_iter(lacking).into_values().fold(0, u64::saturating_add);
        let folder = std::path::absolute(self.path("")).unwrap_or_default();
        // A file system that reports no size at all does not know its free space.
        let stats = folder.ancestors().find_map(|folder| fs4::statvfs(folder).ok()).filter(|s| s.total_space() > 0);
        match stats.map(|stats| stats.available_space()) {
            Some(free_bytes) if free_bytes < needed_bytes => {
                let path = self.folder.parent().unwrap_or(&self.folder).display().to_string();
                Err(Error::NoRoom { path, needed_bytes, free_bytes })
            }
            _ => Ok(()),
        }
    }

    /// The right to write a blob, or `None` while another has it.
    pub(super) fn lock(&self, key: &str) -> Result<Option<File>> {
        disk::lock(&self.locks.join(format!("{key}.lock")), File::try_lock)
    }

    /// Keeps a model that is in the cache from being removed. A cache that is read-only needs no such care.
    pub(super) fn claim(&self) -> Option<File> {
        self.folder.exists().then(|| self.create().ok())?
    }

    /// Claims the model, and makes its folder.
    pub(super) fn create(&self) -> Result<File> {
        loop {
            if let Some(claim) = disk::lock(&self.locks.join(CLAIM), File::try_lock_shared)? {
                return fs::create_dir_all(self.path("")).map(|()| claim).map_err(Error::io(&self.folder));
            }
            thread::sleep(LOCK_POLL);
        }
    }

    /// The right to delete, or `None` while any process fetches or opens the model.
    pub fn try_exclude(&self) -> Result<Option<File>> {
        let Some(claim) = disk::lock(&self.locks.join(CLAIM), File::try_lock)? else { return Ok(None) };
        // Python knows only the locks of blobs.
        for name in disk::names(&self.locks)?.iter().filter(|&name| name != CLAIM) {
            if matches!(disk::lock(&self.locks.join(name), File::try_lock), Ok(None)) {
                return Ok(None);
            }
        }
        Ok(Some(claim))
    }

    /// Waits a moment for the right to delete the model `name`.
    pub fn exclude(&self, name: &str) -> Result<File> {
        for _ in 0..REMOVAL_POLLS {
            if let Some(claim) = self.try_exclude()? {
                return Ok(claim);
            }
            thread::sleep(LOCK_POLL);
        }
        Err(Error::Busy { name: name.into() })
    }

    /// Deletes a blob, whole or partial, and gives its size. Whoever has it mapped keeps its bytes.
    pub fn delete(&self, key: &str) -> Result<u64> {
        Ok(disk::delete(&self.path(key))? + disk::delete(&self.partial(key))?)
    }
}

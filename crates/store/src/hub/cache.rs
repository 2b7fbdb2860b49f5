//! One repository's part of the Hugging Face cache, shared with Python's `huggingface_hub`.
//!
//! ```text
//! models--owner--name/
//!     blobs/<key>                   see `Blobs`
//!     refs/<revision>               a commit hash; Python calls the cache corrupt unless it has a snapshot
//!     snapshots/<commit>/<file>     a link to a blob, or the file itself where there are no links
//!     .no_exist/<commit>/<file>     Python's note that the commit has no such file
//!     trees/<commit>.json           Python's list of the commit's files
//!     .listings/<commit>.json       ours: the same without the hashes, which Python would miss
//!     .pending/<commit>/<file>      ours: the key of a file whose download has begun, or that no link gives the key of
//!     .pins/<commit>                ours: a ref for a commit that was asked for by its hash
//! ```

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, json};

use super::{api::is_key, id::is_commit};
use crate::{Error, Result, disk, download::Blobs, local::join};

pub(super) struct Cache {
    pub blobs: Blobs,
}

/// A file of a commit that is in the cache, or on its way.
#[derive(Clone)]
pub(super) struct Holding {
    /// `None` for one that lies in the snapshot itself.
    pub key: Option<String>,
    pub bytes: u64,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        Self { blobs: Blobs::new(root, &format!("models--{}", repository.replace('/', "--"))) }
    }

    /// The commit that `revision` stood for when it was downloaded.
    pub fn commit(&self, revision: &str) -> Result<Option<String>> {
        let noted = fs::read_to_string(self.reference(revision)?).unwrap_or_default();
        let commit = if is_commit(revision) { revision } else { noted.trim() };
        Ok((is_commit(commit) && self.snapshot(commit).is_dir()).then(|| commit.into()))
    }

    pub fn commits(&self) -> Result<Vec<String>> {
        let is_own = |commit: &String| fs::symlink_metadata(self.snapshot(commit)).is_ok_and(|entry| entry.is_dir());
        Ok(disk::names(&self.path("snapshots"))?.into_iter().filter(|name| is_commit(name)).filter(is_own).collect())
    }

    /// The branches and tags that stand for a commit, and its hash if it is pinned.
    pub fn revisions(&self, commit: &str) -> Result<Vec<String>> {
        let noted = [disk::walk(&self.path("refs"))?, disk::walk(&self.path(".pins"))?].concat();
        let leads_here = |path: &Path| fs::read_to_string(path).is_ok_and(|noted| noted.trim() == commit);
        Ok(noted.into_iter().filter(|(_, path)| leads_here(path)).map(|(name, _)| name).collect())
    }

    pub fn note_revision(&self, revision: &str, commit: &str) -> Result<()> {
        self.replace(&self.reference(revision)?, commit)
    }

    pub fn reference(&self, revision: &str) -> Result<PathBuf> {
        join(&self.path(if is_commit(revision) { ".pins" } else { "refs" }), revision)
    }

    /// The names of all files of the commit, cached or not, if they are known.
    pub fn listing(&self, commit: &str) -> Option<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Listing {
            files: BTreeMap<String, IgnoredAny>,
        }
        self.listings(commit).into_iter().find_map(|path| {
            Some(serde_json::from_slice::<Listing>(&fs::read(path).ok()?).ok()?.files.into_keys().collect())
        })
    }

    pub fn note_listing(&self, commit: &str, listing: &BTreeSet<String>) -> Result<()> {
        let files: Map<_, _> = listing.iter().map(|name| (name.clone(), json!({}))).collect();
        self.replace(&self.listings(commit)[0], &json!({ "format_version": 1, "files": files }).to_string())
    }

    pub fn note_pending(&self, commit: &str, name: &str, key: &str) -> Result<()> {
        self.replace(&self.pending(commit, name)?, key)
    }

    /// The commit's files that are in the cache, or on their way.
    pub fn holdings(&self, commit: &str) -> Result<BTreeMap<String, Holding>> {
        let pending = disk::walk(&self.path(".pending").join(commit))?.into_iter().map(|(name, note)| {
            let key = read_key(&note);
            (name, Holding { bytes: key.as_ref().map_or(0, |key| self.blobs.bytes(key)), key })
        });
        let placed = disk::walk(&self.snapshot(commit))?
            .into_iter()
            .map(|(name, pointer)| (name, Holding { key: key_of(&pointer), bytes: disk::size(&pointer).unwrap_or(0) }));
        Ok(pending.chain(placed).collect())
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        join(&self.path(".no_exist").join(commit), name).is_ok_and(|path| path.is_file())
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.path("snapshots").join(commit)
    }

    pub fn pointer(&self, commit: &str, name: &str) -> Result<PathBuf> {
        join(&self.snapshot(commit), name)
    }

    pub fn pending(&self, commit: &str, name: &str) -> Result<PathBuf> {
        join(&self.path(".pending").join(commit), name)
    }

    /// All that is noted of a commit, beside its snapshot and its refs.
    pub fn notes(&self, commit: &str) -> impl Iterator<Item = PathBuf> {
        [".pending", ".no_exist"].map(|kind| self.path(kind).join(commit)).into_iter().chain(self.listings(commit))
    }

    /// The key that a file of a snapshot was stored under, if that is known.
    pub fn key(&self, commit: &str, name: &str) -> Option<String> {
        let pointer = self.pointer(commit, name).ok().filter(|pointer| pointer.exists())?;
        key_of(&pointer).or_else(|| read_key(&self.pending(commit, name).ok()?))
    }

    /// Makes `name` in a snapshot lead to a blob. Where no link can be made, the blob moves there, as it does in Python.
    pub fn place(&self, commit: &str, name: &str, key: &str, makes_links: bool) -> Result<()> {
        let pointer = self.pointer(commit, name)?;
        if key_of(&pointer).is_none_or(|linked| linked != key) {
            disk::create_parent(&pointer).map_err(Error::io(&pointer))?;
            _ = fs::remove_file(&pointer);
            let target: PathBuf = name.split('/').map(|_| "..").chain(["..", "blobs", key]).collect();
            if !makes_links || symlink(target, &pointer).is_err() {
                self.note_pending(commit, name, key)?;
                return fs::rename(self.blobs.path(key), &pointer).map_err(Error::io(&pointer));
            }
        }
        disk::delete(&self.pending(commit, name)?).map(drop)
    }

    fn listings(&self, commit: &str) -> [PathBuf; 2] {
        [".listings", "trees"].map(|kind| self.path(kind).join(format!("{commit}.json")))
    }

    fn replace(&self, path: &Path, content: &str) -> Result<()> {
        disk::replace(path, content, &self.blobs.folder).map_err(Error::io(path))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.blobs.folder.join(name)
    }
}

/// The blob that a file of a snapshot links to.
pub(crate) fn key_of(pointer: &Path) -> Option<String> {
    let target = fs::read_link(pointer).ok().filter(|target| target.parent().is_some_and(|p| p.ends_with("blobs")))?;
    target.file_name()?.to_str().filter(|key| is_key(key)).map(Into::into)
}

fn read_key(note: &Path) -> Option<String> {
    fs::read_to_string(note).ok().filter(|key| is_key(key))
}

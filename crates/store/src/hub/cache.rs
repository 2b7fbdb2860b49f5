//! One repository's part of the Hugging Face cache, shared with Python's `huggingface_hub`.
//!
//! ```text
//! .locks/models--owner--name/<etag>.lock    held while that blob is written
//! models--owner--name/
//!     refs/<revision>                       a commit hash
//!     blobs/<etag>                          complete and checked; `<etag>.incomplete` until then
//!     snapshots/<commit>/<file>             a link to a blob
//!     .no_exist/<commit>/<file>             Python's note that the commit has no such file
//!     trees/<commit>.json                   Python's list of the commit's files
//!     .listings/<commit>.json               ours: the same without the hashes, which Python would miss
//! ```
//!
//! Every file appears by renaming or linking, so a reader needs no lock and never sees part of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering},
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, json};

use super::id::is_commit;
use crate::{Result, local::join};

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// The commit that `revision` stood for when it was downloaded.
    pub fn commit(&self, revision: &str) -> Result<Option<String>> {
        let noted = fs::read_to_string(join(&self.folder.join("refs"), revision)?).unwrap_or_default();
        let commit = if is_commit(revision) { revision } else { noted.trim() };
        Ok((is_commit(commit) && self.snapshot(commit).is_dir()).then(|| commit.into()))
    }

    /// The names of all files of the commit, cached or not, if they are known.
    pub fn listing(&self, commit: &str) -> Option<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Listing {
            files: BTreeMap<String, IgnoredAny>,
        }
        [".listings", "trees"].into_iter().find_map(|kind| {
            let json = fs::read(self.folder.join(kind).join(format!("{commit}.json"))).ok()?;
            Some(serde_json::from_slice::<Listing>(&json).ok()?.files.into_keys().collect())
        })
    }

    /// Notes what the Hub said of a revision. If that fails, the next run asks again.
    pub fn remember(&self, revision: &str, commit: &str, listing: &BTreeSet<String>) {
        let files: Map<_, _> = listing.iter().map(|name| (name.clone(), json!({}))).collect();
        let path = self.folder.join(".listings").join(format!("{commit}.json"));
        // The list goes first: without it, an interrupted download would look like a model with fewer files.
        if self.replace(&path, &json!({ "files": files }).to_string()).is_ok() && revision != commit {
            _ = join(&self.folder.join("refs"), revision).map(|path| self.replace(&path, commit));
        }
    }

    fn replace(&self, path: &Path, content: &str) -> io::Result<()> {
        static WRITES: AtomicU32 = AtomicU32::new(0);
        let draft = self.folder.join(format!(".draft-{}-{}", process::id(), WRITES.fetch_add(1, Ordering::Relaxed)));
        create_parent(path)?;
        fs::write(&draft, content).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// The names of the commit's files that are in the cache, at the top and one folder down.
    pub fn files(&self, commit: &str) -> BTreeSet<String> {
        let names = |folder: &Path| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect::<Vec<_>>()
        };
        let snapshot = self.snapshot(commit);
        let below = |top: String| names(&snapshot.join(&top)).into_iter().map(move |name| format!("{top}/{name}"));
        let all = names(&snapshot).into_iter().flat_map(|top| below(top.clone()).chain([top]));
        all.filter(|name| snapshot.join(name).is_file()).collect()
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        join(&self.folder.join(".no_exist").join(commit), name).is_ok_and(|path| path.is_file())
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn pointer(&self, commit: &str, name: &str) -> Result<PathBuf> {
        join(&self.snapshot(commit), name)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    /// Waits until nobody else is writing the blob. The system releases the lock even if the process is killed.
    pub fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        fs::create_dir_all(self.folder.join("blobs"))?;
        let file = File::options().append(true).create(true).open(self.locks.join(format!("{etag}.lock")))?;
        match file.lock() {
            // Some network file systems have no locks. The hash still keeps a mixed-up blob out.
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(file),
        }
    }

    /// Makes `pointer`, which is `name` in a snapshot, lead to a blob.
    pub fn link(&self, etag: &str, name: &str, pointer: &Path) -> io::Result<()> {
        create_parent(pointer)?;
        _ = fs::remove_file(pointer); // A link whose blob was deleted.
        let target: PathBuf = name.split('/').map(|_| "..").chain(["..", "blobs", etag]).collect();
        #[cfg(unix)]
        let linked = std::os::unix::fs::symlink(target, pointer);
        #[cfg(windows)]
        let linked = std::os::windows::fs::symlink_file(target, pointer);
        // Where links are not allowed, Python keeps the file itself in the snapshot too.
        linked.or_else(|_| fs::rename(self.blob(etag), pointer))
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

//! A folder whose files are downloaded when they are opened: the one path for the Hub and for plain URLs.
//!
//! Files come in batches. A batch is described first, so that its room can be checked before a byte is fetched. Then its
//! files arrive side by side, and last their [`Origin`] confirms that they belong with the earlier ones.

mod batch;
mod blobs;
mod hash;
mod meter;
mod parallel;
mod transfer;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use batch::Batch;
pub(crate) use blobs::Blobs;
use blueshift_formats::{Folder, Pending, Source, gguf::Parts};
pub(crate) use hash::{is_hash, is_sound_file, sha256};
use meter::Meter;
pub(crate) use parallel::parallel;

use crate::{
    Error, Location, Result,
    http::{Client, Reply, Url, Validator},
    local, parts,
};

/// A name can claim 99,999 parts. Any beyond these are asked for one by one, when the file itself has claimed them too.
const MOST_PARTS: u32 = 1024;

/// A file on a server.
#[derive(Clone)]
pub(crate) struct Remote {
    /// Its name in the model.
    pub name: String,
    /// How messages name it.
    pub what: String,
    pub url: Url,
    /// The name of its blob, which no other content has.
    pub key: String,
    pub size: Option<u64>,
    /// What each answer must agree with, where the URL does not fix the content.
    pub validator: Option<Validator>,
}

impl Remote {
    /// Whether its key is its SHA-256.
    pub fn is_hashed(&self) -> bool {
        self.key.len() == 64
    }
}

/// What is known of a file without downloading it.
#[allow(clippy::large_enum_variant, reason = "there is one for each file, and only for a moment")]
pub(crate) enum Found {
    Stored(Arc<dyn Source>),
    Remote(Remote),
    Absent,
}

/// One version of a model on a server, and the books of its cache.
pub(crate) trait Origin: Send + Sync + 'static {
    fn client(&self) -> &Client;
    fn blobs(&self) -> &Blobs;
    /// Looks in the cache, and else asks the server.
    fn find(&self, name: &str) -> Result<Found>;
    /// Words an answer that is not the file.
    fn refusal(&self, reply: &Reply, what: &str) -> Error;

    /// Notes that these files are about to be written, so that what an interruption leaves can be listed and removed.
    fn begin(&self, files: &[Remote]) -> Result<()>;
    /// Called when a file's blob is complete, while its lock is still held.
    fn place(&self, _file: &Remote) -> Result<()> {
        Ok(())
    }
    /// Called when a whole batch has arrived. Refuses it if it may be of another version than the files before it.
    fn confirm(&self, _files: &[(Remote, Arc<dyn Source>)]) -> Result<()> {
        Ok(())
    }
    /// Called last, if all that was asked for is in the cache. Only now does this version take an older one's place.
    fn settle(&self);

    /// Deletes the cache's copy of a file.
    fn forget(&self, name: &str) -> Result<()>;
    fn sibling(&self, _name: &str) -> Result<Option<Arc<dyn Folder>>> {
        Ok(None)
    }
}

pub(crate) struct Downloads {
    origin: Box<dyn Origin>,
    meter: Meter,
    /// Locked for a whole batch.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A mapping outlives its file, so these are safe from whatever another process deletes.
    opened: BTreeMap<String, Arc<dyn Source>>,
    /// Asked for, and not in the cache.
    lacking: BTreeSet<String>,
    /// Held in place of files that the cache could not take.
    memory_bytes: u64,
    /// Keeps `remove` away.
    claim: Option<File>,
}

impl Downloads {
    pub fn new(origin: impl Origin) -> Self {
        let meter = Meter::new(origin.client().settings.on_progress.clone());
        let state = State { claim: origin.blobs().claim(), ..State::default() };
        Self { origin: Box::new(origin), meter, state: state.into() }
    }

    pub fn file(&self, name: &str) -> Result<Option<Arc<dyn Source>>> {
        self.fetch(&[name])?;
        Ok(self.state().opened.get(name).cloned())
    }

    /// The GGUF model whose only or first file is `name`.
    pub fn gguf(self, name: &str) -> Result<Option<Location>> {
        if let Some((stem, 1, count)) = parts::parse(name).filter(|_| self.origin.client().settings.needs_weights) {
            let part = |number| format!("{stem}{}", Parts::ending(number, count));
            let names: Vec<_> = (1..=count.min(MOST_PARTS)).map(part).collect();
            self.fetch(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        let first = self.file(name)?;
        Ok(first.map(|first| Location::Gguf(parts::beside(first, name, move |name: &str| self.file(name)))))
    }

    fn fetch(&self, names: &[&str]) -> Result<()> {
        let state = &mut *self.state();
        let names = BTreeSet::from_iter(names.iter().copied().filter(|&name| !state.opened.contains_key(name)));
        let names = Vec::from_iter(names);
        names.iter().try_for_each(|name| local::check_name(name))?;
        state.lacking.extend(names.iter().map(|&name| name.into()));

        let mut wanted = Vec::new();
        for (name, found) in names.iter().zip(parallel(&names, |name, _| self.origin.find(name))?) {
            match found {
                Found::Stored(file) => _ = state.opened.insert(name.to_string(), file),
                Found::Absent => {}
                Found::Remote(remote) => {
                    wanted.push(remote);
                    continue;
                }
            }
            state.lacking.remove(*name);
        }
        if wanted.is_empty() {
            return Ok(());
        }

        let batch = Batch::new(&*self.origin, &self.meter, &wanted);
        let (files, is_cached) = match batch.to_cache(&mut state.claim) {
            Err(full @ (Error::Io { .. } | Error::NoRoom { .. })) => {
                (batch.to_memory(full, &mut state.memory_bytes)?, false)
            }
            cached => (cached?, true),
        };
        self.origin.confirm(&files)?;
        for (remote, file) in files {
            if is_cached {
                state.lacking.remove(&remote.name);
            }
            state.opened.insert(remote.name, file);
        }
        Ok(())
    }

    fn drop_copy(&self, name: &str) -> Result<bool> {
        local::check_name(name)?;
        if self.origin.client().settings.offline {
            return Ok(false);
        }
        let mut state = self.state();
        state.opened.remove(name);
        state.lacking.insert(name.into());
        Ok(self.origin.forget(name).is_ok())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Downloads {
    fn drop(&mut self) {
        let mut state = self.state();
        state.claim = None;
        if state.lacking.is_empty() && !state.opened.is_empty() {
            self.origin.settle();
        }
    }
}

impl Folder for Downloads {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { self.file(name).map_err(io::Error::other) })
    }

    fn prefetch<'a>(&'a self, names: &'a [&'a str]) -> Pending<'a, io::Result<()>> {
        Box::pin(async move { self.fetch(names).map_err(io::Error::other) })
    }

    fn discard<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<bool>> {
        Box::pin(async move { self.drop_copy(name).map_err(io::Error::other) })
    }

    fn sibling<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        let sibling = local::check_folder_name(name).and_then(|()| self.origin.sibling(name));
        Box::pin(async { sibling.map_err(io::Error::other) })
    }
}

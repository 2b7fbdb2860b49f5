//! Repositories of the Hugging Face Hub.
//!
//! A revision is resolved to a commit once, and the cache remembers it: every file comes from that commit, and a
//! cached model makes no request at all.

mod api;
mod cache;
mod choice;
mod id;
mod shelf;

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, OnceLock},
};

use api::Api;
use cache::Cache;
pub(crate) use cache::key_of;
pub(crate) use id::Id;
pub(crate) use shelf::{files, find, list, remove};

use crate::{
    Error, Location, Result, Settings, disk,
    download::{Blobs, Downloads, Found, Origin, Remote, is_sound_file},
    http::{Client, Patience, Reply},
    local, mmproj,
};

pub(crate) fn open(id: &Id, settings: &Settings) -> Result<Location> {
    let snapshot = Snapshot::resolve(id, settings)?;
    let tag = id.tag.as_deref();
    // Another program's cache may have no list of files, and need none.
    let known = snapshot.listing.get().cloned().unwrap_or_else(|| snapshot.cached_names());
    if tag.is_none() && choice::is_folder(&known) {
        return Ok(Location::Folder(Arc::new(Downloads::new(snapshot))));
    }
    let wanted = tag.unwrap_or(choice::DEFAULT_TAG);
    let names = if choice::gguf(&known, Some(wanted)).is_some() { &known } else { snapshot.listing() };
    let files = choice::model_ggufs(names).take(40).collect::<Vec<_>>().join(", ");
    let absent = Error::NoSuchGguf {
        repository: id.repository.clone(),
        tag: wanted.into(),
        files: if files.is_empty() { "none".into() } else { files },
    };
    let Some(name) = choice::gguf(names, tag).map(String::from) else { return Err(absent) };
    Downloads::new(snapshot).gguf(&name)?.ok_or(absent)
}

/// The id of the `mmproj` file in a repository. That is one model's, so the only such file needs no fitting name.
pub(crate) fn find_mmproj(id: &Id, settings: &Settings) -> Result<Option<Id>> {
    let snapshot = Snapshot::resolve(id, settings)?;
    let names = snapshot.listing();
    let Some(model) = choice::gguf(names, id.tag.as_deref()) else { return Ok(None) };
    let files =
        || names.iter().map(String::as_str).filter(|name| name.contains("mmproj") && local::is_named_gguf(name));
    let only = || files().next().filter(|_| files().count() == 1);
    let name = mmproj::choose(&format!("{}/{model}", id.repository), files()).or_else(only);
    Ok(name.map(|name| Id { tag: Some(name.into()), ..id.clone() }))
}

/// One commit of a repository.
struct Snapshot {
    cache: Cache,
    api: Api,
    revision: String,
    commit: String,
    /// Whether the Hub has just said that this is the revision's commit.
    is_fresh: bool,
    /// The names of its files. Unset at first if another program made the cache and kept no list.
    listing: OnceLock<BTreeSet<String>>,
}

impl Snapshot {
    fn resolve(id: &Id, settings: &Settings) -> Result<Self> {
        let (cache, api) = (Cache::new(&settings.hub_cache, &id.repository), Api::new(settings, &id.repository));
        let ask = || api.list(&id.revision, Patience::Full).map(|(commit, listing)| (commit, Some(listing)));
        let (commit, listing) = match cache.commit(&id.revision)? {
            None => ask()?,
            Some(commit) if settings.refresh && !settings.offline => ask().unwrap_or_else(|error| {
                tracing::warn!(
                    "cannot ask for a newer commit of {id} ({}); keeping the one that is here",
                    error.cause()
                );
                (commit, None)
            }),
            Some(commit) => (commit, None),
        };
        let is_fresh = listing.is_some();
        let listing = listing.or_else(|| cache.listing(&commit)).map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self { cache, api, revision: id.revision.clone(), commit, is_fresh, listing })
    }

    /// Does not wait long, since a model that another program has cached is probably complete.
    fn listing(&self) -> &BTreeSet<String> {
        self.listing.get_or_init(|| match self.api.list(&self.commit, Patience::Brief) {
            Ok((_, listing)) => {
                _ = self.cache.note_listing(&self.commit, &listing);
                listing
            }
            Err(_) => self.cached_names(),
        })
    }

    fn cached_names(&self) -> BTreeSet<String> {
        self.cache.holdings(&self.commit).unwrap_or_default().into_keys().collect()
    }

    fn note_listing(&self) -> Result<()> {
        if self.is_fresh { self.cache.note_listing(&self.commit, self.listing()) } else { Ok(()) }
    }
}

impl Origin for Snapshot {
    fn client(&self) -> &Client {
        &self.api.client
    }

    fn blobs(&self) -> &Blobs {
        &self.cache.blobs
    }

    fn find(&self, name: &str) -> Result<Found> {
        let pointer = self.cache.pointer(&self.commit, name)?;
        let Settings { refresh, offline, .. } = self.client().settings;
        let is_damaged = |key: String| matches!(is_sound_file(&key, &pointer), Ok(false));
        if refresh && !offline && self.cache.key(&self.commit, name).is_some_and(is_damaged) {
            tracing::warn!("the cache's copy of {name} is damaged; downloading it again");
            self.forget(name)?;
        }
        if let Some(file) = local::map(&pointer)? {
            return Ok(Found::Stored(file));
        }
        if self.cache.is_known_absent(&self.commit, name) || !self.listing().contains(name) {
            return Ok(Found::Absent);
        }
        self.api.describe(&self.commit, name).map(Found::Remote)
    }

    fn refusal(&self, reply: &Reply, what: &str) -> Error {
        self.api.refusal(reply, what)
    }

    fn begin(&self, files: &[Remote]) -> Result<()> {
        let (is_new, snapshot) = (self.cache.commit(&self.revision)?.is_none(), self.cache.snapshot(&self.commit));
        // The list goes first: without it, an interrupted download would look like a model with fewer files.
        self.note_listing()?;
        fs::create_dir_all(&snapshot).map_err(Error::io(&snapshot))?;
        if is_new {
            self.cache.note_revision(&self.revision, &self.commit)?;
        }
        files.iter().try_for_each(|file| self.cache.note_pending(&self.commit, &file.name, &file.key))
    }

    fn place(&self, file: &Remote) -> Result<()> {
        self.cache.place(&self.commit, &file.name, &file.key, self.client().settings.makes_links)
    }

    fn settle(&self) {
        if self.is_fresh && self.cache.snapshot(&self.commit).is_dir() {
            // If this fails, the next run asks again.
            _ = self.note_listing().and_then(|()| self.cache.note_revision(&self.revision, &self.commit));
        }
    }

    /// Links to the blob stay, in this snapshot and in others, and are whole again when it is back.
    fn forget(&self, name: &str) -> Result<()> {
        let pointer = self.cache.pointer(&self.commit, name)?;
        disk::delete(&key_of(&pointer).map_or(pointer, |key| self.cache.blobs.path(&key))).map(drop)
    }
}

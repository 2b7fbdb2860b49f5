//! Repositories of the Hugging Face Hub.
//!
//! A revision is resolved to a commit once, and the cache remembers it: every file comes from that commit, and a
//! cached model makes no request at all.

mod cache;
mod client;
mod download;
mod id;
mod settings;

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use blueshift_formats::{Folder, Pending, Source, gguf::Parts};
use cache::Cache;
use client::Client;
pub(crate) use id::Id;
pub use settings::{Hub, OnProgress, Progress};

use crate::{Error, Location, Result, local, parts};

const DEFAULT_GGUF: &str = "Q4_K_M";

/// How long to wait for the list of files of a model that another program cached, and that is probably complete.
const BRIEF_WAIT: Duration = Duration::from_secs(2);

pub(crate) fn open(id: Id, hub: &Hub) -> Result<Location> {
    let cache = Cache::new(&hub.cache, &id.repository);
    let client = Client::new(hub.clone(), id.repository.clone());
    let (commit, listing) = match cache.commit(&id.revision)? {
        Some(commit) => {
            let listing = cache.listing(&commit);
            (commit, listing)
        }
        None => {
            let (commit, listing) = client.list(&id.revision, None)?;
            cache.remember(&id.revision, &commit, &listing);
            (commit, Some(listing))
        }
    };
    let snapshot = Snapshot { cache, client, commit, listing: listing.map_or_else(OnceLock::new, OnceLock::from) };

    let is_folder = |names: &BTreeSet<String>| {
        names.iter().any(|name| name.ends_with(".safetensors")) || !names.iter().any(|name| local::is_named_gguf(name))
    };
    if id.tag.is_none() && is_folder(snapshot.listing.get().unwrap_or(&snapshot.cache.files(&snapshot.commit))) {
        return Ok(Location::Folder(Arc::new(snapshot)));
    }
    snapshot.gguf(&id).map(Location::Gguf)
}

/// One commit of a repository.
struct Snapshot {
    cache: Cache,
    client: Client,
    commit: String,
    /// The names of its files. Unset at first if another program made the cache and kept no list.
    listing: OnceLock<BTreeSet<String>>,
}

impl Snapshot {
    fn listing(&self) -> &BTreeSet<String> {
        self.listing.get_or_init(|| match self.client.list(&self.commit, Some(BRIEF_WAIT)) {
            Ok((_, listing)) => {
                self.cache.remember(&self.commit, &self.commit, &listing);
                listing
            }
            Err(_) => self.cache.files(&self.commit),
        })
    }

    fn file(&self, name: &str) -> Result<Option<Arc<dyn Source>>> {
        if let Some(file) = local::map(&self.cache.pointer(&self.commit, name)?)? {
            return Ok(Some(file));
        }
        if self.cache.is_known_absent(&self.commit, name) || !self.listing().contains(name) {
            return Ok(None);
        }
        download::fetch(&self.client, &self.cache, &self.commit, name).map(Some)
    }

    fn gguf(self, id: &Id) -> Result<Parts> {
        let tag = id.tag.as_deref().unwrap_or(DEFAULT_GGUF);
        let cached = self.cache.files(&self.commit);
        let names =
            if self.listing.get().is_none() && tagged(&cached, tag).is_some() { &cached } else { self.listing() };
        let all: Vec<_> = model_ggufs(names).collect();
        let only = all.first().copied().filter(|_| all.len() == 1 && id.tag.is_none());
        let name = tagged(names, tag).or(only).map(String::from);
        let file = name.as_deref().map(|name| self.file(name)).transpose()?.flatten();
        let (file, name) = file.zip(name).ok_or_else(|| Error::NoSuchGguf {
            repository: id.repository.clone(),
            tag: tag.into(),
            files: if all.is_empty() { "none".into() } else { all[..all.len().min(40)].join(", ") },
        })?;
        Ok(parts::beside(file, &name, move |name: &str| self.file(name)))
    }
}

/// Leaves out the projectors for pictures, which are GGUF files too, and the later parts of split models.
fn model_ggufs(names: &BTreeSet<String>) -> impl Iterator<Item = &str> {
    let ggufs = names.iter().map(String::as_str).filter(|name| local::is_named_gguf(name));
    ggufs.filter(|name| !name.contains("mmproj") && !matches!(Parts::parse_name(name), Some((_, 2..))))
}

/// The file that is named `tag`, or whose name ends in it as a word: `F16` is not `BF16`. The number of a part may
/// follow. The plainest name wins.
fn tagged<'a>(names: &'a BTreeSet<String>, tag: &str) -> Option<&'a str> {
    let tag = tag.to_ascii_lowercase();
    let ends_in_tag = |stem: &str| {
        stem.strip_suffix(tag.trim_end_matches(".gguf")).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    };
    let fits = |name: &&str| {
        let name = name.to_ascii_lowercase();
        ends_in_tag(name.trim_end_matches(".gguf"))
            || Parts::parse_name(&name).is_some_and(|(stem, _)| ends_in_tag(stem))
    };
    model_ggufs(names).filter(fits).min_by_key(|name| name.len())
}

impl Folder for Snapshot {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { self.file(name).map_err(io::Error::other) })
    }
}

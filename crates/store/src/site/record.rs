//! The cache of models from plain URLs.
//!
//! ```text
//! urls-v1/<hash of the name>/
//!     model.json     a `Record`, replaced in one step
//!     blobs/<key>    see `Blobs`
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde::{Deserialize, Serialize};

use super::Link;
use crate::{
    Entry, Error, Removed, Result, Settings, disk,
    download::{Blobs, sha256},
};

const RECORD: &str = "model.json";

/// The files of one version of a model.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub name: String,
    /// The file that showed what kind of model this is.
    pub main: String,
    pub is_gguf: bool,
    /// `None` for a file that the server does not have.
    pub files: BTreeMap<String, Option<Held>>,
    /// The keys of files whose download has begun.
    pub pending: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Held {
    pub key: String,
    pub size: u64,
}

impl Record {
    /// `None` too for one that is damaged: its model is then fetched again, and finds its blobs.
    pub fn read(blobs: &Blobs) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(blobs.folder.join(RECORD)).ok()?).ok()?;
        let is_sound = record.keys().iter().all(|key| !key.is_empty() && key.bytes().all(|b| b.is_ascii_hexdigit()));
        is_sound.then_some(record)
    }

    /// Keeps what another process has added to the same version, but nothing of `stale`.
    pub fn write(&mut self, blobs: &Blobs, stale: Option<&Self>) -> Result<()> {
        let written = Self::read(blobs);
        if let Some(other) = written.as_ref().filter(|&other| Some(other) != stale && other.agrees_with(self)) {
            self.files.extend(other.files.clone());
        }
        let (path, json) = (blobs.folder.join(RECORD), serde_json::json!(self).to_string());
        if written.as_ref() == Some(self) {
            Ok(())
        } else {
            disk::replace(&path, &json, &blobs.folder).map_err(Error::io(&path))
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |(name, file)| other.files.get(name).is_none_or(|theirs| theirs == file);
        self.main == other.main && self.files.iter().all(agrees)
    }

    /// With no file but the main one.
    pub fn outline(&self) -> Self {
        let files = self.files.get(&self.main).map(|held| (self.main.clone(), held.clone())).into_iter().collect();
        Self { name: self.name.clone(), main: self.main.clone(), is_gguf: self.is_gguf, files, ..Self::default() }
    }

    pub fn key(&self, name: &str) -> Option<&str> {
        Some(&self.files.get(name)?.as_ref()?.key)
    }

    fn keys(&self) -> BTreeSet<&str> {
        self.files.values().flatten().map(|held| &held.key).chain(self.pending.values()).map(String::as_str).collect()
    }
}

pub(super) fn blobs(link: &Link, settings: &Settings) -> Blobs {
    Blobs::new(&settings.url_cache, &sha256(link.name())[..32])
}

/// Deletes the blobs of earlier versions, unless another process is at work on the model.
pub(super) fn sweep(blobs: &Blobs) -> Result<()> {
    let (Some(_alone), Some(record)) = (blobs.try_exclude()?, Record::read(blobs)) else { return Ok(()) };
    let (names, used) = (disk::names(&blobs.path(""))?, record.keys());
    let mut unused = names.iter().filter(|name| !used.contains(name.trim_end_matches(".incomplete")));
    unused.try_for_each(|name| disk::delete(&blobs.path(name)).map(drop))
}

fn entry(blobs: &Blobs) -> Option<Entry> {
    let files = disk::walk(&blobs.path("")).unwrap_or_default();
    let bytes = files.iter().filter_map(|(_, path)| disk::size(path)).sum();
    Some(Entry { name: Record::read(blobs)?.name, bytes, commit: None })
}

pub(crate) fn list(settings: &Settings) -> Result<Vec<Entry>> {
    let root = &settings.url_cache;
    Ok(disk::names(root)?.iter().filter_map(|model| entry(&Blobs::new(root, model))).collect())
}

pub(crate) fn find(link: &Link, settings: &Settings) -> Option<Entry> {
    entry(&blobs(link, settings))
}

pub(crate) fn remove(link: &Link, settings: &Settings) -> Result<Removed> {
    let (blobs, name) = (blobs(link, settings), link.name());
    if !blobs.folder.exists() {
        let names = list(settings)?.into_iter().map(|entry| entry.name);
        return Err(Error::NotStored { others: names.filter(|other| other.starts_with(&name)).collect(), name });
    }
    let _alone = blobs.exclude(&name)?;
    let freed_bytes = disk::delete(&blobs.folder.join("blobs"))?;
    disk::delete(&blobs.folder).map(|_| Removed { names: vec![name], freed_bytes })
}

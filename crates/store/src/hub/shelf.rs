//! What the Hub's cache holds, as ids, and its removal.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use blueshift_formats::gguf::Parts;

use super::{Cache, Id, cache::Holding, choice};
use crate::{Entry, Error, Removed, Result, Settings, disk, local::is_named_gguf, parts};

/// The files of one commit, as the models that they make up.
struct Commit {
    hash: String,
    /// What it goes by: its refs, or else its hash.
    revisions: Vec<String>,
    /// All its files if they are known, and else those that are here.
    names: BTreeSet<String>,
    /// Each GGUF model under the name of its first file, and all other files under `None`.
    groups: BTreeMap<Option<String>, BTreeMap<String, Holding>>,
}

impl Commit {
    fn read(cache: &Cache, hash: String) -> Result<Self> {
        let holdings = cache.holdings(&hash)?;
        let names = cache.listing(&hash).unwrap_or_else(|| holdings.keys().cloned().collect());
        let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, holding) in holdings {
            let first =
                parts::parse(&name).map_or(name.clone(), |(stem, _, of)| stem.to_owned() + &Parts::ending(1, of));
            let is_model = is_gguf(&cache.snapshot(&hash), &name) && !name.contains("mmproj");
            groups.entry(is_model.then_some(first)).or_default().insert(name, holding);
        }
        if groups.is_empty() {
            groups.insert(None, BTreeMap::new());
        }
        let revisions = Some(cache.revisions(&hash)?).filter(|refs| !refs.is_empty()).unwrap_or(vec![hash.clone()]);
        Ok(Self { hash, revisions, names, groups })
    }

    /// The groups that are models. Beside GGUF files, a README is none.
    fn models(&self) -> impl Iterator<Item = &Option<String>> {
        let is_folder = self.groups.len() == 1 || choice::is_folder(&self.names);
        self.groups.keys().filter(move |group| group.is_some() || is_folder)
    }

    fn entry(&self, repository: &str, revision: &str, group: &Option<String>) -> Entry {
        let tag = group.as_ref().map(|first| choice::tag_of(&self.names, first).into());
        // Files with the same content are one blob.
        let blobs = self.groups[group].iter().map(|(name, held)| (held.key.as_ref().unwrap_or(name), held.bytes));
        Entry {
            name: Id { repository: repository.into(), revision: revision.into(), tag }.to_string(),
            bytes: BTreeMap::from_iter(blobs).into_values().sum(),
            commit: Some(self.hash.clone()),
        }
    }

    /// The group that loading reads, if it is here.
    fn pick(&self, tag: Option<&str>) -> Option<&Option<String>> {
        let is_folder = tag.is_none() && choice::is_folder(&self.names);
        let group = if is_folder { None } else { Some(choice::gguf(&self.names, tag)?.to_owned()) };
        self.groups.get_key_value(&group).map(|(group, _)| group)
    }
}

/// A file that has not arrived has only its name to go by.
fn is_gguf(snapshot: &Path, name: &str) -> bool {
    let mut magic = [0; 4];
    let mut read = || File::open(snapshot.join(name))?.read_exact(&mut magic);
    is_named_gguf(name) || (!name.ends_with(".safetensors") && read().is_ok() && &magic == b"GGUF")
}

pub(crate) fn list(settings: &Settings) -> Result<Vec<Entry>> {
    let folders = disk::names(&settings.hub_cache)?;
    let ids = folders.iter().filter_map(|name| Id::parse(&name.strip_prefix("models--")?.replacen("--", "/", 1)));
    let entries = ids.flat_map(|Id { repository, .. }| {
        entries(&Cache::new(&settings.hub_cache, &repository), &repository).unwrap_or_else(|error| {
            tracing::warn!("{repository} is left out: {error}");
            Vec::new()
        })
    });
    Ok(entries.collect())
}

fn entries(cache: &Cache, repository: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for hash in cache.commits()? {
        let commit = Commit::read(cache, hash)?;
        for revision in &commit.revisions {
            entries.extend(commit.models().map(|group| commit.entry(repository, revision, group)));
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

pub(crate) fn find(id: &Id, settings: &Settings) -> Result<Option<Entry>> {
    let cache = Cache::new(&settings.hub_cache, &id.repository);
    let Some(hash) = cache.commit(&id.revision)? else { return Ok(None) };
    let commit = Commit::read(&cache, hash)?;
    Ok(commit.pick(id.tag.as_deref()).map(|group| commit.entry(&id.repository, &id.revision, group)))
}

/// The files that loading would read, as far as they are here and their keys are known, each with its key.
pub(crate) fn files(id: &Id, settings: &Settings) -> Result<Vec<(String, PathBuf)>> {
    let cache = Cache::new(&settings.hub_cache, &id.repository);
    let Some(hash) = cache.commit(&id.revision)? else { return Ok(Vec::new()) };
    let commit = Commit::read(&cache, hash)?;
    let names = commit.pick(id.tag.as_deref()).into_iter().flat_map(|group| commit.groups[group].keys());
    Ok(names.filter_map(|name| cache.key(&commit.hash, name).zip(cache.pointer(&commit.hash, name).ok())).collect())
}

pub(crate) fn remove(id: &Id, whole_repository: bool, settings: &Settings) -> Result<Removed> {
    let cache = Cache::new(&settings.hub_cache, &id.repository);
    let _alone = cache.blobs.folder.exists().then(|| cache.blobs.exclude(&id.repository)).transpose()?;
    let names = || Ok(entries(&cache, &id.repository)?.into_iter().map(|entry| entry.name).collect::<Vec<_>>());
    let before = names()?;
    let absent = || Error::NotStored { name: id.to_string(), others: before.clone() };

    let mut freed_bytes = 0;
    if !whole_repository {
        let hash = cache.commit(&id.revision)?.filter(|hash| cache.commits().is_ok_and(|own| own.contains(hash)));
        let commit = Commit::read(&cache, hash.ok_or_else(absent)?)?;
        // With no tag, an id stands for the folder if there is one, and else for every GGUF file.
        let group = match &id.tag {
            Some(tag) => Some(commit.pick(Some(tag)).ok_or_else(absent)?),
            None => commit.models().find(|group| group.is_none()),
        };
        freed_bytes = remove_from(&cache, id, &commit, group.filter(|_| commit.groups.len() > 1))?;
    } else if !cache.blobs.folder.exists() {
        return Err(absent());
    }
    if whole_repository || cache.commits()?.is_empty() {
        // Refs go first, so that an interruption leaves none that leads nowhere.
        disk::delete(&cache.blobs.folder.join("refs"))?;
        freed_bytes += disk::delete(&cache.blobs.folder.join("snapshots"))?;
        freed_bytes += disk::delete(&cache.blobs.folder.join("blobs"))?;
        disk::delete(&cache.blobs.folder)?;
    }
    let after: Vec<_> = names()?;
    Ok(Removed { names: before.iter().filter(|&name| !after.contains(name)).cloned().collect(), freed_bytes })
}

/// Removes one group of a revision, or with `None` all of it. Gives the bytes that this has freed.
fn remove_from(cache: &Cache, id: &Id, commit: &Commit, group: Option<&Option<String>>) -> Result<u64> {
    // A hash that is not itself one of the commit's names stands for them all.
    let other = commit.revisions.iter().find(|&name| *name != id.revision && commit.revisions.contains(&id.revision));
    let mut freed_bytes = 0;
    match (group, other) {
        (Some(_), Some(other)) => return Err(Error::Shared { name: id.to_string(), other: other.clone() }),
        (None, Some(_)) => return disk::delete(&cache.reference(&id.revision)?).map(|_| 0),
        (Some(group), None) => {
            for name in commit.groups[group].keys() {
                freed_bytes += disk::delete(&cache.pointer(&commit.hash, name)?)?;
                disk::delete(&cache.pending(&commit.hash, name)?)?;
            }
        }
        (None, None) => {
            commit.revisions.iter().try_for_each(|revision| disk::delete(&cache.reference(revision)?).map(drop))?;
            freed_bytes += disk::delete(&cache.snapshot(&commit.hash))?;
            cache.notes(&commit.hash).try_for_each(|note| disk::delete(&note).map(drop))?;
        }
    }

    let mut unused: BTreeSet<_> = commit.groups.values().flatten().filter_map(|(_, held)| held.key.as_ref()).collect();
    for hash in cache.commits()? {
        cache.holdings(&hash)?.into_values().filter_map(|held| held.key).for_each(|key| _ = unused.remove(&key));
    }
    Ok(freed_bytes + unused.into_iter().map(|key| cache.blobs.delete(key)).sum::<Result<u64>>()?)
}

//! Internal to Blueshift: model folders, downloads and the caches.
//!
//! [`open`] turns what a user typed into memory-mapped files. Those of a Hub repository or a URL are downloaded as they
//! are opened, so a caller that never asks for the weights never pays for them. `hub` and `site` each say where a file
//! is and keep their own books; `download` is the one way that bytes arrive. Knows nothing of inference.

mod address;
mod disk;
mod download;
mod error;
mod http;
mod hub;
mod local;
mod memo;
mod mmproj;
mod parts;
mod settings;
mod site;
mod small;

use std::{path::Path, sync::Arc};

use address::Address;
use blueshift_formats::{Folder, gguf::Parts};
pub use error::{Error, Result};
pub use memo::Memo;
pub use mmproj::find_mmproj;
pub use settings::{OnProgress, Progress, Settings};
pub use small::read_small;

/// A model's files.
#[derive(Clone)]
pub enum Location {
    /// A Hugging Face or RDRR folder. Opening one of its files may block on a download.
    Folder(Arc<dyn Folder>),
    /// A GGUF model. Opening a later part may block on a download.
    Gguf(Parts),
}

/// A model in a cache, whole or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What [`open`] and [`remove`] take.
    pub name: String,
    /// The size of its files, with those that it shares and those that are partly there.
    pub bytes: u64,
    /// The commit, of a model from the Hub.
    pub commit: Option<String>,
}

/// What [`remove`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Removed {
    /// The entries that are gone.
    pub names: Vec<String>,
    /// The size of the files that were deleted.
    pub freed_bytes: u64,
}

/// Opens a folder, a GGUF file, a URL of either, or a Hub id: `owner/name`, then optionally `@revision`, then optionally
/// `:Q4_K_M` for one GGUF file of the repository. A path that exists wins over a Hub id.
pub fn open(model: impl AsRef<Path>, settings: &Settings) -> Result<Location> {
    match Address::parse(model.as_ref())? {
        Address::Path => local::open(model.as_ref()),
        Address::Hub(id) => hub::open(&id, settings),
        Address::Site(link) => site::open(link, settings),
    }
}

/// Opens an adapter like a model. It may also be named by one of PEFT's two files, or by a Doppler manifest of any name,
/// which is then its folder's `manifest.json`.
pub fn open_adapter(adapter: impl AsRef<Path>, settings: &Settings) -> Result<Location> {
    match Address::parse(adapter.as_ref())? {
        Address::Path => local::open_adapter(adapter.as_ref()),
        _ => open(adapter, settings),
    }
}

/// What messages may call a model. A URL loses its login and its query.
pub fn name(model: &Path) -> String {
    match (Address::parse(model), address::is_url(model)) {
        (Ok(Address::Site(link)), _) => link.name(),
        (Ok(Address::Hub(id)), true) => id.to_string(),
        (_, true) => "the URL".into(),
        _ => model.display().to_string(),
    }
}

/// All that the caches hold, by name.
pub fn list(settings: &Settings) -> Result<Vec<Entry>> {
    let mut entries = [hub::list(settings)?, site::list(settings)?].concat();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// Opens what [`list`] has found, even if a path has the same name.
pub fn open_entry(entry: &Entry, settings: &Settings) -> Result<Location> {
    match hub::Id::parse(&entry.name) {
        Some(id) => hub::open(&id, settings),
        None => open(&entry.name, settings),
    }
}

/// The entry that [`open`] would read.
pub fn find(model: &Path, settings: &Settings) -> Result<Option<Entry>> {
    match Address::parse(model)? {
        Address::Path => Ok(None),
        Address::Hub(id) => hub::find(&id, settings),
        Address::Site(link) => Ok(site::find(&link, settings)),
    }
}

/// Compares a model's files in the Hub's cache with the hashes that they are stored under, and counts those.
pub fn check_hashes(model: &Path, settings: &Settings) -> Result<usize> {
    let linked = |path: std::path::PathBuf| Some((hub::key_of(&path)?, path));
    let files = match Address::parse(model)? {
        Address::Hub(id) => hub::files(&id, settings)?,
        Address::Path if model.is_dir() => {
            disk::names(model)?.into_iter().filter_map(|name| linked(model.join(name))).collect()
        }
        Address::Path => Vec::from_iter(linked(model.into())),
        Address::Site(_) => Vec::new(),
    };
    let mut hashed = files.iter().filter(|(key, _)| download::is_hash(key));
    hashed.try_fold(0, |count, (key, path)| match download::is_sound_file(key, path)? {
        true => Ok(count + 1),
        false => Err(Error::Damaged { path: path.display().to_string() }),
    })
}

/// Deletes a model from its cache, but for the files that another revision uses. With `whole_repository`, a Hub id stands
/// for all its revisions.
pub fn remove(model: &Path, whole_repository: bool, settings: &Settings) -> Result<Removed> {
    match Address::parse(model)? {
        Address::Path if model.exists() => Err(Error::Local { path: model.display().to_string() }),
        Address::Path => Err(Error::NotStored { name: model.display().to_string(), others: Vec::new() }),
        Address::Hub(id) => hub::remove(&id, whole_repository, settings),
        Address::Site(link) => site::remove(&link, settings),
    }
}

//! Where an output goes, and whether it may: an input is never replaced, and another file only when that is asked for.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use blueshift_formats::{gguf::Parts, rdrr::MANIFEST};
use blueshift_store::Settings;
use serde_json::Value;

use super::staging::{Staging, entries, is_staging};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Rdrr,
}

pub struct Place {
    /// As the caller gave it.
    given: PathBuf,
    /// Absolute, and through no link but perhaps to a file, which is then what is replaced.
    path: PathBuf,
    pub format: Format,
    may_replace: bool,
}

impl Place {
    /// Checks `out`, and clears up after earlier conversions there.
    pub fn new(out: &Path, input: Option<&Path>, may_replace: bool) -> Result<Self> {
        let is_gguf = out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        let format = if is_gguf { Format::Gguf } else { Format::Rdrr };
        let mut place = Self { given: out.into(), path: PathBuf::new(), format, may_replace };
        place.path = resolve(out).map_err(|cause| place.failure(cause))?;
        place.path.ancestors().take(2).for_each(Staging::sweep);

        let real = fs::canonicalize(&place.path).ok();
        let is_within = |input: PathBuf| real.as_ref().is_some_and(|real| input.starts_with(real));
        if input.into_iter().flat_map(inputs).flat_map(fs::canonicalize).any(is_within) {
            return Err(place.refusal("is, or holds, a part of the model that is being converted; choose another name"));
        }
        if input.is_some_and(|input| !input.exists()) && real.is_some() && is_downloaded(&place.path) {
            return Err(
                place.refusal("is among the downloads, as the model that is being converted is; choose another name")
            );
        }
        place.check().map(|()| place)
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Makes room for an output of about this size.
    pub fn stage(&self, bytes: u64) -> Result<Staging> {
        let parent = if self.is_empty_folder() { &self.path } else { self.path.parent().unwrap_or(&self.path) };
        // A file system that reports no size at all does not know its free space.
        let disk =
            parent.ancestors().find_map(|folder| fs4::statvfs(folder).ok()).filter(|disk| disk.total_space() > 0);
        if let Some(free) = disk.map(|disk| disk.available_space()).filter(|&free| free < bytes) {
            let (out, needed, free) = (self.given.display(), bytes.div_ceil(1_000_000), free / 1_000_000);
            let message = format!("there is no space for {out}: it needs {needed} MB, and its disk has {free} MB free");
            return Err(Error::new(ErrorKind::Io, message));
        }
        fs::create_dir_all(parent).and_then(|()| Staging::new(parent)).map_err(|cause| self.failure(cause))
    }

    /// Gives the finished output its name.
    pub fn commit(&self, staging: Staging) -> Result<()> {
        // Much time may have passed.
        self.check()?;
        // An empty folder is filled, not replaced: it may be a mount point, or someone's working directory.
        let is_inside = staging.path().starts_with(&self.path);
        if is_inside && !self.is_empty_folder() {
            return Err(self.refusal("has been given other files meanwhile; choose another name"));
        }
        if is_inside { staging.unpack(MANIFEST) } else { staging.swap(&self.path) }.map_err(|cause| self.failure(cause))
    }

    pub fn failure(&self, cause: io::Error) -> Error {
        let remedy = if cause.kind() == io::ErrorKind::StorageFull { "; make room, or use another disk" } else { "" };
        Error::new(ErrorKind::Io, format!("cannot write {}: {cause}{remedy}", self.given.display()))
    }

    fn check(&self) -> Result<()> {
        if self.path.symlink_metadata().is_err() || self.is_empty_folder() {
            return Ok(());
        }
        let problem = match self.format {
            Format::Gguf if !self.path.is_file() => "exists and is not a file; choose another name".into(),
            Format::Rdrr if !self.path.is_dir() => {
                "exists and is not a folder; choose another name, or one that ends in .gguf".into()
            }
            Format::Rdrr if let Some(name) = stranger(&self.path) => {
                format!("exists, and is no RDRR model to replace, since it holds {name:?}; choose another name")
            }
            _ if self.may_replace => return Ok(()),
            _ => "exists already; choose another name, or ask to replace it (--force)".into(),
        };
        Err(self.refusal(&problem))
    }

    fn is_empty_folder(&self) -> bool {
        self.format == Format::Rdrr && self.path.is_dir() && entries(&self.path).all(|path| is_staging(&path))
    }

    fn refusal(&self, problem: &str) -> Error {
        Error::new(ErrorKind::Input, format!("{} {problem}", self.given.display()))
    }
}

/// Resolves as much of a path as is made of folders that exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if !path.is_dir() => Ok(resolve(parent)?.join(name)),
        _ => fs::canonicalize(path),
    }
}

fn is_downloaded(path: &Path) -> bool {
    let Settings { hub_cache, url_cache, .. } = Settings::from_env();
    [hub_cache, url_cache].into_iter().flat_map(fs::canonicalize).any(|cache| path.starts_with(cache))
}

/// The files and folders that a model at `path` may be read from.
fn inputs(path: &Path) -> Vec<PathBuf> {
    let mut inputs = vec![path.to_owned()];
    if path.is_dir() {
        inputs.extend(entries(path).filter(|file| file.extension().is_none_or(|end| end != "gguf") && !file.is_dir()));
        let shards = || {
            let manifest: Value = blueshift_formats::decode_text(fs::read(path.join(MANIFEST)).ok()?).0.parse().ok()?;
            Some(manifest["weightsRef"]["artifactRoot"].as_str()?.to_owned())
        };
        if let Some(root) = shards() {
            // `..` is the folder above either the link or what it leads to.
            inputs.extend([path.join(&root), path.with_file_name(Path::new(&root).file_name().unwrap_or_default())]);
        }
    } else if let Some((stem, count)) = split_name(path) {
        inputs.extend((2..=count).map(|number| PathBuf::from(format!("{stem}{}", Parts::ending(number, count)))));
    }
    inputs
}

/// What comes before the numbers in the name of a split model's first part, and how many parts there are.
fn split_name(path: &Path) -> Option<(&str, u32)> {
    let (stem, rest) = path.to_str()?.rsplit_once("-00001-of-")?;
    Some((stem, rest.get(..5)?.parse().ok()?))
}

/// The name of something in a folder that no converter to RDRR would have written.
fn stranger(folder: &Path) -> Option<String> {
    const STARTS: [&str; 8] = [
        MANIFEST,
        "shard_",
        "tensors.json",
        "tokenizer",
        "chat_template",
        "additional_chat_templates",
        "special_tokens",
        ".DS_Store",
    ];
    let name = |path: PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut names = entries(folder).filter(|path| !is_staging(path)).map(name);
    if folder.join(MANIFEST).is_file() {
        names.find(|name| !STARTS.iter().any(|start| name.starts_with(start)))
    } else {
        names.next()
    }
}

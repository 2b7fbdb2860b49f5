//! A model's files by name, and the checks that come before any of them is parsed.

use std::{collections::BTreeMap, io, sync::Arc};

use crate::{Error, Extent, Pending, Result, Source, decode_text};

/// The largest text file that is read. The biggest published `tokenizer.json` files have about 35 MB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The files of one model, supplied by the host.
pub trait Folder: Send + Sync {
    /// Opens a file, or gives `None` if the model has none of that name.
    ///
    /// A `name` that comes from the model has been seen to be [inside](crate::is_inside).
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>>;

    /// Names files that are about to be opened, so that a host that downloads can check for room, and fetch them side
    /// by side. One that is not there is no error yet.
    fn prefetch<'a>(&'a self, _names: &'a [&'a str]) -> Pending<'a, io::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Drops the host's copy of a file that has proved damaged, and says whether opening it would now fetch it anew.
    fn discard<'a>(&'a self, _name: &'a str) -> Pending<'a, io::Result<bool>> {
        Box::pin(async { Ok(false) })
    }

    /// Opens the folder beside this one that has this plain name, or gives `None` if the host has none.
    fn sibling<'a>(&'a self, _name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        Box::pin(async { Ok(None) })
    }
}

impl<S: Source + 'static> Folder for BTreeMap<String, Arc<S>> {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { Ok(self.get(name).map(|source| source.clone() as Arc<dyn Source>)) })
    }
}

/// Reads a UTF-8 or UTF-16 file without its byte order mark, or gives `None` if there is none of that name.
pub async fn read_text(folder: &dyn Folder, name: &str) -> Result<Option<String>> {
    read_text_within(folder, name, MAX_TEXT_BYTES).await
}

pub(crate) async fn read_text_within(folder: &dyn Folder, name: &str, limit_bytes: u64) -> Result<Option<String>> {
    let Some(bytes) = read_bytes(folder, name, limit_bytes).await? else { return Ok(None) };
    match decode_text(bytes) {
        (text, true) => Ok(Some(text)),
        (text, false) => {
            let line = text.matches('\n').count() + 1;
            Err(Error::invalid(name, format!("its line {line} is not UTF-8 or UTF-16 text")))
        }
    }
}

/// Reads a file of at most `limit_bytes`, or gives `None` if there is none of that name.
pub async fn read_bytes(folder: &dyn Folder, name: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
    let Some(file) = open(folder, name).await? else { return Ok(None) };
    if file.size() > limit_bytes {
        return Err(Error::invalid(name, format!("it has {} bytes, and the limit is {limit_bytes}", file.size())));
    }
    let bytes = read(name, &file, 0, file.size()).await?;
    refuse_lfs_pointer(name, &bytes)?;
    Ok(Some(bytes))
}

pub(crate) async fn open(folder: &dyn Folder, name: &str) -> Result<Option<Extent>> {
    Ok(folder.open(name).await.map_err(Error::io(name))?.map(Extent::whole))
}

/// Reads `size` bytes at `offset`, which a whole file would have.
pub(crate) async fn read(name: &str, file: &Extent, offset: u64, size: u64) -> Result<Vec<u8>> {
    Ok(part(name, file, offset, size)?.bytes().await.map_err(Error::io(name))?.into_owned())
}

/// The `size` bytes at `offset`, which a whole file would have.
pub(crate) fn part(name: &str, file: &Extent, offset: u64, size: u64) -> Result<Extent> {
    let needed = offset.saturating_add(size);
    file.slice(offset, size).ok_or_else(|| Error::Truncated { file: name.into(), size: file.size(), needed })
}

pub(crate) fn refuse_lfs_pointer(name: &str, start: &[u8]) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        return Err(Error::LfsPointer { file: name.into() });
    }
    Ok(())
}

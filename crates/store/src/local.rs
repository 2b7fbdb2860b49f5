//! Files on this machine, mapped into memory.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use blueshift_formats::{
    Folder, Pending, Source,
    adapter::{PEFT_SETTINGS, PEFT_WEIGHTS},
    is_inside,
    rdrr::MANIFEST,
};
use memmap2::Mmap;

use crate::{Error, Location, Result, parts};

pub(crate) fn open(path: &Path) -> Result<Location> {
    if path.is_dir() {
        return Ok(Location::Folder(Arc::new(LocalFolder(path.into()))));
    }
    let file = map(path)?.ok_or_else(|| Error::NoSuchPath { path: path.display().to_string() })?;
    // The GGUF reader has the better words for a pointer, and for a damaged file that was meant to be GGUF.
    let starts_with = |magic: &[u8]| file.mapped().is_some_and(|bytes| bytes.starts_with(magic));
    let name = path.to_string_lossy();
    if starts_with(b"GGUF") || starts_with(b"version https://git-lfs") || is_named_gguf(&name) {
        return Ok(Location::Gguf(parts::beside(file, &name, |name: &str| map(name.as_ref()))));
    }
    Err(Error::NotGguf { path: path.display().to_string() })
}

pub(crate) fn open_adapter(path: &Path) -> Result<Location> {
    let name = path.file_name().filter(|_| path.is_file()).unwrap_or_default().to_string_lossy();
    let folder = LocalFolder(path.parent().unwrap_or(path).into());
    match &*name {
        // Its reader has the better words for a pickle.
        PEFT_SETTINGS | PEFT_WEIGHTS | "adapter_model.bin" => Ok(Location::Folder(Arc::new(folder))),
        _ if is_named_json(&name) => Ok(Location::Folder(Arc::new(AroundManifest { folder, manifest: path.into() }))),
        _ => open(path),
    }
}

pub(crate) fn is_named_json(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("json"))
}

pub(crate) fn is_named_gguf(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))
}

/// Refuses a name that would leave a folder on any platform.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if is_inside(name) { Ok(()) } else { Err(Error::UnsafeName { name: name.into() }) }
}

/// Refuses all but the plain name of one folder.
pub(crate) fn check_folder_name(name: &str) -> Result<()> {
    if name.contains('/') { Err(Error::UnsafeName { name: name.into() }) } else { check_name(name) }
}

/// `name` under `folder`, if it stays there.
pub(crate) fn join(folder: &Path, name: &str) -> Result<PathBuf> {
    check_name(name)?;
    Ok(name.split('/').fold(folder.into(), |path: PathBuf, part| path.join(part)))
}

/// Maps a file, or gives `None` if there is none.
pub(crate) fn map(path: &Path) -> Result<Option<Arc<dyn Source>>> {
    let mapped = fs::metadata(path).and_then(|metadata| {
        // Opening a pipe would wait for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: the mapping is read-only, and the cache replaces files only by renaming. As with any mapped file,
        // another program must not rewrite it in place while it is in use.
        unsafe { Mmap::map(&File::open(path)?) }
    });
    match mapped {
        Ok(bytes) => Ok(Some(Arc::new(Mapped(bytes)))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Error::io(path)(error)),
    }
}

struct Mapped(Mmap);

impl Source for Mapped {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Box::pin(async { Ok(()) })
    }

    fn mapped(&self) -> Option<&[u8]> {
        Some(&self.0)
    }

    #[cfg(unix)]
    fn advise(&self, range: std::ops::Range<u64>, advice: blueshift_formats::Advice) {
        let (offset, len) = (range.start as usize, (range.end - range.start) as usize);
        _ = match advice {
            blueshift_formats::Advice::Soon => self.0.advise_range(memmap2::Advice::WillNeed, offset, len),
            // SAFETY: the pages are those of a file and never written, so they come back the same when next read.
            blueshift_formats::Advice::Done => unsafe {
                self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, len)
            },
        };
    }
}

struct LocalFolder(PathBuf);

impl LocalFolder {
    fn file(&self, name: &str) -> Result<Option<Arc<dyn Source>>> {
        let path = join(&self.0, name)?;
        match map(&path)? {
            // To call it absent would quietly drop a chat template or the end tokens.
            None if path.is_symlink() => Err(Error::BrokenLink { path: path.display().to_string() }),
            file => Ok(file),
        }
    }
}

impl Folder for LocalFolder {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { self.file(name).map_err(io::Error::other) })
    }

    fn sibling<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        Box::pin(async move {
            check_folder_name(name).map_err(io::Error::other)?;
            // Of a folder that is a link, the first is beside its target, and the second beside the link.
            let places = [self.0.join("..").join(name), self.0.with_file_name(name)];
            let mut places = places.into_iter().take(if self.0.is_symlink() { 2 } else { 1 });
            Ok(places.find(|path| path.is_dir()).map(|path| Arc::new(Self(path)) as _))
        })
    }
}

/// The folder of a manifest that was named itself, and so goes before any other adapter there.
struct AroundManifest {
    folder: LocalFolder,
    manifest: PathBuf,
}

impl Folder for AroundManifest {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        match name {
            MANIFEST => Box::pin(async { map(&self.manifest).map_err(io::Error::other) }),
            PEFT_SETTINGS => Box::pin(async { Ok(None) }),
            _ => self.folder.open(name),
        }
    }
}

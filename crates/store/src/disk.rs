//! What both caches do with files. Each appears by renaming or linking, so a reader never sees part of one.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicU32, Ordering},
};

use crate::{Error, Result};

/// Writes a small file in one step. Its draft goes in `drafts`, where no other program looks for entries.
pub(crate) fn replace(path: &Path, content: impl AsRef<[u8]>, drafts: &Path) -> io::Result<()> {
    static WRITES: AtomicU32 = AtomicU32::new(0);
    let draft = drafts.join(format!(".draft-{}-{}", process::id(), WRITES.fetch_add(1, Ordering::Relaxed)));
    create_parent(path)?;
    fs::write(&draft, content).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// The names in a folder. One that is not there has none.
pub(crate) fn names(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        Err(error) => Err(Error::io(folder)(error)),
    }
}

/// The files and links at any depth of a folder, by their names in it. No link is followed.
pub(crate) fn walk(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for name in names(folder)? {
        let path = folder.join(&name);
        if fs::symlink_metadata(&path).is_ok_and(|entry| entry.is_dir()) {
            found.extend(walk(&path)?.into_iter().map(|(below, path)| (format!("{name}/{below}"), path)));
        } else {
            found.push((name, path));
        }
    }
    Ok(found)
}

/// The length of a file, or of what a link leads to.
pub(crate) fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|file| file.len())
}

/// Deletes a file, a link or a folder if it is there, and gives the bytes that it held. No link is followed.
pub(crate) fn delete(path: &Path) -> Result<u64> {
    let deleted = match fs::symlink_metadata(path) {
        Ok(entry) if entry.is_dir() => {
            let bytes = walk(path)?.iter().map(|(_, file)| delete(file)).sum::<Result<u64>>()?;
            fs::remove_dir_all(path).map(|()| bytes)
        }
        Ok(entry) => fs::remove_file(path).map(|()| if entry.is_file() { entry.len() } else { 0 }),
        Err(error) => Err(error),
    };
    deleted.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(0) } else { Err(Error::io(path)(error)) })
}

/// Takes the lock of a file with `take`, or gives `None` if another has it. The system releases it even if the process
/// is killed. Lock files are never deleted, since two processes could then each lock a file of the same name.
pub(crate) fn lock(path: &Path, take: fn(&File) -> Result<(), TryLockError>) -> Result<Option<File>> {
    let file = create_parent(path).and_then(|()| File::options().read(true).append(true).create(true).open(path));
    let file = file.map_err(Error::io(path))?;
    match take(&file) {
        Err(TryLockError::WouldBlock) => Ok(None),
        // Some network file systems have no locks. Sizes and hashes still keep a mixed-up file out.
        Err(TryLockError::Error(error)) if error.kind() != ErrorKind::Unsupported => Err(Error::io(path)(error)),
        _ => Ok(Some(file)),
    }
}

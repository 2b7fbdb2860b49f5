//! A hidden folder in which an output is built, and from which it takes its place by a rename.
//!
//! ```text
//! .blueshift-partial-…/lock       locked while the process lives, so that another can tell what is stale
//!                      new        the output
//!                      old/NAME   the folder that it replaces, between the two renames that this takes
//!                      names/NAME an empty file for each of the output's, once those are being moved out one by one
//! ```

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use crate::host::Host;

const PREFIX: &str = ".blueshift-partial-";

/// Is removed when dropped, with all that is still in it.
pub struct Staging {
    folder: PathBuf,
    _lock: File,
}

impl Staging {
    pub fn new(parent: &Path) -> io::Result<Self> {
        let folder = parent.join(format!("{PREFIX}{:016x}", (Host::NATIVE.random)()));
        fs::create_dir(&folder)?;
        // Locked before it has its name. Where there are no locks, nothing is ever taken for stale.
        let unnamed = folder.join("unnamed");
        let lock = File::create(&unnamed).inspect_err(|_| _ = fs::remove_dir(&folder))?;
        _ = lock.try_lock();
        let staging = Self { folder, _lock: lock };
        fs::rename(unnamed, staging.folder.join("lock")).map(|()| staging)
    }

    /// Removes what conversions that were killed have left in `parent`.
    pub fn sweep(parent: &Path) {
        for folder in entries(parent).filter(|path| is_staging(path) && !path.is_symlink()) {
            if let Ok(lock) = File::options().write(true).open(folder.join("lock"))
                && lock.try_lock().is_ok()
            {
                drop(Self { folder, _lock: lock });
            }
        }
    }

    /// Where the file or the folder is to be made.
    pub fn path(&self) -> PathBuf {
        self.folder.join("new")
    }

    /// Puts the output at `out`, which is beside this folder, in place of whatever is there.
    pub fn swap(self, out: &Path) -> io::Result<()> {
        if let Some(name) = out.file_name().filter(|_| out.is_dir()) {
            fs::create_dir(self.folder.join("old"))?;
            fs::rename(out, self.folder.join("old").join(name))?;
        }
        fs::rename(self.path(), out)?;
        sync_folder(self.parent());
        Ok(())
    }

    /// Moves the output's files into the folder that holds this one, with `last` after the others.
    pub fn unpack(self, last: &str) -> io::Result<()> {
        let mut names: Vec<_> =
            fs::read_dir(self.path())?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        names.sort_by_key(|name| name == last);
        fs::create_dir(self.folder.join("names"))?;
        names.iter().try_for_each(|name| fs::write(self.folder.join("names").join(name), ""))?;
        names.iter().try_for_each(|name| fs::rename(self.path().join(name), self.parent().join(name)))?;
        sync_folder(self.parent());
        Ok(())
    }

    fn parent(&self) -> &Path {
        self.folder.parent().expect("the name was joined to one")
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // A swap that got no further than its first rename is undone.
        for old in entries(&self.folder.join("old")).filter(|_| self.path().exists()) {
            if fs::rename(&old, self.parent().join(old.file_name().unwrap_or_default())).is_err() {
                return;
            }
        }
        // So is an unpacking that has not moved all files.
        if entries(&self.path()).next().is_some() {
            for listed in entries(&self.folder.join("names")) {
                let name = listed.file_name().unwrap_or_default();
                if !self.path().join(name).exists() {
                    _ = fs::rename(self.parent().join(name), self.path().join(name));
                }
                _ = fs::remove_file(&listed);
            }
        }
        // The lock goes last, so that a later run can finish this.
        if fs::remove_dir_all(self.folder.join("old")).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            return;
        }
        _ = fs::remove_file(self.path()).or_else(|_| fs::remove_dir_all(self.path()));
        _ = fs::remove_dir_all(&self.folder);
    }
}

pub fn is_staging(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// What can be seen of a folder's content.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Makes the names in a folder durable, on the systems that can.
pub fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}

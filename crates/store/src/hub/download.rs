//! Brings one file into the cache. It gets its name only once its size and hash are right.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::Path,
    sync::Arc,
};

use blueshift_formats::Source;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{
    Progress,
    cache::Cache,
    client::{Client, Remote},
};
use crate::{Error, Result, local};

/// How often a dropped connection is taken up again within one run.
const MAX_RESUMES: usize = 5;

pub(super) fn fetch(client: &Client, cache: &Cache, commit: &str, name: &str) -> Result<Arc<dyn Source>> {
    let download = Download { client, name, remote: client.describe(commit, name)? };
    match download.to_cache(cache, &cache.pointer(commit, name)?) {
        Err(Error::Io { path, cause }) => {
            tracing::warn!(
                "cannot write {path} ({cause}), so {name} is kept in memory; set HF_HOME to cache it elsewhere"
            );
            download.to_memory()
        }
        cached => cached,
    }
}

struct Download<'a> {
    client: &'a Client,
    name: &'a str,
    remote: Remote,
}

impl Download<'_> {
    fn to_cache(&self, cache: &Cache, pointer: &Path) -> Result<Arc<dyn Source>> {
        let Remote { etag, size, .. } = &self.remote;
        let blob = cache.blob(etag);
        let _lock = cache.lock(etag).map_err(Error::io(&blob))?;
        if !pointer.is_file() {
            if !fs::metadata(&blob).is_ok_and(|blob| blob.len() == *size) {
                let partial = blob.with_extension("incomplete");
                self.complete(&partial).inspect_err(|error| {
                    if matches!(error, Error::Io { .. }) {
                        _ = fs::remove_file(&partial); // Most likely it filled the disk.
                    }
                })?;
                fs::rename(&partial, &blob).map_err(Error::io(&blob))?;
            }
            cache.link(etag, self.name, pointer).map_err(Error::io(pointer))?;
        }
        local::map(pointer)?.ok_or_else(|| Error::io(pointer)(ErrorKind::NotFound.into()))
    }

    /// Makes `partial` the whole file, keeping what an earlier run left in it if that turns out to be right.
    fn complete(&self, partial: &Path) -> Result<()> {
        let mut file =
            File::options().read(true).append(true).create(true).open(partial).map_err(Error::io(partial))?;
        let kept = file.metadata().map_err(Error::io(partial))?.len();
        self.transfer(kept, |bytes| file.write_all(bytes).map_err(Error::io(partial)))?;
        file.sync_all().map_err(Error::io(partial))?;
        drop(file);

        let checked = self.check(File::open(partial).map_err(Error::io(partial))?);
        if checked.is_err() {
            fs::remove_file(partial).map_err(Error::io(partial))?;
            if kept > 0 {
                return self.complete(partial);
            }
        }
        checked
    }

    fn to_memory(&self) -> Result<Arc<dyn Source>> {
        let mut bytes = Vec::new();
        let reserved = bytes.try_reserve_exact(self.remote.size.try_into().unwrap_or(usize::MAX));
        reserved.map_err(|_| self.failed("it fits neither in the cache nor in memory"))?;
        self.transfer(0, |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        self.check(&bytes[..])?;
        Ok(Arc::new(bytes))
    }

    /// Gives `write` the bytes from `done` to the declared size, and never more.
    fn transfer(&self, mut done: u64, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0; 1 << 18];
        let mut resumes = 0;
        while done < self.remote.size {
            self.report(done);
            let before = done;
            let (start, body) = self.client.read(&self.remote, done)?;
            let mut body = body.take(self.remote.size - start);
            // A server that ignores ranges sends again what is here already.
            let mut state = io::copy(&mut body.by_ref().take(done - start), &mut io::sink()).map(drop);
            while state.is_ok() && done < self.remote.size {
                match body.read(&mut buffer) {
                    Ok(0) => state = Err(ErrorKind::UnexpectedEof.into()),
                    Ok(count) => {
                        write(&buffer[..count])?;
                        done += count as u64;
                        self.report(done);
                    }
                    Err(error) => state = Err(error),
                }
            }
            resumes += 1;
            if let Some(error) = state.err().filter(|_| done == before || resumes > MAX_RESUMES) {
                return Err(
                    self.failed(format!("the transfer broke off after {done} of {} bytes ({error})", self.remote.size))
                );
            }
        }
        Ok(())
    }

    /// The tag of a large file is its SHA-256, and that of a small one its Git object id. A mirror may use other
    /// tags, and then only the size can be checked.
    fn check(&self, content: impl Read) -> Result<()> {
        let Remote { etag, size, .. } = &self.remote;
        let git = etag.len() == 40;
        let (read, hash) = if git {
            digest(Sha1::new_with_prefix(format!("blob {size}\0")), content)
        } else {
            digest(Sha256::new(), content)
        }
        .map_err(|error| self.failed(error))?;
        let is_hash = (git || etag.len() == 64) && etag.bytes().all(|byte| byte.is_ascii_hexdigit());
        if read != *size || (is_hash && !hash.eq_ignore_ascii_case(etag)) {
            return Err(self.failed("what arrived does not have the hash that the Hub declares"));
        }
        Ok(())
    }

    fn report(&self, done_bytes: u64) {
        if let Some(on_progress) = &self.client.hub.on_progress {
            on_progress(Progress { file: self.name, done_bytes, total_bytes: self.remote.size });
        }
    }

    fn failed(&self, cause: impl ToString) -> Error {
        Error::transfer(&self.remote.what, cause)
    }
}

/// The length of `content`, and its hash in hexadecimal.
fn digest(mut hasher: impl Digest, mut content: impl Read) -> io::Result<(u64, String)> {
    let (mut buffer, mut length) = (vec![0; 1 << 18], 0);
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        length += count as u64;
    }
    Ok((length, hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()))
}

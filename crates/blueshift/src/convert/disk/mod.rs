//! Puts a converted model on disk, whole or not at all.
//!
//! It is built in a hidden folder. What makes it a model, GGUF's magic number or RDRR's manifest, is written when all
//! else is durable, and only then does it get its name.

mod flusher;
mod pieces;
mod place;
mod staging;

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    path::Path,
};

use blueshift_formats::{
    Extent,
    rdrr::{MANIFEST, shard_name},
};
use flusher::Flusher;
pub use place::{Format, Place};

use super::{Converted, conversion::Rdrr};
use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"GGUF";
/// How much of a file is written before the disk is asked to take it.
const FLUSH_BYTES: u64 = 16 << 20;
/// A shard's number has five digits.
const MOST_SHARDS: u64 = 100_000;

pub struct Writer<'a> {
    pub place: &'a Place,
    pub threads: usize,
    /// Is told the bytes that are done and their total, and may end the work.
    pub advance: &'a dyn Fn(u64, u64) -> Result<()>,
}

impl Writer<'_> {
    pub fn gguf(&self, bytes: &Extent) -> Result<Converted> {
        let failure = |cause| self.place.failure(cause);
        (self.advance)(0, bytes.size())?;
        let staging = self.place.stage(bytes.size())?;
        let (mut file, flusher) =
            (File::create_new(staging.path()).map_err(failure)?, Flusher::new().map_err(failure)?);

        file.write_all(&[0; MAGIC.len()]).map_err(failure)?;
        let body = bytes.slice(MAGIC.len() as u64, bytes.size() - MAGIC.len() as u64).expect("there is a header");
        let mut unflushed = 0;
        self.copy(&body, bytes.size(), &mut |piece| {
            file.write_all(piece)?;
            unflushed += piece.len() as u64;
            if unflushed >= FLUSH_BYTES {
                flusher.flush(file.try_clone()?);
                unflushed = 0;
            }
            Ok(())
        })?;
        let seal = || {
            flusher.finish()?;
            file.sync_data()?;
            file.rewind()?;
            file.write_all(MAGIC)?;
            file.sync_all()
        };
        seal().map_err(failure)?;
        drop(file);
        self.place.commit(staging).map(|()| Converted { bytes: bytes.size(), shards: 1, beyond_doppler: Vec::new() })
    }

    pub fn rdrr(&self, Rdrr { export, files }: &Rdrr, shard_bytes: u64) -> Result<Converted> {
        let (failure, stream) = (|cause| self.place.failure(cause), export.stream());
        if stream.size().div_ceil(shard_bytes) > MOST_SHARDS {
            let least = stream.size().div_ceil(MOST_SHARDS);
            let message = format!("RDRR allows {MOST_SHARDS} shards; give a shard size of at least {least} bytes");
            return Err(Error::new(ErrorKind::Input, message));
        }
        let bytes = stream.size() + files.iter().map(|(_, text)| text.len() as u64).sum::<u64>();
        (self.advance)(0, stream.size())?;
        let staging = self.place.stage(bytes)?;
        let (folder, flusher) = (staging.path(), Flusher::new().map_err(failure)?);
        fs::create_dir(&folder).map_err(failure)?;

        let mut shards = Shards { folder: &folder, flusher: &flusher, shard_bytes, open: None, count: 0 };
        let mut hashes = export.hashes(shard_bytes);
        self.copy(stream, stream.size(), &mut |piece| {
            hashes.update(piece);
            shards.write(piece)
        })?;
        shards.close();
        let manifest = export.manifest(hashes);
        let (bytes, beyond_doppler) = (bytes + manifest.len() as u64, export.beyond_doppler().to_vec());
        let converted = Converted { bytes, shards: shards.count, beyond_doppler };
        let seal = || {
            for (name, text) in files {
                flusher.flush(create(&folder.join(name), text)?);
            }
            flusher.finish()?;
            create(&folder.join(MANIFEST), &manifest)?.sync_all()
        };
        seal().map_err(failure)?;
        staging::sync_folder(&folder);
        self.place.commit(staging).map(|()| converted)
    }

    /// `bytes` are the last of `total`.
    fn copy(&self, bytes: &Extent, total: u64, write: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<()> {
        let mut done = total - bytes.size();
        pieces::read(bytes, self.threads, &mut |piece| {
            write(piece).map_err(|cause| self.place.failure(cause))?;
            done += piece.len() as u64;
            (self.advance)(done, total)
        })
    }
}

fn create(path: &Path, text: &str) -> io::Result<File> {
    let mut file = File::create_new(path)?;
    file.write_all(text.as_bytes()).map(|()| file)
}

/// Cuts a stream into files.
struct Shards<'a> {
    folder: &'a Path,
    flusher: &'a Flusher,
    shard_bytes: u64,
    /// The shard that is being written, and its size so far.
    open: Option<(File, u64)>,
    /// Those that are whole.
    count: usize,
}

impl Shards<'_> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (file, size) = match &mut self.open {
                Some(open) => open,
                none => none.insert((File::create_new(self.folder.join(shard_name(self.count)))?, 0)),
            };
            let part;
            (part, bytes) = bytes.split_at((self.shard_bytes - *size).min(bytes.len() as u64) as usize);
            file.write_all(part)?;
            *size += part.len() as u64;
            if *size == self.shard_bytes {
                self.close();
            }
        }
        Ok(())
    }

    fn close(&mut self) {
        if let Some((file, _)) = self.open.take() {
            self.flusher.flush(file);
            self.count += 1;
        }
    }
}

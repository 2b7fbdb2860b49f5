//! Moves one file's bytes, and takes up a broken connection where it ended.

use std::{
    fs::File,
    io::{ErrorKind, Read, Seek, SeekFrom, Write},
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use super::{Meter, Origin, Remote, parallel::Stop};
use crate::{
    Error, Result,
    http::{Failure, Patience, Reply, Request},
};

/// Where the bytes go.
pub(super) trait Sink {
    fn len(&self) -> u64;
    fn push(&mut self, bytes: &[u8]) -> Result<()>;
    fn clear(&mut self) -> Result<()>;
}

pub(super) struct Transfer<'a> {
    pub origin: &'a dyn Origin,
    pub meter: &'a Meter,
    pub file: &'a Remote,
    pub stop: &'a Stop,
}

impl Transfer<'_> {
    /// Adds to `sink` what it lacks of the file.
    pub fn run(&self, sink: &mut dyn Sink) -> Result<()> {
        if self.file.size.is_some_and(|size| sink.len() >= size) {
            return Ok(());
        }
        let mut furthest = sink.len();
        self.origin.client().retry(&self.file.what, Patience::Full, || match self.attempt(sink) {
            Err(Failure::Passing { .. }) if sink.len() > furthest => {
                furthest = sink.len();
                Err(Failure::Advanced)
            }
            ended => ended,
        })
    }

    fn attempt(&self, sink: &mut dyn Sink) -> Result<(), Failure> {
        self.stop.check()?;
        let Remote { name, what, url, .. } = self.file;
        let range = (sink.len() > 0).then(|| format!("{}-", sink.len()));
        let reply = self.origin.client().send(&Request { range, ..Request::get(url, what, Patience::Full) })?;
        self.accept(&reply, sink)?;

        let size = self.file.size.or(reply.size());
        let (mut body, mut buffer) = (reply.into_reader(), vec![0; 1 << 18]);
        let cause = loop {
            self.stop.check()?;
            match body.read(&mut buffer) {
                Ok(0) if size.is_none() => return Ok(()),
                Ok(0) | Err(_) if size == Some(sink.len()) => return Ok(()),
                Ok(0) => break ErrorKind::UnexpectedEof.into(),
                Ok(count) if size.is_some_and(|size| sink.len() + count as u64 > size) => {
                    return Err(Error::mismatch(what, "is longer than the server declares").into());
                }
                Ok(count) => sink.push(&buffer[..count])?,
                Err(cause) => break cause,
            }
            self.meter.advance(name, sink.len());
        };
        let of = size.map_or(String::new(), |size| format!(" of {size}"));
        Err(Failure::passing(format!("the transfer broke off after {}{of} bytes ({cause})", sink.len())))
    }

    /// Checks that a reply is of the same file, and makes `sink` end where its body starts.
    fn accept(&self, reply: &Reply, sink: &mut dyn Sink) -> Result<(), Failure> {
        let Remote { what, size, validator, .. } = self.file;
        let mismatch = |problem: &str| Err(Error::mismatch(what, problem).into());
        match (reply.status(), size.zip(reply.size()).filter(|_| !reply.is_compressed())) {
            (416, _) => return mismatch("is shorter than the server had declared"),
            (200 | 206, Some((declared, sent))) if declared != sent => {
                return mismatch(&format!("arrives with {sent} bytes, where the server had declared {declared}"));
            }
            (200 | 206, _) => reply.refuse_compressed(what)?,
            _ => return Err(self.origin.refusal(reply, what).into()),
        }
        match reply.start() {
            _ if validator.as_ref().is_some_and(|validator| reply.contradicts(validator)) => {
                mismatch("keeps changing on the server")
            }
            Some(start) if start == sink.len() => Ok(()),
            // The server ignores ranges.
            Some(0) => Ok(sink.clear()?),
            _ => mismatch("arrives as another part of the file than was asked for"),
        }
    }
}

/// A file that keeps what it has for the next run.
pub(super) struct Partial<'a> {
    path: &'a Path,
    file: File,
    len: u64,
}

impl<'a> Partial<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let mut file = File::options().write(true).create(true).truncate(false).open(path).map_err(Error::io(path))?;
        Ok(Self { path, len: file.seek(SeekFrom::End(0)).map_err(Error::io(path))?, file })
    }

    /// Gives its size.
    pub fn finish(self) -> Result<u64> {
        self.file.sync_all().map(|()| self.len).map_err(Error::io(self.path))
    }
}

impl Sink for Partial<'_> {
    fn len(&self) -> u64 {
        self.len
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        self.file.write_all(bytes).map_err(Error::io(self.path))
    }

    fn clear(&mut self) -> Result<()> {
        self.len = 0;
        self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(Error::io(self.path))
    }
}

/// Draws on an allowance that all files of a batch share.
pub(super) struct Memory<'a> {
    pub bytes: Vec<u8>,
    what: &'a str,
    room_bytes: &'a AtomicU64,
}

impl<'a> Memory<'a> {
    pub fn new(file: &'a Remote, room_bytes: &'a AtomicU64) -> Result<Self> {
        let mut memory = Self { bytes: Vec::new(), what: &file.what, room_bytes };
        let size = usize::try_from(file.size.unwrap_or(0)).unwrap_or(usize::MAX);
        memory.bytes.try_reserve_exact(size).map_err(|_| memory.exhausted())?;
        Ok(memory)
    }

    fn exhausted(&self) -> Error {
        Error::refused(self.what, "fits neither in the cache nor in memory; set HF_HOME to a disk with room")
    }
}

impl Sink for Memory<'_> {
    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let take = |room: u64| room.checked_sub(bytes.len() as u64);
        let taken = self.room_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        if taken.is_err() || self.bytes.try_reserve(bytes.len()).is_err() {
            return Err(self.exhausted());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn clear(&mut self) -> Result<()> {
        self.room_bytes.fetch_add(self.len(), Ordering::Relaxed);
        self.bytes.clear();
        Ok(())
    }
}

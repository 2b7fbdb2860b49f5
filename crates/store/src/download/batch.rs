//! Brings several files into the cache, or into memory if the cache cannot take them.

use std::{
    fs::{self, File},
    io::ErrorKind,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use blueshift_formats::Source;

use super::{
    Found, Meter, Origin, Remote,
    hash::{is_sound, is_sound_file},
    parallel::{Stop, parallel},
    transfer::{Memory, Partial, Transfer},
};
use crate::{Error, Result, local};

/// How often a file is fetched in all, if it keeps arriving damaged.
const ATTEMPTS: usize = 3;
const LOCK_POLL: Duration = Duration::from_millis(50);

type Arrived = (Remote, Arc<dyn Source>);

pub(super) struct Batch<'a> {
    origin: &'a dyn Origin,
    meter: &'a Meter,
    files: &'a [Remote],
}

impl<'a> Batch<'a> {
    pub fn new(origin: &'a dyn Origin, meter: &'a Meter, files: &'a [Remote]) -> Self {
        Self { origin, meter, files }
    }

    pub fn to_cache(&self, claim: &mut Option<File>) -> Result<Vec<Arrived>> {
        let blobs = self.origin.blobs();
        blobs.check_room(self.files)?;
        if claim.is_none() {
            *claim = Some(blobs.create()?);
        }
        self.origin.begin(self.files)?;
        let stored = self.each(|file, stop| self.store(file, stop));
        // Most likely these files have filled the disk.
        if let Err(Error::Io { .. }) = stored {
            for Remote { key, .. } in self.files {
                if let Ok(Some(_lock)) = blobs.lock(key) {
                    _ = fs::remove_file(blobs.partial(key));
                }
            }
        }
        stored
    }

    /// Gives `full`, the cache's own error, if memory cannot take the files either.
    pub fn to_memory(&self, full: Error, held_bytes: &mut u64) -> Result<Vec<Arrived>> {
        let blobs = self.origin.blobs();
        let spare_bytes = (self.origin.client().settings.spare_memory_bytes)();
        let lacking = self.files.iter().filter(|file| !blobs.has(file));
        if spare_bytes <= lacking.filter_map(|file| file.size).fold(0, u64::saturating_add) {
            return Err(full);
        }
        if *held_bytes == 0 {
            tracing::warn!("{}; the model is kept in memory, and will be downloaded again next time", full.cause());
        }
        let room_bytes = AtomicU64::new(spare_bytes);
        let files = self.each(|file, stop| {
            if let Some(blob) = blobs.has(file).then(|| local::map(&blobs.path(&file.key)).ok()?).flatten() {
                return Ok(blob);
            }
            let mut memory = Memory::new(file, &room_bytes)?;
            self.transfer(file, stop).run(&mut memory)?;
            let size = memory.bytes.len() as u64;
            check(file, size, is_sound(&file.key, size, &memory.bytes[..]).unwrap_or(false))?;
            Ok(Arc::new(memory.bytes))
        })?;
        *held_bytes += spare_bytes - room_bytes.load(Ordering::Relaxed);
        Ok(files)
    }

    /// Calls `bring` on all files side by side, and again on one that was not as described.
    fn each(&self, bring: impl Fn(&Remote, &Stop) -> Result<Arc<dyn Source>> + Sync) -> Result<Vec<Arrived>> {
        let blobs = self.origin.blobs();
        self.meter.expect(self.files.iter().map(|file| (file, blobs.present_bytes(file))));
        parallel(self.files, |file, stop| {
            let (mut file, mut attempts) = (file.clone(), 1);
            loop {
                let mismatch = match bring(&file, stop) {
                    Ok(source) => {
                        self.meter.finish(&file.name, source.size());
                        return Ok((file, source));
                    }
                    Err(mismatch @ Error::Mismatch { .. }) if attempts < ATTEMPTS => mismatch,
                    Err(error) => return Err(error),
                };
                attempts += 1;
                match self.origin.find(&file.name)? {
                    Found::Remote(anew) => file = anew,
                    Found::Stored(source) => return Ok((file, source)),
                    Found::Absent => return Err(mismatch),
                }
            }
        })
    }

    /// A blob gets its name only once its size and hash are right, and by renaming: no mapped file ever changes.
    fn store(&self, file: &Remote, stop: &Stop) -> Result<Arc<dyn Source>> {
        let blobs = self.origin.blobs();
        let (blob, partial) = (blobs.path(&file.key), blobs.partial(&file.key));
        let _lock = self.wait_for_lock(file, stop)?;
        if !blobs.has(file) {
            let written = Partial::open(&partial).and_then(|mut sink| {
                self.transfer(file, stop).run(&mut sink)?;
                sink.finish()
            });
            let checked = written.and_then(|size| check(file, size, is_sound_file(&file.key, &partial)?));
            if let Err(Error::Mismatch { .. }) = checked {
                _ = fs::remove_file(&partial);
            }
            checked?;
            fs::rename(&partial, &blob).map_err(Error::io(&blob))?;
        }
        let source = local::map(&blob)?.ok_or_else(|| Error::io(&blob)(ErrorKind::NotFound.into()))?;
        self.origin.place(file).map(|()| source)
    }

    /// Shows the other process's progress meanwhile.
    fn wait_for_lock(&self, file: &Remote, stop: &Stop) -> Result<File> {
        let blobs = self.origin.blobs();
        loop {
            if let Some(lock) = blobs.lock(&file.key)? {
                return Ok(lock);
            }
            stop.check()?;
            self.meter.advance(&file.name, blobs.present_bytes(file));
            thread::sleep(LOCK_POLL);
        }
    }

    fn transfer(&self, file: &'a Remote, stop: &'a Stop) -> Transfer<'a> {
        Transfer { origin: self.origin, meter: self.meter, file, stop }
    }
}

fn check(file: &Remote, size: u64, is_sound: bool) -> Result<()> {
    if file.size.is_some_and(|declared| declared != size) || !is_sound {
        return Err(Error::mismatch(&file.what, "arrives without the size and hash that the server declares"));
    }
    Ok(())
}

//! A GGUF file, a Hugging Face folder or an RDRR folder on any web server.
//!
//! Such a server has no commits and no list of files, so each name is asked for, and a record notes the key that it had.
//! The record's files are asked for again when the model is opened and after each download, which keeps two versions from
//! mixing. A new version gets a new record, and that replaces the old one only when its files have arrived.

mod link;
mod probe;
mod record;
mod server;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use blueshift_formats::{Folder, Source};
pub(crate) use link::Link;
use probe::Answer;
use record::{Held, Record};
pub(crate) use record::{find, list, remove};
use server::Server;

use crate::{
    Error, Location, Result, Settings, disk,
    download::{Blobs, Downloads, Found, Origin, Remote},
    http::{Client, Patience, Reply},
    local,
};

pub(crate) fn open(link: Link, settings: &Settings) -> Result<Location> {
    locate(link, settings)?
}

fn locate(link: Link, settings: &Settings) -> Result<Answer<Location>> {
    let (name, blobs) = (link.name(), record::blobs(&link, settings));
    let can_ask = !settings.offline && !link.lacks_query;
    let server = Server::new(link, settings);
    let patience = if settings.refresh { Patience::Full } else { Patience::Brief };

    let (record, stale, is_checked) = match Record::read(&blobs).filter(|stored| stored.key(&stored.main).is_some()) {
        Some(stored) if !can_ask => (stored, None, false),
        Some(stored) => match server.revalidate(&stored, patience) {
            Ok(None) => (stored, None, true),
            Ok(Some(newer)) => (newer, Some(stored), true),
            Err(error) => {
                tracing::warn!(
                    "cannot tell whether {name} has changed ({}); using the copy that is here",
                    error.cause()
                );
                (stored, None, false)
            }
        },
        None => match server.detect()? {
            Ok(record) => (record, None, true),
            Err(reason) => return Ok(Err(reason)),
        },
    };

    let (main, is_gguf) = (record.main.clone(), record.is_gguf);
    let downloads = Downloads::new(Site { server, blobs, record: record.into(), stale, is_checked });
    let location = if is_gguf {
        downloads.gguf(&main)?
    } else {
        downloads.file(&main)?.map(|_| Location::Folder(Arc::new(downloads)))
    };
    Ok(location.ok_or_else(|| Error::mismatch(&name, "has just gone from the server")))
}

struct Site {
    server: Server,
    blobs: Blobs,
    record: Mutex<Record>,
    /// The cache's record, if that is of an older version.
    stale: Option<Record>,
    /// Whether the server has said that `record` is of its version.
    is_checked: bool,
}

impl Site {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record();
        change(&mut record);
        if self.stale.is_none() && self.blobs.folder.exists() { record.write(&self.blobs, None) } else { Ok(()) }
    }
}

impl Origin for Site {
    fn client(&self) -> &Client {
        &self.server.prober.client
    }

    fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    fn find(&self, name: &str) -> Result<Found> {
        let record = {
            let record = self.record();
            match record.files.get(name) {
                Some(None) => return Ok(Found::Absent),
                Some(Some(Held { key, size })) => match local::map(&self.blobs.path(key))? {
                    Some(file) if file.size() == *size => return Ok(Found::Stored(file)),
                    _ => {}
                },
                None => {}
            }
            record.outline()
        };
        match self.server.probe(&record, name, Patience::Full)? {
            Ok(remote) => Ok(Found::Remote(remote)),
            Err(_) => {
                _ = self.note(|record| _ = record.files.insert(name.into(), None));
                Ok(Found::Absent)
            }
        }
    }

    fn refusal(&self, reply: &Reply, what: &str) -> Error {
        probe::refusal(reply, what)
    }

    fn begin(&self, files: &[Remote]) -> Result<()> {
        self.note(|record| record.pending.extend(files.iter().map(|file| (file.name.clone(), file.key.clone()))))
    }

    fn confirm(&self, files: &[(Remote, Arc<dyn Source>)]) -> Result<()> {
        let record = self.record().clone();
        let earlier = record.files.iter().filter_map(|(name, held)| Some((&**name, Some(&*held.as_ref()?.key))));
        // A validator has been compared with each answer already.
        let unsure = files.iter().map(|(file, _)| file).filter(|file| file.validator.is_none() && !file.is_hashed());
        let all = earlier.chain(unsure.clone().map(|file| (&*file.name, Some(&*file.key))));
        if let Some(name) = self.server.changed(&record, all, Patience::Full)?.first() {
            unsure.for_each(|file| _ = disk::delete(&self.blobs.path(&file.key)));
            let problem = format!("has changed on the server during the download ({name} is another file now)");
            return Err(Error::mismatch(&record.name, problem));
        }
        // Where this fails, the files are in memory, or the next run finds their blobs.
        _ = self.note(|record| {
            for (file, source) in files {
                record.pending.remove(&file.name);
                record.files.insert(file.name.clone(), Some(Held { key: file.key.clone(), size: source.size() }));
            }
        });
        Ok(())
    }

    fn settle(&self) {
        if self.is_checked && self.blobs.folder.exists() {
            _ = self.record().write(&self.blobs, self.stale.as_ref()).and_then(|()| record::sweep(&self.blobs));
        }
    }

    fn forget(&self, name: &str) -> Result<()> {
        self.record().key(name).map_or(Ok(()), |key| disk::delete(&self.blobs.path(key)).map(drop))
    }

    fn sibling(&self, name: &str) -> Result<Option<Arc<dyn Folder>>> {
        Ok(match locate(self.server.link.sibling(name), &self.client().settings)? {
            Ok(Location::Folder(folder)) => Some(folder),
            _ => None,
        })
    }
}

//! The questions for a model's server: what is at the URL, and whether it has changed.

use std::collections::BTreeSet;

use blueshift_formats::{adapter::PEFT_SETTINGS, rdrr::MANIFEST};

use super::{
    Link,
    probe::{Answer, Prober},
    record::Record,
};
use crate::{
    Error, Result, Settings,
    download::{Remote, parallel},
    http::Patience,
    local::is_named_gguf,
};

/// A folder has at least one of these.
const MAINS: [&str; 4] = [MANIFEST, "config.json", "tokenizer.json", PEFT_SETTINGS];

pub(super) struct Server {
    pub link: Link,
    pub prober: Prober,
}

impl Server {
    pub fn new(link: Link, settings: &Settings) -> Self {
        // The client keeps the token to the Hub's origin. Even there, only a repository's files get it.
        let token = settings.token.clone().filter(|_| link.url.path.contains("/resolve/"));
        Self { link, prober: Prober::new(Settings { token, ..settings.clone() }) }
    }

    /// A record with no files yet. A GGUF file is known by its magic number; the name decides only what is asked first.
    pub fn detect(&self) -> Result<Answer<Record>> {
        self.require_query()?;
        let (name, file_name) = (self.link.name(), self.link.url.split().1);
        let record =
            |main: &str, is_gguf| Record { name: name.clone(), main: main.into(), is_gguf, ..Record::default() };
        if self.link.is_manifest() {
            let record = record(MANIFEST, false);
            return Ok(self.probe(&record, MANIFEST, Patience::Full)?.map(|_| record));
        }
        let sniff = |patience| -> Result<Answer<Record>> {
            Ok(self.prober.sample(&self.link.url, 0, patience)?.and_then(|sample| match &sample.bytes[..] {
                [b'G', b'G', b'U', b'F', ..] => Ok(record(&file_name.replace(['/', '\\', ':'], "_"), true)),
                _ => Err(Error::NotGguf { path: name.clone() }),
            }))
        };
        // Servers fail in many ways when they are asked for a folder itself, so that is not insisted on.
        let as_file = match self.link.is_folder {
            true => None,
            false if is_named_gguf(&file_name) => Some(sniff(Patience::Full)?),
            false => sniff(Patience::Brief).ok(),
        };
        if let Some(Ok(gguf)) = as_file {
            return Ok(Ok(gguf));
        }

        let mut as_folder = String::new();
        for main in MAINS {
            match self.probe(&record(main, false), main, Patience::Full)? {
                Ok(_) => return Ok(Ok(record(main, false))),
                Err(reason) if as_folder.is_empty() => as_folder = reason.cause(),
                Err(_) => {}
            }
        }
        let as_file = if as_file.is_none() && !self.link.is_folder { Some(sniff(Patience::Full)?) } else { as_file };
        Ok(match as_file {
            Some(Err(reason @ Error::Refused { .. })) if is_named_gguf(&file_name) => Err(reason),
            Some(found @ (Ok(_) | Err(Error::NotGguf { .. }))) => found,
            _ => {
                let problem =
                    "is neither a GGUF file nor a folder with manifest.json, config.json or adapter_config.json";
                Err(Error::refused(&name, format!("{problem}: {as_folder}; check the URL")))
            }
        })
    }

    pub fn probe(&self, record: &Record, name: &str, patience: Patience) -> Result<Answer<Remote>> {
        self.require_query()?;
        let url = &self.link.url;
        let url = match record.is_gguf || self.link.is_manifest() {
            true if name == record.main => url.clone(),
            // A manifest that was named itself goes before any other adapter in its folder.
            true if name == PEFT_SETTINGS => return Ok(Err(Error::refused(name, "is not asked for"))),
            true => url.split().0.push(name),
            false => url.join(name),
        };
        self.prober.probe(name, url, record.key(MANIFEST).filter(|_| is_shard(name)), patience)
    }

    /// Those of `files`, each with its key or with `None` for absent, that the server has otherwise now.
    pub fn changed<'a>(
        &self,
        record: &Record,
        files: impl Iterator<Item = (&'a str, Option<&'a str>)>,
        patience: Patience,
    ) -> Result<BTreeSet<&'a str>> {
        let files: Vec<_> =
            files.filter(|&(name, key)| !(is_shard(name) && key.and(record.key(MANIFEST)).is_some())).collect();
        let changes = parallel(&files, |&(name, key), _| {
            let now = self.probe(record, name, patience)?;
            Ok((now.as_ref().ok().map(|file| &*file.key) != key).then_some(name))
        })?;
        Ok(changes.into_iter().flatten().collect())
    }

    /// `None` if `stored` is still the server's version, and else what of it belongs to the new one too.
    pub fn revalidate(&self, stored: &Record, patience: Patience) -> Result<Option<Record>> {
        let files = stored.files.keys().map(|name| (&**name, stored.key(name)));
        let changed = self.changed(stored, files, patience)?;
        if changed.is_empty() {
            return Ok(None);
        }
        let mut record = self.detect()??;
        if record.main == stored.main {
            let stays = |name: &str| !(changed.contains(name) || is_shard(name) && changed.contains(MANIFEST));
            record.files = stored.files.clone().into_iter().filter(|(name, _)| stays(name)).collect();
        }
        Ok(Some(record))
    }

    fn require_query(&self) -> Result<()> {
        if self.link.lacks_query {
            return Err(Error::refused(&self.link.name(), "is not all on this machine; give the URL with its query"));
        }
        Ok(())
    }
}

/// An RDRR manifest has the hash of each shard, which loading checks. So the server is not asked about them again.
fn is_shard(name: &str) -> bool {
    name.ends_with(".bin")
}

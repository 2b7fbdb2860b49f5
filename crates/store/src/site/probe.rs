//! Learns what it can of a file at a plain URL, with as few of its bytes as the server allows.
//!
//! | The file | Its key is a hash of |
//! |---|---|
//! | Is small | All its bytes |
//! | Has an `ETag` or a `Last-Modified` | That and its size |
//! | Is vouched for by another file | That file's key, and its size |
//! | Has only a size | That and both its ends, or its start if the server ignores ranges |
//! | Has none of these | Its start and a random number, so that each run fetches it anew |

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    Error, Result, Settings,
    download::{Remote, sha256},
    http::{Client, Patience, Reply, Request, Url, Validator},
};

const SAMPLE_BYTES: u64 = 16 << 10;
/// How much is read of a file that comes whole anyway, and of which nothing else tells the version.
const LONG_SAMPLE_BYTES: u64 = 1 << 20;

/// A file, or why the server seems to have none.
pub(super) type Answer<T> = std::result::Result<T, Error>;

pub(super) struct Prober {
    pub client: Client,
    /// Signed URLs and simple servers refuse `HEAD`, some as if the file were absent.
    has_answered_head: AtomicBool,
    nonce: u64,
}

pub(super) struct Sample {
    pub bytes: Vec<u8>,
    size: Option<u64>,
    validator: Option<Validator>,
    is_range: bool,
}

impl Prober {
    pub fn new(settings: Settings) -> Self {
        Self { client: Client::new(settings), has_answered_head: false.into(), nonce: RandomState::new().hash_one(()) }
    }

    /// `voucher` is the key of a file that holds this one's hash.
    pub fn probe(&self, name: &str, url: Url, voucher: Option<&str>, patience: Patience) -> Result<Answer<Remote>> {
        let what = url.shown();
        let remote = |key, size, validator| {
            Ok(Ok(Remote { name: name.into(), what: what.clone(), url: url.clone(), key, size, validator }))
        };
        // Shorter than any hash of content, so that it is not taken for one.
        let key = |size: Option<u64>, version: &str| sha256(format!("{name}\n{size:?}\n{version}"))[..32].to_owned();
        let version =
            |validator: &Option<Validator>| validator.as_ref().map(|v| v.value.clone()).or(voucher.map(Into::into));

        let head = self.client.retry(&what, patience, || self.client.send(&Request::head(&url, &what, patience)))?;
        let is_plain = !head.is_compressed() && !head.header("content-type").is_some_and(|kind| kind.contains("html"));
        if head.status() == 200 && is_plain {
            self.has_answered_head.store(true, Ordering::Relaxed);
            let least_bytes = if voucher.is_some() { 0 } else { SAMPLE_BYTES };
            let (size, validator) = (head.size(), head.validator());
            if let Some(version) = version(&validator).filter(|_| size > Some(least_bytes)) {
                return remote(key(size, &version), size, validator);
            }
        } else if head.status() == 404 && self.has_answered_head.load(Ordering::Relaxed) {
            return Ok(Err(refusal(&head, &what)));
        }

        let Sample { bytes, size, validator, is_range } = match self.sample(&url, 0, patience)? {
            Ok(sample) => sample,
            Err(reason) => return Ok(Err(reason)),
        };
        let version = match (size, version(&validator)) {
            (Some(size), _) if size == bytes.len() as u64 => return remote(sha256(bytes), Some(size), None),
            (_, Some(version)) => version,
            (Some(size), None) if is_range => {
                sha256(bytes) + &sha256(self.sample(&url, size.saturating_sub(SAMPLE_BYTES), patience)??.bytes)
            }
            (Some(_), None) => sha256(bytes),
            (None, None) => sha256(bytes) + &self.nonce.to_string(),
        };
        remote(key(size, &version), size, validator)
    }

    /// Some bytes from `offset` on, or from the start if the server ignores ranges.
    pub fn sample(&self, url: &Url, offset: u64, patience: Patience) -> Result<Answer<Sample>> {
        let what = url.shown();
        let range = Some(format!("{offset}-{}", offset + (SAMPLE_BYTES - 1)));
        let request = Request { range, ..Request::get(url, &what, patience) };
        self.client.retry(&what, patience, || {
            let reply = self.client.send(&request)?;
            let (size, validator, is_range) = (reply.size(), reply.validator(), reply.status() == 206);
            match reply.status() {
                200 | 206 => reply.refuse_compressed(&what)?,
                // Only an empty file has no first byte.
                416 => return Ok(Ok(Sample { bytes: Vec::new(), size: Some(0), validator, is_range })),
                // S3 answers 403 for an absent file, unless the reader may list the bucket.
                403 | 404 | 410 => return Ok(Err(refusal(&reply, &what))),
                _ => return Err(refusal(&reply, &what).into()),
            }
            let limit_bytes = if is_range || validator.is_some() { SAMPLE_BYTES } else { LONG_SAMPLE_BYTES };
            let bytes = reply.read(limit_bytes)?;
            if offset == 0 && is_web_page(&bytes) {
                let reason = "is a web page, and no model's file; check the URL, and that it needs no sign-in";
                return Ok(Err(Error::refused(&what, reason)));
            }
            let size = size.or(Some(bytes.len() as u64).filter(|&read| read < limit_bytes));
            Ok(Ok(Sample { bytes, size, validator, is_range }))
        })
    }
}

pub(super) fn refusal(reply: &Reply, what: &str) -> Error {
    match reply.status() {
        status @ (404 | 410) => Error::refused(what, format!("does not exist (HTTP {status}); check the URL")),
        status @ (401 | 403) => Error::refused(
            what,
            format!("was refused (HTTP {status}); check the URL, and any password, token or signature in it"),
        ),
        status => Error::transfer(what, format!("the server answered HTTP {status}")),
    }
}

/// Many servers answer for an absent file with a page, and call that a success.
fn is_web_page(start: &[u8]) -> bool {
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let tags = ["<!doctype", "<!--", "<html", "<head", "<body", "<meta", "<script", "<title", "<div", "<h1"];
    tags.iter().any(|tag| start.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes())))
}

//! What a server's answer says of a file.

use std::{
    io::Read,
    time::{Duration, SystemTime},
};

use ureq::{Body, http::Response};

use super::Failure;
use crate::Error;

pub(crate) struct Reply(pub(super) Response<Body>);

/// The header that tells one version of a file from another.
#[derive(Clone)]
pub(crate) struct Validator {
    header: &'static str,
    pub value: String,
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    /// Where in the file the body starts.
    pub fn start(&self) -> Option<u64> {
        if self.status() == 206 { self.content_range()?.0.split_once('-')?.0.parse().ok() } else { Some(0) }
    }

    /// The length of the whole file.
    pub fn size(&self) -> Option<u64> {
        if self.status() == 206 { self.content_range()?.1 } else { self.header("content-length")? }.parse().ok()
    }

    fn content_range(&self) -> Option<(&str, &str)> {
        self.header("content-range")?.strip_prefix("bytes ")?.split_once('/')
    }

    pub fn is_compressed(&self) -> bool {
        self.header("content-encoding").is_some_and(|name| ["gzip", "br", "zstd", "deflate"].contains(&name))
    }

    pub fn refuse_compressed(&self, what: &str) -> Result<(), Error> {
        let reason = "is sent compressed, which was not asked for; have the server send it as it is";
        if self.is_compressed() { Err(Error::refused(what, reason)) } else { Ok(()) }
    }

    pub fn validator(&self) -> Option<Validator> {
        ["etag", "last-modified"]
            .into_iter()
            .find_map(|header| Some(Validator { header, value: self.version(header)? }))
    }

    /// Whether this is of another version of the file. An answer that does not say is believed.
    pub fn contradicts(&self, validator: &Validator) -> bool {
        self.version(validator.header).is_some_and(|value| value != validator.value)
    }

    fn version(&self, header: &str) -> Option<String> {
        Some(self.header(header)?.trim_start_matches("W/").into())
    }

    /// How long the server asks to be left alone. The Hub says so as `RateLimit: "api";r=0;t=55`.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        let limit = || self.header("ratelimit")?.split(';').find_map(|field| field.trim().strip_prefix("t="));
        let after = self.header("retry-after").or_else(|| limit().filter(|_| self.status() == 429))?;
        let until = || httpdate::parse_http_date(after).ok()?.duration_since(SystemTime::now()).ok();
        after.parse().ok().map(Duration::from_secs).or_else(until)
    }

    pub fn into_reader(self) -> impl Read {
        self.0.into_body().into_reader()
    }

    /// The body, or as much of it as the limit allows.
    pub fn read(self, limit_bytes: u64) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        self.into_reader().take(limit_bytes).read_to_end(&mut bytes).map_err(Failure::passing)?;
        Ok(bytes)
    }
}

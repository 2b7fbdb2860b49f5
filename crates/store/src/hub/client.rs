//! The Hub's HTTP protocol.
//!
//! Redirects are followed here, not by `ureq`, so that the token goes to the endpoint's own origin and to no other,
//! and because a large file's hash is on the redirect, not on the storage server's answer.

use std::{
    collections::BTreeSet,
    io::Read,
    sync::{Arc, OnceLock},
    time::Duration,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::{
    Agent, Body,
    http::{Method, Request, Response},
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::{Hub, id::is_commit};
use crate::{Error, Result};

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: u64 = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Client {
    pub hub: Hub,
    repository: String,
    /// Made on first use, since reading the system's certificates takes time that a cached model need not spend.
    agent: OnceLock<Agent>,
}

/// A file on the Hub.
pub(super) struct Remote {
    /// How messages name it.
    pub what: String,
    url: String,
    /// Its hash, safe as a file name.
    pub etag: String,
    pub size: u64,
}

impl Client {
    pub fn new(hub: Hub, repository: String) -> Self {
        Self { hub, repository, agent: OnceLock::new() }
    }

    /// The commit of a revision, and the names of its files.
    pub fn list(&self, revision: &str, limit: Option<Duration>) -> Result<(String, BTreeSet<String>)> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let Self { hub, repository, .. } = self;
        let what = if revision == "main" { repository.clone() } else { format!("{repository}@{revision}") };
        let url =
            format!("{}/api/models/{repository}/revision/{}", hub.endpoint, utf8_percent_encode(revision, RESERVED));
        let body = self.request(Method::GET, &url, &what, 0, limit)?.into_body();
        let json =
            body.into_with_config().limit(MAX_LISTING_BYTES).read_to_vec().map_err(|e| Error::transfer(&what, e))?;
        match serde_json::from_slice(&json) {
            Ok(Info { sha, siblings }) if is_commit(&sha) => {
                Ok((sha, siblings.into_iter().map(|s| s.rfilename).collect()))
            }
            _ => Err(Error::transfer(&what, "the server's answer is not a Hub's")),
        }
    }

    pub fn describe(&self, commit: &str, name: &str) -> Result<Remote> {
        let what = format!("{}/{name}", self.repository);
        let path: Vec<_> = name.split('/').map(|part| utf8_percent_encode(part, RESERVED).to_string()).collect();
        let url = format!("{}/{}/resolve/{commit}/{}", self.hub.endpoint, self.repository, path.join("/"));
        let response = self.request(Method::HEAD, &url, &what, 0, None)?;
        let either = |linked, plain| header(&response, linked).or(header(&response, plain));
        let etag = either("x-linked-etag", "etag").unwrap_or_default().trim_start_matches("W/").trim_matches('"');
        let is_plain = (1..=128).contains(&etag.len()) && etag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match either("x-linked-size", "content-length").and_then(|size| size.parse().ok()) {
            Some(size) if is_plain => Ok(Remote { what, url, etag: etag.into(), size }),
            _ => Err(Error::transfer(&what, "the server gives no usable size and hash")),
        }
    }

    /// The file from `offset` on, or from its start if the server ignores ranges; with where the bytes begin.
    pub fn read(&self, file: &Remote, offset: u64) -> Result<(u64, impl Read + use<>)> {
        let response = self.request(Method::GET, &file.url, &file.what, offset, None)?;
        let start = match header(&response, "content-range") {
            _ if response.status() != 206 => 0,
            Some(range) if range.starts_with(&format!("bytes {offset}-")) => offset,
            _ => return Err(Error::transfer(&file.what, "the server sent another part of the file")),
        };
        Ok((start, response.into_body().into_reader()))
    }

    fn request(
        &self,
        method: Method,
        url: &str,
        what: &str,
        offset: u64,
        limit: Option<Duration>,
    ) -> Result<Response<Body>> {
        if self.hub.offline {
            return Err(Error::Offline { what: what.into() });
        }
        let agent = self.agent.get_or_init(|| new_agent(self.hub.timeout));
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().method(&method).uri(&url).header("accept-encoding", "identity");
            if let Some(token) = self.hub.token.as_ref().filter(|_| origin(&url) == origin(&self.hub.endpoint)) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let request = request.body(()).map_err(|e| Error::transfer(what, format!("bad address or token ({e})")))?;
            let response = agent.run(agent.configure_request(request).timeout_global(limit).build());
            let response = response.map_err(|error| Error::transfer(what, error))?;

            let describes_file = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            match (response.status().as_u16(), header(&response, "location")) {
                (200..300, _) => return Ok(response),
                (300..400, _) if describes_file => return Ok(response),
                (300..400, Some(location)) => url = follow(&url, location),
                _ => return Err(self.refusal(&response, what)),
            }
        }
        Err(Error::transfer(what, "too many redirects"))
    }

    fn refusal(&self, response: &Response<Body>, what: &str) -> Error {
        let token = if self.hub.token.is_some() { "check that HF_TOKEN may read it" } else { "set HF_TOKEN" };
        let status = response.status().as_u16();
        let reason = match (status, header(response, "x-error-code")) {
            (_, Some("GatedRepo")) => format!("is gated; accept the terms on the model's page on the Hub, and {token}"),
            (_, Some("RevisionNotFound")) => "does not exist; name a branch, tag or commit of the repository".into(),
            // To a stranger, the Hub answers 401 for a private repository and for an absent one alike.
            (401 | 403 | 404, _) => format!(
                "is neither a local path nor available on the Hub (HTTP {status}); check the spelling, or if it is \
                 private or gated, {token}"
            ),
            (429, _) => format!("was refused because of too many requests; wait a few minutes, or {token}"),
            _ => return Error::transfer(what, format!("the server answered HTTP {status}")),
        };
        Error::Refused { what: what.into(), reason }
    }
}

/// Takes its proxy from the environment, and its certificates from `SSL_CERT_FILE` or else the system.
#[allow(deprecated, reason = "rustls prefers aws-lc for its post-quantum key exchange, but that is a long C build")]
fn new_agent(timeout: Duration) -> Agent {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(certificates.iter().map(|der| Certificate::from_der(der).to_owned())))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("blueshift/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(timeout))
        .build()
        .new_agent()
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The URL up to its path: scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
}

fn follow(url: &str, location: &str) -> String {
    match location.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => format!("{}:{location}", url.split(':').next().unwrap_or_default()),
        Some(_) => format!("{}{location}", origin(url)),
        None => location.into(),
    }
}

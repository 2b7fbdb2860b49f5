//! HTTP requests that do not wait for ever, and are tried again.
//!
//! Redirects are followed here, not by `ureq`, so that a token or a password goes to its own origin and to no other,
//! and because the Hub puts a large file's hash on the redirect, not on the storage server's answer.

mod reply;
mod retry;
mod url;

use std::{
    io::ErrorKind,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub(crate) use reply::{Reply, Validator};
pub(crate) use retry::{Failure, Patience};
use ureq::{
    Agent,
    http::{self, Method},
    tls::{Certificate, RootCerts, TlsConfig},
};
pub(crate) use url::Url;

use crate::{Error, Settings};

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Client {
    pub settings: Settings,
    /// Made on first use, since reading the system's certificates takes time that a cached model need not spend.
    agent: OnceLock<Agent>,
    has_been_answered: AtomicBool,
}

pub(crate) struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    /// How messages name what is asked for.
    pub what: &'a str,
    /// As in the header, after `bytes=`.
    pub range: Option<String>,
    pub patience: Patience,
}

impl<'a> Request<'a> {
    pub fn get(url: &'a Url, what: &'a str, patience: Patience) -> Self {
        Self { method: Method::GET, url, what, range: None, patience }
    }

    pub fn head(url: &'a Url, what: &'a str, patience: Patience) -> Self {
        Self { method: Method::HEAD, ..Self::get(url, what, patience) }
    }
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self { settings, agent: OnceLock::new(), has_been_answered: AtomicBool::new(false) }
    }

    /// One attempt. Gives any answer but a redirect or a failure that may pass.
    pub fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let what = request.what;
        if self.settings.offline {
            return Err(Error::Offline { what: what.into() }.into());
        }
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.send_to(&url, request)?;
            self.has_been_answered.store(true, Ordering::Relaxed);
            let describes_file = request.method == Method::HEAD && reply.header("x-linked-size").is_some();
            match (reply.status(), reply.header("location")) {
                (300..400, Some(location)) if !describes_file => {
                    url =
                        url.follow(location).ok_or_else(|| Error::transfer(what, "a redirect leads to no HTTP URL"))?;
                }
                (408 | 429 | 500 | 502.., _) => return Err(Failure::busy(&reply)),
                _ => return Ok(reply),
            }
        }
        Err(Error::transfer(what, "too many redirects").into())
    }

    fn send_to(&self, url: &Url, request: &Request) -> Result<Reply, Failure> {
        let Settings { token, endpoint, timeout, .. } = &self.settings;
        let is_hub = Url::parse(endpoint).is_some_and(|hub| hub.origin == url.origin);
        let login = token.as_ref().filter(|_| is_hub).map(|token| format!("Bearer {token}")).or(url.login.clone());
        let range = request.range.as_ref().map(|range| format!("bytes={range}"));

        let mut built = http::Request::builder().method(&request.method).uri(url.target());
        for (name, value) in [("accept-encoding", Some("identity".into())), ("authorization", login), ("range", range)]
        {
            built = value.into_iter().fold(built, |built, value| built.header(name, value));
        }
        let built = built.body(()).map_err(|e| Error::transfer(request.what, format!("bad address or token ({e})")))?;
        let agent = self.agent.get_or_init(|| new_agent(*timeout));
        match agent.run(agent.configure_request(built).timeout_global(request.patience.limit()).build()) {
            Ok(response) => Ok(Reply(response)),
            // This one quotes the URL.
            Err(ureq::Error::BadUri(_)) => Err(Error::BadUrl { what: "the address" }.into()),
            // A certificate that is not trusted stays so.
            Err(ureq::Error::Io(cause)) if cause.kind() == ErrorKind::InvalidData => {
                Err(Error::transfer(request.what, cause).into())
            }
            Err(cause) => Err(Failure::passing(cause)),
        }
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

//! Who may call: the key, and the checks that keep other sites' pages out.
//!
//! A browser names the calling page in `Origin`. A page can also point its own name at this machine, and is then of the
//! same origin: only `Host` gives it away.

use std::net::{IpAddr, Ipv4Addr};

use axum::http::{
    HeaderMap, HeaderValue, Method, Uri,
    header::{AUTHORIZATION, HOST, ORIGIN, RETRY_AFTER},
    uri::Authority,
};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::error::{Result, quoted, refusal};

const ANY: &str = "*";

/// Who may call a server.
#[derive(Clone, Default)]
pub struct Access {
    /// What callers must send, if anything.
    pub key: Option<String>,
    /// The sites whose pages may call, from [`parse_origin`].
    pub origins: Vec<String>,
    /// The names that the server goes by, besides its addresses and `localhost`, from [`parse_host`].
    pub hosts: Vec<String>,
}

impl Access {
    /// Whether other machines can use a server that listens on `address`, with no key.
    pub fn is_open_at(&self, address: IpAddr) -> bool {
        self.key.is_none() && !address.to_canonical().is_loopback()
    }

    pub(crate) fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let bearer = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|(_, token)| token);
        let given = [bearer, headers.get("x-api-key").map(HeaderValue::as_bytes)];
        if given.iter().flatten().any(|given| given.trim_ascii().ct_eq(key.as_bytes()).into()) {
            return Ok(());
        }
        let problem = if given == [None; 2] { "an API key is needed" } else { "the API key is wrong" };
        Err(refusal(401, "invalid_api_key", format!("{problem}; send it as `Authorization: Bearer` or `x-api-key`")))
    }

    pub(crate) fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let [host, origin] = [HOST, ORIGIN]
            .map(|name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()));
        if let Some(host) = host.as_ref().filter(|host| !self.goes_by(host)) {
            let message = format!("this server does not go by the name {}; start it with --allow-host", quoted(host));
            return Err(refusal(403, "host_not_allowed", message));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| Some(site) == host.as_deref());
        if let Some(origin) = origin.filter(|origin| !is_own(origin) && !has(&self.origins, origin)) {
            let message =
                format!("pages of {} may not call this server; start it with --allow-origin", quoted(&origin));
            return Err(refusal(403, "origin_not_allowed", message));
        }
        Ok(())
    }

    fn goes_by(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return has(&self.hosts, ANY) };
        let name = authority.host().trim_end_matches('.');
        let is_address = name.starts_with('[') || name.parse::<Ipv4Addr>().is_ok();
        is_address || name == "localhost" || name.ends_with(".localhost") || has(&self.hosts, name)
    }

    /// For requests that have passed [`check_site`](Self::check_site).
    pub(crate) fn cors(&self) -> Option<CorsLayer> {
        let cors = CorsLayer::new().allow_origin(AllowOrigin::mirror_request()).allow_private_network(true);
        let cors = cors.allow_methods([Method::GET, Method::POST]).allow_headers(AllowHeaders::mirror_request());
        Some(cors.expose_headers([RETRY_AFTER])).filter(|_| !self.origins.is_empty())
    }
}

fn has(allowed: &[String], name: &str) -> bool {
    allowed.iter().any(|allowed| allowed == ANY || allowed == name)
}

/// A site as a browser would name it, or `*` for all.
pub fn parse_origin(text: &str) -> Result<String, &'static str> {
    let uri = text.to_ascii_lowercase().parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none());
    let origin = uri.and_then(|uri| {
        let (scheme, host) = (uri.scheme_str()?, uri.host().filter(|host| !host.contains(ANY))?);
        Some(match (scheme, uri.port_u16()) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        })
    });
    origin.or((text == ANY).then(|| ANY.into())).ok_or("expected a site such as https://example.com, or * for all")
}

/// A host's name with no port, or `*` for all.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let authority = text.parse::<Authority>().ok().filter(|_| text == ANY || !text.contains(ANY));
    let name = authority.map(|authority| authority.host().trim_end_matches('.').to_ascii_lowercase());
    name.ok_or("expected a name such as llm.example.com, or * for all")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_or_a_key_keeps_a_server_closed() {
        let locked = Access { key: Some("k".into()), ..Access::default() };
        let closed = ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"].map(|address| (address, false));
        for (address, is_open) in closed.into_iter().chain(["0.0.0.0", "::", "192.0.2.1"].map(|other| (other, true))) {
            assert_eq!(Access::default().is_open_at(address.parse().unwrap()), is_open, "{address}");
            assert!(!locked.is_open_at(address.parse().unwrap()));
        }
    }

    #[test]
    fn sites_and_hosts_are_spelt_as_browsers_spell_them() {
        let origins = [("HTTPS://App.test:443/", "https://app.test"), ("http://[::1]:3000", "http://[::1]:3000")];
        for (text, origin) in origins.into_iter().chain([("moz-extension://a1", "moz-extension://a1"), ("*", "*")]) {
            assert_eq!(parse_origin(text).as_deref(), Ok(origin));
        }
        for text in ["", "app.test", "app.test:80", "https://app.test/chat", "https://*.test", "null"] {
            assert!(parse_origin(text).is_err(), "{text}");
        }
        assert_eq!(["LLM.test.:8080", "*"].map(|text| parse_host(text).unwrap()), ["llm.test", "*"]);
        assert!(["", "http://llm.test", "*.test", "a b"].iter().all(|text| parse_host(text).is_err()));
    }
}

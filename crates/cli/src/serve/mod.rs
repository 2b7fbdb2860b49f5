//! `serve`: where the server listens, and who may call it.

mod models;

use std::{
    env,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use blueshift_server::{Access, Settings, parse_host, parse_origin, serve, termination};
use clap::Args;
use models::CatalogArgs;
use serde_json::json;

use crate::{
    WrongUsage,
    output::{note, print_json, print_line},
};

const KEY_VARIABLE: &str = "BLUESHIFT_API_KEY";

/// For the models of the store.
const IDLE: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Serve {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes any that is free
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// What callers must send, as a bearer token or as x-api-key [default: BLUESHIFT_API_KEY, if that is set]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Let a site's pages call the server, such as https://example.com, or * for all. May be repeated
    #[arg(long, value_name = "SITE", value_parser = parse_origin)]
    allow_origin: Vec<String>,
    /// A name that the server goes by, besides its addresses and localhost, or * for any. May be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    allow_host: Vec<String>,
    /// The most replies that may be running or waiting; further requests get 429
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..=4096))]
    queue: u16,
    /// Unload a model after so long with no request, such as 90s, 10m or never [default: 5m with no MODEL, else never]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    idle: Option<Duration>,
    #[command(flatten)]
    catalog: CatalogArgs,
}

impl Serve {
    pub fn execute(self, json: bool) -> Result<()> {
        let Self { host, port, api_key, allow_origin: origins, allow_host: mut hosts, queue, idle, catalog } = self;
        hosts.extend(parse_host(&host));
        let access = Access { key: key(api_key)?, origins, hosts };
        let (idle, memory_bytes) = (idle.or(catalog.is_store().then_some(IDLE)), catalog.loading.memory);
        let catalog = catalog.into_catalog()?;

        let listener = TcpListener::bind((host.trim_matches(['[', ']']), port));
        let listener = listener.with_context(|| format!("cannot listen on port {port} of {host}"))?;
        let address = listener.local_addr()?;
        if access.is_open_at(address.ip()) {
            note(format_args!("warning: anyone who can reach {address} can use this server; give it an --api-key"));
        }
        let ready = |models: &[String]| {
            if models.is_empty() {
                note("no model has been downloaded; `blueshift pull owner/name` gets one");
            }
            let url = format!("http://{}", reachable(address));
            // A server goes on though nobody reads its output.
            _ = if json {
                print_json(&json!({"url": url, "models": models}))
            } else {
                print_line(format_args!("listening on {url}"))
            };
        };
        let settings = Settings { access, queue: queue.into(), idle, memory_bytes, ..Settings::default() };
        serve(listener, catalog, settings, ready, termination()).map_err(|error| anyhow!(error))
    }
}

/// An empty one is a mistake in a script, and must not leave the server open.
fn key(given: Option<String>) -> Result<Option<String>> {
    let key = given.or_else(|| Some(env::var_os(KEY_VARIABLE)?.to_string_lossy().into()));
    let Some(key) = key.as_deref().map(|key| key.trim_start_matches('\u{feff}').trim()) else { return Ok(None) };
    if key.is_empty() || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(WrongUsage("the API key is empty, or has characters that are not printable ASCII").into());
    }
    Ok(Some(key.into()))
}

/// Where a program on this machine finds a server that listens on `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

/// A bare number is in seconds.
fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_s = match unit {
        "never" if number.is_empty() => return Ok(Duration::MAX),
        "ms" => Some(0.001),
        "" | "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = number.trim().parse::<f64>().ok().zip(unit_s).map(|(number, unit_s)| number * unit_s);
    seconds.and_then(|s| Duration::try_from_secs_f64(s).ok()).ok_or("expected a time such as 90s, 10m or 2h, or never")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::parse_time;

    #[test]
    fn times_have_units() {
        for (text, millis) in [("0", 0), ("1.5", 1500), ("250ms", 250), ("90s", 90_000), ("10m", 600_000)] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(millis)));
        }
        assert_eq!([parse_time("2 h"), parse_time("never")], [Ok(Duration::from_secs(7200)), Ok(Duration::MAX)]);
        assert!(["", "m", "-1", "1d", "inf", "1never", "1e99"].iter().all(|text| parse_time(text).is_err()));
    }
}

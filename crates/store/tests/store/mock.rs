//! A stand-in for the Hub and for the storage server that it redirects large files to, on two local ports.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use blueshift_store::Hub;
use serde_json::json;
use tempfile::TempDir;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// By `git hash-object`, of `{}`.
pub const SMALL_HASH: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
/// By `sha256sum`, of `LARGE`.
pub const LARGE_HASH: &str = "4912e1ea3db47c4df87889a1c3ca3570c9730b2dca7db4efe562e642adfe290a";
pub const LARGE: &[u8] = b"GGUF and then the bytes of many weights";

#[derive(Default)]
pub struct State {
    /// Files named `*.json` are small, and the rest large.
    pub files: Vec<&'static str>,
    /// Each request: the server, method and path, then ` +token` and ` from N` if those were sent.
    pub log: Vec<String>,
    /// A status and headers to answer everything with.
    pub refusal: Option<&'static str>,
    /// The storage server hangs up at this offset.
    pub break_at: Option<usize>,
    pub ignore_ranges: bool,
    pub corrupt: bool,
}

pub struct Mock {
    pub hub: Hub,
    state: Arc<Mutex<State>>,
    _cache: TempDir,
}

impl Mock {
    pub fn new(files: &[&'static str]) -> Self {
        let state = Arc::new(Mutex::new(State { files: files.into(), ..State::default() }));
        let listeners = ["hub", "storage"].map(|server| (server, TcpListener::bind("127.0.0.1:0").unwrap()));
        let [endpoint, storage] =
            listeners.each_ref().map(|(_, port)| format!("http://{}", port.local_addr().unwrap()));
        for (server, listener) in listeners {
            let (state, storage) = (state.clone(), storage.clone());
            thread::spawn(move || {
                listener.incoming().for_each(|stream| serve(stream.unwrap(), server, &storage, &state))
            });
        }
        let cache = tempfile::tempdir().unwrap();
        let hub = Hub {
            endpoint,
            cache: cache.path().into(),
            token: Some("secret".into()),
            offline: false,
            timeout: Duration::from_secs(60),
            on_progress: None,
        };
        Self { hub, state, _cache: cache }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().log)
    }
}

fn serve(mut stream: TcpStream, server: &str, storage: &str, state: &Mutex<State>) {
    let lines: Vec<_> = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let [method, path, _] = lines[0].split(' ').collect::<Vec<_>>()[..] else { panic!("bad request {lines:?}") };
    let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
    let offset = header("range: bytes=").map(|range| range.trim_end_matches('-').parse::<usize>().unwrap());

    let mut state = state.lock().unwrap();
    let token = header("authorization: Bearer secret").map_or("", |_| " +token");
    let range = offset.map_or(String::new(), |offset| format!(" from {offset}"));
    state.log.push(format!("{server} {method} {}{token}{range}", path.replace(COMMIT, "COMMIT")));

    let mut sent = usize::MAX;
    let (head, body): (String, Vec<u8>) = if let Some(refusal) = state.refusal {
        (refusal.into(), vec![])
    } else if server == "storage" {
        let start = offset.filter(|_| !state.ignore_ranges).unwrap_or(0);
        sent = state.break_at.map_or(sent, |end| end.saturating_sub(start));
        let partial = format!("206 Partial\r\nContent-Range: bytes {start}-{}/{}", LARGE.len() - 1, LARGE.len());
        let body = LARGE[start..].iter().map(|byte| byte ^ u8::from(state.corrupt)).collect();
        (if start > 0 { partial } else { "200 OK".into() }, body)
    } else if path.starts_with("/api/models/") {
        let siblings: Vec<_> = state.files.iter().map(|name| json!({"rfilename": name})).collect();
        ("200 OK".into(), json!({"sha": COMMIT, "siblings": siblings}).to_string().into())
    } else if path == "/small" {
        (format!("200 OK\r\nETag: W/\"{SMALL_HASH}\""), if state.corrupt { "[]" } else { "{}" }.into())
    } else if path.ends_with(".json") {
        ("307 Moved\r\nLocation: /small".into(), vec![])
    } else {
        let linked = format!("X-Linked-Etag: \"{LARGE_HASH}\"\r\nX-Linked-Size: {}", LARGE.len());
        (format!("302 Found\r\nLocation: {storage}/large\r\n{linked}"), vec![])
    };
    _ = write!(stream, "HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    if method == "GET" {
        _ = stream.write_all(&body[..sent.min(body.len())]);
    }
}

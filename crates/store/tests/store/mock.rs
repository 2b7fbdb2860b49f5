//! Stand-ins on two local ports: the Hub, and a file server, to which the Hub also redirects for large files.
//!
//! The tests of the command line use this file too.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use serde_json::json;

/// By `git hash-object`, of `{}`.
pub const SMALL_HASH: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
/// By `sha256sum`, of `LARGE`.
pub const LARGE_HASH: &str = "4912e1ea3db47c4df87889a1c3ca3570c9730b2dca7db4efe562e642adfe290a";
pub const LARGE: &[u8] = b"GGUF and then the bytes of many weights";

pub type Files = BTreeMap<String, Vec<u8>>;

/// What goes wrong with a request for a file's content.
#[derive(Clone, Copy)]
pub enum Fault {
    /// This status, with any headers, is the answer.
    Answer(&'static str),
    /// The server hangs up at this offset of the file.
    BreakAt(usize),
    /// The server falls silent at this offset, until the client hangs up.
    StallAt(usize),
    FlipBit,
    /// The file seems to lack its last byte.
    Short,
}

/// How the file server differs from a good one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    IgnoresRanges,
    NoLength,
    NoValidator,
    NoHead,
    /// Answers for an absent file with a web page and 200.
    PageForAbsent,
    ForbidsAbsent,
    /// Declares an exabyte for the files named `*.huge`.
    Boasts,
}

#[derive(Default)]
pub struct State {
    /// The repository `a/b`, by commit.
    commits: BTreeMap<String, Files>,
    pub refs: BTreeMap<String, String>,
    /// What the file server has, by path without the first `/`.
    pub site: Files,
    pub quirks: Vec<Quirk>,
    /// Each applies to the paths with an ending, so many times. The first that is left wins.
    pub faults: Vec<(&'static str, Fault, usize)>,
    /// A status and headers to answer everything with.
    pub refusal: Option<&'static str>,
    /// The file server sends no content until it has been asked for so many files at once.
    pub gather: usize,
    waiting: usize,
    /// Each request: the server, method and target, then ` +token`, ` +login` and ` from N` if those were sent.
    log: Vec<String>,
}

#[derive(Clone)]
pub struct Mock {
    pub hub: String,
    pub storage: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Mock {
    pub fn start() -> Self {
        let listeners = ["hub", "storage"].map(|server| (server, TcpListener::bind("127.0.0.1:0").unwrap()));
        let [hub, storage] = listeners.each_ref().map(|(_, port)| format!("http://{}", port.local_addr().unwrap()));
        let mock = Self { hub, storage, shared: Arc::default() };
        for (server, listener) in listeners {
            let mock = mock.clone();
            thread::spawn(move || {
                for stream in listener.incoming() {
                    let mock = mock.clone();
                    thread::spawn(move || mock.serve(stream.unwrap(), server));
                }
            });
        }
        mock
    }

    /// Adds a commit to the repository, makes `revision` stand for it, and gives its hash.
    pub fn commit(&self, revision: &str, files: Files) -> String {
        let mut state = self.state();
        let commit = (state.commits.len() + 1).to_string().repeat(40);
        state.commits.insert(commit.clone(), files);
        state.refs.insert(revision.into(), commit.clone());
        commit
    }

    /// Puts files in a folder of the file server, and gives its URL.
    pub fn publish(&self, folder: &str, files: Files) -> String {
        self.state().site.extend(files.into_iter().map(|(name, content)| (format!("{folder}/{name}"), content)));
        format!("{}/{folder}", self.storage)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().log)
    }

    /// How many of the requests since the last call were for the content of a file with this in its name.
    pub fn fetches(&self, name: &str) -> usize {
        self.requests().iter().filter(|request| request.starts_with("storage GET") && request.contains(name)).count()
    }

    /// Returns when the file server holds so many requests.
    pub fn await_waiting(&self, count: usize) {
        drop(self.shared.1.wait_while(self.state(), |state| state.waiting < count));
    }

    /// Whether as many requests as `gather` asked for were there at once.
    pub fn has_gathered(&self) -> bool {
        self.state().gather == 0
    }

    /// Lets the requests that are held go.
    pub fn release(&self) {
        self.state().gather = 0;
        self.shared.1.notify_all();
    }

    fn serve(&self, mut stream: TcpStream, server: &str) {
        let lines = Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()));
        let Some([method, target, _]) =
            lines.first().and_then(|l| <[_; 3]>::try_from(Vec::from_iter(l.split(' '))).ok())
        else {
            return;
        };
        let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
        let range = header("range: bytes=").and_then(|range| range.split_once('-'));
        let range = range.map(|(start, last)| (start.parse::<usize>().unwrap(), last.parse::<usize>().ok()));
        let path = target[1..].split('?').next().unwrap().replace("%20", " ").replace("%23", "#");

        let mut state = self.state();
        let token = header("authorization: Bearer secret").map_or("", |_| " +token");
        // By `base64`, of `me:s3cret`.
        let login = header("authorization: Basic bWU6czNjcmV0").map_or("", |_| " +login");
        let from = range.map_or(String::new(), |(start, _)| format!(" from {start}"));
        state.log.push(format!("{server} {method} {target}{token}{login}{from}"));
        if server == "storage" && method == "GET" && state.gather > 0 {
            state.waiting += 1;
            state.gather = if state.waiting >= state.gather { 0 } else { state.gather };
            self.shared.1.notify_all();
            state = self.shared.1.wait_timeout_while(state, Duration::from_secs(60), |s| s.gather > 0).unwrap().0;
            state.waiting -= 1;
        }
        let answer = match state.refusal {
            Some(refusal) => Answer::empty(refusal),
            None if server == "hub" => state.hub(method, &path, &self.storage),
            None => state.file(method, &path, range),
        };
        drop(state);

        let length = answer.length.map_or(String::new(), |length| format!("\r\nContent-Length: {length}"));
        _ = write!(stream, "HTTP/1.1 {}{length}\r\nConnection: close\r\n\r\n", answer.head);
        _ = stream.write_all(if method == "GET" { &answer.body } else { &[] });
        if answer.stalls {
            _ = stream.read(&mut [0]);
        }
    }
}

struct Answer {
    head: String,
    length: Option<usize>,
    body: Vec<u8>,
    stalls: bool,
}

impl Answer {
    fn new(head: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { head: head.into(), length: Some(body.len()), body, stalls: false }
    }

    fn empty(head: impl Into<String>) -> Self {
        Self::new(head, [])
    }
}

impl State {
    fn hub(&mut self, method: &str, path: &str, storage: &str) -> Answer {
        if let Some(revision) = path.strip_prefix("api/models/a/b/revision/").map(|name| name.replace("%2F", "/")) {
            let commit = self.refs.get(&revision).unwrap_or(&revision);
            let Some(files) = self.commits.get(commit) else {
                return Answer::empty("404 No\r\nX-Error-Code: RevisionNotFound");
            };
            let siblings: Vec<_> = files.keys().map(|name| json!({"rfilename": name})).collect();
            return Answer::new("200 OK", json!({"sha": commit, "siblings": siblings}).to_string());
        }
        let Some(file) = path.strip_prefix("a/b/resolve/") else { return self.file(method, path, None) };
        let content = self.content(&format!("commits/{file}")).unwrap();
        let (file, linked) = (file.replace(' ', "%20").replace('#', "%23"), tag(content));
        if file.ends_with(".json") {
            return Answer::empty(format!("307 Moved\r\nLocation: /commits/{file}"));
        }
        let linked = format!("X-Linked-Etag: \"{linked}\"\r\nX-Linked-Size: {}", content.len());
        Answer::empty(format!("302 Found\r\nLocation: {storage}/commits/{file}\r\n{linked}"))
    }

    fn content(&self, path: &str) -> Option<&Vec<u8>> {
        match path.strip_prefix("commits/").and_then(|file| file.split_once('/')) {
            Some((commit, name)) => self.commits.get(commit)?.get(name),
            None => self.site.get(path),
        }
    }

    fn file(&mut self, method: &str, path: &str, range: Option<(usize, Option<usize>)>) -> Answer {
        let quirks = self.quirks.clone();
        let has = |quirk| quirks.contains(&quirk);
        let mut content = match self.content(path) {
            _ if method == "HEAD" && has(Quirk::NoHead) => return Answer::empty("501 No"),
            Some(content) => content.clone(),
            None if has(Quirk::PageForAbsent) => return Answer::new("200 OK", "\n<!DOCTYPE html><p>Welcome"),
            None => return Answer::empty(if has(Quirk::ForbidsAbsent) { "403 No" } else { "404 No" }),
        };
        let tag = if has(Quirk::NoValidator) { String::new() } else { format!("\r\nETag: W/\"{}\"", tag(&content)) };
        let mut faults = self.faults.iter_mut().filter(|(ending, _, times)| path.ends_with(ending) && *times > 0);
        let fault = faults.next().filter(|_| method == "GET").map(|(_, fault, times)| {
            *times -= 1;
            *fault
        });
        match fault {
            Some(Fault::Answer(head)) => return Answer::empty(head),
            Some(Fault::FlipBit) => *content.last_mut().unwrap() ^= 1,
            Some(Fault::Short) => _ = content.pop(),
            _ => {}
        }

        let size = content.len();
        let range = range.filter(|_| !has(Quirk::IgnoresRanges));
        let (start, end) =
            range.map_or((0, size), |(start, last)| (start, last.map_or(size, |last| size.min(last + 1))));
        let mut answer = match range {
            Some(_) if start >= size => return Answer::empty("416 No"),
            Some(_) => Answer::new(
                format!("206 Part\r\nContent-Range: bytes {start}-{}/{size}{tag}", end - 1),
                &content[start..end],
            ),
            None => Answer::new(format!("200 OK{tag}"), content),
        };
        if let Some(Fault::BreakAt(offset) | Fault::StallAt(offset)) = fault {
            answer.body.truncate(offset.saturating_sub(start));
        }
        let boast = (has(Quirk::Boasts) && path.ends_with(".huge")).then_some(1 << 60);
        let length = boast.or(answer.length).filter(|_| !has(Quirk::NoLength));
        Answer { length, stalls: matches!(fault, Some(Fault::StallAt(_))), ..answer }
    }
}

/// A true hash for the two contents that have one on record, and else a tag such as a mirror might make up.
fn tag(content: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    match content {
        b"{}" => SMALL_HASH.into(),
        LARGE => LARGE_HASH.into(),
        _ => format!("{:x}", hasher.finish()),
    }
}

//! A client on a bare socket, so that it can also stall and leave.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

use super::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    headers: BTreeMap<&'static str, String>,
}

/// A request that has been sent. Dropping it closes the connection.
pub struct Call(pub BufReader<TcpStream>);

pub struct Response {
    pub status: u16,
    headers: BTreeMap<String, String>,
    socket: BufReader<TcpStream>,
    unread: String,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, headers: [("host", address.to_string())].into() }
    }

    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.to_string());
        client
    }

    pub fn raw(&self, bytes: impl AsRef<[u8]>) -> Call {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes.as_ref()).unwrap();
        Call(BufReader::new(socket))
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Call {
        let mut headers = self.headers.clone();
        if !headers.contains_key("transfer-encoding") {
            headers.entry("content-length").or_insert(body.len().to_string());
        }
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        self.raw(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n{body}"))
    }

    pub fn send(&self, path: &str, body: &Value) -> Call {
        self.call("POST", path, &body.to_string())
    }

    pub fn post(&self, path: &str, body: &Value) -> Response {
        self.send(path, body).response()
    }

    pub fn get(&self, path: &str) -> Response {
        self.call("GET", path, "").response()
    }

    pub fn models(&self) -> Value {
        self.get("/v1/models").ok()["data"].as_array().unwrap().iter().map(|model| model["id"].clone()).collect()
    }

    /// The sum of the samples whose name and labels begin so.
    pub fn metric(&self, start: &str) -> f64 {
        let (report, start) = (self.get("/metrics").text(), format!("blueshift_{start}"));
        let samples = report.lines().filter(|line| line.starts_with(&start));
        samples.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn await_metric(&self, start: &str, value: usize) {
        eventually(|| self.metric(start) == value as f64);
    }
}

impl Call {
    pub fn response(mut self) -> Response {
        let mut head = self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = head.next().expect("the server has hung up").split(' ').nth(1).unwrap().parse().unwrap();
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
        Response { status, headers: head.filter_map(header).collect(), socket: self.0, unread: String::new() }
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// The next event of a stream, without its blank line.
    pub fn event(&mut self) -> Option<String> {
        while !self.unread.contains("\n\n") {
            let chunk = self.chunk()?;
            self.unread += &chunk;
        }
        let event: String = self.unread.drain(..self.unread.find("\n\n")? + 2).collect();
        Some(event.trim_end().into())
    }

    pub fn events(mut self) -> Vec<String> {
        assert_eq!((self.status, self.header("content-type")), (200, Some("text/event-stream; charset=utf-8")));
        std::iter::from_fn(|| self.event()).collect()
    }

    /// The text of an OpenAI stream that ends as it should.
    pub fn content(self) -> String {
        let mut events = self.events();
        assert_eq!(events.pop().as_deref(), Some("data: [DONE]"));
        let chunks = events.iter().filter_map(|event| event.strip_prefix("data: ")?.parse::<Value>().ok());
        chunks.filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().map(String::from)).collect()
    }

    pub fn text(mut self) -> String {
        match self.header("content-length").map(|length| length.parse().unwrap()) {
            Some(length) => self.bytes(length),
            None => std::iter::from_fn(|| self.chunk()).collect(),
        }
    }

    #[track_caller]
    pub fn json(self, status: u16) -> Value {
        let (seen, kind) = (self.status, self.header("content-type").map(String::from));
        let text = self.text();
        assert_eq!((seen, kind.as_deref()), (status, Some("application/json")), "{text}");
        text.parse().unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.json(200)
    }

    /// Checks an error's status and code, and gives its message.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> String {
        let body = self.json(status);
        assert_eq!(body["error"]["code"], code, "{body}");
        body["error"]["message"].as_str().unwrap().into()
    }

    fn chunk(&mut self) -> Option<String> {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        let size = usize::from_str_radix(line.trim(), 16).expect("the stream was broken off");
        Some(self.bytes(size + 2)[..size].into()).filter(|_| size > 0)
    }

    fn bytes(&mut self, count: usize) -> String {
        let mut bytes = vec![0; count];
        self.socket.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }
}

//! The server, over loopback: within this process, where steps and loads can be held back, and as the executable.

mod access;
mod client;
mod leaving;
mod models;
#[cfg(unix)]
mod nginx;
#[cfg(unix)]
mod program;
mod routes;
mod running;

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const CHAT: &str = "/v1/chat/completions";
const TEXT: &str = "/v1/completions";

/// How long anything may take before a test fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// A reply so long that it ends only if it is cancelled.
const ENDLESS: usize = 200_000;

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to pass");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A greedy chat request for exactly so many tokens, with `more` fields.
fn chat(tokens: usize, more: Value) -> Value {
    let messages = json!([{"role": "user", "content": "Hello"}]);
    let mut body = json!({"messages": messages, "temperature": 0, "ignore_eos": true, "max_tokens": tokens});
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    body
}

/// The same as a stream, in which each token is an `a` and so gives a chunk.
fn streamed(tokens: usize) -> Value {
    chat(tokens, json!({"stream": true, "logit_bias": {(4 + b'a').to_string(): 100}}))
}

//! A request's body, within the limits on its size, its pace and its nesting.

use std::{sync::Arc, time::Duration};

use axum::{body::HttpBody, extract::Request, http::header::CONTENT_ENCODING};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::error::{Result, blocking, refusal};

const MOST_MIB: u64 = 16;

/// A body may fall behind this pace by no more than the server's patience.
const LEAST_BYTES_PER_S: f64 = 16_384.0;

/// The limit of `serde_json`.
const MOST_LEVELS: usize = 127;

/// Work on a body of this size never waits for its turn.
const SMALL_BYTES: usize = 64 << 10;

/// Parsing and tokenizing take many times a body's size in memory, so large bodies take turns at them.
pub struct Turns(Arc<Semaphore>);

impl Turns {
    pub fn new() -> Self {
        Self(Semaphore::new((MOST_MIB << 20) as usize).into())
    }

    /// Does some work on a body that [`read`] has given, once those in progress leave room for it.
    pub async fn run<T, Work>(&self, body_bytes: usize, work: Work) -> Result<T>
    where
        T: Send + 'static,
        Work: FnOnce() -> Result<T> + Send + 'static,
    {
        let share = if body_bytes > SMALL_BYTES { body_bytes as u32 } else { 0 };
        let turn = self.0.clone().acquire_many_owned(share).await;
        blocking(move || {
            let _held = turn;
            work()
        })
        .await
    }
}

pub async fn read(request: Request, patience: Duration) -> Result<Vec<u8>> {
    if request.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(refusal(415, "unsupported_encoding", "the body is compressed; send it as plain JSON"));
    }
    check_size(request.body().size_hint().lower())?;
    let (mut parts, mut body) = (request.into_body().into_data_stream(), Vec::new());
    let mut deadline = Instant::now() + patience;
    let late = |_| refusal(408, "request_timeout", "the body came too slowly");
    while let Some(part) = timeout_at(deadline, parts.next()).await.map_err(late)? {
        let part = part.map_err(|error| refusal(400, "invalid_body", format!("cannot read the body: {error}")))?;
        check_size((body.len() + part.len()) as u64)?;
        body.extend_from_slice(&part);
        let earned = Duration::from_secs_f64(part.len() as f64 / LEAST_BYTES_PER_S);
        deadline = (deadline + earned).min(Instant::now() + patience);
    }
    Ok(body)
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes > MOST_MIB << 20 {
        return Err(refusal(413, "request_too_large", format!("the body is larger than the limit of {MOST_MIB} MiB")));
    }
    Ok(())
}

/// Whatever its `Content-Type`, since `curl -d` sends another.
pub fn parse(body: &[u8]) -> Result<Value> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(|error| {
        let message = match error.to_string() {
            // JSON begins in ASCII, so this shows even with no byte order mark.
            _ if matches!(body, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, ..] | [1..=127, 0, ..]) => {
                "the body is in UTF-16; send it as UTF-8".into()
            }
            cause if cause.starts_with("recursion limit") => {
                format!("the body is nested deeper than the limit of {MOST_LEVELS} levels")
            }
            cause => format!("the body is not valid JSON: {cause}"),
        };
        refusal(400, "invalid_json", message)
    })
}

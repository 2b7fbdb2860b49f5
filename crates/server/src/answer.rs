//! One request in any dialect, from its body to its response.
//!
//! When a client leaves, hyper drops its handler or its response's body. That ends whatever it was waiting for, and
//! cancels its reply.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{Request, State},
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use blueshift::{
    Tokenized,
    openai::{self, ApiError, Canceller, Completion},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    Server, body,
    dialect::{Dialect, Event, TokenCount, Tokenize},
    error::{Refused, Result, blocking},
    events,
    models::{Choice, Lease},
    queue::Ticket,
};

/// What a request holds while it is worked on.
struct Admitted {
    server: Arc<Server>,
    choice: Choice,
    lease: Lease,
    ticket: Arc<Ticket>,
    body_bytes: usize,
    arrived: Instant,
}

/// A request that the engine has. However it ends, it is counted.
struct Job {
    completion: Completion,
    /// From the request's arrival until the engine had it.
    waited: Duration,
    has_failed: bool,
    admitted: Admitted,
}

/// The client's part of a job.
struct Claim {
    canceller: Canceller,
    _ticket: Arc<Ticket>,
}

pub async fn answer<D: Dialect>(State(server): State<Arc<Server>>, http: Request) -> Result<Response, Refused> {
    let (admitted, dialect, request) = admit::<D>(server.clone(), http).await?;
    let is_streamed = request.is_streamed();
    let job = server.turns.run(admitted.body_bytes, move || Job::start(admitted, &request)).await?;
    let claim = Claim { canceller: job.completion.canceller(), _ticket: job.admitted.ticket.clone() };
    if !is_streamed {
        let text = blocking(move || Ok(dialect.whole(job.run(Completion::finish)?).to_string())).await?;
        let body = Bytes::from_owner(Whole { text, _held: claim });
        return Ok(([(CONTENT_TYPE, "application/json")], body).into_response());
    }

    let (sender, receiver) = events::channel(server.settings.unread_bytes);
    let thread = blocking(move || Ok(job.stream(dialect, &sender)));
    // The place in the queue is free before the last event leaves, so a client's next request can have it. After a
    // panic the connection is broken off, so that the reply does not look whole.
    let ending = stream::once(async move {
        let _held = claim;
        thread.await.map(|last| events::frame(&last))
    });
    let (silence, pace) = (server.settings.keep_alive, move || events::pace(server.queue.taken()));
    let texts = receiver.into_stream(D::keep_alive(), silence, pace).map(Ok);
    let body = Body::from_stream(texts.chain(ending));
    let headers = [(CONTENT_TYPE, "text/event-stream; charset=utf-8"), (CACHE_CONTROL, "no-cache")];
    Ok((headers, [("x-accel-buffering", "no")], body).into_response())
}

pub async fn count_tokens(State(server): State<Arc<Server>>, http: Request) -> Result<Json<Value>, Refused> {
    let (Tokenized { ids, .. }, _) = tokenized::<TokenCount>(server, http).await?;
    Ok(Json(json!({"input_tokens": ids.len()})))
}

pub async fn tokenize(State(server): State<Arc<Server>>, http: Request) -> Result<Response, Refused> {
    let (Tokenized { text, ids, .. }, ticket) = tokenized::<Tokenize>(server, http).await?;
    // As a tree of values, the ids would take twenty times their size.
    let write = move || Ok(format!(r#"{{"text":{},"ids":{ids:?}}}"#, Value::from(text)));
    let body = Bytes::from_owner(Whole { text: blocking(write).await?, _held: ticket });
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// What a request's one prompt comes to, and its place in the queue.
async fn tokenized<D: Dialect>(server: Arc<Server>, http: Request) -> Result<(Tokenized, Arc<Ticket>)> {
    let (admitted, _, request) = admit::<D>(server.clone(), http).await?;
    let work = server.turns.run(admitted.body_bytes, move || {
        let admitted = admitted;
        let [prompt] = request.prompts() else {
            return Err(ApiError::new(
                400,
                "invalid_value",
                Some("prompt"),
                "`prompt` must be one text or list of ids",
            ));
        };
        Ok((admitted.lease.loaded.model.tokenize(prompt)?, admitted.ticket.clone()))
    });
    work.await
}

/// Reads a request, and waits for its model.
async fn admit<D: Dialect>(server: Arc<Server>, http: Request) -> Result<(Admitted, D, openai::Request)> {
    let ticket = server.queue.enter()?;
    let body = body::read(http, server.settings.patience).await?;
    let (body_bytes, arrived) = (body.len(), Instant::now());
    let read = server.turns.run(body_bytes, move || Ok((ticket, D::read(body::parse(&body)?)?)));
    let (ticket, (dialect, request)) = read.await?;
    let ticket = ticket.widen(request.choices())?.into();
    let choice = server.models.choose(request.model()).await?;
    let lease = server.models.lease(&choice.slot).await.inspect_err(|error| log(&choice, error))?;
    Ok((Admitted { server, choice, lease, ticket, body_bytes, arrived }, dialect, request))
}

/// Tells whoever runs the server of a failure that is not the client's.
pub fn log(choice: &Choice, error: &ApiError) {
    if error.status() >= 500 {
        tracing::warn!("a request for {} has failed: {error}", choice.name);
    }
}

impl Job {
    fn start(admitted: Admitted, request: &openai::Request) -> Result<Self> {
        let (Admitted { choice, lease, .. }, waited) = (&admitted, admitted.arrived.elapsed());
        let completion = request.start(&lease.loaded.model, &choice.options(&lease.loaded), &choice.name)?;
        Ok(Self { completion, waited, has_failed: false, admitted })
    }

    fn run<T>(mut self, work: impl FnOnce(&mut Completion) -> Result<T>) -> Result<T> {
        work(&mut self.completion).inspect_err(|error| {
            self.has_failed = true;
            log(&self.admitted.choice, error);
        })
    }

    /// Sends all events but the last ones, which it returns.
    fn stream(self, mut dialect: impl Dialect, sender: &events::Sender) -> Vec<Event> {
        let streamed = self.run(|completion| {
            completion.try_for_each(|chunk| {
                sender.check()?;
                sender.send(&dialect.events(chunk?));
                Ok(())
            })
        });
        match streamed {
            Ok(()) => dialect.end(),
            Err(error) => dialect.failure(&error),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let Admitted { server, choice, .. } = &self.admitted;
        for reply in self.completion.replies() {
            server.metrics.count_reply(&choice.slot.offer.name, reply, self.waited, self.has_failed);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}

/// A response that keeps its place in the queue until it has been written.
pub struct Whole<Place> {
    pub text: String,
    pub _held: Place,
}

impl<Place> AsRef<[u8]> for Whole<Place> {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

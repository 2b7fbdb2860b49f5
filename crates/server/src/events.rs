//! Server-sent events, from a reply's thread to its connection.
//!
//! The thread never waits for the client, so a reply gives up its place in the engine as soon as it is made.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{Stream, stream};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::timeout,
};

use crate::{
    dialect::Event,
    error::{Result, refusal},
};

pub struct Sender {
    texts: UnboundedSender<String>,
    unread_bytes: Arc<AtomicUsize>,
    most_bytes: usize,
}

pub struct Receiver {
    texts: UnboundedReceiver<String>,
    unread_bytes: Arc<AtomicUsize>,
}

pub fn channel(most_bytes: usize) -> (Sender, Receiver) {
    let ((sender, texts), unread_bytes) = (unbounded_channel(), Arc::<AtomicUsize>::default());
    (Sender { texts: sender, unread_bytes: unread_bytes.clone(), most_bytes }, Receiver { texts, unread_bytes })
}

impl Sender {
    pub fn send(&self, events: &[Event]) {
        let mut text = frame(events);
        if !text.is_empty() {
            text.shrink_to_fit();
            self.unread_bytes.fetch_add(text.len(), Relaxed);
            // A client that is gone has cancelled its reply.
            _ = self.texts.send(text);
        }
    }

    /// Fails if the client is too far behind.
    pub fn check(&self) -> Result<()> {
        if self.unread_bytes.load(Relaxed) > self.most_bytes {
            let message = format!("the client has fallen behind its stream by over {} bytes", self.most_bytes);
            return Err(refusal(408, "client_too_slow", message));
        }
        Ok(())
    }
}

impl Receiver {
    /// All that is sent, and `keep_alive` or a comment after each `silence`.
    pub fn into_stream(self, keep_alive: Option<Event>, silence: Duration) -> impl Stream<Item = String> {
        let keep_alive = keep_alive.map_or(": keep-alive\n\n".into(), |event| frame(&[event]));
        stream::unfold((self, keep_alive), move |(mut this, keep_alive)| async move {
            let text = match timeout(silence, this.texts.recv()).await {
                Ok(text) => text.inspect(|text| _ = this.unread_bytes.fetch_sub(text.len(), Relaxed))?,
                Err(_) => keep_alive.clone(),
            };
            Some((text, (this, keep_alive)))
        })
    }
}

/// Events as they are sent. Their data is JSON, so it has no line end.
pub fn frame(events: &[Event]) -> String {
    let each = |Event { name, data }: &Event| match name {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    events.iter().map(each).collect()
}

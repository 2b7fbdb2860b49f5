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
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        watch,
    },
    time::{Instant, timeout, timeout_at},
};

use crate::{
    dialect::Event,
    error::{Result, refusal},
};

/// A stream's opening and its first token do not wait.
const HASTY_WRITES: usize = 2;
/// No more is gathered once a write has this, so that what a client has not taken is still counted.
const WRITE_BYTES: usize = 16 << 10;

pub struct Sender {
    texts: UnboundedSender<String>,
    unread_bytes: Arc<AtomicUsize>,
    most_bytes: usize,
    _alive: watch::Receiver<()>,
}

pub struct Receiver {
    texts: UnboundedReceiver<String>,
    unread_bytes: Arc<AtomicUsize>,
    /// Closes when the sender is dropped, whatever is still to be read.
    sender: watch::Sender<()>,
    writes: usize,
    written: Instant,
}

/// The least time between two writes to a stream, while so many replies are open. Each write wakes the client, and on a
/// machine with few cores that stalls the engine: with a write for each token, 32 streams lost a tenth of their speed.
pub fn pace(open_replies: usize) -> Duration {
    Duration::from_millis(5 * open_replies.clamp(8, 32) as u64)
}

pub fn channel(most_bytes: usize) -> (Sender, Receiver) {
    let ((sender, texts), unread_bytes) = (unbounded_channel(), Arc::<AtomicUsize>::default());
    let (watched, _alive) = watch::channel(());
    let receiver =
        Receiver { texts, unread_bytes: unread_bytes.clone(), sender: watched, writes: 0, written: Instant::now() };
    (Sender { texts: sender, unread_bytes, most_bytes, _alive }, receiver)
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
    /// All that is sent, in writes that are `pace` apart, and `keep_alive` or a comment after each `silence`.
    pub fn into_stream(
        self,
        keep_alive: Option<Event>,
        silence: Duration,
        pace: impl Fn() -> Duration,
    ) -> impl Stream<Item = String> {
        let keep_alive = keep_alive.map_or(": keep-alive\n\n".into(), |event| frame(&[event]));
        stream::unfold((self, keep_alive, pace), move |(mut this, keep_alive, pace)| async move {
            let text = match timeout(silence, this.texts.recv()).await {
                Ok(first) => this.gather(first?, pace()).await,
                Err(_) => keep_alive.clone(),
            };
            Some((text, (this, keep_alive, pace)))
        })
    }

    /// Adds what is sent until `pace` after the last write, or until the end if that is sooner.
    async fn gather(&mut self, mut text: String, pace: Duration) -> String {
        let is_small = self.unread_bytes.load(Relaxed) < WRITE_BYTES;
        if self.writes >= HASTY_WRITES && self.written.elapsed() < pace && is_small {
            _ = timeout_at(self.written + pace, self.sender.closed()).await;
        }
        while text.len() < WRITE_BYTES
            && let Ok(more) = self.texts.try_recv()
        {
            text += &more;
        }
        (self.writes, self.written) = (self.writes + 1, Instant::now());
        self.unread_bytes.fetch_sub(text.len(), Relaxed);
        text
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

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt};

    use super::*;

    #[tokio::test]
    async fn events_that_follow_closely_are_gathered_but_neither_the_first_nor_the_last_waits() {
        let (sender, receiver) = channel(100);
        let hour = Duration::from_secs(3600);
        let mut stream = pin!(receiver.into_stream(None, hour, || hour));
        let mut after = |data: &str| {
            sender.send(&[Event { name: None, data: data.into() }]);
            stream.next().now_or_never().flatten()
        };
        assert_eq!([after("0").unwrap(), after("1").unwrap()], ["data: 0\n\n", "data: 1\n\n"]);
        assert_eq!([after("2"), after("3")], [None, None]);
        drop(sender);
        assert_eq!(Vec::from_iter(stream.next().await), ["data: 2\n\ndata: 3\n\n"]);
        assert_eq!(stream.next().await, None);
    }
}

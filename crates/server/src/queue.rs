//! How many replies the server has taken on. The engine decides which of them run.

use tokio::sync::watch;

use crate::error::{Result, refusal};

pub struct Queue {
    state: watch::Sender<State>,
}

struct State {
    taken: usize,
    most: usize,
    is_closed: bool,
}

/// Places in the queue, from before a request's body is read until its work has ended and its response has left.
pub struct Ticket {
    state: watch::Sender<State>,
    places: usize,
}

impl Queue {
    pub fn new(most: usize) -> Self {
        Self { state: watch::Sender::new(State { taken: 0, most, is_closed: false }) }
    }

    pub fn enter(&self) -> Result<Ticket> {
        self.check_open()?;
        Ticket { state: self.state.clone(), places: 0 }.widen(1)
    }

    pub fn check_open(&self) -> Result<()> {
        if self.state.borrow().is_closed {
            return Err(refusal(503, "shutting_down", "the server is shutting down"));
        }
        Ok(())
    }

    pub fn taken(&self) -> usize {
        self.state.borrow().taken
    }

    /// Lets nobody else in, and waits for those who are.
    pub async fn drain(&self) {
        self.state.send_modify(|state| state.is_closed = true);
        _ = self.state.subscribe().wait_for(|state| state.taken == 0).await;
    }
}

impl Ticket {
    /// Makes it count as so many replies.
    pub fn widen(mut self, places: usize) -> Result<Self> {
        let (more, most) = (places.saturating_sub(self.places), self.state.borrow().most);
        if places > most {
            let message = format!("the request asks for {places} replies, and the server's queue holds {most}");
            return Err(refusal(400, "too_many_choices", message));
        }
        let take = |state: &mut State| (state.taken + more <= most).then(|| state.taken += more).is_some();
        if !self.state.send_if_modified(take) {
            let message = format!("the server's queue is full, at its limit of {most} replies; try again shortly");
            return Err(refusal(429, "queue_full", message));
        }
        self.places += more;
        Ok(self)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.taken -= self.places);
    }
}

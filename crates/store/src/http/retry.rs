//! When to try again, and after how long.

use std::{sync::atomic::Ordering, thread, time::Duration};

use super::{Client, Reply};
use crate::{Error, Result};

/// Retries in a row that get no further. A server that has never answered is probably not there, and gets fewer.
const RETRIES: u32 = 5;
const UNANSWERED_RETRIES: u32 = 2;
/// A server that asks for a longer pause is not waited for. The Hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const NOTICEABLE_WAIT: Duration = Duration::from_secs(5);
const BRIEF_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Full,
    /// One short attempt, for a question that the work can do without.
    Brief,
}

impl Patience {
    pub(super) fn limit(self) -> Option<Duration> {
        (self == Self::Brief).then_some(BRIEF_LIMIT)
    }
}

/// Why one attempt failed.
pub(crate) enum Failure {
    /// Another attempt may do better, after at least `wait`.
    Passing {
        cause: String,
        wait: Duration,
    },
    /// It broke off, but got further than any before it.
    Advanced,
    Final(Error),
}

impl Failure {
    pub fn passing(cause: impl ToString) -> Self {
        Self::Passing { cause: cause.to_string(), wait: Duration::ZERO }
    }

    pub(super) fn busy(reply: &Reply) -> Self {
        let cause = match reply.status() {
            429 => "the server has had too many requests (HTTP 429)".into(),
            status => format!("the server answered HTTP {status}"),
        };
        Self::Passing { cause, wait: reply.retry_after().unwrap_or_default() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Client {
    /// Repeats `attempt`, with pauses that double.
    pub fn retry<T>(
        &self,
        what: &str,
        patience: Patience,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let mut retries = 0;
        loop {
            let (cause, wait) = match attempt() {
                Ok(done) => return Ok(done),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing { cause, wait }) => (cause, wait),
                Err(Failure::Advanced) => {
                    retries = 0;
                    continue;
                }
            };
            let allowed = if self.has_been_answered.load(Ordering::Relaxed) { RETRIES } else { UNANSWERED_RETRIES };
            if wait > LONGEST_WAIT {
                return Err(Error::transfer(what, format!("{cause}, and asks for a pause of {} s", wait.as_secs())));
            } else if retries >= allowed || patience == Patience::Brief {
                return Err(Error::transfer(what, cause));
            } else if wait >= NOTICEABLE_WAIT {
                tracing::warn!("{cause}; asking for {what} again in {} s", wait.as_secs());
            }
            thread::sleep(wait.max(self.settings.first_pause * (1 << retries)));
            retries += 1;
        }
    }
}

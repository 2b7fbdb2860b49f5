//! What the scheduler is asked to do, and what it answers.

use std::{sync::Arc, time::Duration};

use blueshift_graph::Adapted;

use super::{Guidance, Speculation};
use crate::{
    Logprobs, Result,
    cache::{Origin, PinId},
    sampling::Sampler,
    vision::Placed,
    watch::Watcher,
};

/// Some tokens, and the pictures that some of them stand for.
#[derive(Clone, Default)]
pub struct Text {
    pub tokens: Vec<u32>,
    /// In their order.
    pub pictures: Vec<Placed>,
}

impl From<Vec<u32>> for Text {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, pictures: Vec::new() }
    }
}

pub struct Request {
    /// At least one.
    pub tokens: Vec<u32>,
    pub pictures: Vec<Placed>,
    /// The lengths at which later prompts are likely to part from this one.
    pub marks: Vec<usize>,
    pub origin: Origin,
    pub adapter: Option<Adapted>,
    pub reuse: Reuse,
    pub goal: Goal,
    pub watcher: Option<Arc<Watcher>>,
}

impl Request {
    /// With no adapter and no marks.
    pub fn new(text: impl Into<Text>, reuse: Reuse, goal: Goal) -> Self {
        let Text { tokens, pictures } = text.into();
        Self {
            tokens,
            pictures,
            marks: Vec::new(),
            origin: Origin::default(),
            adapter: None,
            reuse,
            goal,
            watcher: None,
        }
    }
}

/// Where a request's state comes from, and where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// From nothing, and nowhere.
    Never,
    /// From the cache, and back to it.
    Cache,
    /// From a pin, which stays as it is, and to the cache.
    After(PinId),
    /// From a pin, and back to it.
    Extend(PinId),
}

impl Reuse {
    pub(super) fn pin(self) -> Option<PinId> {
        if let Self::After(pin) | Self::Extend(pin) = self { Some(pin) } else { None }
    }
}

pub enum Goal {
    /// Reads the tokens, and gives something for each from index `first` on.
    Read { first: usize, want: Want },
    /// Reads the tokens, and draws more.
    Write(Box<Writing>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    Logits,
    /// The head's input.
    Hidden,
    /// The log-probability of the next token. The last token is not read.
    Score,
}

pub struct Writing {
    pub sampler: Sampler,
    /// Where the tokens under the presence and frequency penalties begin.
    pub reply_start: usize,
    /// The length of prompt and reply together at which it ends.
    pub full_len: usize,
    /// Is given each new token, and says whether it is the last.
    pub ends: Box<dyn FnMut(u32) -> bool + Send>,
    pub speculation: Option<Speculation>,
    pub guidance: Option<Guidance>,
}

/// A sampled token.
pub struct Drawn {
    pub id: u32,
    pub logprobs: Option<Logprobs>,
    /// By the host's clock.
    pub at: Duration,
}

/// How far a request is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The tokens of the prompt that have been read.
    pub read: usize,
    /// How many of those were found in the cache.
    pub cached: usize,
    pub drafted: usize,
    pub accepted: usize,
    /// When its first step began, by the host's clock.
    pub began: Option<Duration>,
    /// When its newest chunk of the prompt was done.
    pub read_at: Duration,
}

/// What a request has to tell.
pub struct News {
    pub tally: Tally,
    /// The oldest token that has not been told.
    pub drawn: Option<Drawn>,
    /// What a [`Goal::Read`] has given since the last news.
    pub rows: Vec<Vec<f32>>,
    /// What the guard has done since the last news.
    pub warnings: Vec<String>,
    /// Set once nothing is left to tell.
    pub ending: Option<Result<Ending>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// Its guide allows nothing more.
    Complete,
    Cancelled,
}

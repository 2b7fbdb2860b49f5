//! Guesses at the next tokens, which one step checks together.
//!
//! A draw depends only on the logits, the seed and the position. So each row draws as it would have anyway, and a guess
//! stands if it is that draw: guessing changes no token. A draft model draws with the same noise, which makes the two
//! agree as often as their distributions allow, or nearly (Daliri et al., 2024).

use std::collections::HashMap;

/// With the token before them, they make 16 rows.
pub const MOST_GUESSES: usize = 15;

/// A draft model's first draft.
const FIRST_GUESSES: usize = 4;

/// The most tokens for which guessing stops after misses.
const LONGEST_REST: usize = 32;

/// The tokens that are looked up.
const KEY: usize = 3;

/// Checking a guess keeps a device from running ahead, which only a longer match is worth.
const MATCH_IF_AHEAD: usize = 8;

/// What the device and the other requests leave for guessing.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Whether the back end takes steps ahead of their results.
    pub runs_ahead: bool,
    /// One request's share of a step's outputs, less its own.
    pub most_guesses: usize,
}

pub struct Speculation {
    source: Source,
    /// The length from which guessing goes on, and the next rest.
    resumes_at: usize,
    rest: usize,
}

enum Source {
    Lookup(Lookup),
    /// Someone is asked for so many, and answers with the length that they follow.
    Model {
        count: usize,
        answer: Option<(usize, Vec<u32>)>,
    },
}

impl Speculation {
    pub fn lookup() -> Self {
        Self { source: Source::Lookup(Lookup::default()), resumes_at: 0, rest: 0 }
    }

    pub fn model() -> Self {
        Self { source: Source::Model { count: FIRST_GUESSES, answer: None }, resumes_at: 0, rest: 0 }
    }

    /// How many guesses are worth making after `tokens`.
    pub(super) fn count(&mut self, tokens: &[u32], pace: Pace) -> usize {
        let count = match &mut self.source {
            _ if tokens.len() < self.resumes_at => 0,
            Source::Model { count, .. } => *count,
            Source::Lookup(lookup) => {
                lookup.follow(tokens);
                let is_long = lookup.matched >= if pace.runs_ahead { MATCH_IF_AHEAD } else { KEY };
                if is_long { MOST_GUESSES.min(lookup.matched + 1 - KEY) } else { 0 }
            }
        };
        count.min(pace.most_guesses)
    }

    /// At most `count` guesses, or `None` while a model has yet to make them.
    pub(super) fn guesses(&self, tokens: &[u32], count: usize) -> Option<Vec<u32>> {
        match &self.source {
            // A text that repeats itself runs on into the guesses.
            Source::Lookup(lookup) => Some(tokens[lookup.next..].iter().cycle().take(count).copied().collect()),
            Source::Model { answer, .. } => {
                let (_, guesses) = answer.as_ref().filter(|(len, _)| *len == tokens.len())?;
                Some(guesses.iter().take(count).copied().collect())
            }
        }
    }

    /// A model's guesses after `len` tokens. With none, it is left in peace for a while.
    pub(super) fn offer(&mut self, len: usize, guesses: Vec<u32>) {
        if guesses.is_empty() {
            self.resumes_at = len + LONGEST_REST;
        }
        if let Source::Model { answer, .. } = &mut self.source {
            *answer = Some((len, guesses));
        }
    }

    /// Adapts to a check, after which there are `len` tokens.
    pub(super) fn learn(&mut self, guessed: usize, accepted: usize, len: usize) {
        let mut is_futile = accepted == 0;
        if let Source::Model { count, .. } = &mut self.source {
            is_futile &= *count == 1;
            *count = if accepted == guessed { *count + 2 } else { *count - 1 }.clamp(1, MOST_GUESSES);
        }
        self.resumes_at = len + if is_futile { self.rest } else { 0 };
        self.rest = if is_futile { (2 * self.rest).clamp(1, LONGEST_REST) } else { self.rest / 2 };
    }
}

/// Finds an earlier place at which the text ran as it does at its end.
#[derive(Default)]
struct Lookup {
    /// The index that followed each run of tokens most recently.
    seen: HashMap<[u32; KEY], usize>,
    /// The tokens that have been taken in.
    len: usize,
    /// The index of the token that is expected next, and how many before it match the last ones.
    next: usize,
    matched: usize,
}

impl Lookup {
    fn follow(&mut self, tokens: &[u32]) {
        for len in self.len + 1..=tokens.len() {
            let earlier = tokens[..len].last_chunk().and_then(|&key| self.seen.insert(key, len));
            if self.matched > 0 && tokens[self.next] == tokens[len - 1] {
                (self.next, self.matched) = (self.next + 1, self.matched + 1);
            } else {
                self.next = earlier.unwrap_or(0);
                let pairs = tokens[..self.next].iter().rev().zip(tokens[..len].iter().rev());
                self.matched = pairs.take(MOST_GUESSES + KEY).take_while(|(a, b)| a == b).count();
            }
        }
        self.len = tokens.len();
    }
}

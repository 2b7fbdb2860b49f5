//! What the outcomes of a job's rows mean, and what its caller hears of them.

use std::{mem, time::Duration};

use blueshift_graph::Outcome;

use super::Job;
use crate::{
    Error, ErrorKind, Logprobs, Result,
    cache::{Stock, common_len},
    schedule::{Drawn, Ending, Goal, News, Want},
};

impl Job {
    /// The tokens of its oldest step in flight, up to the first that is not its guess.
    pub fn standing(&self, outcomes: &[Outcome]) -> Vec<u32> {
        let mut drawn: Vec<_> = outcomes.iter().map_while(|outcome| outcome.token).collect();
        drawn.truncate(common_len(&self.guesses, &drawn) + 1);
        drawn
    }

    /// Takes in the outcomes of its oldest step in flight, and says whether it has ended.
    pub fn commit(&mut self, stock: &mut Stock, mut outcomes: Vec<Outcome>, now: Duration) -> Result<Option<Ending>> {
        let verdict = self.guidance().and_then(|guidance| guidance.verdict.take());
        outcomes.truncate(verdict.as_ref().map_or(usize::MAX, |verdict| verdict.tokens));
        let (guesses, before) = (mem::take(&mut self.guesses), self.tokens.len());
        let (is_prompt, mut is_done) = (self.drawn_count() == 0, false);
        for (number, outcome) in outcomes.into_iter().enumerate() {
            is_done = self.accept(outcome, now)?;
            if is_done || guesses.get(number).is_some_and(|guess| self.tokens.last() != Some(guess)) {
                break;
            }
        }
        if let Goal::Write(writing) = &mut self.goal
            && let Some(speculation) = writing.speculation.as_mut().filter(|_| !guesses.is_empty())
        {
            let accepted = common_len(&guesses, &self.tokens[before..]);
            speculation.learn(guesses.len(), accepted, self.tokens.len());
            self.tally.drafted += guesses.len();
            self.tally.accepted += accepted;
        }

        let right = self.tokens.len() - usize::from(self.tokens.len() > before);
        self.history.marks = if self.holds_spares(&stock.layout) { self.marks.clone() } else { Vec::new() };
        self.history.pictures = self.pictures.stamps.clone();
        self.history.commit(stock, &self.tokens[..right], self.prompt_len);
        self.pictures.pass(self.history.len());
        if is_prompt {
            (self.tally.read, self.tally.read_at) = (self.tally.read.max(self.history.len()), now);
        }
        // A stop string may have come before the token that the verdict is on.
        if let Some(verdict) = verdict.filter(|verdict| before + verdict.tokens == self.tokens.len()) {
            if verdict.is_done? {
                return Ok(Some(Ending::Complete));
            }
            if self.mask().is_some() && self.history.in_flight() > 0 {
                self.retract(stock);
            }
        }
        Ok((is_done || self.history.len() == self.last_row()).then_some(Ending::Done))
    }

    /// Says whether the outcome ends a reply.
    fn accept(&mut self, outcome: Outcome, at: Duration) -> Result<bool> {
        let writing = match &mut self.goal {
            Goal::Write(writing) => writing,
            Goal::Read { first, want } => {
                let values = outcome.logits.or(outcome.hidden).expect("the output asked for one of them");
                *first += 1;
                let score = |logits| vec![Logprobs::new(logits, self.tokens[*first], 0).chosen];
                self.rows.push(if *want == Want::Score { score(&values) } else { values });
                return Ok(false);
            }
        };
        let Some(id) = outcome.token else {
            let cause = "no token can be chosen: each logit is NaN, infinite or banned by the logit bias";
            let cause = format!("{cause}{}", if writing.guidance.is_some() { " or the constraint" } else { "" });
            return Err(Error::new(ErrorKind::Numerics, format!("{cause}; check the bias and the model's weights")));
        };
        let top = writing.sampler.logprobs;
        let logprobs = outcome.logits.zip(top).map(|(logits, top)| Logprobs::new(&logits, id, top));
        self.cells.pop_front();
        self.tokens.push(id);
        self.drawn.push_back(Drawn { id, logprobs, at });
        Ok((writing.ends)(id) || self.is_cancelled || self.tokens.len() >= writing.full_len)
    }

    pub fn has_news(&self) -> bool {
        !self.drawn.is_empty() || !self.rows.is_empty() || self.ending.is_some()
    }

    pub fn news(&mut self) -> News {
        let (drawn, rows) = (self.drawn.pop_front(), mem::take(&mut self.rows));
        // An error comes by itself, after the tokens before it.
        let is_due = |ending: &Result<_>| self.drawn.is_empty() && (ending.is_ok() || drawn.is_none());
        let ending = self.ending.clone().filter(is_due);
        News { tally: self.tally, drawn, rows, warnings: mem::take(&mut self.guard.warnings), ending }
    }
}

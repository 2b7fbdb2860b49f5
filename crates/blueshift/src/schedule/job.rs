//! One request at work: which rows come next, and what their outcomes mean.
//!
//! Steps are submitted ahead of their results: a token that the host has not seen yet is named by the cell that it will
//! be sampled into. A step is the same whether its tokens are ids or cells, so running ahead cannot change the output.

use std::{
    collections::VecDeque,
    mem,
    ops::Range,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use blueshift_graph::{self as graph, Adapted, Outcome, Output, PAGE_TOKENS, Sample, Step, Token};
use blueshift_text::Mask;

use super::{
    Drawn, Ending, Goal, Guidance, JobId, MOST_GUESSES, News, Pace, Request, Reuse, Tally, Want, guard::Guard,
    pictures::Pictures,
};
use crate::{
    Error, ErrorKind, Logprobs, Result,
    cache::{History, Layout, Pool, Purpose, Query, Stock, common_len},
    watch::Watcher,
};

/// After a wrong guess a recurrent model reads the right ones again. Beyond so many, it first catches up.
const MOST_UNREAD: usize = 8;

/// A job's share of a step with more rows than this is a chunk.
pub const FEW_ROWS: usize = MOST_UNREAD + MOST_GUESSES;

pub struct Job {
    pub history: History,
    pub reuse: Reuse,
    /// Whether it computes all its tokens itself, whatever others hold of them.
    pub is_cold: bool,
    pub goal: Goal,
    pub watcher: Option<Arc<Watcher>>,
    pub guard: Guard,
    pub marks: Vec<usize>,
    /// The prompt, and as much of the reply as the host has seen.
    pub tokens: Vec<u32>,
    pub pictures: Pictures,
    /// The tokens that are read as a prompt: those given, and the reply so far if all had to be read again.
    pub prompt_len: usize,
    /// An older job that is reading so many of the same tokens.
    pub leader: Option<(JobId, usize)>,
    /// It has given up memory to an older job, and waits for one to end.
    pub is_paused: bool,
    /// When a step was last planned, it got no row and had none in flight.
    pub is_stalled: bool,
    /// It ends with its next token, or as soon as it is stalled.
    pub is_cancelled: bool,
    /// Set with that, for a tower that its caller runs.
    pub interrupt: Arc<AtomicBool>,
    /// The length at which all state last had to be forgotten for it. From then on it holds no spare checkpoint.
    pub starved_at: Option<usize>,
    /// Counts the times that steps in flight were given up.
    pub epoch: u32,
    pub tally: Tally,
    pub ending: Option<Result<Ending>>,
    adapter: Option<Adapted>,
    /// The tokens that follow `tokens`, from the steps in flight.
    cells: VecDeque<u32>,
    /// Those that a step in flight is checking instead.
    guesses: Vec<u32>,
    drawn: VecDeque<Drawn>,
    rows: Vec<Vec<f32>>,
}

/// A job's share of the next step.
pub struct Share {
    /// The indices of its rows, but for the guesses that follow them.
    pub rows: Range<usize>,
    pub guesses: Vec<u32>,
}

impl Share {
    pub fn len(&self) -> usize {
        self.rows.len() + self.guesses.len()
    }
}

impl Job {
    pub fn new(
        Request { tokens, pictures, marks, origin, adapter, reuse, goal, watcher }: Request,
        layout: &Layout,
    ) -> Self {
        Self {
            history: History::new(layout, origin),
            prompt_len: tokens.len() - usize::from(matches!(goal, Goal::Read { want: Want::Score, .. })),
            is_cold: reuse == Reuse::Never || watcher.is_some(),
            watcher,
            guard: Guard::default(),
            marks,
            reuse,
            goal,
            tokens,
            pictures: Pictures::new(pictures),
            leader: None,
            is_paused: false,
            is_stalled: false,
            is_cancelled: false,
            interrupt: Arc::default(),
            starved_at: None,
            epoch: 0,
            tally: Tally::default(),
            ending: None,
            adapter,
            cells: VecDeque::new(),
            guesses: Vec::new(),
            drawn: VecDeque::new(),
            rows: Vec::new(),
        }
    }

    pub fn query(&self) -> Query<'_> {
        let first = if let Goal::Read { first, .. } = self.goal { first } else { usize::MAX };
        let Self { tokens, pictures, prompt_len, history, reuse, .. } = self;
        let (most, pictures) = (first.min(tokens.len() - 1), &pictures.stamps);
        Query { origin: history.origin, tokens, pictures, prompt_len: *prompt_len, most, pin: reuse.pin() }
    }

    /// Replaces its history by a longer one.
    pub fn adopt(&mut self, stock: &mut Stock, history: History) {
        if self.drawn_count() == 0 {
            self.tally.cached += history.len().saturating_sub(self.tally.read);
            self.tally.read = self.tally.read.max(history.len());
        }
        self.pictures.pass(history.len());
        mem::replace(&mut self.history, history).free(stock);
    }

    /// Gives up the end of its history, and says whether it held anything. No step of it may be in flight.
    pub fn shorten(&mut self, stock: &mut Stock) -> bool {
        let held = self.history.shorten(stock);
        if self.drawn_count() == 0 {
            self.tally.cached = self.tally.cached.min(self.history.len());
        }
        held
    }

    /// Gives up its steps in flight.
    pub fn retract(&mut self, stock: &mut Stock) {
        self.history.retract(stock);
        self.cells.clear();
        self.guesses.clear();
        self.epoch += 1;
    }

    /// The rows that it has in all. A reply's last token is not read.
    fn last_row(&self) -> usize {
        if let Goal::Write(writing) = &self.goal { self.prompt_len.max(writing.full_len - 1) } else { self.prompt_len }
    }

    pub fn guidance(&mut self) -> Option<&mut Guidance> {
        if let Goal::Write(writing) = &mut self.goal { writing.guidance.as_mut() } else { None }
    }

    /// What may follow the tokens that the host has seen, if not everything.
    fn mask(&self) -> Option<&Mask> {
        if let Goal::Write(writing) = &self.goal { writing.guidance.as_ref()?.mask.as_ref() } else { None }
    }

    /// The rows that could be submitted now.
    pub fn unread(&self) -> usize {
        let ahead = if self.mask().is_some() { 0 } else { self.cells.len() };
        let known = self.last_row().min(self.tokens.len() + ahead);
        if self.guesses.is_empty() { known.saturating_sub(self.history.planned()) } else { 0 }
    }

    /// Whether it is past its prompt and up to date, so that a step gives it a token.
    pub fn is_flowing(&self) -> bool {
        self.history.planned() >= self.prompt_len && self.unread() <= FEW_ROWS
    }

    /// How many guesses it wants after the tokens that the host has seen.
    pub fn wanted_guesses(&mut self, layout: &Layout, pace: Pace) -> usize {
        let (len, read, is_free) = (self.tokens.len(), self.history.len(), self.mask().is_none());
        let Goal::Write(writing) = &mut self.goal else { return 0 };
        let due = read >= self.prompt_len && len - read <= MOST_UNREAD && !self.is_cancelled && is_free;
        let Some(speculation) = writing.speculation.as_mut().filter(|_| due) else { return 0 };
        let count = speculation.count(&self.tokens, pace).min(writing.full_len.saturating_sub(len + 1));
        rotated_alike(layout, read..len + count).end.saturating_sub(len)
    }

    /// Its guesses, or `None` while it must wait for them.
    pub fn guesses(&mut self, layout: &Layout, pace: Pace) -> Option<Vec<u32>> {
        match (self.wanted_guesses(layout, pace), &self.goal) {
            (1.., _) if self.history.in_flight() > 0 => None,
            (count @ 1.., Goal::Write(writing)) => writing.speculation.as_ref()?.guesses(&self.tokens, count),
            _ => Some(Vec::new()),
        }
    }

    /// What it would put in a step with room for so many rows and outputs, at least one of each.
    pub fn share(&mut self, stock: &mut Stock, pace: Pace, rows: usize, outputs: usize) -> Option<Share> {
        if self.history.planned() >= self.prompt_len && stock.layout.stretches.void_at(self.history.planned() + 1) {
            if self.history.in_flight() > 0 {
                return None;
            }
            self.history.truncate(stock, 0);
            self.prompt_len = self.tokens.len();
        }
        let (layout, start) = (&stock.layout, self.history.planned());
        if start < self.prompt_len {
            let rows = start..self.chunk_end(layout, rows, outputs);
            return self.pictures.cover(&rows).then(|| Share { rows, guesses: Vec::new() });
        }
        let mut guesses = self.guesses(layout, pace)?;
        let own = rotated_alike(layout, start..start + self.unread().min(rows));
        guesses.truncate((rows - own.len()).min(outputs - 1));
        Some(Share { rows: own, guesses })
    }

    /// Edges lie on pages and marks, so that runs of one prompt cut it alike.
    fn chunk_end(&self, layout: &Layout, rows: usize, outputs: usize) -> usize {
        let start = self.history.planned();
        let marks = self.marks.iter().filter(|&&mark| mark > start && self.holds_spares(layout));
        let mut end = marks.fold(self.prompt_len, |end, &mark| end.min(mark));
        if let Goal::Read { first, .. } = self.goal {
            end = end.min(first.max(start) + outputs);
        }
        if let limit = start + rows
            && end > limit
        {
            return Some(limit - limit % PAGE_TOKENS).filter(|&edge| edge > start).unwrap_or(limit);
        }
        // A repeated prompt computes its last chunk again, so that is short. A snapshot needs the state before its end.
        let longest_last = match self.reuse {
            Reuse::Never => usize::MAX,
            Reuse::Extend(_) if layout.is_recurrent() => 1,
            _ => PAGE_TOKENS,
        };
        end - usize::from(end == self.prompt_len && end - start > longest_last)
    }

    fn holds_spares(&self, layout: &Layout) -> bool {
        !layout.rewinds() && self.starved_at.is_none() && self.reuse != Reuse::Never
    }

    /// Reserves a share for which there is room, and adds it to a step.
    pub fn join(&mut self, step: &mut Step, share: Share, stock: &mut Stock, cells: &mut Pool) {
        let indices = share.rows.start..share.rows.start + share.len();
        let purpose = match indices.end {
            _ if !self.holds_spares(&stock.layout) => Purpose::Passing,
            end if self.marks.contains(&end) => Purpose::Mark,
            end if end > self.prompt_len => Purpose::Waypoint,
            _ => Purpose::Passing,
        };
        let (pages, slots) = self.history.reserve(stock, indices.len(), purpose);
        let (first_row, known) = (step.rows.len(), self.tokens.len() + self.cells.len());
        let (rows, length) = (first_row..first_row + indices.len(), self.prompt_len.max(indices.end));
        step.sequences.push(graph::Sequence { rows, length, pages, slots, adapter: self.adapter });
        step.is_wide |= self.guard.is_wide;
        step.is_profiled |= self.watcher.as_ref().is_some_and(|watcher| watcher.is_due(self.tokens.len()).1);

        let token = |index: usize| match self.tokens.get(index) {
            Some(&id) => Token::Id(id),
            None if index < known => Token::Cell(self.cells[index - self.tokens.len()]),
            None => Token::Id(share.guesses[index - known]),
        };
        let mut fresh_cell = None;
        for (row, index) in (first_row..).zip(indices) {
            self.pictures.add_row(step, token(index), index);
            step.outputs.extend(match &self.goal {
                &Goal::Read { first, want } if index >= first => {
                    Some(Output { row, logits: want != Want::Hidden, hidden: want == Want::Hidden, sample: None })
                }
                Goal::Write(writing) if (known..writing.full_len).contains(&(index + 1)) => {
                    let (sampler, drawn) = (&writing.sampler, index + 1);
                    let sample = Sample {
                        rules: sampler.rules.clone(),
                        position: drawn as u32,
                        recent: sampler.recent(drawn).map(token).collect(),
                        generated: sampler.generated(writing.reply_start..drawn).map(token).collect(),
                        mask: self.mask().cloned(),
                        cell: *fresh_cell.insert(cells.take()),
                    };
                    Some(Output { row, logits: sampler.logprobs.is_some(), hidden: false, sample: Some(sample) })
                }
                _ => None,
            });
        }
        self.cells.extend(fresh_cell.filter(|_| share.guesses.is_empty()));
        self.guesses = share.guesses;
    }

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

    fn drawn_count(&self) -> usize {
        if let Goal::Write(writing) = &self.goal { self.tokens.len() - writing.reply_start } else { 0 }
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

/// The first of some rows of a reply that can share a step, since each would be rotated alike in a step of its own.
fn rotated_alike(layout: &Layout, rows: Range<usize>) -> Range<usize> {
    let key = |index: usize| layout.stretches.key(index + 1);
    rows.start..rows.clone().find(|&index| key(index) != key(rows.start)).unwrap_or(rows.end)
}

//! One request at work.

mod outcomes;
mod rows;

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, atomic::AtomicBool},
};

use blueshift_graph::Adapted;
use blueshift_text::Mask;
pub use rows::FEW_ROWS;

use super::{Drawn, Ending, Goal, Guidance, JobId, Request, Reuse, Tally, Want, guard::Guard, pictures::Pictures};
use crate::{
    Result,
    cache::{History, Layout, Query, Stock},
    watch::Watcher,
};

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

    fn holds_spares(&self, layout: &Layout) -> bool {
        !layout.rewinds() && self.starved_at.is_none() && self.reuse != Reuse::Never
    }

    fn drawn_count(&self) -> usize {
        if let Goal::Write(writing) = &self.goal { self.tokens.len() - writing.reply_start } else { 0 }
    }
}

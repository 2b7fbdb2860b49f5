//! Some tokens, and the pages and slots that hold what the model made of them.
//!
//! A step is *reserved* before it is submitted and *committed* once its result is accepted. Only a commit releases
//! anything, so retracting the reserved steps leaves exactly the state that the committed ones alone would have left.
//!
//! Recurrent state cannot be wound back, and a sliding layer drops old pages. A *checkpoint* is a length at which the
//! slot and the window are held, so that a later request can go on from there.

mod snapshot;

use std::{collections::VecDeque, ops::Range, sync::Arc};

use blueshift_graph::{Backend, BackendError, PAGE_TOKENS, PageTable, Slots};

use super::{Layout, SLACK_TOKENS, Stamp, Stock};

/// A conversation gains one for each turn.
const MOST_MARKS: usize = 32;
const MOST_WAYPOINTS: usize = 8;

/// Besides its tokens, what a state depends on. Only histories of one origin share anything.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    /// An id that is never used twice, and the scale.
    pub adapter: Option<(u64, f32)>,
    /// The file that it goes back to. What another device or build has computed must not reach other requests.
    pub import: Option<u64>,
}

/// Why a checkpoint is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Only while it is the newest, or an end of the prompt's last chunk.
    Passing,
    /// It is or was one of the [`History::marks`].
    Mark,
    /// It is in a reply, which a template may spell otherwise. Enough stay to leave no gap of more than a page.
    Waypoint,
}

/// Which checkpoints stay besides the newest, when room is short.
#[derive(Clone, Copy, Debug)]
pub enum Spared {
    /// The marks, and all from the prompt's last chunk on.
    LastTurn,
    Marks,
    None,
}

#[derive(Clone, Copy, Debug)]
struct Checkpoint {
    len: usize,
    /// `None` if the model has no recurrent layer.
    slot: Option<u32>,
    purpose: Purpose,
}

/// How a history's keys were rotated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rotation {
    /// The first step's [`Stretches::key`](blueshift_graph::Stretches::key).
    pub key: usize,
    /// The number of tokens from the start that were all rotated so.
    pub len: usize,
}

#[derive(Clone, Debug, Default)]
#[must_use = "its pages and slots stay taken until it is freed"]
pub struct History {
    pub origin: Origin,
    pub rotation: Rotation,
    /// The lengths at which later prompts are likely to part from the newest one.
    pub marks: Vec<usize>,
    /// The pictures among its tokens, and perhaps some that were to follow.
    pub pictures: Arc<[Stamp]>,
    /// The tokens of the committed steps.
    tokens: Vec<u32>,
    /// For each kind, the page for each `PAGE_TOKENS` indices, unless it has been released.
    pages: Vec<Vec<Option<u32>>>,
    /// In order of length. The last is at the end of the tokens.
    checkpoints: Vec<Checkpoint>,
    /// What each reserved step will leave, oldest first.
    reserved: VecDeque<Checkpoint>,
    /// The last chunk of the newest prompts that the tokens begin with.
    pub(super) last_chunks: Vec<Range<usize>>,
}

impl History {
    pub fn new(layout: &Layout, origin: Origin) -> Self {
        Self { origin, pages: vec![Vec::new(); layout.kinds.len()], ..Self::default() }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The number of tokens in committed steps.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// The number of tokens in committed and reserved steps.
    pub fn planned(&self) -> usize {
        self.reserved.back().map_or(self.len(), |after| after.len)
    }

    /// The number of reserved steps.
    pub fn in_flight(&self) -> usize {
        self.reserved.len()
    }

    /// What a step of `rows` more tokens takes from each pool.
    pub fn needs(&self, stock: &Stock, rows: usize) -> Vec<usize> {
        let written = pages_of(self.planned()..self.planned() + rows);
        let pages = self.pages.iter().zip(&stock.pools).map(|(pages, pool)| {
            written.clone().filter(|&at| page(pages, at).is_none_or(|page| pool.is_shared(page))).count()
        });
        pages.chain([stock.layout.is_recurrent().into()]).collect()
    }

    /// Takes copies of the pages that the next row goes into, if others hold them too.
    pub fn unshare(&mut self, stock: &mut Stock, backend: &mut dyn Backend) -> Result<(), BackendError> {
        let at = self.planned() / PAGE_TOKENS;
        for (kind, (pages, pool)) in self.pages.iter_mut().zip(&mut stock.pools).enumerate() {
            if let Some(shared) = page(pages, at).filter(|&page| pool.is_shared(page)) {
                let copy = pool.take();
                backend.copy_page(kind, shared, copy).inspect_err(|_| pool.give([copy]))?;
                pool.give(pages[at].replace(copy));
            }
        }
        Ok(())
    }

    /// Reserves a step of `rows` more tokens, for which there is room.
    pub fn reserve(&mut self, stock: &mut Stock, rows: usize, purpose: Purpose) -> (Vec<PageTable>, Slots) {
        let (start, end) = (self.planned(), self.planned() + rows);
        let kinds = self.pages.iter_mut().zip(&mut stock.pools).zip(&stock.layout.kinds);
        let tables = kinds.map(|((pages, pool), kind)| {
            pages.resize_with(end.div_ceil(PAGE_TOKENS), || Some(pool.take()));
            let skipped = seen_pages(start, kind.window).start;
            let seen = pages[skipped..].iter().map(|page| page.expect("the pages in a window are held"));
            PageTable { skipped, pages: seen.collect() }
        });
        let tables = tables.collect();
        let read = self.reserved.back().or(self.checkpoints.last()).and_then(|before| before.slot);
        let slot = stock.layout.is_recurrent().then(|| stock.slots().take());
        self.reserved.push_back(Checkpoint { len: end, slot, purpose });
        (tables, Slots { read, write: slot.unwrap_or(0) })
    }

    /// Undoes all reservations.
    pub fn retract(&mut self, stock: &mut Stock) {
        stock.slots().give(self.reserved.drain(..).filter_map(|after| after.slot));
        for (pages, pool) in self.pages.iter_mut().zip(&mut stock.pools) {
            pool.give(pages.drain(self.tokens.len().div_ceil(PAGE_TOKENS)..).flatten());
        }
    }

    /// Commits the oldest reserved step, as far as `tokens` go: its last rows may have been guesses that were wrong.
    /// Recurrent state has then taken those in, and none of the step counts.
    pub fn commit(&mut self, stock: &mut Stock, tokens: &[u32], prompt_len: usize) {
        let planned = self.reserved[0];
        let rows = self.len()..planned.len.min(tokens.len());
        if rows.end < planned.len && planned.slot.is_some() {
            return self.retract(stock);
        }
        self.reserved.pop_front();
        self.tokens.extend(&tokens[rows.clone()]);
        if rows.end < planned.len {
            self.retract(stock);
        }

        let key = stock.layout.stretches.key(prompt_len.max(rows.end));
        if rows.start == 0 || key == self.rotation.key && rows.start == self.rotation.len {
            self.rotation = Rotation { key, len: rows.end };
        }
        if rows.end == prompt_len {
            self.last_chunks.drain(..self.last_chunks.len().saturating_sub(MOST_MARKS));
            self.last_chunks.push(rows.clone());
        }
        if let [.., before, newest] = &mut self.checkpoints[..]
            && newest.purpose == Purpose::Waypoint
            && rows.end - before.len <= PAGE_TOKENS
        {
            newest.purpose = Purpose::Passing;
        }
        self.checkpoints.push(Checkpoint { len: rows.end, ..planned });
        self.prune(stock);
    }

    /// Releases the checkpoints that have served their purpose.
    fn prune(&mut self, stock: &mut Stock) {
        // The start of the last chunk serves to repeat the prompt, and its end to follow it with another reply.
        let chunk = self.last_chunks.last().cloned().unwrap_or_default();
        let oldest_kept = |purpose, most| {
            let mut newest_first = self.checkpoints.iter().rev().filter(|checkpoint| checkpoint.purpose == purpose);
            newest_first.nth(most).map_or(0, |checkpoint| checkpoint.len)
        };
        let (mark, waypoint) = (oldest_kept(Purpose::Mark, MOST_MARKS), oldest_kept(Purpose::Waypoint, MOST_WAYPOINTS));
        let marks = self.marks.clone();
        self.retain(stock, |Checkpoint { len, purpose, .. }| match purpose {
            _ if len == chunk.start || len == chunk.end || marks.contains(&len) => true,
            Purpose::Passing => false,
            Purpose::Mark => len >= mark,
            Purpose::Waypoint => len >= waypoint,
        });
    }

    /// Releases the checkpoints that are not to be spared, and says whether there were any.
    pub fn shed(&mut self, stock: &mut Stock, spared: Spared) -> bool {
        let (before, marks) = (self.checkpoints.len(), self.marks.clone());
        let turn = self.last_chunks.last().map_or(0, |chunk| chunk.start);
        if !stock.layout.rewinds() {
            self.retain(stock, |Checkpoint { len, .. }| match spared {
                Spared::LastTurn => len >= turn || marks.contains(&len),
                Spared::Marks => marks.contains(&len),
                Spared::None => false,
            });
        }
        self.checkpoints.len() < before
    }

    /// Keeps the newest checkpoint and the wanted ones, and of a sliding layer's pages only those that they see.
    fn retain(&mut self, stock: &mut Stock, wanted: impl Fn(Checkpoint) -> bool) {
        let len = self.len();
        let released = self.checkpoints.extract_if(.., |checkpoint| checkpoint.len != len && !wanted(*checkpoint));
        stock.slots().give(released.filter_map(|checkpoint| checkpoint.slot));

        for ((pages, pool), kind) in self.pages.iter_mut().zip(&mut stock.pools).zip(&stock.layout.kinds) {
            let mut gap_start = 0;
            for checkpoint in &self.checkpoints {
                let back = checkpoint.len.min(len.saturating_sub(SLACK_TOKENS));
                let gap = pages.get_mut(gap_start..seen_pages(back, kind.window).start).unwrap_or_default();
                pool.give(gap.iter_mut().filter_map(Option::take));
                gap_start = checkpoint.len.div_ceil(PAGE_TOKENS);
            }
        }
    }

    /// The lengths of the checkpoints, longest first.
    pub(super) fn checkpoints(&self) -> impl Iterator<Item = usize> {
        self.checkpoints.iter().rev().map(|checkpoint| checkpoint.len)
    }

    /// Whether all that the row at index `len` reads is here.
    pub fn holds_state(&self, layout: &Layout, len: usize) -> bool {
        let recurrent = len == 0 || !layout.is_recurrent() || self.checkpoints().any(|at| at == len);
        let mut kinds = self.pages.iter().zip(&layout.kinds);
        let attention = kinds.all(|(pages, kind)| seen_pages(len, kind.window).all(|at| page(pages, at).is_some()));
        len <= self.len() && recurrent && attention
    }

    /// Goes back to a length whose state it holds.
    pub fn truncate(&mut self, stock: &mut Stock, len: usize) {
        self.tokens.truncate(len);
        self.retract(stock);
        self.rotation.len = self.rotation.len.min(len);
        self.last_chunks.retain(|chunk| chunk.end <= len);
        let later = self.checkpoints.extract_if(.., |checkpoint| checkpoint.len > len);
        stock.slots().give(later.filter_map(|checkpoint| checkpoint.slot));
        if len > self.checkpoints().next().unwrap_or(0) {
            self.checkpoints.push(Checkpoint { len, slot: None, purpose: Purpose::Passing });
        }
    }

    /// Goes back to the page or the checkpoint before its end, and says whether it held anything.
    pub fn shorten(&mut self, stock: &mut Stock) -> bool {
        let Some(last) = self.len().checked_sub(1) else { return false };
        let earlier = if stock.layout.rewinds() { Some(last - last % PAGE_TOKENS) } else { self.checkpoints().nth(1) };
        self.truncate(stock, earlier.unwrap_or(0));
        true
    }

    pub fn free(mut self, stock: &mut Stock) {
        self.truncate(stock, 0);
    }

    /// Another holder of the first `len` tokens, whose state it holds.
    pub fn fork(&self, stock: &mut Stock, len: usize) -> Self {
        self.holdings().for_each(|(pool, number)| _ = stock.pools[pool].share(number));
        let mut fork = self.clone();
        fork.truncate(stock, len);
        fork
    }

    /// Each page and slot, with the index of its pool.
    pub(super) fn holdings(&self) -> impl Iterator<Item = (usize, u32)> {
        let pages = (0..).zip(&self.pages).flat_map(|(pool, pages)| pages.iter().flatten().map(move |&n| (pool, n)));
        let slots = self.checkpoints.iter().chain(&self.reserved).filter_map(|checkpoint| checkpoint.slot);
        pages.chain(slots.map(|slot| (self.pages.len(), slot)))
    }
}

/// The pages with the earlier tokens that the row at `index` attends to.
fn seen_pages(index: usize, window: Option<usize>) -> Range<usize> {
    pages_of(window.map_or(0, |window| (index + 1).saturating_sub(window))..index)
}

fn pages_of(indices: Range<usize>) -> Range<usize> {
    indices.start / PAGE_TOKENS..indices.end.div_ceil(PAGE_TOKENS)
}

fn page(pages: &[Option<u32>], at: usize) -> Option<u32> {
    pages.get(at).copied().flatten()
}

//! The pages and slots of one sequence.
//!
//! A step is *reserved* before it is submitted and *committed* once its result is accepted. Only a commit releases
//! anything, so retracting the reserved steps leaves exactly the state that the committed ones alone would have left.

use std::{collections::VecDeque, ops::Range};

use blueshift_graph::{PAGE_TOKENS, PageTable, Slots};

use super::{SLACK_TOKENS, Stock};

/// The recurrent state after `len` tokens.
#[derive(Clone, Copy, Debug)]
struct Checkpoint {
    len: usize,
    slot: u32,
}

/// What one step may use.
#[derive(Debug)]
pub struct Reservation {
    pub pages: Vec<PageTable>,
    pub slots: Slots,
    pub cell: u32,
}

/// Where a prompt can take over a sequence. The greater is the better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resumption {
    /// The sequence has served this very prompt before.
    pub repeats: bool,
    /// The tokens that need no computing.
    pub len: usize,
}

#[derive(Debug, Default)]
pub struct Sequence {
    /// The tokens of the committed steps.
    tokens: Vec<u32>,
    /// For each kind, the page for each `PAGE_TOKENS` indices, unless it has been released.
    pages: Vec<Vec<Option<u32>>>,
    /// In order of length.
    checkpoints: Vec<Checkpoint>,
    /// What each reserved step will leave, and its cell; oldest first.
    reserved: VecDeque<(Checkpoint, u32)>,
    /// The last chunk of each prompt that the tokens begin with.
    last_chunks: Vec<Range<usize>>,
    /// How the first step's keys were rotated, as a [`Stretches::key`](blueshift_graph::Stretches::key).
    rotation: usize,
    /// The number of tokens from the start that were all rotated so.
    rotated_alike: usize,
}

impl Sequence {
    /// The number of tokens in committed steps.
    pub fn committed(&self) -> usize {
        self.tokens.len()
    }

    /// The number of tokens in committed and reserved steps.
    pub fn planned(&self) -> usize {
        self.reserved.back().map_or(self.tokens.len(), |(after, _)| after.len)
    }

    /// Reserves a step of `rows` more tokens, or changes nothing if there is no room.
    pub fn reserve(&mut self, stock: &mut Stock, rows: usize) -> Option<Reservation> {
        let (start, end) = (self.planned(), self.planned() + rows);
        let written = pages_of(start..end);
        self.pages.resize(stock.pages.len(), Vec::new());
        let absent = |pages: &Vec<_>| written.clone().filter(|&page| !holds(pages, page)).count();
        if !stock.has_room(self.pages.iter().map(absent)) {
            return None;
        }

        let kinds = self.pages.iter_mut().zip(&mut stock.pages).zip(&stock.layout.kinds);
        let tables = kinds.map(|((pages, pool), kind)| {
            pages.resize(written.end, None);
            pages[written.clone()].iter_mut().for_each(|page| _ = page.get_or_insert_with(|| pool.take()));
            let skipped = first_seen(start, kind.window) / PAGE_TOKENS;
            let seen = pages[skipped..].iter().map(|page| page.expect("the pages in a window are held"));
            PageTable { skipped, pages: seen.collect() }
        });
        let pages = tables.collect();
        let before = self.reserved.back().map(|(after, _)| after).or(self.checkpoints.last());
        let slots = Slots { read: before.map(|before| before.slot), write: stock.slots.take() };
        let cell = stock.cells.take();
        self.reserved.push_back((Checkpoint { len: end, slot: slots.write }, cell));
        Some(Reservation { pages, slots, cell })
    }

    /// Undoes the newest reservation, and says whether there was one.
    pub fn retract(&mut self, stock: &mut Stock) -> bool {
        let Some((after, cell)) = self.reserved.pop_back() else { return false };
        stock.slots.give([after.slot]);
        stock.cells.give([cell]);
        self.release_pages_from(stock, self.planned());
        true
    }

    /// Commits the oldest reserved step. `tokens` has the sequence's tokens at least that far.
    pub fn commit(&mut self, stock: &mut Stock, tokens: &[u32], prompt_len: usize) {
        let (after, cell) = self.reserved.pop_front().expect("a step is reserved before it is committed");
        let rows = self.tokens.len()..after.len;
        stock.cells.give([cell]);
        self.tokens.extend(&tokens[rows.clone()]);
        self.checkpoints.push(after);
        let rotation = stock.layout.stretches.key(prompt_len.max(rows.end));
        if rows.start == 0 {
            self.rotation = rotation;
        }
        if rotation == self.rotation {
            self.rotated_alike = rows.end;
        }
        if rows.end == prompt_len {
            self.last_chunks.push(rows);
        }

        // Besides the newest state, a later request can need the start of the last chunk, to repeat the prompt, or its
        // end, to follow the prompt with something other than this reply.
        let chunk = self.last_chunks.last().cloned().unwrap_or_default();
        self.release_checkpoints(stock, |len| ![chunk.start, chunk.end, after.len].contains(&len));
        for ((pages, pool), kind) in self.pages.iter_mut().zip(&mut stock.pages).zip(&stock.layout.kinds) {
            let for_chunk = pages_of(first_seen(chunk.start, kind.window)..chunk.end);
            let behind = first_seen(after.len.saturating_sub(SLACK_TOKENS), kind.window) / PAGE_TOKENS;
            let unneeded = pages[..behind].iter_mut().enumerate().filter(|(page, _)| !for_chunk.contains(page));
            pool.give(unneeded.filter_map(|(_, page)| page.take()));
        }
    }

    /// Forgets the reserved steps, and everything after the first `len` tokens.
    pub fn truncate(&mut self, stock: &mut Stock, len: usize) {
        while self.retract(stock) {}
        self.tokens.truncate(len);
        self.rotated_alike = self.rotated_alike.min(len);
        self.last_chunks.retain(|chunk| chunk.end <= len);
        self.release_checkpoints(stock, |at| at > len);
        self.release_pages_from(stock, len);
    }

    /// How much of this sequence `prompt` can use. At least its last token is left, whose logits are not kept.
    pub fn resumption(&self, stock: &Stock, prompt: &[u32]) -> Resumption {
        let alike = if stock.layout.stretches.key(prompt.len()) == self.rotation { self.rotated_alike } else { 0 };
        let common = self.tokens[..alike].iter().zip(prompt).take_while(|(ours, theirs)| ours == theirs).count();
        let repeated = self.last_chunks.iter().find(|chunk| chunk.end == prompt.len() && chunk.end == common);
        let continues = self.last_chunks.last().is_some_and(|chunk| chunk.end <= common);
        let usable = common.min(prompt.len() - 1);
        let wanted = match repeated {
            // The same rows go through the same kernels again, so the logits have the same bits.
            Some(chunk) => chunk.start,
            None if continues => usable,
            // A few shared tokens are not worth another conversation's state, nor rounding unlike a cold run's.
            None => usable - usable % PAGE_TOKENS,
        };
        let fallbacks = self.checkpoints.iter().rev().map(|checkpoint| checkpoint.len).filter(|&len| len < wanted);
        let len = [wanted].into_iter().chain(fallbacks).find(|&len| self.holds_state(stock, len)).unwrap_or(0);
        Resumption { repeats: repeated.is_some(), len }
    }

    /// Whether all that the row at index `len` reads is still here.
    fn holds_state(&self, stock: &Stock, len: usize) -> bool {
        let recurrent = stock.layout.slot_bytes == 0 || self.checkpoints.iter().any(|checkpoint| checkpoint.len == len);
        let mut kinds = self.pages.iter().zip(&stock.layout.kinds);
        recurrent && kinds.all(|(pages, kind)| pages_of(first_seen(len, kind.window)..len).all(|at| holds(pages, at)))
    }

    fn release_checkpoints(&mut self, stock: &mut Stock, unneeded: impl Fn(usize) -> bool) {
        let released = self.checkpoints.extract_if(.., |checkpoint| unneeded(checkpoint.len));
        stock.slots.give(released.map(|checkpoint| checkpoint.slot));
    }

    fn release_pages_from(&mut self, stock: &mut Stock, index: usize) {
        for (pages, pool) in self.pages.iter_mut().zip(&mut stock.pages) {
            pool.give(pages.drain(index.div_ceil(PAGE_TOKENS)..).flatten());
        }
    }
}

/// The first index that the row at `index` attends to.
fn first_seen(index: usize, window: Option<usize>) -> usize {
    window.map_or(0, |window| (index + 1).saturating_sub(window))
}

fn pages_of(indices: Range<usize>) -> Range<usize> {
    indices.start / PAGE_TOKENS..indices.end.div_ceil(PAGE_TOKENS)
}

fn holds(pages: &[Option<u32>], page: usize) -> bool {
    pages.get(page).is_some_and(Option::is_some)
}

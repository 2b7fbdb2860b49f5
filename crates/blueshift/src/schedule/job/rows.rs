//! Which rows of a job come next.
//!
//! Steps are submitted ahead of their results: a token that the host has not seen yet is named by the cell that it will
//! be sampled into. A step is the same whether its tokens are ids or cells, so running ahead cannot change the output.

use std::ops::Range;

use blueshift_graph::{self as graph, Output, PAGE_TOKENS, Sample, Step, Token};

use super::Job;
use crate::{
    cache::{Layout, Pool, Purpose, Stock},
    schedule::{Goal, MOST_GUESSES, Pace, Reuse, Want},
};

/// After a wrong guess a recurrent model reads the right ones again. Beyond so many, it first catches up.
const MOST_UNREAD: usize = 8;

/// A job's share of a step with more rows than this is a chunk.
pub const FEW_ROWS: usize = MOST_UNREAD + MOST_GUESSES;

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
}

/// The first of some rows of a reply that can share a step, since each would be rotated alike in a step of its own.
fn rotated_alike(layout: &Layout, rows: Range<usize>) -> Range<usize> {
    let key = |index: usize| layout.stretches.key(index + 1);
    rows.start..rows.clone().find(|&index| key(index) != key(rows.start)).unwrap_or(rows.end)
}

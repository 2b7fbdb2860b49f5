//! Pooling, a row at a time, so that a long text's hidden states need not all be held.

use std::ops::Range;

use super::Pooling;

pub struct Pool {
    pooling: Pooling,
    /// The indices of the rows that count.
    pub rows: Range<usize>,
    added: usize,
    values: Vec<f32>,
}

impl Pool {
    /// Over some tokens, of which there is at least one.
    pub fn new(pooling: Pooling, tokens: Range<usize>) -> Self {
        let rows = match pooling {
            Pooling::Cls => tokens.start..tokens.start + 1,
            Pooling::Last => tokens.end - 1..tokens.end,
            _ => tokens,
        };
        Self { pooling, rows, added: 0, values: Vec::new() }
    }

    /// Takes the next row from the first of its [`rows`](Self::rows) on. Those beyond them change nothing.
    pub fn add(&mut self, row: &[f32]) {
        if self.added == self.rows.len() {
            return;
        }
        let Range { start, end } = self.rows;
        let weight = match self.pooling {
            Pooling::WeightedMean => (start + self.added + 1) as f32 / ((start + 1 + end) as f32 / 2.0),
            _ => 1.0,
        };
        self.added += 1;
        if self.pooling == Pooling::Max {
            self.values.resize(row.len(), f32::NEG_INFINITY);
            // Unlike `max`, this keeps a NaN.
            self.values.iter_mut().zip(row).filter(|(own, x)| *x > *own || x.is_nan()).for_each(|(own, x)| *own = *x);
        } else {
            // Adding to −0 changes no bit.
            self.values.resize(row.len(), -0.0);
            let share = weight / self.rows.len() as f32;
            self.values.iter_mut().zip(row).for_each(|(own, x)| *own += share * x);
        }
    }

    pub fn finish(self) -> Vec<f32> {
        self.values
    }
}

//! Cuts a product into tasks. Tokens are sorted by their matrix, so that each expert's weights are read once.

use std::ops::Range;

use crate::{kernels::Operands, simd::MOST_LANES};

/// Tokens that meet one unpacked tile: enough to pay for the unpacking, and few enough to stay in the second-level
/// cache.
pub const TOKENS_PER_TASK: usize = 128;
/// Tokens that meet one stream of weights. A task with more streams its rows again.
pub const MOST_STREAMED_TOKENS: usize = 8;

#[derive(Default)]
pub struct Tasks {
    /// The tokens, sorted. A task counts them in this order.
    pub order: Vec<usize>,
    runs: Vec<Run>,
}

/// Some rows of one segment, and the tokens to multiply with them.
#[derive(Clone)]
pub struct Task {
    pub segment: usize,
    pub rows: Range<usize>,
    pub tokens: Range<usize>,
    /// The column of the result that the first row gives.
    pub col: usize,
    /// Whether its tokens meet the weights where they lie, with no tile.
    pub streamed: bool,
}

/// The tasks that share a segment and tokens.
struct Run {
    whole: Task,
    rows_per_task: usize,
    /// Their numbers.
    tasks: Range<usize>,
}

impl Tasks {
    /// A tile has `tile_rows` rows of weights. Up to `streamed_tokens` tokens need none.
    pub fn plan(&mut self, operands: &Operands, threads: usize, tile_rows: usize, streamed_tokens: usize) {
        let product = operands.product;
        self.order.clear();
        self.order.extend(operands.seated());
        if product.bank.is_some() {
            self.order.sort_by_cached_key(|&token| operands.matrix(token));
        }
        self.runs.clear();
        let (mut first, mut count) = (0, 0);
        for tokens in self.order.chunk_by(|&a, &b| operands.matrix(a) == operands.matrix(b)) {
            let mut segments = product.matrix(operands.matrix(tokens[0]));
            // A gate's task also takes the segment after it.
            segments.end -= usize::from(product.gate.is_some());
            let width: usize = product.segments[segments.clone()].iter().map(|segment| segment.rows).sum();
            // A task writes whole cache lines, and each thread gets several so that they can even out.
            let rows_per_task = match tokens.len() {
                len if len <= streamed_tokens.min(MOST_STREAMED_TOKENS) => {
                    (width * (self.order.len() / len) / (8 * threads)).clamp(1, 128).next_multiple_of(MOST_LANES)
                }
                _ => tile_rows,
            };
            for block in
                tokens.chunks(tokens.len().div_ceil(tokens.len().div_ceil(TOKENS_PER_TASK)).next_multiple_of(8))
            {
                let (mut col, streamed) = (0, block.len() <= streamed_tokens);
                for segment in segments.clone() {
                    let rows = product.segments[segment].rows;
                    let whole = Task { segment, rows: 0..rows, tokens: first..first + block.len(), col, streamed };
                    let tasks = count..count + rows.div_ceil(rows_per_task);
                    (count, col) = (tasks.end, col + rows);
                    self.runs.push(Run { whole, rows_per_task, tasks });
                }
                first += block.len();
            }
        }
    }

    pub fn has_tiles(&self) -> bool {
        self.runs.iter().any(|run| !run.whole.streamed)
    }

    pub fn count(&self) -> usize {
        self.runs.last().map_or(0, |run| run.tasks.end)
    }

    pub fn get(&self, number: usize) -> Task {
        let Run { whole, rows_per_task, tasks } = &self.runs[self.runs.partition_point(|run| run.tasks.end <= number)];
        let first = (number - tasks.start) * rows_per_task;
        Task { rows: first..whole.rows.end.min(first + rows_per_task), col: whole.col + first, ..whole.clone() }
    }
}

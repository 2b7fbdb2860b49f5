//! The selective scan. A task is a strip of columns, whose state is `[size, columns]`.

use super::{Recurrence, Share, resume};
use crate::{elements::multiply_by, memory::Disjoint, oracle::softplus, program::Scan};

const STRIP: usize = 128;

/// Where each value of a state of `[width, size]` is kept.
pub fn scan_positions([width, size]: [usize; 2]) -> impl Iterator<Item = usize> {
    (0..width).flat_map(move |col| {
        let first = col - col % STRIP;
        (0..size).map(move |i| first * size + i * STRIP.min(width - first) + col % STRIP)
    })
}

impl Recurrence<'_> {
    pub fn scan(&mut self, Scan { op, rate, skip }: &Scan, out: &mut [f32]) {
        let [x, interval, b, c] = [op.x, op.interval, op.b, op.c].map(self.view);
        let (kernels, width, size) = (self.kernels, x.width, b.width);
        self.each_sequence(op.state, out, |pool, Share { rows, before, after, out }| {
            let (after, out) = (Disjoint::new(after), Disjoint::new(out));
            pool.run(width.div_ceil(STRIP), |strip| {
                let (first, len) = (strip * STRIP, STRIP.min(width - strip * STRIP));
                // SAFETY: a strip's state belongs to one task.
                let state = unsafe { after.part(first * size, len * size) };
                resume(state, before, first * size);
                let mut scratch = [[0.0; STRIP]; 2];
                let [steps, decays] = scratch.each_mut().map(|line| &mut line[..len]);
                for row in rows.clone() {
                    // SAFETY: so do its columns of the result.
                    let out = unsafe { out.part((row - rows.start) * width + first, len) };
                    let x = &x.row(row)[first..][..len];
                    out.copy_from_slice(x);
                    multiply_by(out, &skip[first..]);
                    steps.iter_mut().zip(&interval.row(row)[first..]).for_each(|(step, &x)| *step = softplus(x));
                    for (i, line) in state.chunks_exact_mut(len).enumerate() {
                        decays.copy_from_slice(steps);
                        multiply_by(decays, &rate[i * width + first..]);
                        kernels.exp(decays);
                        let (b, c) = (b.row(row)[i], c.row(row)[i]);
                        for col in 0..len {
                            line[col] = line[col] * decays[col] + steps[col] * x[col] * b;
                            out[col] += line[col] * c;
                        }
                    }
                }
            });
        });
    }
}

//! The gated delta net. A task is one head, whose state stays in the processor's cache while it walks the rows.

use super::{Recurrence, Share, resume};
use crate::{
    elements::add_scaled,
    memory::Disjoint,
    oracle::{sigmoid, softplus},
    program::Delta,
};

/// One row's work on one head.
pub struct Update<'a> {
    q: &'a [f32],
    k: &'a [f32],
    /// Is overwritten.
    v: &'a mut [f32],
    decay: f32,
    strength: f32,
}

impl Update<'_> {
    /// `state` is `[key_dim, value_dim]`.
    #[inline(always)]
    pub fn apply(self, state: &mut [f32], out: &mut [f32]) {
        let Self { q, k, v: error, decay, strength } = self;
        for (line, &k) in state.chunks_exact(out.len()).zip(k) {
            add_scaled(error, -k * decay, line);
        }
        out.fill(0.0);
        for ((line, &k), &q) in state.chunks_exact_mut(out.len()).zip(k).zip(q) {
            for ((kept, error), out) in line.iter_mut().zip(&*error).zip(&mut *out) {
                *kept = *kept * decay + k * strength * error;
                *out += q * *kept;
            }
        }
    }
}

impl Recurrence<'_> {
    pub fn delta(&mut self, Delta { op, rate, interval_bias, q_norm, k_norm }: &Delta, out: &mut [f32]) {
        let [q, k, v, interval, strength] = [op.q, op.k, op.v, op.interval, op.strength].map(self.view);
        let (kernels, key_dim, value_dim) = (self.kernels, op.key_dim, op.value_dim());
        self.each_sequence(op.state, out, |pool, Share { rows, before, after, out }| {
            let (after, out) = (Disjoint::new(after), Disjoint::new(out));
            pool.run(op.heads(), |head| {
                let (first_key, len) = (head / op.run() % op.key_heads() * key_dim, key_dim * value_dim);
                // SAFETY: a head's state belongs to one task.
                let state = unsafe { after.part(head * len, len) };
                resume(state, before, head * len);
                let [mut query, mut key, mut value] = [key_dim, key_dim, value_dim].map(|len| vec![0.0; len]);
                for row in rows.clone() {
                    for (own, all, norm) in [(&mut query, q, q_norm), (&mut key, k, k_norm)] {
                        own.copy_from_slice(&all.row(row)[first_key..][..key_dim]);
                        kernels.normalize(norm, own);
                    }
                    value.copy_from_slice(&v.row(row)[head * value_dim..][..value_dim]);
                    let decay = (rate[head] * softplus(interval.row(row)[head] + interval_bias[head])).exp();
                    let update =
                        Update { q: &query, k: &key, v: &mut value, decay, strength: sigmoid(strength.row(row)[head]) };
                    // SAFETY: so do its columns of the result.
                    let out = unsafe { out.part((row - rows.start) * v.width + head * value_dim, value_dim) };
                    kernels.remember(update, state, out);
                }
            });
        });
    }
}

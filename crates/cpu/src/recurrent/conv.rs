//! The causal convolution.

use blueshift_graph::Function;

use super::{Recurrence, Share, resume};
use crate::{elements::multiply_by, program::Conv};

impl Recurrence<'_> {
    pub fn conv(&mut self, op: &Conv, out: &mut [f32]) {
        let (x, gate_in, gate_out) = ((self.view)(op.x), op.gate_in.map(self.view), op.gate_out.map(self.view));
        let (width, kernels) = (x.width, self.kernels);
        self.each_sequence(op.state, out, |pool, Share { rows, before, after, out }| {
            let remembered = after.len() / width;
            // The gated input as up to two factors, at a time that counts from the oldest remembered row.
            let input = |time: usize| match time.checked_sub(remembered).map(|row| rows.start + row) {
                Some(row) => Some((x.row(row), gate_in.map(|gate| gate.row(row)))),
                None => before.map(|before| (&before[time * width..][..width], None)),
            };
            pool.rows(out, width, |row, out| {
                resume(out, op.bias.as_deref(), 0);
                for (tap, weights) in op.kernel.chunks_exact(width).enumerate() {
                    let terms = out.iter_mut().zip(weights);
                    match input(row + tap) {
                        Some((x, Some(gate))) => {
                            terms.zip(x).zip(gate).for_each(|(((sum, w), x), g)| *sum += w * (g * x))
                        }
                        Some((x, None)) => terms.zip(x).for_each(|((sum, w), x)| *sum += w * x),
                        None => {}
                    }
                }
                op.activation.inspect(|&activation| kernels.apply(Function::Activation(activation), out));
                gate_out.inspect(|gate| multiply_by(out, gate.row(rows.start + row)));
            });
            for (row, kept) in after.chunks_exact_mut(width).enumerate() {
                let (x, gate) = input(rows.len() + row).unzip();
                resume(kept, x, 0);
                gate.flatten().inspect(|gate| multiply_by(kept, gate));
            }
        });
    }
}

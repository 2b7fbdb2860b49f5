//! The causal convolution. It is light enough for plain loops to serve every instruction set.

use blueshift_graph::Step;

use crate::{
    memory::{Matrix, multiply_by},
    pool::Pool,
    program::Conv,
    state::Slots,
};

/// The values that a convolution reads, each `[rows, width]`.
pub struct Inputs<'a> {
    pub x: Matrix<'a>,
    pub gate_in: Option<Matrix<'a>>,
    pub gate_out: Option<Matrix<'a>>,
}

pub fn run(pool: &mut Pool, op: &Conv, inputs: &Inputs, step: &Step, slots: &mut Slots, out: &mut [f32]) {
    let (width, state) = (inputs.x.width, &slots.layers[op.state]);
    let remembered = state.len() / width;
    for sequence in &step.sequences {
        let mut written = std::mem::take(&mut slots.slots[sequence.slots.write as usize]);
        let history = sequence.slots.read.map(|slot| &slots.slots[slot as usize][state.clone()]);
        // The gated input as up to two factors, at a time that counts from the oldest remembered row.
        let input = |time: usize| match time.checked_sub(remembered).map(|row| sequence.rows.start + row) {
            Some(row) => Some((inputs.x.row(row), inputs.gate_in.map(|gate| gate.row(row)))),
            None => history.map(|history| (&history[time * width..][..width], None)),
        };
        pool.rows(&mut out[sequence.rows.start * width..sequence.rows.end * width], width, |row, out| {
            match &op.bias {
                Some(bias) => out.copy_from_slice(bias),
                None => out.fill(0.0),
            }
            for (tap, weights) in op.kernel.chunks_exact(width).enumerate() {
                let terms = out.iter_mut().zip(weights);
                match input(row + tap) {
                    Some((x, Some(gate))) => terms.zip(x).zip(gate).for_each(|(((sum, w), x), g)| *sum += w * (g * x)),
                    Some((x, None)) => terms.zip(x).for_each(|((sum, w), x)| *sum += w * x),
                    None => {}
                }
            }
            if let Some(gate) = inputs.gate_out {
                multiply_by(out, gate.row(sequence.rows.start + row));
            }
        });
        for (row, kept) in written[state.clone()].chunks_exact_mut(width).enumerate() {
            match input(sequence.rows.len() + row) {
                Some((x, gate)) => {
                    kept.copy_from_slice(x);
                    gate.inspect(|gate| multiply_by(kept, gate));
                }
                None => kept.fill(0.0),
            }
        }
        slots.slots[sequence.slots.write as usize] = written;
    }
}

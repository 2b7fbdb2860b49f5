//! The ops that carry a state along each sequence. Plain loops serve every instruction set.

mod conv;
mod delta;
mod scan;

use std::ops::Range;

use blueshift_graph::{Step, Value};
pub use delta::Update;
pub use scan::scan_positions;

use crate::{kernels::Kernels, memory::Matrix, pool::Pool, state::Slots};

/// What a recurrent op works with.
pub struct Recurrence<'a> {
    pub pool: &'a mut Pool,
    pub kernels: &'a dyn Kernels,
    pub step: &'a Step,
    pub slots: &'a mut Slots,
    pub view: &'a dyn Fn(Value) -> Matrix<'a>,
}

/// One sequence's share of an op.
struct Share<'a> {
    rows: Range<usize>,
    /// The state before the rows, unless it is zero.
    before: Option<&'a [f32]>,
    after: &'a mut [f32],
    /// The results of the rows.
    out: &'a mut [f32],
}

impl Recurrence<'_> {
    fn each_sequence(&mut self, state: usize, out: &mut [f32], mut run: impl FnMut(&mut Pool, Share)) {
        let (width, state) = (out.len() / self.step.rows.len(), self.slots.layers[state].clone());
        for sequence in &self.step.sequences {
            let (rows, slots) = (sequence.rows.clone(), &mut self.slots.slots);
            let mut written = std::mem::take(&mut slots[sequence.slots.write as usize]);
            let before = sequence.slots.read.map(|slot| &slots[slot as usize][state.clone()]);
            let out = &mut out[rows.start * width..rows.end * width];
            run(self.pool, Share { rows, before, after: &mut written[state.clone()], out });
            slots[sequence.slots.write as usize] = written;
        }
    }
}

/// Fills `state` with what `before` has from `start` on.
fn resume(state: &mut [f32], before: Option<&[f32]>, start: usize) {
    match before {
        Some(before) => state.copy_from_slice(&before[start..][..state.len()]),
        None => state.fill(0.0),
    }
}

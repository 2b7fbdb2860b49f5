//! The ops that carry a state along each sequence.

use blueshift_graph::{Conv, Delta, Function, Scan, Value};
use minijinja::context;

use super::{Lowering, THREADS, Vectors, light::formula};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    state::Growing,
};

/// Columns in a workgroup of a scan. Few, so that there are many workgroups.
const COLUMNS: usize = 32;

impl Lowering<'_> {
    pub(super) fn conv(&mut self, op: &Conv, vectors: &Vectors, out: &Operand) -> Result<()> {
        let formula = op.activation.map_or("a".into(), |activation| formula(Function::Activation(activation)));
        let kernel = (self.recurrent("conv", op.state, vectors, out)?)
            .with(context! { taps => op.taps(), formula, biased => op.bias.is_some(), threads => THREADS })
            .input("x", self.operand(op.x))
            .input("gate_in", op.gate_in.map(|gate| self.operand(gate)))
            .input("gate_out", op.gate_out.map(|gate| self.operand(gate)));
        let across = out.width.div_ceil(THREADS);
        self.push(kernel, move |step| [across, step.rows, 1]);
        Ok(())
    }

    pub(super) fn delta(&mut self, op: &Delta, vectors: &Vectors, out: &Operand) -> Result<()> {
        let (heads, value_dim, tuning) = (op.heads(), op.value_dim(), &self.device.tuning);
        let (lanes, columns) = tuning.delta();
        let quads = op.key_dim.div_ceil(4).next_multiple_of(lanes);
        let batch = (tuning.shared_bytes / (32 * (quads + 1) + 4 * columns + 16)).min(32);
        let kernel = self.recurrent("delta", op.state, vectors, out)?.with(context! {
            heads, value_dim, key_heads => op.key_heads(), key_dim => op.key_dim, run => op.run(),
            eps => float(Delta::EPS), lanes, columns, quads, batch,
        });
        let inputs = [("q", op.q), ("k", op.k), ("v", op.v), ("interval", op.interval), ("strength", op.strength)];
        self.push(self.sharing(kernel, &inputs), move |step| [value_dim.div_ceil(columns), heads, step.sequences]);
        Ok(())
    }

    pub(super) fn scan(&mut self, op: &Scan, vectors: &Vectors, out: &Operand) -> Result<()> {
        let kernel = self.recurrent("scan", op.state, vectors, out)?.with(context! { threads => COLUMNS });
        let inputs = [("x", op.x), ("interval", op.interval), ("b", op.b), ("c", op.c)];
        let across = out.width.div_ceil(COLUMNS);
        self.push(self.sharing(kernel, &inputs), move |step| [across, step.sequences, 1]);
        Ok(())
    }

    fn recurrent(&self, template: &'static str, state: usize, vectors: &Vectors, out: &Operand) -> Result<Kernel> {
        Ok(Kernel::new(template)
            .may_read("factors", "f32", self.constants(&vectors.factors)?.as_ref())
            .may_read("bias", "f32", self.constants(&vectors.bias)?.as_ref())
            .writes("slots", "f32", Growing::Slots(state))
            .output(out))
    }

    /// Binds each node's result once, however many inputs are cut from it, since bindings are few.
    fn sharing(&self, mut kernel: Kernel, inputs: &[(&'static str, Value)]) -> Kernel {
        for (index, &(name, value)) in inputs.iter().enumerate() {
            kernel = match inputs[..index].iter().find(|(_, earlier)| earlier.node == value.node) {
                Some((binding, _)) => kernel.input_within(name, binding, &self.operand(value)),
                None => kernel.input(name, self.operand(value)),
            };
        }
        kernel
    }
}

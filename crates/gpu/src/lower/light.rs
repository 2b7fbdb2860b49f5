//! The ops that read no weight matrix and no cache.

use blueshift_graph::{Activation, Conv, Function, Node, Norm, Op, Value};
use minijinja::context;

use super::{Lowering, THREADS, Vectors, norm_params};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    state::Growing,
};

/// The function's name in `macros.wgsl`.
pub fn activation_name(activation: Activation) -> &'static str {
    match activation {
        Activation::Silu => "silu",
        Activation::GeluTanh => "gelu_tanh",
    }
}

pub fn formula(function: Function) -> String {
    match function {
        Function::Activation(activation) => format!("{}(a)", activation_name(activation)),
        Function::SoftCap(cap) => format!("soft_cap(a, {})", float(cap)),
    }
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node, a: Value, b: Option<Value>, formula: &str, out: &Operand) {
        let kernel = Kernel::new("elementwise")
            .with(context! { formula, threads => THREADS, gathers => matches!(node.op, Op::Gather(_)) })
            .input("first", self.operand(a))
            .input("second", b.map(|b| self.operand(b)))
            .output(out);
        let (across, rows) = (out.width.div_ceil(THREADS), node.rows);
        self.push(kernel, move |step| [across, step.count(rows), 1]);
    }

    /// `norm.wgsl`, still without its outputs.
    pub(super) fn scaling(x: &Operand, norm: Option<&Norm>, factors: Option<&wgpu::Buffer>, halves: usize) -> Kernel {
        let kernel = Kernel::new("norm").with(context! { norm => norm_params(norm), halves });
        kernel.input_quads(x).may_read("factors", "vec4f", factors)
    }

    pub(super) fn conv(&mut self, conv: &Conv, vectors: &Vectors, out: &Operand) -> Result<()> {
        let kernel = Kernel::new("conv")
            .with(context! { taps => conv.taps(), biased => conv.bias.is_some(), threads => THREADS })
            .input("x", self.operand(conv.x))
            .input("gate_in", conv.gate_in.map(|gate| self.operand(gate)))
            .input("gate_out", conv.gate_out.map(|gate| self.operand(gate)))
            .may_read("taps", "f32", self.constants(&vectors.taps)?.as_ref())
            .may_read("bias", "f32", self.constants(&vectors.bias)?.as_ref())
            .writes("slots", "f32", Growing::Slots(conv.state))
            .output(out);
        let across = out.width.div_ceil(THREADS);
        self.push(kernel, move |step| [across, step.rows, 1]);
        Ok(())
    }
}

//! The ops that read no weight matrix and keep no state.

use blueshift_graph::{Activation, Function, Node, Norm, Op, Value};
use minijinja::context;

use super::{Lowering, THREADS, Vectors, norm_params};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
};

/// The function of `a`, in the terms of `macros.wgsl`.
pub fn formula(function: Function) -> String {
    match function {
        Function::Activation(Activation::Silu) => "a * sigmoid(a)".into(),
        Function::Activation(Activation::Gelu) => "gelu(a)".into(),
        Function::Activation(Activation::GeluTanh) => "gelu_tanh(a)".into(),
        Function::Activation(Activation::Relu) => "select(a, 0.0, a < 0.0)".into(),
        Function::Activation(Activation::Sigmoid) => "sigmoid(a)".into(),
        Function::Activation(Activation::ClampedSilu { slope, limit }) => {
            format!("clamped_silu(a, {}, {})", float(slope), float(limit))
        }
        Function::Activation(_) => unreachable!("each activation has a kernel"),
        Function::Scale(factor) => format!("{} * a", float(factor)),
        Function::SoftCap(cap) => format!("soft_cap(a, {})", float(cap)),
    }
}

/// `b`, gated by `a`.
pub fn gated(activation: Activation) -> String {
    let gate = formula(Function::Activation(activation));
    match activation {
        Activation::ClampedSilu { limit, .. } => format!("{gate} * (clamp(b, -{0}, {0}) + 1.0)", float(limit)),
        _ => format!("{gate} * b"),
    }
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: &Node, a: Value, b: Option<Value>, formula: &str, out: &Operand) {
        let params = context! { formula, gathers => matches!(node.op, Op::Gather(_)) };
        self.each_element(node, "elementwise", [("first", Some(a)), ("second", b)], params, out);
    }

    /// A kernel with a thread for each element of the result.
    pub(super) fn each_element<const N: usize>(
        &mut self,
        node: &Node,
        template: &'static str,
        inputs: [(&'static str, Option<Value>); N],
        params: minijinja::Value,
        out: &Operand,
    ) {
        let mut kernel = Kernel::new(template).with(params).with(context! { threads => THREADS }).output(out);
        for (name, value) in inputs {
            kernel = kernel.input(name, value.map(|value| self.operand(value)));
        }
        let (across, rows) = (out.width.div_ceil(THREADS), node.rows);
        self.push(kernel, move |step| [across, step.count(rows), 1]);
    }

    /// With a bias, it is a layer norm.
    pub(super) fn norm(
        &mut self,
        node: &Node,
        x: Value,
        norm: &Norm,
        add: Option<Value>,
        vectors: &Vectors,
        out: &Operand,
    ) -> Result<()> {
        let (width, heads, rows) = (norm.width(), x.width / norm.width(), node.rows);
        let by_head = |operand: &Operand| operand.in_pieces(heads, width, width);
        let (factors, bias) = (self.constants(&vectors.factors)?, self.constants(&vectors.bias)?);
        let kernel = Self::scaling(&by_head(&self.operand(x)), Some(norm), factors.as_ref(), 0)
            .with(context! { centered => bias.is_some() })
            .may_read("bias", "vec4f", bias.as_ref())
            .input("add", add.map(|add| by_head(&self.operand(add))))
            .output(&by_head(out));
        self.push(kernel, move |step| [heads, step.count(rows), 1]);
        Ok(())
    }

    /// `norm.wgsl`, still without its outputs.
    pub(super) fn scaling(x: &Operand, norm: Option<&Norm>, factors: Option<&wgpu::Buffer>, halves: usize) -> Kernel {
        let kernel = Kernel::new("norm").with(context! { norm => norm_params(norm), halves });
        kernel.input_quads(x).may_read("factors", "vec4f", factors)
    }
}

//! Embeddings, norms, functions of elements, and convolutions.

use blueshift_formats::DType;
use blueshift_graph::{Activation, Conv, Function, Op, Value, Weight};

use super::{
    Case, RAGGED, Suite,
    script::Plan,
    sketch::{Sketch, TOKENS},
};

const PLAN: Plan = &[&[1], &[3], &[70]];

impl Suite<'_> {
    /// Embedding from every weight type; norms, sums, products and functions of elements.
    pub fn light_ops(&self) {
        let embeddings = DType::ALL.map(|dtype| {
            let mut g = Sketch::new("embedding");
            let width = if dtype.block_len() > 1 { 3 * dtype.block_len() } else { 37 };
            let segments = [40, TOKENS - 40].map(|rows| g.segment(dtype, [rows, width], false)).into();
            let x = g.push(width, Op::Embed { table: Weight { segments }, scale: 1.5 });
            Case::new(format!("embedding {dtype}"), g.finish(x), PLAN, self.tolerances.floats)
        });

        fn map(x: Value, function: Function) -> Op {
            Op::Map { x, function }
        }
        type Build = fn(&mut Sketch, Value, Value) -> Op;
        let ops: [(&str, Build); 7] = [
            ("norm", |g, x, _| Op::Norm { x, norm: g.norm(x.width), add: None }),
            ("norm and add", |g, x, y| Op::Norm { x, norm: g.norm(x.width), add: Some(y) }),
            ("add", |_, x, y| Op::Add(x, y)),
            ("mul", |_, x, y| Op::Mul(x, y)),
            ("SiLU", |_, x, _| map(x, Function::Activation(Activation::Silu))),
            ("GELU", |_, x, _| map(x, Function::Activation(Activation::GeluTanh))),
            ("soft cap", |_, x, _| map(x, Function::SoftCap(3.0))),
        ];
        // The larger size is beyond f16, and far beyond what `exp` takes.
        let cases = ops.into_iter().flat_map(|op| [(op, 27, 2.0), (op, 531, 1e5)]).map(|((name, op), width, size)| {
            let mut g = Sketch::new(name);
            let [x, y] = g.inputs([width; 2], size);
            let op = op(&mut g, x, y);
            let result = g.push(width, op);
            Case::new(format!("{name} of {width} values near {size}"), g.finish(result), PLAN, self.tolerances.floats)
        });
        self.compare(embeddings.into_iter().chain(cases));
    }

    /// Two layers of convolution, with and without gates and bias, over steps that are shorter and longer than a
    /// kernel.
    pub fn convolutions(&self) {
        let settings =
            [(37, 2, [false; 3]), (130, 3, [true, true, false]), (9, 4, [false, true, true]), (64, 5, [true; 3])];
        self.compare(settings.map(|(width, taps, [gate_in, gate_out, biased])| {
            let name = format!("convolution of {width} by {taps}, gates {gate_in} and {gate_out}, bias {biased}");
            let mut g = Sketch::new(&name);
            let [mut x, before, after] = g.inputs([width; 3], 1.0);
            for state in 0..2 {
                g.graph.states.push((taps - 1) * width);
                let (gate_in, gate_out) = (gate_in.then_some(before), gate_out.then_some(after));
                let (kernel, bias) = (g.normals(&[width, taps], 0.6), biased.then(|| g.normals(&[width], 0.5)));
                x = g.push(width, Op::Conv(Box::new(Conv { x, gate_in, gate_out, kernel, bias, state })));
            }
            Case::new(name, g.finish(x), RAGGED, self.tolerances.floats)
        }));
    }
}

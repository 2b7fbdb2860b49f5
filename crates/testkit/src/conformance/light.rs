//! Embeddings, norms and functions of elements.

use blueshift_formats::DType;
use blueshift_graph::{Activation, Function, Op, Value, Weight};

use super::{
    Case, Suite,
    script::Plan,
    sketch::{Sketch, TOKENS},
};

const PLAN: Plan = &[&[1], &[3], &[70]];

impl Suite<'_> {
    /// Embedding from every weight type; norms, sums, products and functions of elements.
    pub fn light_ops(&self) {
        let embeddings = DType::ALL.map(|dtype| {
            let mut g = Sketch::new("embedding");
            let width = if dtype.block_len() > 1 { 3 * dtype.block_len() - 7 } else { 37 };
            let segments = [40, TOKENS - 40].map(|rows| g.segment(dtype, [rows, width], false)).into();
            let x =
                g.push(width, Op::Embed { table: Weight { segments }, scale: 1.5, by_position: dtype == DType::F16 });
            Case::new(format!("embedding {dtype}"), g.finish(x), PLAN, self.tolerances.floats)
        });

        fn map(x: Value, function: Function) -> Op {
            Op::Map { x, function }
        }
        type Build = fn(&mut Sketch, Value, Value) -> Op;
        let ops: [(&str, Build); 17] = [
            ("norm", |g, x, _| Op::Norm { x, norm: g.norm(x.width), add: None }),
            ("norm and add", |g, x, y| Op::Norm { x, norm: g.norm(x.width), add: Some(y) }),
            ("substitute", |_, x, _| Op::Supply { x, start: 0, adds: false }),
            ("supplement", |_, x, _| Op::Supply { x, start: 5, adds: true }),
            ("add", |_, x, y| Op::Add(x, y)),
            ("mul", |_, x, y| Op::Mul(x, y)),
            ("SiLU", |_, x, _| map(x, Function::Activation(Activation::Silu))),
            ("GELU", |_, x, _| map(x, Function::Activation(Activation::GeluTanh))),
            ("exact GELU", |_, x, _| map(x, Function::Activation(Activation::Gelu))),
            ("ReLU", |_, x, _| map(x, Function::Activation(Activation::Relu))),
            ("norm of heads", |g, x, y| Op::Norm { x, norm: g.norm(x.width / 3), add: Some(y) }),
            ("layer norm", |g, x, _| Op::LayerNorm { x, norm: g.norm(x.width), bias: g.normals(&[x.width], 0.5) }),
            ("clamped gate", |_, gate, x| Op::Gate {
                gate,
                x,
                activation: Activation::ClampedSilu { slope: 1.7, limit: 2.5 },
            }),
            ("gate of one column", |g, gate, x| {
                let gate = g.push(1, map(gate.columns(2, 1), Function::SoftCap(3.0)));
                Op::Gate { gate, x, activation: Activation::Sigmoid }
            }),
            ("join", |_, a, b| Op::Join { a: a.columns(0, a.width - 6), b: b.columns(1, 6), heads: 3 }),
            ("scale", |_, x, _| map(x, Function::Scale(-0.22))),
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
}

//! Whole layers. The back end runs the optimised graph and the oracle the plain one, which also tests the passes.

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{Activation, BuildError, Graph, Heads, Pairing, Rope, Scope, Value, describe};

use super::{
    Case, RAGGED, Suite,
    sketch::{Sketch, TOKENS},
};
use crate::{Rng, random_tensor};

type Result<T> = std::result::Result<T, BuildError>;

const HEAD_DIM: usize = 16;

impl Suite<'_> {
    /// A model with every kind of op, fused against unfused.
    pub fn models(&self) {
        let floats = self.tolerances.floats.max(self.tolerances.attention);
        let settings = [
            (DType::BF16, 48, floats.max(2.0 * self.tolerances.bf16)),
            (DType::Q8_0, 64, 2.0 * self.tolerances.blocks.max(floats)),
        ];
        self.compare(settings.map(|(dtype, hidden, tolerance)| {
            let plain = model(dtype, hidden);
            let case = Case::new(format!("a {dtype} model"), plain.clone().optimized(), RAGGED, tolerance);
            Case { reference: Some(plain), every: 3, ..case }
        }));
    }
}

fn model(dtype: DType, hidden: usize) -> Graph {
    let tensors = |name: &str| -> Option<Tensor> {
        let matrix = |shape| random_tensor(dtype, shape, Rng::named(name).bits());
        Some(match name.rsplit('.').nth(1)? {
            "table" => matrix([TOKENS, hidden]),
            "norm" => Sketch::new(name).normals(&[hidden], 0.2),
            "taps" => Sketch::new(name).normals(&[hidden, 3], 0.3),
            "k" | "v" => matrix([HEAD_DIM, hidden]),
            "in" => matrix([3 * hidden, hidden]),
            _ => matrix([hidden, hidden]),
        })
    };
    let graph = describe(&tensors, |g| -> Result<Value> {
        let table = g.weight("table", TOKENS, hidden)?;
        let mut x = g.embed(&table, 3.0 * (hidden as f32).sqrt());
        x = residual(&mut g.scope("sliding"), x, |g, x| attention(g, x, Some(20)))?;
        x = residual(&mut g.scope("sandwich"), x, |g, x| {
            let y = feed_forward(g, x, Activation::GeluTanh)?;
            norm(&mut g.scope("after"), y)
        })?;
        x = residual(&mut g.scope("conv"), x, convolution)?;
        x = residual(&mut g.scope("full"), x, |g, x| attention(g, x, None))?;
        x = residual(&mut g.scope("mlp"), x, |g, x| feed_forward(g, x, Activation::Silu))?;
        let x = norm(g, x)?;
        let logits = g.project("head", x, table);
        Ok(g.soft_cap(logits, 5.0))
    });
    graph.expect("the tensors fit the model")
}

fn norm(g: &mut Scope, x: Value) -> Result<Value> {
    Ok(g.norm("norm", x, g.rms("norm", x.width, 1e-5, 1.0)?))
}

fn residual(g: &mut Scope, x: Value, branch: impl FnOnce(&mut Scope, Value) -> Result<Value>) -> Result<Value> {
    let normed = norm(g, x)?;
    let y = branch(g, normed)?;
    Ok(g.add(x, y))
}

fn attention(g: &mut Scope, x: Value, window: Option<usize>) -> Result<Value> {
    let (q, k, v) = (g.linear("q", x, x.width)?, g.linear("k", x, HEAD_DIM)?, g.linear("v", x, HEAD_DIM)?);
    let mut heads = Heads::new(HEAD_DIM);
    (heads.rope, heads.window) = (Some(Rope::new(Rope::frequencies(1500.0, HEAD_DIM), Pairing::Halves)), window);
    let y = g.attention(q, k, v, heads)?;
    g.linear("out", y, x.width)
}

fn convolution(g: &mut Scope, x: Value) -> Result<Value> {
    let [gate_in, gate_out, x] = g.linear("in", x, 3 * x.width)?.chunks();
    let gated = g.mul(gate_in, x);
    let mixed = g.causal_conv("taps", gated, 3, false)?;
    let y = g.mul(gate_out, mixed);
    g.linear("out", y, x.width)
}

fn feed_forward(g: &mut Scope, x: Value, activation: Activation) -> Result<Value> {
    let (gate, up) = (g.linear("gate", x, x.width)?, g.linear("up", x, x.width)?);
    let y = g.gate(activation, gate, up);
    g.linear("down", y, x.width)
}

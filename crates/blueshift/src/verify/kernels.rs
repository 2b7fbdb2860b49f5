//! A model of no use but that it takes every kernel: each weight type, each op, and steps of each size.

use blueshift_formats::{
    DType, Tensor,
    seeded::{Rng, random_tensor},
};
use blueshift_graph::{
    Activation, Adapter, BuildError, DeltaInputs, Graph, HeadOrder, Heads, Op, Pairing, Rope, Routing, ScanInputs,
    Scope, Segment, Update, Value, Weight, describe,
};

use super::Pass;

/// The length of the longest block.
const WIDTH: usize = 256;
const HEAD_DIM: usize = 64;
const RANK: usize = 8;

type Block = fn(&mut Scope, Value) -> Result<Value, BuildError>;

/// The graph, its adapter and its steps.
pub fn every_kernel() -> (Graph, Adapter, Vec<Pass>) {
    let graph = describe(&vector, model).expect("its shapes agree").optimized();
    let is_adapted = |node: &blueshift_graph::Node| node.name == "attention.o" && matches!(node.op, Op::Linear(_));
    let node = graph.nodes.iter().position(is_adapted).expect("it has that product");
    let [a, b] = [1, 2].map(|seed| Rng::new(seed).normals(RANK * WIDTH).into_iter().map(|x| x / 8.0).collect());
    let adapter = Adapter { updates: vec![Update { node, rows: 0..WIDTH, rank: RANK, a, b }] };

    // The last but one takes decode past the number of keys at which it is split.
    let plain = |rows| Pass { rows, samples: rows == 20, ..Pass::default() };
    let mut passes = Vec::from([1, 5, 20, 70, 420, 1].map(plain));
    passes.extend([1, 20].map(|rows| Pass { is_adapted: true, ..plain(rows) }));
    passes.extend([1, 5, 70].map(|rows| Pass { is_wide: true, ..plain(rows) }));
    (graph, adapter, passes)
}

/// A small tensor. Its name has its shape, as in `#256x3`.
fn vector(name: &str) -> Option<Tensor> {
    let shape = name.split(['.', ' ']).find_map(|part| part.strip_prefix('#'))?;
    let shape: Vec<usize> = shape.split('x').map(|axis| axis.parse().ok()).collect::<Option<_>>()?;
    let (mean, deviation) = if name.ends_with("rate") { (-0.3, 0.08) } else { (0.8, 0.2) };
    let bytes = Rng::named(name).weights(DType::F32, shape.iter().product(), mean, deviation);
    Some(Tensor::from_bytes(DType::F32, &shape, bytes))
}

fn matrix(name: String, dtype: DType, shape: [usize; 2]) -> Weight {
    let tensor = random_tensor(dtype, shape, Rng::named(&name).bits());
    Weight { segments: vec![Segment { name, tensor, bias: None }] }
}

fn product(g: &mut Scope, name: &str, x: Value, dtype: DType, out: usize) -> Value {
    g.project(name, x, matrix(format!("{name} {dtype} {} {out}", x.width), dtype, [out, x.width]))
}

fn norm(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    Ok(g.norm("norm", x, g.rms("#256", WIDTH, 1e-5, 0.0)?))
}

fn model(g: &mut Scope) -> Result<Value, BuildError> {
    let table = |dtype: DType| matrix(format!("{dtype}"), dtype, [WIDTH; 2]);
    let mut x = g.embed(&table(DType::F32), 4.0);
    for dtype in DType::ALL {
        let g = &mut g.scope(dtype);
        let (looked_up, y) = (g.embed(&table(dtype), 4.0), norm(g, x)?);
        let y = g.project("product", y, table(dtype));
        let y = g.add(x, y);
        x = g.add(y, looked_up);
    }
    let blocks: [(_, Block); 6] = [
        ("mlp", mlp),
        ("experts", experts),
        ("attention", attention),
        ("delta", delta),
        ("scan", scan),
        ("conv", conv),
    ];
    for (name, block) in blocks {
        let g = &mut g.scope(name);
        let y = norm(g, x)?;
        let y = block(g, y)?;
        x = g.add(x, y);
    }
    let x = g.substitute(x);
    let x = g.layer_norm("#256", x, 1e-5)?;
    let logits = product(g, "head", x, DType::Q6_K, WIDTH);
    Ok(g.soft_cap(logits, 5.0))
}

/// Wide enough for large tiles.
fn mlp(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    let [gate, up] = ["gate", "up"].map(|name| product(g, name, x, DType::Q4_K, 8 * WIDTH));
    let y = g.gate(Activation::Silu, gate, up);
    Ok(product(g, "down", y.columns(0, WIDTH), DType::Q6_K, WIDTH))
}

fn experts(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    let logits = product(g, "router", x, DType::F32, 8);
    let routes = g.route(logits, Routing::top(2))?;
    let y =
        g.experts("bank", x, routes, |_, expert| Ok(matrix(format!("expert {expert}"), DType::Q4_K, [WIDTH; 2])))?;
    let y = g.activate(y, Activation::Gelu);
    Ok(g.mix(y, routes))
}

fn attention(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    let (q, k) = (product(g, "q", x, DType::Q4_K, WIDTH), product(g, "k", x, DType::Q6_K, 2 * HEAD_DIM));
    let v = product(g, "v", x, DType::Q8_0, 2 * HEAD_DIM);
    let mut heads = Heads::new(HEAD_DIM);
    heads.rope = Some(Rope::new(Rope::frequencies(1e4, HEAD_DIM), Pairing::Halves));
    let full = g.attention(q, k, v, heads.clone())?;

    let head_norm = g.rms("#64", HEAD_DIM, 1e-5, 0.0)?;
    (heads.q_norm, heads.k_norm) = (Some(head_norm.clone()), Some(head_norm));
    (heads.window, heads.cap, heads.sinks) = (Some(40), Some(3.0), Some(g.tensor("#4", &[4])?));
    let sliding = g.scope("sliding").attention(q, k, v, heads)?;
    let y = g.join(full.columns(0, WIDTH / 2), sliding.columns(WIDTH / 2, WIDTH / 2), 2);
    Ok(product(g, "o", y, DType::F16, WIDTH))
}

fn delta(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    let (q, k, [interval, strength]) = (x.columns(0, 64), x.columns(64, 64), x.columns(128, 8).chunks());
    let (rate, interval_bias) = (g.tensor("#4 rate", &[4])?, g.tensor("#4", &[4])?);
    g.delta_net(DeltaInputs { q, k, v: x, interval, strength, rate, interval_bias }, 32, HeadOrder::Grouped)
}

fn scan(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    let rate = g.tensor("#256x4 rate", &[WIDTH, 4])?;
    let ([b, c], skip) = (x.columns(0, 8).chunks(), g.tensor("#256", &[WIDTH])?);
    g.scan(ScanInputs { x, interval: x, b, c, rate, skip })
}

fn conv(g: &mut Scope, x: Value) -> Result<Value, BuildError> {
    let y = g.causal_conv("#256x3", x, 3, false)?;
    Ok(g.activate(y, Activation::Silu))
}

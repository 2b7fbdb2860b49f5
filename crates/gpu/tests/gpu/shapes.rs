//! Llama graphs of published sizes with random Q4_K_M weights.

use std::{cell::RefCell, collections::HashMap};

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{Activation, BuildError, Graph, Heads, Pairing, Rope, describe};
use blueshift_testkit::{Rng, random_tensor};

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    pub hidden: usize,
    pub inner: usize,
    pub q: usize,
    pub kv: usize,
    pub head_dim: usize,
    pub vocab: usize,
}

pub const SHAPES: [Shape; 4] = [
    Shape { name: "135m", hidden: 576, inner: 1536, q: 576, kv: 192, head_dim: 64, vocab: 49152 },
    Shape { name: "gemma", hidden: 1152, inner: 6912, q: 1024, kv: 256, head_dim: 256, vocab: 262_144 },
    Shape { name: "1b", hidden: 2048, inner: 8192, q: 2048, kv: 512, head_dim: 64, vocab: 128_256 },
    Shape { name: "8b", hidden: 4096, inner: 14336, q: 4096, kv: 1024, head_dim: 128, vocab: 128_256 },
];

/// Odd layers have the finer types. Layers share their random bytes on the host, but not on a device.
pub fn llama(Shape { hidden, inner, q, kv, head_dim, vocab, .. }: Shape, layers: usize) -> Graph {
    let made = RefCell::new(HashMap::new());
    let tensors = |name: &str| {
        let (layer, role) = name.split_once('.')?;
        let (shape, fine) = match role {
            "norm.weight" => return Some(Tensor::from_bytes(DType::F32, &[hidden], 1f32.to_le_bytes().repeat(hidden))),
            "weight" => ([vocab, hidden], true),
            "k.weight" => ([kv, hidden], false),
            "v.weight" => ([kv, hidden], layer == "1"),
            "gate.weight" | "up.weight" => ([inner, hidden], false),
            "down.weight" => ([hidden, inner], layer == "1"),
            "q.weight" => ([q, hidden], false),
            _ => ([hidden, q], false),
        };
        let dtype = [[DType::Q5_0, DType::Q8_0], [DType::Q4_K, DType::Q6_K]][usize::from(shape[1] % 256 == 0)];
        let make = || random_tensor(dtype[usize::from(fine)], shape, Rng::named(name).bits());
        Some(made.borrow_mut().entry(name.to_owned()).or_insert_with(make).clone())
    };
    let by_parity = |name: &str| match name.split_once('.').and_then(|(l, role)| Some((l.parse::<u8>().ok()?, role))) {
        Some((layer, role)) => tensors(&format!("{}.{role}", layer % 2)),
        None => tensors(name),
    };
    let mut heads = Heads::new(head_dim);
    heads.rope = Some(Rope::new(Rope::frequencies(5e5, head_dim), Pairing::Adjacent));
    let graph = describe(&by_parity, |g| {
        let table = g.weight("table", vocab, hidden)?;
        let mut x = g.embed(&table, (hidden as f32).sqrt());
        for layer in 0..layers {
            let g = &mut g.scope(layer);
            let h = g.norm("norm", x, g.rms("norm", hidden, 1e-5, 0.0)?);
            let (q, k, v) = (g.linear("q", h, q)?, g.linear("k", h, kv)?, g.linear("v", h, kv)?);
            let h = g.attention(q, k, v, heads.clone())?;
            let h = g.linear("o", h, hidden)?;
            x = g.add(x, h);
            let h = g.norm("norm", x, g.rms("norm", hidden, 1e-5, 0.0)?);
            let (gate, up) = (g.linear("gate", h, inner)?, g.linear("up", h, inner)?);
            let h = g.gate(Activation::Silu, gate, up);
            let h = g.linear("down", h, hidden)?;
            x = g.add(x, h);
        }
        let g = &mut g.scope("last");
        let x = g.norm("norm", x, g.rms("norm", hidden, 1e-5, 0.0)?);
        Ok::<_, BuildError>(g.project("head", x, table))
    });
    graph.unwrap().optimized()
}

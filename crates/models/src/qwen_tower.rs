//! The vision tower of Qwen3-VL (Bai et al., 2025) and Qwen 3.5: a ViT whose rotation has two axes, and MLPs that
//! merge each square of patches into one token.
//!
//! A graph keeps its rows, so the blocks and the mergers are a graph each. The patches of a token are adjacent rows.

use blueshift_formats::{Tower, TowerConfig};
use blueshift_graph::{Activation, Graph, Heads, Pairing, Rope, Scope, Value, describe_encoder};

use crate::{Result, blocks::function};

const EPS: f32 = 1e-6;

/// The two encoders of a tower. Each has a *stream* for the tokens' embedding, and one for each block of DeepStack.
pub struct TowerGraphs {
    /// From the pixels of each patch and the vector of its place to `[patches, streams, hidden]`. A row's position is
    /// `[0, y, x]`.
    pub blocks: Graph,
    /// From `[tokens, patches of a token, hidden]` for each stream to `[tokens, streams, out]`.
    pub mergers: Graph,
}

/// Describes a tower, and checks the shape of every tensor that its graphs use. No weight is read.
pub fn describe_tower(tower: &Tower) -> Result<TowerGraphs> {
    let describe = |graph: fn(&mut Scope, &TowerConfig) -> Result<Value>| {
        let tensors = |name: &str| tower.tensor(name.strip_prefix("visual.")?).cloned();
        describe_encoder(&tensors, |g| graph(&mut g.scope("visual"), &tower.config))
    };
    Ok(TowerGraphs { blocks: describe(blocks)?, mergers: describe(mergers)? })
}

fn blocks(g: &mut Scope, cfg: &TowerConfig) -> Result<Value> {
    g.require(cfg.hidden.is_multiple_of(4 * cfg.heads), "the width of a head must be a multiple of four")?;
    let (pixels, place) = (g.input(3 * cfg.patch_side * cfg.patch_side), g.input(cfg.hidden));
    let x = g.affine("patch_embed.proj", pixels, cfg.hidden, true)?; // [patches, hidden]
    let mut x = g.add(place, x);
    let mut results = Vec::new();
    for i in 0..cfg.blocks {
        x = block(&mut g.scope(format_args!("blocks.{i}")), cfg, x)?;
        results.push(x);
    }
    let x = g.layer_norm("merger.norm", x, EPS)?;
    Ok(cfg.deep_blocks.iter().fold(x, |streams, &i| g.join(streams, results[i], 1)))
}

fn block(g: &mut Scope, cfg: &TowerConfig, x: Value) -> Result<Value> {
    let y = g.layer_norm("norm1", x, EPS)?;
    let [q, k, v] = g.affine("attn.qkv", y, 3 * cfg.hidden, true)?.chunks();
    let y = g.scope("attn").attention(q, k, v, heads(cfg))?;
    let y = g.affine("attn.proj", y, cfg.hidden, true)?;
    let x = g.add(x, y);

    let y = g.layer_norm("norm2", x, EPS)?;
    let y = mlp(&mut g.scope("mlp"), y, cfg.intermediate, function(cfg.activation), cfg.hidden)?;
    Ok(g.add(x, y))
}

/// Half of the pairs turn with a patch's row and half with its column, at the same frequencies.
fn heads(cfg: &TowerConfig) -> Heads {
    let mut heads = Heads::new(cfg.hidden / cfg.heads);
    let frequencies = Rope::frequencies(cfg.theta, heads.head_dim / 2);
    let mut rope = Rope::new(frequencies.repeat(2), Pairing::Halves);
    rope.axes = [1, 2].map(|axis| vec![axis; frequencies.len()]).concat();
    heads.rope = Some(rope);
    heads
}

/// The first merger's norm is of each patch, and so among the blocks. The others' is of a whole token.
fn mergers(g: &mut Scope, cfg: &TowerConfig) -> Result<Value> {
    let width = cfg.merge_side * cfg.merge_side * cfg.hidden;
    let x = g.input(width);
    let mut streams = mlp(&mut g.scope("merger"), x, width, Activation::Gelu, cfg.out)?; // [tokens, out]
    for i in 0..cfg.deep_blocks.len() {
        let g = &mut g.scope(format_args!("deepstack_merger_list.{i}"));
        let x = g.input(width);
        let x = g.layer_norm("norm", x, EPS)?;
        let x = mlp(g, x, width, Activation::Gelu, cfg.out)?;
        streams = g.join(streams, x, 1);
    }
    Ok(streams)
}

fn mlp(g: &mut Scope, x: Value, inner: usize, activation: Activation, out: usize) -> Result<Value> {
    let y = g.affine("linear_fc1", x, inner, true)?;
    let y = g.activate(y, activation);
    g.affine("linear_fc2", y, out, true)
}

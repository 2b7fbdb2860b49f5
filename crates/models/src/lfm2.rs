//! LFM2 (Liquid AI, 2025): most layers mix tokens with a short convolution, and the rest with attention.

use blueshift_formats::{Config, Layer};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{Parts, attention, decoder, gated_mlp, head_norms, heads},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "embedding_norm", &Parts { before: ["operator_norm", "ffn_norm"], ..Parts::new(mixer, mlp) })
}

fn mixer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    if let Layer::Conv { width } = cfg.layers[i] {
        return short_conv(&mut g.scope("conv"), cfg, width, x);
    }
    let g = &mut g.scope("self_attn");
    let heads = head_norms(g, cfg, ["q_layernorm", "k_layernorm"], heads(cfg, i)?)?;
    attention(g, cfg, heads, "out_proj", x)
}

fn mlp(g: &mut Scope, cfg: &Config, _: usize, x: Value) -> Result<Value> {
    gated_mlp(&mut g.scope("feed_forward"), cfg, ["w1", "w3", "w2"], cfg.intermediate, x)
}

/// A convolution with a gate before and after it. Remembers its last `width - 1` inputs per sequence.
fn short_conv(g: &mut Scope, cfg: &Config, width: usize, x: Value) -> Result<Value> {
    let [before, after, x] = g.affine("in_proj", x, 3 * cfg.hidden, cfg.conv_bias)?.chunks(); // [tokens, hidden] each
    let x = g.mul(before, x);
    let x = g.causal_conv("conv", x, width, cfg.conv_bias)?;
    let x = g.mul(after, x);
    g.affine("out_proj", x, cfg.hidden, cfg.conv_bias)
}

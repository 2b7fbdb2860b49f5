//! LFM2 (Liquid AI, 2025): most layers mix tokens with a short convolution, and the rest with attention.

use blueshift_formats::{Config, Layer};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{attention, decoder, gated_mlp, head_norms, heads, norm},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "embedding_norm", layer)
}

fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let y = norm(g, cfg, "operator_norm", x)?;
    let y = match cfg.layers[i] {
        Layer::Conv { width } => short_conv(&mut g.scope("conv"), cfg, width, y)?,
        _ => {
            let g = &mut g.scope("self_attn");
            let heads = head_norms(g, cfg, ["q_layernorm", "k_layernorm"], heads(cfg, i)?)?;
            attention(g, cfg, heads, "out_proj", y)?
        }
    };
    let x = g.add(x, y);

    let y = norm(g, cfg, "ffn_norm", x)?;
    let y = gated_mlp(&mut g.scope("feed_forward"), cfg, ["w1", "w3", "w2"], cfg.intermediate, y)?;
    Ok(g.add(x, y))
}

/// A convolution with a gate before and after it. Remembers its last `width - 1` inputs per sequence.
fn short_conv(g: &mut Scope, cfg: &Config, width: usize, x: Value) -> Result<Value> {
    let [before, after, x] = g.affine("in_proj", x, 3 * cfg.hidden, cfg.conv_bias)?.chunks(); // [tokens, hidden] each
    let x = g.mul(before, x);
    let x = g.causal_conv("conv", x, width, cfg.conv_bias)?;
    let x = g.mul(after, x);
    g.affine("out_proj", x, cfg.hidden, cfg.conv_bias)
}

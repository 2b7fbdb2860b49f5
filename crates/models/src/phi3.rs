//! Phi-3 and Phi-4 (Abdin et al., 2024): Llama with Q, K and V stored as one matrix, and gate and up as another.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{Parts, decoder, gated, heads},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", &Parts::new(attention, mlp))
}

fn attention(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let g = &mut g.scope("self_attn");
    let widths = [cfg.heads, cfg.kv_heads, cfg.kv_heads].map(|heads| heads * cfg.head_dim);
    let [q, k, v] = g.fused("qkv_proj", x, widths, cfg.qkv_bias)?;
    let y = g.attention(q, k, v, heads(cfg, i)?)?;
    g.affine("o_proj", y, cfg.hidden, cfg.output_bias)
}

fn mlp(g: &mut Scope, cfg: &Config, _: usize, x: Value) -> Result<Value> {
    let g = &mut g.scope("mlp");
    let [gate, up] = g.fused("gate_up_proj", x, [cfg.intermediate; 2], cfg.mlp_bias)?;
    let y = gated(g, cfg, gate, up);
    g.affine("down_proj", y, cfg.hidden, cfg.mlp_bias)
}

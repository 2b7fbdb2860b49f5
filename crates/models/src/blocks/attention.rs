//! Grouped-query attention.

use blueshift_formats::{Config, Layer};
use blueshift_graph::{Heads, Scope, Value};

use super::{no_such_layer, rotation};
use crate::Result;

/// What the config says of the attention in a layer.
pub fn heads(cfg: &Config, layer: usize) -> Result<Heads> {
    let Layer::Attention { window, rope } = &cfg.layers[layer] else {
        return Err(no_such_layer(cfg, &cfg.layers[layer]));
    };
    let mut heads = Heads::new(cfg.head_dim);
    heads.rope = rope.as_ref().map(|rope| rotation(cfg, rope));
    heads.scale = cfg.attention_scale;
    heads.cap = cfg.attention_cap;
    heads.window = window.map(|span| if cfg.bidirectional { span / 2 + 1 } else { span });
    Ok(heads)
}

/// Adds an RMS norm of each query head and each key head.
pub fn head_norms(g: &Scope, cfg: &Config, [q, k]: [&str; 2], mut heads: Heads) -> Result<Heads> {
    let norm = |name| g.rms(name, cfg.head_dim, cfg.norm_eps, cfg.norm_offset).map(Some);
    (heads.q_norm, heads.k_norm) = (norm(q)?, norm(k)?);
    Ok(heads)
}

/// Attention with its four projections, the last of which is named `output`.
pub fn attention(g: &mut Scope, cfg: &Config, heads: Heads, output: &str, x: Value) -> Result<Value> {
    let q = g.affine("q_proj", x, cfg.heads * cfg.head_dim, cfg.qkv_bias)?; // [tokens, heads, head_dim]
    let y = attend(g, cfg, heads, q, x)?;
    g.affine(output, y, cfg.hidden, cfg.output_bias)
}

/// What the queries `q` find among the keys and values of `x`.
pub fn attend(g: &mut Scope, cfg: &Config, heads: Heads, q: Value, x: Value) -> Result<Value> {
    let k = g.affine("k_proj", x, cfg.kv_heads * cfg.head_dim, cfg.qkv_bias)?; // [tokens, kv_heads, head_dim]
    let v = g.affine("v_proj", x, cfg.kv_heads * cfg.head_dim, cfg.qkv_bias)?;
    g.attention(q, k, v, heads)
}

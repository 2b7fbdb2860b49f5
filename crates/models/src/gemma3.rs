//! Gemma 3 (Gemma Team, 2025): a norm on both sides of each block, and mostly sliding windows with a RoPE of their own.

use blueshift_formats::{Config, Layer};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{GATE_UP_DOWN, attention, decoder, gated_mlp, head_norms, norm},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, (cfg.hidden as f32).sqrt(), "norm", layer)
}

fn layer(g: &mut Scope, cfg: &Config, kind: &Layer, x: Value) -> Result<Value> {
    let qk_norms = head_norms(g, cfg, ["self_attn.q_norm", "self_attn.k_norm"])?;
    let y = norm(g, cfg, "input_layernorm", x)?;
    let y = attention(&mut g.scope("self_attn"), cfg, kind, qk_norms, "o_proj", y)?;
    let y = norm(g, cfg, "post_attention_layernorm", y)?;
    let x = g.add(x, y);

    let y = norm(g, cfg, "pre_feedforward_layernorm", x)?;
    let y = gated_mlp(&mut g.scope("mlp"), cfg, GATE_UP_DOWN, y)?;
    let y = norm(g, cfg, "post_feedforward_layernorm", y)?;
    Ok(g.add(x, y))
}

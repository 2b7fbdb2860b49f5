//! Llama (Touvron et al., 2023), and the many models that are published in its shape.

use blueshift_formats::{Config, Layer};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{GATE_UP_DOWN, attention, decoder, gated_mlp, norm},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", layer)
}

fn layer(g: &mut Scope, cfg: &Config, kind: &Layer, x: Value) -> Result<Value> {
    let y = norm(g, cfg, "input_layernorm", x)?;
    let y = attention(&mut g.scope("self_attn"), cfg, kind, [None, None], "o_proj", y)?;
    let x = g.add(x, y);

    let y = norm(g, cfg, "post_attention_layernorm", x)?;
    let y = gated_mlp(&mut g.scope("mlp"), cfg, GATE_UP_DOWN, y)?;
    Ok(g.add(x, y))
}

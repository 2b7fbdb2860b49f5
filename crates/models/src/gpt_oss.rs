//! gpt-oss (OpenAI, 2025): each head has a sink that takes attention and gives nothing, and experts have biases.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{attention, decoder, heads, mixture, mlp, two_blocks},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", layer)
}

fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let mut heads = heads(cfg, i)?;
    heads.sinks = Some(g.tensor("self_attn.sinks", &[cfg.heads])?);
    let mixer = |g: &mut Scope, x| attention(&mut g.scope("self_attn"), cfg, heads, "o_proj", x);
    two_blocks(g, cfg, x, mixer, |g, x| match cfg.experts_in(i) {
        Some(experts) => mixture(g, cfg, experts, "router", cfg.mlp_bias, x),
        None => mlp(g, cfg, x),
    })
}

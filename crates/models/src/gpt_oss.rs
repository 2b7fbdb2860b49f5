//! gpt-oss (OpenAI, 2025): each head has a sink that takes attention and gives nothing, and experts have biases.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{self, Parts, attention, decoder, heads, mixture},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", &Parts::new(mixer, mlp))
}

fn mixer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let mut heads = heads(cfg, i)?;
    heads.sinks = Some(g.tensor("self_attn.sinks", &[cfg.heads])?);
    attention(&mut g.scope("self_attn"), cfg, heads, "o_proj", x)
}

fn mlp(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    match cfg.experts_in(i) {
        Some(experts) => mixture(&mut g.scope("mlp"), cfg, experts, "router", cfg.mlp_bias, x),
        None => blocks::mlp(g, cfg, i, x),
    }
}

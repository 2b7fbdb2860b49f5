//! Qwen 3 (Yang et al., 2025), dense or with experts: Llama with a norm of each query head and each key head.
//! It is also the language model of Qwen3-VL.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{Parts, attention, decoder, head_norms, heads, mlp},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", &Parts::new(mixer, mlp))
}

pub fn mixer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let g = &mut g.scope("self_attn");
    let heads = head_norms(g, cfg, ["q_norm", "k_norm"], heads(cfg, i)?)?;
    attention(g, cfg, heads, "o_proj", x)
}

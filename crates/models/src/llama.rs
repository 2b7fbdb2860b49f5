//! Llama (Touvron et al., 2023), and the families that differ from it only in their config: Mistral with its window,
//! Mixtral with its experts, Qwen 2 with its biases, and SmolLM3, some of whose layers have no RoPE.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{Parts, attention, decoder, heads, mlp},
};

pub const LAYER: Parts = Parts::new(mixer, mlp);

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", &LAYER)
}

fn mixer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    attention(&mut g.scope("self_attn"), cfg, heads(cfg, i)?, "o_proj", x)
}

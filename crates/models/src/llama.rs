//! Llama (Touvron et al., 2023), and the families that differ from it only in their config: Mistral with its window,
//! Mixtral with its experts, Qwen 2 with its biases, and SmolLM3, some of whose layers have no RoPE.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{attention, decoder, heads, mlp_or_mixture, two_blocks},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", layer)
}

pub fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let mixer = |g: &mut Scope, x| attention(&mut g.scope("self_attn"), cfg, heads(cfg, i)?, "o_proj", x);
    two_blocks(g, cfg, x, mixer, |g, x| mlp_or_mixture(g, cfg, i, x))
}

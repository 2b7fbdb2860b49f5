//! Gemma (Gemma Team, 2024 and 2025). The first is a Llama with scaled embeddings. Gemma 2 has a norm on both sides of
//! each block, and soft caps. Gemma 3 norms its heads in place of capping their scores. EmbeddingGemma is
//! Gemma 3 with attention in both directions.

use blueshift_formats::{Config, Family};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{attention, decoder, head_norms, heads, mlp, norm},
    llama,
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, (cfg.hidden as f32).sqrt(), "norm", if cfg.family == Family::Gemma { llama::layer } else { layer })
}

fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let mut heads = heads(cfg, i)?;
    if cfg.family == Family::Gemma3 {
        heads = head_norms(g, cfg, ["self_attn.q_norm", "self_attn.k_norm"], heads)?;
    }
    let y = norm(g, cfg, "input_layernorm", x)?;
    let y = attention(&mut g.scope("self_attn"), cfg, heads, "o_proj", y)?;
    let y = norm(g, cfg, "post_attention_layernorm", y)?;
    let x = g.add(x, y);

    let y = norm(g, cfg, "pre_feedforward_layernorm", x)?;
    let y = mlp(&mut g.scope("mlp"), cfg, y)?;
    let y = norm(g, cfg, "post_feedforward_layernorm", y)?;
    Ok(g.add(x, y))
}

//! OLMo 2 (Team OLMo, 2024), from a Hugging Face folder. It norms what a block gives, not what it takes.

use blueshift::family::{Activation, Heads, Pairing, Result, Rope, Scope, Value};
use serde::Deserialize;

/// What is needed of `config.json`, as transformers 4 writes it.
#[derive(Deserialize)]
pub struct Config {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
    rope_scaling: Option<serde::de::IgnoredAny>,
}

/// From tokens to logits.
pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    g.require(cfg.rope_scaling.is_none(), "RoPE must not be scaled")?;
    g.require(cfg.hidden_size.checked_rem(cfg.num_attention_heads) == Some(0), "the heads must be equally wide")?;

    let embedding = g.weight("model.embed_tokens", cfg.vocab_size, cfg.hidden_size)?;
    let mut x = g.embed(&embedding, 1.0); // [tokens, hidden]
    for i in 0..cfg.num_hidden_layers {
        let g = &mut g.scope(format!("model.layers.{i}"));
        let y = attention(&mut g.scope("self_attn"), cfg, x)?;
        let y = norm(g, cfg, "post_attention_layernorm", y)?;
        x = g.add(x, y);

        let y = mlp(&mut g.scope("mlp"), cfg, x)?;
        let y = norm(g, cfg, "post_feedforward_layernorm", y)?;
        x = g.add(x, y);
    }
    let x = norm(g, cfg, "model.norm", x)?;
    g.linear("lm_head", x, cfg.vocab_size)
}

fn attention(g: &mut Scope, cfg: &Config, x: Value) -> Result<Value> {
    let head_dim = cfg.hidden_size / cfg.num_attention_heads;
    let q = g.linear("q_proj", x, cfg.hidden_size)?;
    let k = g.linear("k_proj", x, cfg.num_key_value_heads * head_dim)?;
    let v = g.linear("v_proj", x, cfg.num_key_value_heads * head_dim)?;
    let (q, k) = (norm(g, cfg, "q_norm", q)?, norm(g, cfg, "k_norm", k)?);

    let mut heads = Heads::new(head_dim);
    heads.rope = Some(Rope::new(Rope::frequencies(cfg.rope_theta, head_dim), Pairing::Halves));
    let y = g.attention(q, k, v, heads)?;
    g.linear("o_proj", y, cfg.hidden_size)
}

fn mlp(g: &mut Scope, cfg: &Config, x: Value) -> Result<Value> {
    let gate = g.linear("gate_proj", x, cfg.intermediate_size)?;
    let up = g.linear("up_proj", x, cfg.intermediate_size)?;
    let y = g.gate(Activation::Silu, gate, up);
    g.linear("down_proj", y, cfg.hidden_size)
}

fn norm(g: &mut Scope, cfg: &Config, name: &str, x: Value) -> Result<Value> {
    let factors = g.rms(name, x.width, cfg.rms_norm_eps, 0.0)?;
    Ok(g.norm(name, x, factors))
}

//! The parts that families share. Activations are `[tokens, width]`.

use blueshift_formats::{self as formats, Config, Layer};
use blueshift_graph::{Activation, BuildError, Heads, Norm, Scope, Value};

use crate::{Result, rope};

/// Embeds the tokens, runs `layer` for each layer, and turns the result into logits.
pub fn decoder(
    g: &mut Scope,
    cfg: &Config,
    embedding_scale: f32,
    final_norm: &str,
    layer: fn(&mut Scope, &Config, &Layer, Value) -> Result<Value>,
) -> Result<Value> {
    let mut model = g.scope("model");
    let embedding = model.weight("embed_tokens", cfg.vocab, cfg.hidden)?;
    let mut x = model.embed(&embedding, embedding_scale); // [tokens, hidden]
    for (i, kind) in cfg.layers.iter().enumerate() {
        x = layer(&mut model.scope(format_args!("layers.{i}")), cfg, kind, x)?;
    }
    let x = norm(&mut model, cfg, final_norm, x)?;

    let head = if cfg.tied_head { embedding } else { g.weight("lm_head", cfg.vocab, cfg.hidden)? };
    let logits = g.project("lm_head", x, head); // [tokens, vocab]
    Ok(cfg.logit_cap.map_or(logits, |cap| g.soft_cap(logits, cap)))
}

/// An RMS norm of each row.
pub fn norm(g: &mut Scope, cfg: &Config, name: &str, x: Value) -> Result<Value> {
    let factors = g.rms(name, cfg.hidden, cfg.norm_eps, cfg.norm_offset)?;
    Ok(g.norm(name, x, factors))
}

/// The RMS norms of each query head and each key head.
pub fn head_norms(g: &Scope, cfg: &Config, names: [&str; 2]) -> Result<[Option<Norm>; 2]> {
    let [q, k] = names.map(|name| g.rms(name, cfg.head_dim, cfg.norm_eps, cfg.norm_offset));
    Ok([Some(q?), Some(k?)])
}

/// Grouped-query attention with RoPE, projected back by the matrix named `output`.
pub fn attention(
    g: &mut Scope,
    cfg: &Config,
    layer: &Layer,
    [q_norm, k_norm]: [Option<Norm>; 2],
    output: &str,
    x: Value,
) -> Result<Value> {
    let Layer::Attention { window, rope } = layer else {
        return Err(BuildError::Setting {
            name: cfg.family.to_string(),
            problem: format!("it has no {layer:?} layer"),
        });
    };
    let Config { heads, kv_heads, head_dim, attention_bias: biased, .. } = *cfg;
    let q = g.affine("q_proj", x, heads * head_dim, biased)?; // [tokens, heads, head_dim]
    let k = g.affine("k_proj", x, kv_heads * head_dim, biased)?; // [tokens, kv_heads, head_dim]
    let v = g.affine("v_proj", x, kv_heads * head_dim, biased)?;
    let mut settings = Heads::new(head_dim);
    (settings.q_norm, settings.k_norm, settings.rope) = (q_norm, k_norm, Some(rope::rotation(cfg, rope)));
    (settings.scale, settings.window) = (cfg.attention_scale, *window);
    let y = g.attention(q, k, v, settings)?;
    g.affine(output, y, cfg.hidden, biased)
}

/// What most families call the matrices of [`gated_mlp`].
pub const GATE_UP_DOWN: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// `down(activation(gate(x)) · up(x))` (Shazeer, 2020).
pub fn gated_mlp(g: &mut Scope, cfg: &Config, [gate, up, down]: [&str; 3], x: Value) -> Result<Value> {
    let activation = match cfg.activation {
        formats::Activation::Silu => Activation::Silu,
        formats::Activation::GeluTanh => Activation::GeluTanh,
    };
    let gate = g.affine(gate, x, cfg.intermediate, cfg.mlp_bias)?; // [tokens, intermediate]
    let up = g.affine(up, x, cfg.intermediate, cfg.mlp_bias)?;
    let y = g.gate(activation, gate, up);
    g.affine(down, y, cfg.hidden, cfg.mlp_bias)
}

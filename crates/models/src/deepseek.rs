//! DeepSeek V2 and V3 (DeepSeek-AI, 2024), and Kimi K2: latent attention, and many small experts beside a shared one.

use blueshift_formats::{Config, Latent, Layer};
use blueshift_graph::{Heads, Scope, Value};

use crate::{
    Result,
    blocks::{self, GATE_UP_DOWN, Parts, decoder, gated_mlp, no_such_layer, rotation},
};

/// The norms inside attention have this epsilon, whatever the config says.
const LATENT_EPS: f32 = 1e-6;

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", &Parts::new(mixer, mlp))
}

fn mixer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let Layer::Latent(sizes) = &cfg.layers[i] else { return Err(no_such_layer(cfg, &cfg.layers[i])) };
    attention(&mut g.scope("self_attn"), cfg, sizes, x)
}

/// Each head's keys and values are products of one latent vector, and are never formed. The keys' matrix is applied to
/// the query instead, and the values' to the result, so the cache holds only `[rotated key | latent]`.
fn attention(g: &mut Scope, cfg: &Config, sizes: &Latent, x: Value) -> Result<Value> {
    let Latent { rank, value_dim, ref rope, .. } = *sizes;
    let [plain, rotated] = queries(g, cfg, sizes, x)?;
    let [latent, key] = g.affine("kv_a_proj_with_mqa", x, rank + rope.dims, cfg.qkv_bias)?.split([rank, rope.dims]);
    let latent = latent_norm(g, "kv_a_layernorm", latent)?;
    let cached = g.join(key, latent, 1);

    let absorbed = per_head(g, cfg, "k_b_proj", plain, [rank, cfg.head_dim - rope.dims])?; // [tokens, heads, rank]
    let q = g.join(rotated, absorbed, cfg.heads);
    let mut heads = Heads::new(cached.width);
    (heads.rope, heads.scale) = (Some(rotation(cfg, rope)), cfg.attention_scale);
    let y = g.attention(q, cached, cached, heads)?;
    let y = per_head(g, cfg, "v_b_proj", y, [value_dim, rank])?; // [tokens, heads, value_dim]
    g.affine("o_proj", y, cfg.hidden, cfg.output_bias)
}

/// The part of each query head that does not rotate, and the part that does.
fn queries(g: &mut Scope, cfg: &Config, sizes: &Latent, x: Value) -> Result<[Value; 2]> {
    let (name, x) = match sizes.query_rank {
        None => ("q_proj", x),
        Some(rank) => {
            let x = g.affine("q_a_proj", x, rank, cfg.qkv_bias)?;
            ("q_b_proj", latent_norm(g, "q_a_layernorm", x)?)
        }
    };
    let (weight, plain_dim) = (g.weight(name, cfg.heads * cfg.head_dim, x.width)?, cfg.head_dim - sizes.rope.dims);
    Ok([0..plain_dim, plain_dim..cfg.head_dim].map(|part| {
        let starts = (0..cfg.heads).map(|head| head * cfg.head_dim);
        g.project(name, x, weight.select(starts.map(|start| start + part.start..start + part.end)))
    }))
}

fn latent_norm(g: &mut Scope, name: &str, x: Value) -> Result<Value> {
    Ok(g.norm(name, x, g.rms(name, x.width, LATENT_EPS, 0.0)?))
}

fn per_head(g: &mut Scope, cfg: &Config, name: &str, x: Value, [rows, cols]: [usize; 2]) -> Result<Value> {
    g.per_head(name, x, cfg.heads, |g, head| g.weight(&format!("{name}.{head}"), rows, cols))
}

fn mlp(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let routed = blocks::mlp(g, cfg, i, x)?;
    let Some(width) = cfg.experts_in(i).and_then(|experts| experts.shared_width) else { return Ok(routed) };
    let g = &mut g.scope("mlp");
    let shared = gated_mlp(&mut g.scope("shared_experts"), cfg, GATE_UP_DOWN, width, x)?;
    Ok(g.add(shared, routed))
}

//! Qwen 3.5, dense or with experts: most layers are gated delta nets, and the rest attention with a gate on its result.

use blueshift_formats::{Config, DeltaNet, Layer, Stage};
use blueshift_graph::{Activation, DeltaInputs, HeadOrder, Heads, Scope, Value};

use crate::{
    Result,
    blocks::{self, GATE_UP_DOWN, Parts, attend, attention, decoder, gated_mlp, head_norms, heads},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    decoder(g, cfg, 1.0, "norm", &Parts::new(mixer, mlp))
}

fn mixer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    match cfg.layers[i] {
        Layer::DeltaNet(net) => delta_net(&mut g.scope("linear_attn"), cfg, net, x),
        _ => gated_attention(&mut g.scope("self_attn"), cfg, heads(cfg, i)?, x),
    }
}

fn gated_attention(g: &mut Scope, cfg: &Config, heads: Heads, x: Value) -> Result<Value> {
    let heads = head_norms(g, cfg, ["q_norm", "k_norm"], heads)?;
    if !cfg.attention_gate {
        return attention(g, cfg, heads, "o_proj", x);
    }
    // The rows of each query head are followed by those of its gate.
    let both = g.biased_weight("q_proj", 2 * cfg.heads * cfg.head_dim, cfg.hidden, cfg.qkv_bias)?;
    let [q, gate] = [0, 1].map(|half| {
        let starts = (0..cfg.heads).map(|head| (2 * head + half) * cfg.head_dim);
        g.project("q_proj", x, both.select(starts.map(|start| start..start + cfg.head_dim))) // [tokens, heads, head_dim]
    });
    let y = attend(g, cfg, heads, q, x)?;
    let y = g.gate(Activation::Sigmoid, gate, y);
    g.affine("o_proj", y, cfg.hidden, cfg.output_bias)
}

fn delta_net(g: &mut Scope, cfg: &Config, net: DeltaNet, x: Value) -> Result<Value> {
    let (heads, keys, values) = (net.value_heads, net.key_heads * net.key_dim, net.value_heads * net.value_dim);
    let qkv = g.linear("in_proj_qkv", x, 2 * keys + values)?;
    let gate = g.linear("in_proj_z", x, values)?; // [tokens, heads, value_dim]
    let (interval, strength) = (g.linear("in_proj_a", x, heads)?, g.linear("in_proj_b", x, heads)?);
    let (qkv, gate) = (g.mark(Stage::LinearQkvProj, qkv), g.mark(Stage::LinearZProj, gate));
    let (interval, strength) = (g.mark(Stage::LinearAProj, interval), g.mark(Stage::LinearBProj, strength));
    let qkv = g.causal_conv("conv1d", qkv, net.conv_width, false)?;
    let [q, k, v] = g.activate(qkv, Activation::Silu).split([keys, keys, values]);

    let (rate, interval_bias) = (g.tensor("A", &[heads])?, g.tensor("dt_bias", &[heads])?);
    let order = if net.tiled { HeadOrder::Tiled } else { HeadOrder::Grouped };
    let y = g.delta_net(DeltaInputs { q, k, v, interval, strength, rate, interval_bias }, net.key_dim, order)?;
    // Unlike the model's other norms, this one is stored with no offset.
    let y = g.norm("norm", y, g.rms("norm", net.value_dim, cfg.norm_eps, 0.0)?);
    let y = g.gate(Activation::Silu, gate, y);
    g.mark(Stage::LinearCoreOut, y);
    g.linear("out_proj", y, cfg.hidden)
}

/// Beside the routed experts there is one for every token, with a gate of its own.
fn mlp(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let routed = blocks::mlp(g, cfg, i, x)?;
    let Some(width) = cfg.experts_in(i).and_then(|experts| experts.shared_width) else { return Ok(routed) };
    let g = &mut g.scope("mlp");
    let gate = g.linear("shared_expert_gate", x, 1)?;
    let shared = gated_mlp(&mut g.scope("shared_expert"), cfg, GATE_UP_DOWN, width, x)?;
    let shared = g.gate(Activation::Sigmoid, gate, shared);
    Ok(g.add(shared, routed))
}

//! GPT-2 (Radford et al., 2019): learned positions, LayerNorm, an MLP with no gate, and biases everywhere.

use blueshift_formats::{Config, Stage};
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{activation, heads, layers, logits},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    let model = &mut g.scope("transformer");
    let (embedding, positions) =
        (model.weight("wte", cfg.vocab, cfg.hidden)?, model.weight("wpe", cfg.context, cfg.hidden)?);
    let (x, position) = (model.embed(&embedding, 1.0), model.embed_position(&positions)); // [tokens, hidden]
    let x = model.add(x, position);
    let x = layers(model, cfg, "h", layer, x)?;
    let x = model.layer_norm("ln_f", x, cfg.norm_eps)?;
    logits(g, cfg, embedding, x)
}

fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let y = g.layer_norm("ln_1", x, cfg.norm_eps)?;
    g.mark(Stage::PostInputNorm, y);
    let widths = [cfg.heads, cfg.kv_heads, cfg.kv_heads].map(|heads| heads * cfg.head_dim);
    let [q, k, v] = g.affine("attn.c_attn", y, widths.iter().sum(), true)?.split(widths);
    let y = g.scope("attn").attention(q, k, v, heads(cfg, i)?)?;
    let y = g.affine("attn.c_proj", y, cfg.hidden, true)?;
    let x = g.add(x, y);
    g.mark(Stage::OProj, y);
    g.mark(Stage::PostAttn, x);

    let y = g.layer_norm("ln_2", x, cfg.norm_eps)?;
    g.mark(Stage::FfnIn, y);
    let y = g.affine("mlp.c_fc", y, cfg.intermediate, true)?;
    let y = g.activate(y, activation(cfg));
    g.mark(Stage::FfnAct, y);
    let y = g.affine("mlp.c_proj", y, cfg.hidden, true)?;
    g.mark(Stage::FfnOut, y);
    Ok(g.add(x, y))
}

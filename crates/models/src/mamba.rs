//! Mamba (Gu and Dao, 2023): no attention and no MLP, only a gated scan whose steps depend on its input.

use blueshift_formats::{Config, Layer, Scan, Stage};
use blueshift_graph::{Activation, ScanInputs, Scope, Value};

use crate::{
    Result,
    blocks::{layers, logits, no_such_layer, norm},
};

pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    let model = &mut g.scope("backbone");
    let embedding = model.weight("embeddings", cfg.vocab, cfg.hidden)?;
    let x = model.embed(&embedding, 1.0); // [tokens, hidden]
    let x = layers(model, cfg, "layers", layer, x)?;
    let x = norm(model, cfg, "norm_f", x)?;
    logits(g, cfg, embedding, x)
}

fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let Layer::Scan(scan) = cfg.layers[i] else { return Err(no_such_layer(cfg, &cfg.layers[i])) };
    let y = norm(g, cfg, "norm", x)?;
    g.mark(Stage::PostInputNorm, y);
    let y = mixer(&mut g.scope("mixer"), cfg, scan, y)?;
    g.mark(Stage::OProj, y);
    Ok(g.add(x, y))
}

fn mixer(g: &mut Scope, cfg: &Config, Scan { state_dim, step_rank, conv_width }: Scan, x: Value) -> Result<Value> {
    let width = cfg.intermediate;
    let [x, gate] = g.affine("in_proj", x, 2 * width, cfg.mlp_bias)?.chunks(); // [tokens, width] each
    let x = g.causal_conv("conv1d", x, conv_width, cfg.conv_bias)?;
    let x = g.activate(x, Activation::Silu);

    let [step, b, c] = g.linear("x_proj", x, step_rank + 2 * state_dim)?.split([step_rank, state_dim, state_dim]);
    let interval = g.affine("dt_proj", step, width, true)?; // [tokens, width]
    let (rate, skip) = (g.tensor("A", &[width, state_dim])?, g.tensor("D", &[width])?);
    let y = g.scan(ScanInputs { x, interval, b, c, rate, skip })?;
    let y = g.gate(Activation::Silu, gate, y);
    g.affine("out_proj", y, cfg.hidden, cfg.mlp_bias)
}

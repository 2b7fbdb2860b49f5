//! BERT (Devlin et al., 2019), and RoBERTa and XLM-RoBERTa with it: learned positions, and a LayerNorm after each sum.

use blueshift_formats::Config;
use blueshift_graph::{Scope, Value};

use crate::{
    Result,
    blocks::{activation, heads, layers},
};

/// Its input is the vector of each token's type.
pub fn model(g: &mut Scope, cfg: &Config) -> Result<Value> {
    let x = embeddings(&mut g.scope("embeddings"), cfg)?;
    layers(g, cfg, "encoder.layer", layer, x)
}

fn embeddings(g: &mut Scope, cfg: &Config) -> Result<Value> {
    let words = g.weight("word_embeddings", cfg.vocab, cfg.hidden)?;
    let positions = g.weight("position_embeddings", cfg.context, cfg.hidden)?;
    let (x, types) = (g.embed(&words, 1.0), g.input(cfg.hidden)); // [tokens, hidden]
    let (x, position) = (g.add(x, types), g.embed_position(&positions));
    let x = g.add(x, position);
    g.layer_norm("LayerNorm", x, cfg.norm_eps)
}

fn layer(g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
    let own = &mut g.scope("attention.self");
    let [q, k, v] = ["query", "key", "value"].map(|name| own.affine(name, x, cfg.heads * cfg.head_dim, true));
    let y = own.attention(q?, k?, v?, heads(cfg, i)?)?;
    let x = output(&mut g.scope("attention.output"), cfg, x, y)?;

    let y = g.affine("intermediate.dense", x, cfg.intermediate, true)?;
    let y = g.activate(y, activation(cfg));
    output(&mut g.scope("output"), cfg, x, y)
}

/// Ends a block whose input was `x`.
fn output(g: &mut Scope, cfg: &Config, x: Value, y: Value) -> Result<Value> {
    let y = g.affine("dense", y, cfg.hidden, true)?;
    let x = g.add(x, y);
    g.layer_norm("LayerNorm", x, cfg.norm_eps)
}

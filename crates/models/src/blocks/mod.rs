//! The parts that families share. Activations are `[tokens, width]`.

mod attention;
mod layer;
mod mlp;
mod rope;

pub use attention::{attend, attention, head_norms, heads};
use blueshift_formats::{Config, Layer, Stage};
use blueshift_graph::{BuildError, Scope, Value, Weight};
pub use layer::Parts;
pub use mlp::{GATE_UP_DOWN, activation, function, gated, gated_mlp, mixture, mlp};
pub use rope::rotation;

use crate::Result;

/// Describes the layer with this number, or a block of it.
pub type LayerFn = fn(&mut Scope, &Config, usize, Value) -> Result<Value>;

/// Embeds the tokens, runs the layers, and turns the result into logits. A model that sees ahead has none.
pub fn decoder(g: &mut Scope, cfg: &Config, embedding_scale: f32, final_norm: &str, parts: &Parts) -> Result<Value> {
    let model = &mut g.scope("model");
    let embedding = model.weight("embed_tokens", cfg.vocab, cfg.hidden)?;
    let x = model.embed(&embedding, embedding_scale); // [tokens, hidden]
    let x = if cfg.sight.is_some() { model.substitute(x) } else { x };
    let x = stack(model, cfg, "layers", &|g, cfg, i, x| parts.layer(g, cfg, i, x), x)?;
    let x = norm(model, cfg, final_norm, x)?;
    if cfg.bidirectional { Ok(g.mark(Stage::FinalNorm, x)) } else { logits(g, cfg, embedding, x) }
}

/// Runs layers that are not made of [`Parts`].
pub fn layers(g: &mut Scope, cfg: &Config, name: &str, layer: LayerFn, x: Value) -> Result<Value> {
    g.require(cfg.plan.is_none(), "a layer plan has no names for the blocks of this family")?;
    stack(g, cfg, name, &layer, x)
}

/// Runs `layer` for each layer, in the scope `name.number`. A picture may add to what the first ones give.
fn stack(
    g: &mut Scope,
    cfg: &Config,
    name: &str,
    layer: &dyn Fn(&mut Scope, &Config, usize, Value) -> Result<Value>,
    x: Value,
) -> Result<Value> {
    let mut x = g.mark(Stage::EmbedOut, x);
    for i in 0..cfg.layers.len() {
        let g = &mut g.scope(format_args!("{name}.{i}"));
        g.mark(Stage::AttnInput, x);
        x = layer(g, cfg, i, x)?;
        g.mark(Stage::LayerOut, x);
        if cfg.sight.is_some_and(|sight| i < sight.deep_layers) {
            x = g.supplement(x, (i + 1) * cfg.hidden);
        }
    }
    Ok(g.mark(Stage::PreFinalNorm, x))
}

/// The head, which may be the embedding: `[tokens, vocab]`.
pub fn logits(g: &mut Scope, cfg: &Config, embedding: Weight, x: Value) -> Result<Value> {
    let head = if cfg.tied_head { embedding } else { g.weight("lm_head", cfg.vocab, cfg.hidden)? };
    g.mark(Stage::FinalNorm, x);
    let logits = g.project("lm_head", x, head);
    g.mark(Stage::Logits, logits);
    let capped = cfg.logit_cap.map_or(logits, |cap| g.soft_cap(logits, cap));
    Ok(g.mark(Stage::LogitsFinal, capped))
}

/// An RMS norm of each row.
pub fn norm(g: &mut Scope, cfg: &Config, name: &str, x: Value) -> Result<Value> {
    let factors = g.rms(name, cfg.hidden, cfg.norm_eps, cfg.norm_offset)?;
    Ok(g.norm(name, x, factors))
}

/// The error for a kind of layer that a family does not have.
pub fn no_such_layer(cfg: &Config, layer: &Layer) -> BuildError {
    BuildError::Setting { name: cfg.family.to_string(), problem: format!("it has no {layer:?} layer") }
}

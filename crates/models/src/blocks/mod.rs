//! The parts that families share. Activations are `[tokens, width]`.

mod attention;
mod mlp;
mod rope;

pub use attention::{attend, attention, head_norms, heads};
use blueshift_formats::{Config, Layer};
use blueshift_graph::{BuildError, Scope, Value, Weight};
pub use mlp::{GATE_UP_DOWN, activation, function, gated_mlp, mixture, mlp, mlp_or_mixture};
pub use rope::rotation;

use crate::Result;

/// Describes the layer with this number.
pub type LayerFn = fn(&mut Scope, &Config, usize, Value) -> Result<Value>;

/// Embeds the tokens, runs the layers, and turns the result into logits. A model that sees ahead has none.
pub fn decoder(g: &mut Scope, cfg: &Config, embedding_scale: f32, final_norm: &str, layer: LayerFn) -> Result<Value> {
    let model = &mut g.scope("model");
    let embedding = model.weight("embed_tokens", cfg.vocab, cfg.hidden)?;
    let x = model.embed(&embedding, embedding_scale); // [tokens, hidden]
    let x = if cfg.sight.is_some() { model.substitute(x) } else { x };
    let x = layers(model, cfg, "layers", layer, x)?;
    let x = norm(model, cfg, final_norm, x)?;
    if cfg.bidirectional { Ok(x) } else { logits(g, cfg, embedding, x) }
}

/// Runs `layer` for each layer, in the scope `name.number`. A picture may add to what the first ones give.
pub fn layers(g: &mut Scope, cfg: &Config, name: &str, layer: LayerFn, x: Value) -> Result<Value> {
    (0..cfg.layers.len()).try_fold(x, |x, i| {
        let g = &mut g.scope(format_args!("{name}.{i}"));
        let x = layer(g, cfg, i, x)?;
        Ok(if cfg.sight.is_some_and(|sight| i < sight.deep_layers) { g.supplement(x, (i + 1) * cfg.hidden) } else { x })
    })
}

/// The head, which may be the embedding: `[tokens, vocab]`.
pub fn logits(g: &mut Scope, cfg: &Config, embedding: Weight, x: Value) -> Result<Value> {
    let head = if cfg.tied_head { embedding } else { g.weight("lm_head", cfg.vocab, cfg.hidden)? };
    let logits = g.project("lm_head", x, head);
    Ok(cfg.logit_cap.map_or(logits, |cap| g.soft_cap(logits, cap)))
}

/// The usual layer: a block that mixes tokens and then one that does not, each after a norm and added to its input.
pub fn two_blocks(
    g: &mut Scope,
    cfg: &Config,
    x: Value,
    mixer: impl FnOnce(&mut Scope, Value) -> Result<Value>,
    mlp: impl FnOnce(&mut Scope, Value) -> Result<Value>,
) -> Result<Value> {
    let y = norm(g, cfg, "input_layernorm", x)?;
    let y = mixer(g, y)?;
    let x = g.add(x, y);

    let y = norm(g, cfg, "post_attention_layernorm", x)?;
    let y = mlp(&mut g.scope("mlp"), y)?;
    Ok(g.add(x, y))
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

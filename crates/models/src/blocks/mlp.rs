//! Gated MLPs, alone and as a mixture of experts.

use blueshift_formats::{self as formats, Config, Experts, Stage};
use blueshift_graph::{Activation, Groups, Routing, Scope, Scoring, Value};

use crate::Result;

/// What most families call the matrices of [`gated_mlp`].
pub const GATE_UP_DOWN: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// The non-linearity of the model's MLPs.
pub fn activation(cfg: &Config) -> Activation {
    function(cfg.activation)
}

/// The non-linearity that a setting names.
pub fn function(setting: formats::Activation) -> Activation {
    match setting {
        formats::Activation::Silu => Activation::Silu,
        formats::Activation::Gelu => Activation::Gelu,
        formats::Activation::GeluTanh => Activation::GeluTanh,
        formats::Activation::Relu => Activation::Relu,
        formats::Activation::ClampedSilu { slope, limit } => Activation::ClampedSilu { slope, limit },
    }
}

/// `down(activation(gate(x)) · up(x))` (Shazeer, 2020).
pub fn gated_mlp(g: &mut Scope, cfg: &Config, [gate, up, down]: [&str; 3], width: usize, x: Value) -> Result<Value> {
    let gate = g.affine(gate, x, width, cfg.mlp_bias)?; // [tokens, width]
    let up = g.affine(up, x, width, cfg.mlp_bias)?;
    let y = gated(g, cfg, gate, up);
    g.affine(down, y, cfg.hidden, cfg.mlp_bias)
}

/// The middle of a gated MLP.
pub fn gated(g: &mut Scope, cfg: &Config, gate: Value, up: Value) -> Value {
    let (gate, up) = (g.mark(Stage::FfnGate, gate), g.mark(Stage::FfnUp, up));
    let y = g.gate(activation(cfg), gate, up);
    g.mark(Stage::FfnAct, y)
}

/// The gated MLP with the usual names and width, or the experts that the layer has in its place.
pub fn mlp(g: &mut Scope, cfg: &Config, layer: usize, x: Value) -> Result<Value> {
    let g = &mut g.scope("mlp");
    match cfg.experts_in(layer) {
        Some(experts) => mixture(g, cfg, experts, "gate", false, x),
        None => gated_mlp(g, cfg, GATE_UP_DOWN, cfg.intermediate, x),
    }
}

/// The weighted sum of the experts that the matrix named `router` picks for each token (Shazeer et al., 2017).
pub fn mixture(g: &mut Scope, cfg: &Config, experts: &Experts, router: &str, biased: bool, x: Value) -> Result<Value> {
    let logits = g.affine(router, x, experts.count, biased)?; // [tokens, experts]
    let routing = routing(&g.scope(router), experts)?;
    let routes = g.route(logits, routing)?;

    let g = &mut g.scope("experts");
    let product = |g: &mut Scope, name: &str, x: Value, rows: usize, cols: usize| {
        g.experts(name, x, routes, |g, expert| g.biased_weight(&format!("{expert}.{name}"), rows, cols, biased))
    };
    let gate = product(g, "gate_proj", x, experts.width, cfg.hidden)?; // [tokens, picks, width]
    let up = product(g, "up_proj", x, experts.width, cfg.hidden)?;
    let y = g.gate(activation(cfg), gate, up);
    let y = product(g, "down_proj", y, cfg.hidden, experts.width)?; // [tokens, picks, hidden]
    Ok(g.mix(y, routes))
}

fn routing(router: &Scope, experts: &Experts) -> Result<Routing> {
    let mut routing = Routing::top(experts.picks);
    let ranked_by;
    (routing.scoring, routing.bias, ranked_by) = match experts.scoring {
        formats::Scoring::Softmax => (Scoring::Softmax, None, 1),
        formats::Scoring::Sigmoid => {
            (Scoring::Sigmoid, Some(router.tensor("e_score_correction_bias", &[experts.count])?), 2)
        }
    };
    routing.groups = experts.groups.map(|groups| Groups { count: groups.count, kept: groups.kept, ranked_by });
    routing.normalized = experts.normalized;
    routing.scale = experts.scale;
    Ok(routing)
}

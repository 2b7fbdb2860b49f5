//! The keys that most families spell as Llama does.

use std::num::NonZeroUsize;

use super::{Json, rope};
use crate::{
    Activation, Config, Error, Experts, Layer, Result, Rope, Scoring,
    config::{inverse_sqrt, layer_count},
    error::Quoted,
};

const ACTIVATIONS: [(&str, Activation); 9] = [
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("gelu", Activation::Gelu),
    ("gelu_python", Activation::Gelu),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("gelu_accurate", Activation::GeluTanh),
    ("relu", Activation::Relu),
];

/// A model with no biases and one RoPE over whole heads, whose layers `layers` makes from that RoPE.
pub(super) fn decoder(json: &Json, layers: impl FnOnce(&Rope) -> Result<Vec<Layer>>) -> Result<Config> {
    let rope = rope::whole(json, &rope::parameters(json)?, head_dim(json)?)?;
    with_layers(json, layers(&rope)?, &rope)
}

/// A model with no biases, whose context is what `rope` reaches.
pub(super) fn with_layers(json: &Json, layers: Vec<Layer>, rope: &Rope) -> Result<Config> {
    let (heads, head_dim) = (json.require("num_attention_heads")?, head_dim(json)?);
    Ok(Config {
        vocab: json.require("vocab_size")?,
        hidden: json.require("hidden_size")?,
        intermediate: json.require("intermediate_size")?,
        layers,
        heads,
        kv_heads: json.or("num_key_value_heads", heads)?,
        head_dim,
        attention_scale: inverse_sqrt(head_dim as f64),
        context: rope.reach().max(json.require("max_position_embeddings")?),
        activation: activation(json, "hidden_act")?,
        norm_eps: json.require("rms_norm_eps")?,
        tied_head: json.flag("tie_word_embeddings")?,
        ..Config::default()
    })
}

/// Gives all projections of attention a bias if the file says so.
pub(super) fn with_attention_bias(json: &Json, config: Config) -> Result<Config> {
    let biased = json.flag("attention_bias")?;
    Ok(Config { qkv_bias: biased, output_bias: biased, ..config })
}

pub(in crate::hf) fn head_dim(json: &Json) -> Result<usize> {
    let hidden: usize = json.require("hidden_size")?;
    json.or("head_dim", hidden.checked_div(json.require("num_attention_heads")?).unwrap_or(0))
}

pub(in crate::hf) fn depth(json: &Json) -> Result<usize> {
    layer_count(&json.file, json.require("num_hidden_layers")?)
}

/// Layers that all have one window, or none.
pub(super) fn uniform(json: &Json, window: Option<usize>, rope: &Rope) -> Result<Vec<Layer>> {
    Ok(vec![Layer::rotary(window, rope); depth(json)?])
}

/// Layers of which some have a window: by `layer_types`, or else those that are not `is_full`.
pub(super) fn sliding(
    json: &Json,
    window: Option<usize>,
    rope: &Rope,
    is_full: impl Fn(usize) -> bool,
) -> Result<Vec<Layer>> {
    mixed(json, rope, ("sliding_attention", Layer::rotary(window, rope)), is_full)
}

/// Layers of full attention and of one other kind: by `layer_types`, or else by `is_full`.
pub(super) fn mixed(
    json: &Json,
    rope: &Rope,
    (other_name, other): (&str, Layer),
    is_full: impl Fn(usize) -> bool,
) -> Result<Vec<Layer>> {
    let full = Layer::rotary(None, rope);
    let Some(types) = per_layer::<String>(json, "layer_types")? else {
        return Ok((0..depth(json)?).map(|i| if is_full(i) { full.clone() } else { other.clone() }).collect());
    };
    let layer = |name: &String| match name.as_str() {
        "full_attention" => Ok(full.clone()),
        name if name == other_name => Ok(other.clone()),
        name => Err(Error::unimplemented(format!("the layer type {}", Quoted(name)))),
    };
    types.iter().map(layer).collect()
}

pub(super) fn per_layer<T: serde::de::DeserializeOwned>(json: &Json, key: &str) -> Result<Option<Vec<T>>> {
    let count = depth(json)?;
    match json.get::<Vec<T>>(key)? {
        Some(all) if all.len() != count => {
            Err(json.invalid(format!("{key} has {} entries for {count} layers", all.len())))
        }
        all => Ok(all),
    }
}

/// Tells whether a layer is the last of a run, whose length is at `key`.
pub(super) fn every(json: &Json, key: &str) -> Result<impl Fn(usize) -> bool + use<>> {
    let period: NonZeroUsize = json.require(key)?;
    Ok(move |layer| (layer + 1) % period == 0)
}

/// Experts in every layer, routed as Mixtral's are, whose inner width is at `width_key`.
pub(super) fn experts(json: &Json, width_key: &str) -> Result<Experts> {
    // transformers takes these for one key, and writes one or another.
    let count_key = ["n_routed_experts", "num_local_experts"].into_iter().find(|key| json.value(key).is_some());
    Ok(Experts {
        layers: (0..depth(json)?).collect(),
        count: json.require(count_key.unwrap_or("num_experts"))?,
        picks: json.require("num_experts_per_tok")?,
        width: json.require(width_key)?,
        shared_width: None,
        scoring: Scoring::Softmax,
        groups: None,
        normalized: true,
        scale: 1.0,
    })
}

pub(crate) fn activation(json: &Json, key: &str) -> Result<Activation> {
    let name: String = json.require(key)?;
    let known = ACTIVATIONS.into_iter().find(|&(known, _)| known == name);
    known.map(|(_, activation)| activation).ok_or_else(|| {
        let remedy = format!("use a model with one of {}", ACTIVATIONS.map(|(name, _)| name).join(", "));
        Error::unsupported(format!("the activation {} in {key}", Quoted(&name)), remedy)
    })
}

//! Our own keys, for the settings that GGUF has no key for. Other engines ignore them.

use crate::{
    Activation, Config, Embedder, Error, Layer, Result, Rope, RopeScaling,
    error::Quoted,
    gguf::{FILE, Metadata},
    hf::Json,
};

const VERSION: &str = "blueshift.version";
/// All of them, so that none has to be guessed from its text.
pub const END_TOKENS: &str = "blueshift.end_token_ids";
/// The one that is never drawn, or -1. The tokenizer may pad with another.
pub const PAD_TOKEN: &str = "blueshift.pad_token_id";
const ACTIVATION: &str = "blueshift.activation";
/// The slope and the limit.
const CLAMPED_SILU: &str = "blueshift.clamped_silu";
const SCALE: &str = "blueshift.attention.scale";
/// For each layer, with 0 for none.
const WINDOWS: &str = "blueshift.attention.windows";
const INTERLEAVED: &str = "blueshift.rope.interleaved";
const DYNAMIC_FACTOR: &str = "blueshift.rope.dynamic.factor";
const DYNAMIC_CONTEXT: &str = "blueshift.rope.dynamic.original_context_length";
/// A JSON object.
const EMBEDDER: &str = "blueshift.embedder";

const ACTIVATIONS: [(&str, Activation); 4] = [
    ("silu", Activation::Silu),
    ("gelu", Activation::Gelu),
    ("gelu_tanh", Activation::GeluTanh),
    ("relu", Activation::Relu),
];

/// Changes a config that came from GGUF's keys as ours say.
pub fn apply(metadata: &Metadata, mut config: Config) -> Result<Config> {
    if let Some(version @ 2..) = metadata.get::<u32>(VERSION)? {
        return Err(Error::unsupported(format!("{VERSION} {version} in {FILE}"), "use a newer Blueshift"));
    }
    if let Some(name) = metadata.get::<&str>(ACTIVATION)? {
        let known = ACTIVATIONS.into_iter().find(|&(known, _)| known == name);
        config.activation = known.ok_or_else(|| Error::unimplemented(format!("the activation {}", Quoted(name))))?.1;
    }
    match metadata.get::<Vec<f32>>(CLAMPED_SILU)?.as_deref() {
        None => {}
        Some(&[slope, limit]) => config.activation = Activation::ClampedSilu { slope, limit },
        Some(_) => return Err(Error::invalid(FILE, format!("{CLAMPED_SILU} should be two numbers"))),
    }
    if let Some(json) = metadata.get::<&str>(EMBEDDER)? {
        config.embedder = Some(Embedder::from_json(&Json::parse(EMBEDDER, json.as_bytes())?)?);
    }
    config.attention_scale = metadata.get(SCALE)?.unwrap_or(config.attention_scale);
    config.rope_interleaved = metadata.get(INTERLEAVED)?.unwrap_or(config.rope_interleaved);

    let windows: Vec<usize> = metadata.get(WINDOWS)?.unwrap_or_else(|| windows(&config));
    if windows.len() != config.layers.len() {
        return Err(Error::invalid(FILE, format!("{WINDOWS} should have an entry for each layer")));
    }
    let dynamic_factor = metadata.get(DYNAMIC_FACTOR)?;
    for (layer, stated) in config.layers.iter_mut().zip(windows) {
        if let Layer::Attention { window, .. } = layer {
            *window = Some(stated).filter(|&keys| keys > 0);
        }
        if let Some((rope, factor)) = rope_of(layer).zip(dynamic_factor) {
            rope.scaling = RopeScaling::Dynamic { factor, original_context: metadata.require(DYNAMIC_CONTEXT)? };
        }
    }
    Ok(config)
}

/// Adds keys for what `wanted` has, where GGUF's keys gave `found`.
pub fn write(wanted: &Config, found: &Config, metadata: &mut Metadata) {
    metadata.insert(VERSION, 1);
    if wanted.activation != found.activation {
        if let Activation::ClampedSilu { slope, limit } = wanted.activation {
            metadata.insert(CLAMPED_SILU, vec![slope, limit]);
        } else if let Some(&(name, _)) = ACTIVATIONS.iter().find(|&&(_, known)| known == wanted.activation) {
            metadata.insert(ACTIVATION, name);
        }
    }
    if let Some(embedder) = wanted.embedder.as_ref().filter(|_| wanted.embedder != found.embedder) {
        metadata.insert(EMBEDDER, embedder.to_json().to_string().as_str());
    }
    if !is_close(wanted.attention_scale, found.attention_scale) {
        metadata.insert(SCALE, wanted.attention_scale);
    }
    if wanted.rope_interleaved != found.rope_interleaved {
        metadata.insert(INTERLEAVED, wanted.rope_interleaved);
    }
    if windows(wanted) != windows(found) {
        metadata.insert(WINDOWS, windows(wanted));
    }
    for mut layer in wanted.layers.clone() {
        if let Some(&mut Rope { scaling: RopeScaling::Dynamic { factor, original_context }, .. }) = rope_of(&mut layer)
        {
            metadata.insert(DYNAMIC_FACTOR, factor);
            metadata.insert(DYNAMIC_CONTEXT, original_context);
        }
    }
}

/// The window of each layer, or 0.
pub fn windows(config: &Config) -> Vec<usize> {
    let window = |layer: &Layer| if let Layer::Attention { window: Some(keys), .. } = *layer { keys } else { 0 };
    config.layers.iter().map(window).collect()
}

pub fn rope_of(layer: &mut Layer) -> Option<&mut Rope> {
    match layer {
        Layer::Attention { rope, .. } => rope.as_mut(),
        Layer::Latent(latent) => Some(&mut latent.rope),
        _ => None,
    }
}

/// Whether two factors differ by no more than a few roundings.
pub fn is_close(a: f32, b: f32) -> bool {
    (a - b).abs() <= 1e-6 * a.abs()
}

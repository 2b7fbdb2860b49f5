//! Gives a [`Config`] its keys, and reads them back, so that no setting is lost on the way.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use super::{keys, rope};
use crate::{
    Config, Error, Family, Layer, Result,
    gguf::{
        Metadata,
        config::{Architecture, gemma_scale, interleaves, own, stand_in},
        names,
    },
    table::Tensors,
};

/// The config of the same model once its tensors have been rearranged for GGUF.
pub(super) fn as_stored(source: &Config) -> Config {
    let family = stand_in(source.family);
    let rope_interleaved = source.rope_interleaved || interleaves(family);
    let mut config = Config { family, rope_interleaved, norm_offset: 0.0, ..source.clone() };
    config.experts.take_if(|experts| experts.layers.is_empty());
    if matches!(family, Family::Gemma2 | Family::Gemma3) {
        // There is no key for it, so any other scale goes into the last weight of the queries.
        config.attention_scale = gemma_scale(&config);
    }
    for layer in &mut config.layers {
        if let Layer::DeltaNet(net) = layer {
            net.tiled = true;
        }
        own::rope_of(layer).into_iter().for_each(rope::spell_out);
    }
    config
}

/// The keys of a config that is [`as_stored`]. Adds the divisors of RoPE to its `tensors`.
pub(super) fn describe(config: Config, tensors: &mut Tensors) -> Result<Metadata> {
    let mut metadata = keys::write(&config, tensors);
    own::write(&config, &read_back(&metadata, tensors)?, &mut metadata);
    let found = read_back(&metadata, tensors)?;
    let [wanted, found] = [&alike(config, found.clone()), &found].map(|config| format!("{config:#?}"));
    match wanted.lines().zip(found.lines()).find(|(wanted, found)| wanted != found) {
        Some((line, _)) => Err(Error::unsupported(
            format!("a GGUF file of this model, whose settings have `{}`,", line.trim_matches([' ', ',', '(', '{'])),
            "convert it to RDRR",
        )),
        None => Ok(metadata),
    }
}

fn read_back(metadata: &Metadata, tensors: &Tensors) -> Result<Config> {
    let (architecture, mut tensors) = (Architecture::new(metadata)?, tensors.clone());
    match pin!(architecture.config(&mut tensors)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(config) => config,
        Poll::Pending => unreachable!("only divisors are read, and they are in memory"),
    }
}

/// `wanted`, with the values of `found` wherever the difference does not change what the model computes.
fn alike(mut wanted: Config, mut found: Config) -> Config {
    for (wanted, found) in wanted.layers.iter_mut().zip(&mut found.layers) {
        match (own::rope_of(wanted), own::rope_of(found)) {
            (Some(wanted), Some(found)) if own::is_close(wanted.magnitude, found.magnitude) => {
                wanted.magnitude = found.magnitude;
            }
            _ => {}
        }
    }
    if own::is_close(wanted.attention_scale, found.attention_scale) {
        wanted.attention_scale = found.attention_scale;
    }
    // A config may ask for biases in a kind of layer that the model has none of.
    if names::all(&wanted) == names::all(&found) {
        let Config { family, qkv_bias, output_bias, mlp_bias, conv_bias, .. } = found;
        wanted = Config { family, qkv_bias, output_bias, mlp_bias, conv_bias, ..wanted };
    }
    Config { context: found.context.max(wanted.context), ..wanted }
}

//! A checkpoint's tensors as its Hugging Face folder would have them, which is what Doppler expects. But every matrix
//! is `[out, in]`, and each expert and each head of latent attention has its own.

use super::{Item, experts};
use crate::{
    Checkpoint, Config, Error, Family, Layer, Result, RopeScaling, Tensor,
    hf::{Element, names::MIXTRAL},
    order::{ordered, reordered},
    rdrr::names::respell,
    table::Tensors,
    view::{has_rows, map},
};

/// The config of the tensors that [`arrange`] gives.
pub(super) fn as_stored(source: &Config) -> Config {
    // Doppler 0.1.9 knows only the published order.
    let mut config = ordered(source, false);
    for layer in &mut config.layers {
        if let Layer::Attention { rope: Some(rope), .. } | Layer::Latent(crate::Latent { rope, .. }) = layer
            && let RopeScaling::Long { short, long, .. } = &rope.scaling
            && short == long
        {
            rope.scaling = RopeScaling::Divisors(short.clone());
        }
    }
    config
}

pub(super) fn arrange(
    checkpoint: &Checkpoint,
    stored: &Config,
    store: &dyn Fn(&str, Tensor) -> Tensor,
) -> Result<Vec<Item>> {
    let mut tensors = Tensors::new();
    for (name, tensor) in checkpoint.tensors().filter(|(_, tensor)| has_rows(tensor)) {
        let tensor = reordered(name, tensor.clone(), checkpoint.config(), stored);
        let tensor = tensor.ok_or_else(|| Error::invalid_tensor(name, "its shape does not fit the configuration"))?;
        let (name, tensor) = match tensor.shape[..] {
            // A rate of 0 has no logarithm that is finite.
            _ if name.ends_with(".A") => (format!("{name}_log"), map(tensor, |rate| (-rate).ln().max(-200.0))),
            // GGUF drops the axis of a convolution's one input channel.
            [channels, taps] if name.ends_with("conv1d.weight") || name.ends_with("conv.conv.weight") => {
                (name.into(), tensor.with_shape(&[channels, 1, taps]).expect("only an axis of one is new"))
            }
            _ => (name.into(), tensor),
        };
        let tensor = store(&name, tensor);
        tensors.insert(name, tensor);
    }
    let packed = experts::pack(&mut tensors, stored);
    let spellings = MIXTRAL.iter().filter(|_| stored.family == Family::Mixtral);
    let plain = tensors.into_iter().map(|(name, Tensor { dtype, shape, data })| Item {
        name: spellings.clone().fold(name, |name, &(own, usual)| respell(name, &(usual, own))),
        tensor: Tensor { dtype: Element::Plain(dtype), shape, data },
    });
    Ok(plain.chain(packed).collect())
}

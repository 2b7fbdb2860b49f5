//! A checkpoint's tensors as its Hugging Face folder would have them, which is what Doppler expects. But every matrix
//! is `[out, in]`, and each expert and each head of latent attention has its own.

use super::{Item, experts};
use crate::{
    Checkpoint, Config, DeltaNet, Error, Extent, Family, Layer, Result, RopeScaling, Tensor,
    gguf::export::views::shuffle,
    hf::{Element, names::MIXTRAL},
    rdrr::names::{in_layer, respell},
    table::Tensors,
    view::{decoded, has_rows, map},
};

/// The config of the tensors that [`arrange`] gives.
pub(super) fn as_stored(source: &Config) -> Config {
    // These pair neighbours only in GGUF files. Doppler 0.1.9 knows only halves.
    let is_llama = matches!(source.family, Family::Llama | Family::Mistral | Family::Mixtral | Family::SmolLm3);
    let mut config = Config { rope_interleaved: source.rope_interleaved && !is_llama, ..source.clone() };
    for layer in &mut config.layers {
        match layer {
            Layer::DeltaNet(net) => net.tiled = false,
            Layer::Attention { rope: Some(rope), .. } | Layer::Latent(crate::Latent { rope, .. }) => {
                if let RopeScaling::Long { short, long, .. } = &rope.scaling
                    && short == long
                {
                    rope.scaling = RopeScaling::Divisors(short.clone());
                }
            }
            _ => {}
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

/// Undoes what a GGUF file has done to the order of rows and columns. `None` if the tensor does not have them.
fn reordered(name: &str, tensor: Tensor, source: &Config, stored: &Config) -> Option<Tensor> {
    let Some((layer, name)) = in_layer(name) else { return Some(tensor) };
    let module = name.trim_end_matches(".weight").trim_end_matches(".bias");
    match (source.layers.get(layer), module) {
        (Some(Layer::DeltaNet(net)), _) if net.tiled && net.value_heads > net.key_heads => untile(tensor, module, net),
        (Some(Layer::Attention { rope, .. }), "self_attn.q_proj" | "self_attn.k_proj")
            if source.rope_interleaved != stored.rope_interleaved =>
        {
            let (dims, head_dim) = (rope.as_ref().map_or(source.head_dim, |rope| rope.dims), source.head_dim);
            let order = (0..dims).step_by(2).chain((1..dims).step_by(2)).chain(dims..head_dim);
            let fits = tensor.shape.len() <= 2 && tensor.shape[0].is_multiple_of(head_dim);
            let (row_len, tensor) = (tensor.shape.get(1).copied().unwrap_or(1), with_rows(tensor));
            fits.then(|| shuffle(tensor, row_len, order.collect()))
        }
        _ => Some(tensor),
    }
}

/// A delta net's value heads go from taking the key heads in turn to one run for each key head.
fn untile(tensor: Tensor, module: &str, net: &DeltaNet) -> Option<Tensor> {
    let DeltaNet { key_heads, key_dim, value_heads, value_dim, .. } = *net;
    let run = value_heads / key_heads;
    let order = (0..value_heads).map(|head| head % run * key_heads + head / run);
    let (skipped, head_rows) = match module.strip_prefix("linear_attn.").unwrap_or_default() {
        "in_proj_qkv" | "conv1d" => (2 * key_heads * key_dim, value_dim),
        "in_proj_z" => (0, value_dim),
        "in_proj_a" | "in_proj_b" | "A" | "dt_bias" => (0, 1),
        "out_proj" => {
            let fits = tensor.shape.last() == Some(&(value_heads * value_dim));
            let splits_blocks = !value_dim.is_multiple_of(tensor.dtype.block_len());
            let tensor = if splits_blocks { decoded(tensor.clone(), &tensor.shape) } else { tensor };
            return fits.then(|| shuffle(tensor, value_dim, order.collect()));
        }
        _ => return Some(tensor),
    };
    let tensor = with_rows(tensor);
    (tensor.shape[0] == skipped + value_heads * head_rows).then(|| {
        let heads = order.map(|head| skipped + head * head_rows).map(|first| first..first + head_rows);
        let runs = std::iter::once(0..skipped).chain(heads).map(|rows| tensor.rows(rows).data);
        Tensor { data: Extent::joined(runs), ..tensor.clone() }
    })
}

/// A vector of blocks has no rows to move, and becomes F32.
fn with_rows(tensor: Tensor) -> Tensor {
    tensor.with_shape(&tensor.shape).expect("the shape is its own")
}

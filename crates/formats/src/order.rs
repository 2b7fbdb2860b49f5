//! The order of rows and columns in which GGUF differs from a published checkpoint, in both directions.

use std::{io, ops::Range};

use crate::{
    Config, DeltaNet, Extent, Family, Layer, Tensor,
    rdrr::names::in_layer,
    view::{Recipe, decoded, view},
};

/// The config of the same model with its tensors in GGUF's order, or else in the published one.
pub(crate) fn ordered(config: &Config, as_gguf: bool) -> Config {
    let mut config = config.clone();
    // These pair neighbours only in GGUF files.
    if matches!(config.family, Family::Llama | Family::Mistral | Family::Mixtral | Family::SmolLm3) {
        config.rope_interleaved = as_gguf;
    }
    for layer in &mut config.layers {
        if let Layer::DeltaNet(net) = layer {
            net.tiled = as_gguf;
        }
    }
    config
}

/// Whether it is the columns of the matrix with this Hugging Face name that may move, and not its rows.
pub(crate) fn moves_columns(name: &str) -> bool {
    name.trim_end_matches(".weight").ends_with("linear_attn.out_proj")
}

/// The tensor with this Hugging Face name, brought from the order of one config to that of another. `None` if it does
/// not have the rows or columns that are to be moved.
pub(crate) fn reordered(name: &str, tensor: Tensor, from: &Config, to: &Config) -> Option<Tensor> {
    let Some((layer, module)) = in_layer(name) else { return Some(tensor) };
    let (module, head_dim) = (module.trim_end_matches(".weight").trim_end_matches(".bias"), from.head_dim);
    let (rotated, period) = match (from.layers.get(layer), to.layers.get(layer), module) {
        (Some(Layer::DeltaNet(old)), Some(Layer::DeltaNet(net)), _) if old.tiled != net.tiled => {
            return regroup(tensor, module, net);
        }
        _ if from.rope_interleaved == to.rope_interleaved => return Some(tensor),
        (Some(Layer::Attention { rope, .. }), _, "self_attn.q_proj" | "self_attn.k_proj") => {
            (0..rope.as_ref().map_or(head_dim, |rope| rope.dims), head_dim)
        }
        (Some(Layer::Latent(latent)), _, "self_attn.q_proj" | "self_attn.q_b_proj") => {
            (head_dim - latent.rope.dims..head_dim, head_dim)
        }
        (Some(Layer::Latent(latent)), _, "self_attn.kv_a_proj_with_mqa") => {
            (latent.rank..latent.rank + latent.rope.dims, latent.rank + latent.rope.dims)
        }
        _ => return Some(tensor),
    };
    let runs = if to.rope_interleaved { 2 } else { rotated.len() / 2 };
    let moved = in_turn(rotated.len(), runs).map(|row| rotated.start + row);
    let order = (0..rotated.start).chain(moved).chain(rotated.end..period);
    let fits = tensor.shape.len() <= 2 && tensor.shape[0].is_multiple_of(period);
    let (row_len, tensor) = (tensor.shape.get(1).copied().unwrap_or(1), with_rows(tensor));
    fits.then(|| shuffle(tensor, row_len, order.collect()))
}

/// The numbers below `count`, cut into so many equal runs, which then take turns.
fn in_turn(count: usize, runs: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |place| place % runs * (count / runs) + place / runs)
}

/// Brings a delta net's value heads to the order of `net` from the other one.
fn regroup(tensor: Tensor, module: &str, net: &DeltaNet) -> Option<Tensor> {
    let DeltaNet { key_heads, key_dim, value_heads, value_dim, tiled, .. } = *net;
    let order = in_turn(value_heads, if tiled { key_heads } else { value_heads / key_heads });
    let (skipped, head_rows) = match module.strip_prefix("linear_attn.").unwrap_or_default() {
        _ if value_heads == key_heads => return Some(tensor),
        "in_proj_qkv" | "conv1d" => (2 * key_heads * key_dim, value_dim),
        "in_proj_z" => (0, value_dim),
        "in_proj_a" | "in_proj_b" | "A" | "dt_bias" => (0, 1),
        _ if moves_columns(module) => {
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

/// Cuts a tensor into pieces of `piece_len` elements, and reorders each run of as many pieces as `order` has: it names
/// the one that comes to each place. A piece is a row or whole blocks, and the runs fill the tensor.
fn shuffle(tensor: Tensor, piece_len: usize, order: Vec<usize>) -> Tensor {
    let count = tensor.data.size() / tensor.dtype.bytes(piece_len) as u64;
    let pieces = Tensor { shape: vec![count as usize, piece_len], ..tensor.clone() };
    Tensor { shape: tensor.shape, ..view(pieces.dtype, pieces.shape.clone(), Shuffle { pieces, order }) }
}

struct Shuffle {
    pieces: Tensor,
    order: Vec<usize>,
}

impl Recipe for Shuffle {
    async fn fill(&self, places: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let (run, piece_bytes) = (self.order.len(), into.len() / places.len());
        let sources = places.map(|place| place - place % run + self.order[place % run]);
        // One read for all, since each is a round trip where the source is not mapped.
        let (first, last) = sources.clone().fold((usize::MAX, 0), |(first, last), at| (first.min(at), last.max(at)));
        let span = self.pieces.rows(first..last + 1);
        let span = span.data.bytes().await?;
        for (source, piece) in sources.zip(into.chunks_mut(piece_bytes)) {
            piece.copy_from_slice(&span[(source - first) * piece_bytes..][..piece_bytes]);
        }
        Ok(())
    }
}

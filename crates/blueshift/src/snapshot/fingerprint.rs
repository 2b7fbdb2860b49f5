//! Tells models apart without reading all their weights. Saved snapshots store the result, so it must never change.

use blueshift_formats::{Extent, Overrides, Tensor};
use blueshift_graph::Graph;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Training changes nearly every tensor, so a few pieces tell a fine-tune from its base.
const PIECES: usize = 64;
const PIECE_BYTES: u64 = 4096;

/// Pieces of a model's stored tensors, still unread.
pub struct Samples(Vec<Extent>);

impl Samples {
    /// The middle of some of the tensors, which come in the order of their names.
    pub fn of<'a>(tensors: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Self {
        let mut all: Vec<_> = tensors.enumerate().collect();
        // Multiples of the golden ratio spread evenly, and keep step with no number of tensors in a layer.
        all.sort_by_key(|&(index, _)| (index as u32).wrapping_mul(0x9e37_79b9));
        let pieces = all.into_iter().take(PIECES).filter_map(|(_, (_, tensor))| {
            let size = tensor.data.size().min(PIECE_BYTES);
            tensor.data.slice((tensor.data.size() - size) / 2 / PIECE_BYTES * PIECE_BYTES, size)
        });
        Self(pieces.collect())
    }

    /// Hashes them with the names, types and shapes of all tensors, and the settings that no tensor shows.
    pub async fn fingerprint(
        &self,
        tensors: &[crate::TensorInfo],
        graph: &Graph,
        overrides: &Overrides,
    ) -> Result<[u8; 32]> {
        let mut hash = Sha256::new();
        let mut numbers: Vec<_> = graph.windows.iter().map(|window| window.unwrap_or(0) as i64).collect();
        // Coarse, since a power is rounded differently from one platform to the next.
        let rotations =
            graph.ropes.iter().map(|rope| rope.at(1).turns([1; 3]).map(|[cos, sin]| cos + sin).sum::<f32>());
        numbers.extend(rotations.map(|sum| (sum * 64.0).round() as i64));
        for tensor in tensors {
            hash.update(&tensor.name);
            hash.update(&tensor.dtype);
            numbers.extend(tensor.shape.iter().map(|&axis| axis as i64));
        }
        numbers.into_iter().for_each(|number| hash.update(number.to_le_bytes()));
        if !overrides.is_empty() {
            hash.update(overrides.to_string());
        }
        for piece in &self.0 {
            hash.update(piece.bytes().await.map_err(|error| Error::read(&error))?);
        }
        Ok(hash.finalize().into())
    }
}

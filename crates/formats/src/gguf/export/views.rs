//! The rearrangements that only writing needs.

use std::{io, ops::Range};

use crate::{
    DType, Tensor,
    view::{Recipe, put_f32, view},
};

/// `(x + plus) · times` of each element, as F32.
pub(super) fn affine(tensor: Tensor, plus: f32, times: f32) -> Tensor {
    struct Affine(Tensor, f32, f32);

    impl Recipe for Affine {
        async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
            put_f32(self.0.rows(rows).to_f32().await?.into_iter().map(|x| (x + self.1) * self.2), into);
            Ok(())
        }
    }

    view(DType::F32, tensor.shape.clone(), Affine(tensor, plus, times))
}

/// Cuts a tensor into pieces of `piece_len` elements, and reorders each run of as many pieces as `order` has: it names
/// the one that comes to each place. A piece is a row or whole blocks, and the runs fill the tensor.
pub(crate) fn shuffle(tensor: Tensor, piece_len: usize, order: Vec<usize>) -> Tensor {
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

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

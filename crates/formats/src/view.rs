//! Tensors whose bytes are computed from stored ones when they are read, a few rows at a time.
//!
//! Making a view reads nothing, and reading all of one, in pieces of any size, costs time linear in its size.

use std::{
    io,
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use crate::{Advice, DType, Extent, Pending, Source, Tensor};

/// How the rows of a view are made. A row is one index of its outermost axis.
pub(crate) trait Recipe: Send + Sync + 'static {
    /// Fills `into`, which is as large as `rows`. There is at least one.
    fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> impl Future<Output = io::Result<()>>;
}

/// Whether a tensor whose shape has not been checked has rows to make a view of.
pub(crate) fn has_rows(tensor: &Tensor) -> bool {
    !tensor.shape.is_empty() && tensor.data.size() > 0
}

/// The tensor that `recipe` makes. It is no vector of blocks.
pub(crate) fn view(dtype: DType, shape: Vec<usize>, recipe: impl Recipe) -> Tensor {
    let (rows, row_shape) = shape.split_first().unwrap_or((&1, &[]));
    Tensor { dtype, data: computed(*rows, dtype.tensor_bytes(row_shape), recipe), shape }
}

/// The bytes that `recipe` makes, which need be of no weight type.
pub(crate) fn computed(rows: usize, row_bytes: u64, recipe: impl Recipe) -> Extent {
    Extent::whole(Arc::new(View { recipe, rows, row_bytes }))
}

struct View<R> {
    recipe: R,
    rows: usize,
    row_bytes: u64,
}

impl<R: Recipe> Source for View<R> {
    fn size(&self) -> u64 {
        self.rows as u64 * self.row_bytes
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        Box::pin(async move {
            if into.is_empty() {
                return Ok(());
            }
            let end = offset + into.len() as u64;
            let rows = (offset / self.row_bytes) as usize..end.div_ceil(self.row_bytes) as usize;
            let whole_bytes = rows.len() * self.row_bytes as usize;
            if whole_bytes == into.len() {
                return self.recipe.fill(rows, into).await;
            }
            let mut whole = vec![0; whole_bytes];
            self.recipe.fill(rows, &mut whole).await?;
            into.copy_from_slice(&whole[(offset % self.row_bytes) as usize..][..into.len()]);
            Ok(())
        })
    }
}

/// Stores values as the bytes of an F32 tensor.
pub(crate) fn put_f32(values: impl IntoIterator<Item = f32>, into: &mut [u8]) {
    into.chunks_exact_mut(4).zip(values).for_each(|(bytes, value)| bytes.copy_from_slice(&value.to_le_bytes()));
}

/// `function` of each element, as F32.
pub(crate) fn map(tensor: Tensor, function: fn(f32) -> f32) -> Tensor {
    view(DType::F32, tensor.shape.clone(), Map(tensor, function))
}

/// The elements in their order, as F32 of any shape that has as many.
pub(crate) fn decoded(tensor: Tensor, shape: &[usize]) -> Tensor {
    view(DType::F32, shape.to_vec(), Map(tensor, |value| value))
}

struct Map(Tensor, fn(f32) -> f32);

impl Recipe for Map {
    async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let row_len = into.len() / size_of::<f32>() / rows.len();
        put_f32(self.0.elements(rows.start * row_len..rows.end * row_len).await?.into_iter().map(self.1), into);
        Ok(())
    }
}

/// The even rows of a tensor, and the odd ones.
pub(crate) fn deinterleave(tensor: &Tensor) -> [Tensor; 2] {
    struct Alternate(Tensor, usize);

    impl Recipe for Alternate {
        async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
            let row_bytes = into.len() / rows.len();
            let pairs = self.0.rows(2 * rows.start..2 * rows.end);
            for (pair, row) in pairs.data.bytes().await?.chunks(2 * row_bytes).zip(into.chunks_mut(row_bytes)) {
                row.copy_from_slice(&pair[self.1 * row_bytes..][..row_bytes]);
            }
            pairs.data.advise(Advice::Done);
            Ok(())
        }
    }

    let shape = [&[tensor.shape[0] / 2], &tensor.shape[1..]].concat();
    [0, 1].map(|parity| view(tensor.dtype, shape.clone(), Alternate(tensor.clone(), parity)))
}

/// A matrix with its axes swapped. Blocks cannot be, so a quantised one becomes F32.
pub(crate) fn transpose(matrix: Tensor) -> Tensor {
    let matrix = if matrix.dtype.block_len() > 1 { map(matrix, |weight| weight) } else { matrix };
    view(matrix.dtype, vec![matrix.shape[1], matrix.shape[0]], Transpose { matrix, held: Mutex::default() })
}

struct Transpose {
    matrix: Tensor,
    /// Each row needs a little of every stored one. So an unmapped matrix is read once, and held until the last row has
    /// been asked for.
    held: Mutex<Option<Vec<u8>>>,
}

impl Recipe for Transpose {
    async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        if let Some(stored) = self.matrix.data.mapped() {
            self.copy_columns(stored, rows.clone(), into);
            if rows.end == self.matrix.shape[1] {
                self.matrix.data.advise(Advice::Done);
            }
            return Ok(());
        }
        let held = || self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = held().take();
        let stored = match taken {
            Some(stored) => stored,
            None => self.matrix.data.bytes().await?.into_owned(),
        };
        self.copy_columns(&stored, rows.clone(), into);
        *held() = (rows.end < self.matrix.shape[1]).then_some(stored);
        Ok(())
    }
}

impl Transpose {
    fn copy_columns(&self, stored: &[u8], columns: Range<usize>, into: &mut [u8]) {
        match self.matrix.dtype.block_bytes() {
            2 => copy_columns::<2>(stored, self.matrix.shape[1], columns, into),
            _ => copy_columns::<4>(stored, self.matrix.shape[1], columns, into),
        }
    }
}

/// Makes a row of each of some columns of a matrix that has `width` elements of `N` bytes in a row.
fn copy_columns<const N: usize>(stored: &[u8], width: usize, columns: Range<usize>, into: &mut [u8]) {
    /// Stored rows that are worked on together, so that they stay in the cache from one column to the next.
    const BAND: usize = 32;
    let (stored, into) = (stored.as_chunks::<N>().0, into.as_chunks_mut::<N>().0);
    let height = stored.len() / width;
    for (first, band) in (0..).step_by(BAND).zip(stored.chunks(BAND * width)) {
        for (column, row) in columns.clone().zip(into.chunks_mut(height)) {
            row[first..].iter_mut().zip(band.chunks(width)).for_each(|(element, from)| *element = from[column]);
        }
    }
}

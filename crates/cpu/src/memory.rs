//! Buffers whose allocation may fail, and the views of them that kernels use.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut, Range},
};

use blueshift_graph::BackendError;
use bytemuck::Pod;

/// The size of a cache line, and of the widest vector.
pub const LINE_BYTES: usize = 64;

/// Plain data that starts on a cache line. It comes zeroed from the system, so it is not resident until it is used.
#[derive(Default)]
pub struct Buffer<T> {
    storage: Box<[T]>,
    aligned: Range<usize>,
}

impl<T: Pod + Default> Buffer<T> {
    /// Makes room for `len` elements. Growing loses the contents. `purpose` completes the error message.
    pub fn reserve(&mut self, len: usize, purpose: &str) -> Result<(), BackendError> {
        if len > self.len() {
            *self = Self::default();
            let slack = LINE_BYTES / size_of::<T>();
            self.storage = bytemuck::try_zeroed_slice_box(len.saturating_add(slack)).map_err(|()| {
                let megabytes = len.saturating_mul(size_of::<T>()).div_ceil(1_000_000);
                BackendError::OutOfMemory(format!("{purpose} ({megabytes} MB more)"))
            })?;
            let start = self.storage.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<T>();
            self.aligned = start..start + len;
        }
        Ok(())
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.storage[self.aligned.clone()]
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.aligned.clone()]
    }
}

/// Rows of `width` values that start `stride` apart.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub width: usize,
    pub stride: usize,
}

impl<'a> Matrix<'a> {
    #[inline]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.data[row * self.stride..][..self.width]
    }

    #[inline]
    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self { data: &self.data[rows.start * self.stride + cols.start..], rows: rows.len(), width: cols.len(), ..*self }
    }
}

/// A slice that several threads write, each to parts of its own.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `part` hands each element to one thread at a time, which is sending it.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The `len` elements from `start`.
    ///
    /// # Safety
    /// No two parts that are in use at the same time may overlap.
    #[inline]
    pub unsafe fn part(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in bounds, and the caller keeps it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_aligned_and_an_impossible_one_is_an_error() {
        let mut buffer = Buffer::<f32>::default();
        buffer.reserve(5, "a test").unwrap();
        assert_eq!((buffer.len(), buffer.as_ptr().addr() % LINE_BYTES), (5, 0));
        let error = buffer.reserve(usize::MAX / 4, "a test").unwrap_err();
        assert!(error.to_string().contains("too little memory for a test"), "{error}");
    }
}

//! Prefetching that keeps pace with the arithmetic.
//!
//! A processor waits for only a dozen lines at a time, so a burst of prefetches stalls it, and memory then idles while
//! it computes. Kernels therefore ask for a little at each *beat* of their innermost loops.

use crate::simd::Simd;

/// A walk over memory that is needed soon. It need not stay within anything.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub address: *const u8,
    /// The bytes from one beat to the next.
    pub pace: usize,
}

impl Ahead {
    /// Takes `stride` elements at each beat.
    #[inline(always)]
    pub fn over<E>(elements: &[E], stride: usize) -> Self {
        Self { address: elements.as_ptr().cast(), pace: stride * size_of::<E>() }
    }

    #[inline(always)]
    pub fn beat<S: Simd>(&mut self, s: S) {
        s.prefetch(self.address);
        self.address = self.address.wrapping_add(self.pace);
    }

    /// Leaves some beats to a kernel.
    #[inline(always)]
    pub fn lend(&mut self, beats: usize) -> Self {
        let lent = *self;
        self.address = self.address.wrapping_add(beats * self.pace);
        lent
    }
}

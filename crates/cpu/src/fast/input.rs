//! The left side of a product, normed and quantised once for all the weights that it meets.
//!
//! Every 32 values have their own f32 scale, so an outlier costs only its neighbours their precision, and no size
//! overflows.

use blueshift_graph::BackendError;

use super::math::{self, ROUNDER};
use crate::{
    memory::{Buffer, Disjoint, LINE_BYTES, Matrix},
    pool::Pool,
    program::{Extremes, Product},
    simd::{Simd, unroll, vectorized},
};

/// Values that share a scale.
const SCALED_TOGETHER: usize = 32;
/// The largest magnitude of a quantised value.
pub const LARGEST: usize = 127;

#[derive(Default)]
pub struct Input {
    floats: Buffer<f32>,
    quantized: Buffer<u8>,
}

/// A prepared input. Only the forms that its product needs are filled in.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub rows: usize,
    pub cols: usize,
    pub floats: Matrix<'a>,
    quantized: &'a [u8],
}

impl<'a> Tokens<'a> {
    /// Some quantised rows.
    #[inline(always)]
    pub fn quantized(&self, first: usize, count: usize) -> (&'a [u8], Layout) {
        let layout = Layout { cols: self.cols };
        (&self.quantized[first * layout.stride()..][..count * layout.stride()], layout)
    }
}

/// Where the parts of a quantised row are, in bytes. It starts with its int8 values.
///
/// Formats have groups of 16 or of 32 weights. For each size there follow, as f32, the scale of every group of values,
/// and then the sum that it stands for.
#[derive(Clone, Copy)]
pub struct Layout {
    cols: usize,
}

impl Layout {
    #[inline(always)]
    pub fn scales(self, group_len: usize) -> usize {
        self.cols + if group_len == 32 { 0 } else { 2 * self.factor_bytes(32) }
    }

    #[inline(always)]
    pub fn sums(self, group_len: usize) -> usize {
        self.scales(group_len) + self.factor_bytes(group_len)
    }

    /// An odd number of cache lines, so that the rows of a tile fall into different sets of the cache.
    #[inline(always)]
    pub fn stride(self) -> usize {
        ((self.sums(16) + self.factor_bytes(16)).div_ceil(LINE_BYTES) | 1) * LINE_BYTES
    }

    #[inline(always)]
    fn factor_bytes(self, group_len: usize) -> usize {
        self.cols / group_len * size_of::<f32>()
    }
}

/// Rows of floats are padded with zeros to whole groups of 32, and to an odd number of cache lines.
fn float_stride(cols: usize) -> usize {
    cols.next_multiple_of(32) + LINE_BYTES / size_of::<f32>()
}

impl Input {
    pub fn reserve(&mut self, extremes: Extremes, rows: usize) -> Result<(), BackendError> {
        self.floats.reserve(rows.saturating_mul(float_stride(extremes.float_cols)), "the activations")?;
        self.quantized.reserve(rows.saturating_mul(Layout { cols: extremes.block_cols }.stride()), "the activations")
    }

    /// Takes `x`, in the forms that the product's segments need.
    pub fn prepare<S: Simd>(
        &mut self,
        s: S,
        pool: &mut Pool,
        scratch: &mut [Buffer<f32>],
        op: &Product,
        x: Matrix,
    ) -> Tokens<'_> {
        let needs = |quantized| op.segments.iter().any(|segment| segment.dtype.is_quantized() == quantized);
        let floats = needs(false).then(|| Disjoint::new(&mut self.floats));
        let quantized = needs(true).then(|| Disjoint::new(&mut self.quantized));
        let (layout, stride) = (Layout { cols: x.width }, float_stride(x.width));
        pool.run_with(scratch, x.rows, |row, scratch| {
            vectorized!(s, {
                let mut values = x.row(row);
                if floats.is_some() || op.norm.is_some() {
                    // SAFETY: a row belongs to one task.
                    let padded = floats.as_ref().map(|floats| unsafe { floats.part(row * stride, stride) });
                    let (copy, padding) = padded.unwrap_or_else(|| &mut scratch[..x.width]).split_at_mut(x.width);
                    copy.copy_from_slice(values);
                    padding.fill(0.0);
                    if let Some(norm) = &op.norm {
                        math::normalize(s, norm, copy);
                    }
                    values = copy;
                }
                if let Some(quantized) = &quantized {
                    // SAFETY: a row belongs to one task.
                    quantize(s, values, layout, unsafe { quantized.part(row * layout.stride(), layout.stride()) });
                }
            });
        });
        let floats = Matrix { data: &self.floats, rows: x.rows, width: x.width.next_multiple_of(32), stride };
        Tokens { rows: x.rows, cols: x.width, floats, quantized: &self.quantized }
    }
}

#[inline(always)]
fn quantize<S: Simd>(s: S, values: &[f32], layout: Layout, out: &mut [u8]) {
    let (bytes, factors) = out.split_at_mut(values.len());
    let factors: &mut [f32] = bytemuck::cast_slice_mut(factors);
    let at = |offset: usize| (offset - values.len()) / size_of::<f32>();
    let groups = values.as_chunks::<SCALED_TOGETHER>().0.iter().zip(bytes.as_chunks_mut::<SCALED_TOGETHER>().0);
    for (group, (values, bytes)) in groups.enumerate() {
        // The floor keeps the reciprocal finite.
        let mut largest = s.splat(1e-20);
        unroll!(for i in 0..SCALED_TOGETHER / S::LANES => {
            let magnitudes = s.and(s.bits(s.read(&values[i * S::LANES..])), s.splat_int(i32::MAX));
            largest = s.max(s.with_bits(magnitudes), largest);
        });
        let scale = s.max_of_lanes(largest) * (1.0 / LARGEST as f32);
        let (reciprocal, mut sums) = (s.splat(scale.recip()), [s.splat(0.0); 2]);
        unroll!(for i in 0..SCALED_TOGETHER / S::LANES => {
            let start = i * S::LANES;
            let rounded = s.mul_add(s.read(&values[start..]), reciprocal, s.splat(ROUNDER));
            // SAFETY: the slice has a byte for each lane.
            unsafe { s.store_bytes(bytes[start..][..S::LANES].as_mut_ptr(), s.bits(rounded)) };
            sums[start / 16] = s.add(sums[start / 16], s.sub(rounded, s.splat(ROUNDER)));
        });
        let sums = [scale * s.sum_of_lanes(sums[0]), scale * s.sum_of_lanes(sums[1])];
        let sum = sums[0] + sums[1];
        // A value that is not finite has made the sum NaN, and must not come out of the product as a number.
        let scale = scale + 0.0 * sum;
        factors[at(layout.scales(32)) + group] = scale;
        factors[at(layout.sums(32)) + group] = sum;
        factors[at(layout.scales(16)) + 2 * group..][..2].fill(scale);
        factors[at(layout.sums(16)) + 2 * group..][..2].copy_from_slice(&sums);
    }
}

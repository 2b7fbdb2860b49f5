//! The left side of a product, normed and quantised once for all the weights that it meets.
//!
//! Every 32 values have their own f32 scale, so no size overflows. Real models have outliers, which would cost their
//! neighbours most of their precision. A group with an unusually large scale is therefore *refined*: what rounding left
//! over is quantised too, and multiplied in a second dot product.

use blueshift_formats::DType;
use blueshift_graph::BackendError;
use half::bf16;

use super::{
    math::{self, ROUNDER},
    tasks::Tasks,
};
use crate::{
    kernels::Operands,
    memory::{Buffer, Disjoint, LINE_BYTES, Matrix},
    pool::Pool,
    program::{Extremes, InputShape},
    simd::{Simd, unroll, vectorized},
};

/// Values that share a scale.
pub const SCALED_TOGETHER: usize = 32;
/// The largest magnitude of a quantised value.
pub const LARGEST: usize = 127;
/// The scale of a remainder, as a share of its group's. A remainder is at most half a step.
pub const REMAINDER_SCALE: f32 = 0.5 / LARGEST as f32;
/// Groups are refined from this multiple of their row's mean scale. In SmolLM2 that is about one in six, and it cuts
/// the Kullback-Leibler divergence from f32 activations from 0.0027 to 0.0005.
const REFINE_FROM: f32 = 1.4;
/// Weights in a block of the formats that have the largest.
const LARGEST_BLOCK: usize = 256;
/// Columns that share a `u16` with a bit for each refined group.
pub const MASK_COLS: usize = 16 * SCALED_TOGETHER;
/// Smaller weights meet the input unrounded. They take little time, and among them are routers, whose picks rounding
/// would change.
const FEWEST_PAIRED_ROWS: usize = 512;

#[derive(Default)]
pub struct Input {
    floats: Buffer<f32>,
    pairs: Buffer<f32>,
    quantized: Buffer<u8>,
}

/// A prepared input. Only the forms that its product needs are filled in.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub cols: usize,
    pub floats: Matrix<'a>,
    /// The values as bf16, two in each element.
    pairs: Option<&'a [f32]>,
    quantized: &'a [u8],
    layout: Layout,
}

impl<'a> Tokens<'a> {
    /// Leaves out the rows before `row`, and the pairs.
    #[inline(always)]
    pub fn skip(&self, row: usize) -> Self {
        let data = self.floats.data.get(row * self.floats.stride..).unwrap_or_default();
        let quantized = self.quantized.get(row * self.layout.stride()..).unwrap_or_default();
        Self { floats: Matrix { data, rows: self.floats.rows - row, ..self.floats }, pairs: None, quantized, ..*self }
    }

    /// The pairs, if there are any, as an input of half the columns.
    pub fn paired(&self) -> Option<Self> {
        let cols = self.cols / 2;
        let floats = Matrix { data: self.pairs?, width: cols, stride: float_stride(cols), ..self.floats };
        Some(Self { cols, floats, pairs: None, ..*self })
    }

    /// Some quantised rows.
    #[inline(always)]
    pub fn quantized(&self, first: usize, count: usize) -> (&'a [u8], Layout) {
        let layout = self.layout;
        (&self.quantized[first * layout.stride()..][..count * layout.stride()], layout)
    }
}

/// Where the parts of a quantised row are, in bytes.
///
/// ```text
/// values, i8 | remainders, i8 | scales and sums by 32, f32 | scales and sums by 16, f32 | masks, u16
/// ```
///
/// Formats have groups of 16 or of 32 weights, hence the two sizes. A sum is that of the numbers a group stands for,
/// remainders included. Only refined groups have their remainders written.
///
/// A row is padded to whole blocks of any format, so the padding of weights needs no care: it meets zeros in the last
/// group, and then groups whose scales and sums are zero.
#[derive(Clone, Copy)]
pub struct Layout {
    /// With the padding.
    pub cols: usize,
}

impl Layout {
    fn new(cols: usize) -> Self {
        Self { cols: cols.next_multiple_of(LARGEST_BLOCK) }
    }

    #[inline(always)]
    pub fn remainders(self) -> usize {
        self.cols
    }

    #[inline(always)]
    pub fn scales(self, group_len: usize) -> usize {
        2 * self.cols + if group_len == 32 { 0 } else { 2 * self.factor_bytes(32) }
    }

    #[inline(always)]
    pub fn sums(self, group_len: usize) -> usize {
        self.scales(group_len) + self.factor_bytes(group_len)
    }

    #[inline(always)]
    fn masks(self) -> usize {
        self.sums(16) + self.factor_bytes(16)
    }

    /// A bit for each group of 32 from `col` to the next multiple of [`MASK_COLS`], set if it is refined.
    ///
    /// # Safety
    /// `row` must point to a quantised row that has that column.
    #[inline(always)]
    pub unsafe fn refined(self, row: *const u8, col: usize) -> u32 {
        // SAFETY: the row has a mask for each of its columns.
        let mask = unsafe { *row.add(self.masks()).cast::<[u8; 2]>().add(col / MASK_COLS) };
        u32::from(u16::from_le_bytes(mask)) >> (col % MASK_COLS / SCALED_TOGETHER)
    }

    /// An odd number of cache lines, so that the rows of a tile fall into different sets of the cache.
    #[inline(always)]
    pub fn stride(self) -> usize {
        ((self.masks() + 2 * self.cols.div_ceil(MASK_COLS)).div_ceil(LINE_BYTES) | 1) * LINE_BYTES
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
    pub fn reserve<S: Simd>(&mut self, s: S, extremes: &Extremes, rows: usize) -> Result<(), BackendError> {
        extremes.inputs.iter().try_for_each(|&InputShape { cols, picks, quantized }| {
            let len = |stride: usize| (rows * picks).saturating_mul(stride);
            if quantized {
                return self.quantized.reserve(len(Layout::new(cols).stride()), "the activations");
            }
            self.pairs.reserve(if s.has_pairs() { len(float_stride(cols / 2)) } else { 0 }, "the activations")?;
            self.floats.reserve(len(float_stride(cols)), "the activations")
        })
    }

    /// Takes the tokens in the order of their tasks, in the forms that the product's segments and adapters need.
    pub fn prepare<S: Simd>(
        &mut self,
        s: S,
        pool: &mut Pool,
        scratch: &mut [Buffer<f32>],
        operands: &Operands,
        tasks: &Tasks,
    ) -> Tokens<'_> {
        let (op, order) = (operands.product, &tasks.order);
        let (rows, cols) = (order.len(), op.segments[0].cols);
        let needs = |quantized| op.segments.iter().any(|segment| segment.dtype.is_quantized() == quantized);
        let floats =
            (needs(false) || operands.changes.iter().next().is_some()).then(|| Disjoint::new(&mut self.floats));
        let may_pair = s.has_pairs() && tasks.has_tiles() && cols.is_multiple_of(2);
        let bf16_rows = op.segments.iter().filter(|segment| segment.dtype == DType::BF16).map(|segment| segment.rows);
        let is_paired = may_pair && bf16_rows.sum::<usize>() >= FEWEST_PAIRED_ROWS;
        let pairs = is_paired.then(|| Disjoint::new(&mut self.pairs));
        let quantized = needs(true).then(|| Disjoint::new(&mut self.quantized));
        let (layout, width, stride) = (Layout::new(cols), cols.next_multiple_of(SCALED_TOGETHER), float_stride(cols));
        let refines_all = op.segments.iter().any(|segment| segment.dtype.is_narrow_and_padded(cols));
        let refine_from = if refines_all { 0.0 } else { REFINE_FROM };
        pool.run_with(scratch, rows, |row, scratch| {
            vectorized!(s, {
                let mut values = operands.input(order[row]);
                if floats.is_some() || op.norm.is_some() || width > cols {
                    // SAFETY: a row belongs to one task.
                    let padded = floats.as_ref().map(|floats| unsafe { floats.part(row * stride, stride) });
                    let padded = padded.unwrap_or_else(|| &mut scratch[..width]);
                    let (copy, padding) = padded.split_at_mut(cols);
                    copy.copy_from_slice(values);
                    padding.fill(0.0);
                    if let Some(norm) = &op.norm {
                        math::normalize(s, norm, copy);
                    }
                    values = &padded[..width];
                }
                if let Some(pairs) = pairs.as_ref().filter(|_| S::MAY_PAIR) {
                    // SAFETY: a row belongs to one task.
                    let out = bytemuck::cast_slice_mut(unsafe { pairs.part(row * float_stride(cols / 2), cols / 2) });
                    out.iter_mut().zip(values).for_each(|(out, &value)| *out = bf16::from_f32(value));
                }
                if let Some(quantized) = &quantized {
                    // SAFETY: a row belongs to one task.
                    let out = unsafe { quantized.part(row * layout.stride(), layout.stride()) };
                    quantize(s, values, layout, refine_from, out);
                }
            });
        });
        let floats = Matrix { data: &self.floats, rows, width, stride };
        Tokens { cols, floats, pairs: is_paired.then_some(&self.pairs), quantized: &self.quantized, layout }
    }
}

#[inline(always)]
fn quantize<S: Simd>(s: S, values: &[f32], layout: Layout, refine_from: f32, out: &mut [u8]) {
    let groups = values.as_chunks::<SCALED_TOGETHER>().0;
    out[layout.scales(32)..].fill(0);
    let (out, masks) = out.split_at_mut(layout.masks());
    let (bytes, factors) = out.split_at_mut(layout.scales(32));
    let (bytes, remainders) = bytes.split_at_mut(layout.remainders());
    let padded_groups = layout.cols / SCALED_TOGETHER;
    let (scales, factors) = bytemuck::cast_slice_mut::<_, f32>(factors).split_at_mut(padded_groups);
    let (sums, factors) = factors.split_at_mut(padded_groups);
    let (half_scales, half_sums) = factors.as_chunks_mut::<2>().0.split_at_mut(padded_groups);

    let mut total = 0.0;
    for (values, scale) in groups.iter().zip(&mut *scales) {
        // The floor keeps the reciprocal finite.
        let mut largest = s.splat(1e-20);
        unroll!(for i in 0..SCALED_TOGETHER / S::LANES => {
            let magnitudes = s.and(s.bits(s.read(&values[i * S::LANES..])), s.splat_int(i32::MAX));
            largest = s.max(s.with_bits(magnitudes), largest);
        });
        *scale = s.max_of_lanes(largest) * (1.0 / LARGEST as f32);
        total += *scale;
    }
    for (group, values) in groups.iter().enumerate() {
        let scale = scales[group];
        let refined = scale > refine_from / groups.len() as f32 * total;
        masks[group / 8] |= u8::from(refined) << (group % 8);
        let (reciprocal, mut halves) = (s.splat(scale.recip()), [s.splat(0.0); 2]);
        unroll!(for i in 0..SCALED_TOGETHER / S::LANES => {
            let (start, half) = (group * SCALED_TOGETHER + i * S::LANES, &mut halves[i * S::LANES / 16]);
            let steps = s.mul(s.read(&values[i * S::LANES..]), reciprocal);
            let rounded = round_into(s, steps, &mut bytes[start..]);
            *half = s.add(*half, rounded);
            if refined {
                let left = s.mul(s.sub(steps, rounded), s.splat(1.0 / REMAINDER_SCALE));
                *half = s.mul_add(round_into(s, left, &mut remainders[start..]), s.splat(REMAINDER_SCALE), *half);
            }
        });
        half_sums[group] = [scale * s.sum_of_lanes(halves[0]), scale * s.sum_of_lanes(halves[1])];
        sums[group] = half_sums[group][0] + half_sums[group][1];
        // A value that is not finite has made the sum NaN, and must not come out of the product as a number.
        scales[group] = scale + 0.0 * sums[group];
        half_scales[group] = [scales[group]; 2];
    }
}

/// Rounds to integers, and also stores them as bytes.
#[inline(always)]
fn round_into<S: Simd>(s: S, values: S::Floats, bytes: &mut [u8]) -> S::Floats {
    let shifted = s.add(values, s.splat(ROUNDER));
    // SAFETY: the slice has a byte for each lane.
    unsafe { s.store_bytes(bytes[..S::LANES].as_mut_ptr(), s.bits(shifted)) };
    s.sub(shifted, s.splat(ROUNDER))
}

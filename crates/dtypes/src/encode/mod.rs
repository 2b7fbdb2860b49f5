//! Encodes weights in the stored types.
//!
//! Only IEEE operations in a fixed order are used, so every platform and every number of threads gives the same bytes.

mod blocks;
mod lanes;
mod search;

use half::{bf16, f16, slice::HalfFloatSliceExt};

use crate::DType;

/// The weights that are encoded together: one large block, or eight small ones.
const TILE: usize = 256;

/// Why some weights cannot be encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// One is NaN or infinite.
    NotFinite,
    /// One, or its scale, is beyond the range of the type.
    TooLarge,
}

impl DType {
    /// Encodes one row, or several that are made of whole blocks. In a partial last block only the real weights count.
    ///
    /// # Panics
    ///
    /// Unless the type is F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K or Q6_K.
    pub fn encode(self, values: &[f32], out: &mut [u8]) -> Result<(), Unfit> {
        assert_eq!(out.len(), self.bytes(values.len()));
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            #[target_feature(enable = "avx2,f16c")]
            fn wide(dtype: DType, values: &[f32], out: &mut [u8]) -> Result<(), Unfit> {
                encode(dtype, values, out)
            }
            // SAFETY: the processor has both features.
            return unsafe { wide(self, values, out) };
        }
        encode(self, values, out)
    }
}

/// On x86-64 all that this calls is inlined, or it would be compiled without AVX2. A long `fold` or `for_each` is not.
#[inline(always)]
fn encode(dtype: DType, values: &[f32], out: &mut [u8]) -> Result<(), Unfit> {
    for (values, out) in values.chunks(TILE).zip(out.chunks_mut(dtype.bytes(TILE))) {
        let peak = peak(values);
        match dtype {
            _ if !peak.is_finite() => return Err(Unfit::NotFinite),
            DType::F32 => put(values, out, |value| value.to_le_bytes()),
            DType::BF16 if bf16::from_f32(peak).is_finite() => put(values, out, |x| bf16::from_f32(x).to_le_bytes()),
            DType::F16 if f16::from_f32(peak).is_finite() => {
                let halves = &mut [f16::ZERO; TILE][..values.len()];
                halves.convert_from_f32_slice(values);
                put(halves, out, f16::to_le_bytes);
            }
            // No block reaches this far, and the sums of a search stay finite below it.
            _ if peak > 1e9 || dtype == DType::F16 => return Err(Unfit::TooLarge),
            DType::Q8_0 => blocks::q8_0(values, out)?,
            DType::Q4_0 | DType::Q4_1 | DType::Q5_0 | DType::Q5_1 => blocks::small(dtype, values, out)?,
            DType::Q4_K | DType::Q5_K => blocks::with_minimums(dtype, values, out)?,
            DType::Q6_K => blocks::q6_k(values, out)?,
            _ => panic!("{dtype} has no encoder"),
        }
    }
    Ok(())
}

/// [`DType::decode`] of one row, but with vector instructions for the types that most checkpoints have.
pub fn widen(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    match dtype {
        DType::F32 => take(bytes, out, f32::from_le_bytes),
        DType::BF16 => take(bytes, out, |bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)),
        DType::F16 => {
            for (bytes, out) in bytes.chunks(2 * TILE).zip(out.chunks_mut(TILE)) {
                let halves = &mut [f16::ZERO; TILE][..out.len()];
                take(bytes, halves, f16::from_le_bytes);
                halves.convert_to_f32_slice(out);
            }
        }
        _ => dtype.decode(bytes, out),
    }
}

/// The largest magnitude, or NaN if there is one. Magnitudes are ordered as their bits are.
#[inline(always)]
fn peak(values: &[f32]) -> f32 {
    let mut peak = 0;
    for value in values {
        peak = peak.max(value.abs().to_bits().cast_signed());
    }
    f32::from_bits(peak.cast_unsigned())
}

#[inline(always)]
fn put<T: Copy, const N: usize>(values: &[T], out: &mut [u8], bytes: impl Fn(T) -> [u8; N]) {
    for (out, &value) in out.as_chunks_mut().0.iter_mut().zip(values) {
        *out = bytes(value);
    }
}

fn take<T, const N: usize>(bytes: &[u8], out: &mut [T], value: impl Fn([u8; N]) -> T) {
    out.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, &bytes)| *out = value(bytes));
}

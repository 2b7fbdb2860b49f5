//! x86-64 with AVX-512. VNNI changes nothing but the integer dot product, and BF16 adds one instruction.

use std::arch::{asm, x86_64::*};

use half::f16;

use super::{Bands, Simd, avx2::Avx2};

#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool> {
    /// A value and not a parameter, so that it costs no third copy of every kernel.
    has_bf16: bool,
}

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let found = Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        found.then_some(Self { has_bf16: false })
    }
}

impl Avx512<true> {
    pub fn with_bf16(self) -> Option<Self> {
        is_x86_feature_detected!("avx512bf16").then_some(Self { has_bf16: true })
    }
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type Floats = __m512;
    type Ints = __m512i;

    const BANDS: usize = 4;
    const INT_TILE_TOKENS: usize = 4;
    const FLOAT_TILE_ROWS: usize = 8;
    const STREAMED_TOKENS: usize = 8;
    const NARROW_SUMS: bool = !VNNI;
    const MAY_PAIR: bool = VNNI;

    #[inline(always)]
    fn has_pairs(self) -> bool {
        self.has_bf16
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn without_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(kernel) } else { without_vnni(kernel) } }
    }

    intrinsics! {
        self;

        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn pin(a: __m512i) -> __m512i { opaque(a) }

        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        unsafe fn load(from: *const f32) -> __m512 { _mm512_loadu_ps(from) }
        unsafe fn load_halves(from: *const f16) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        unsafe fn store(to: *mut f32, a: __m512) { _mm512_storeu_ps(to, a) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn sum_of_lanes(a: __m512) -> f32 { _mm512_reduce_add_ps(a) }
        fn max_of_lanes(a: __m512) -> f32 { _mm512_reduce_max_ps(a) }

        fn bits(a: __m512) -> __m512i { _mm512_castps_si512(a) }
        fn with_bits(a: __m512i) -> __m512 { _mm512_castsi512_ps(a) }
        fn convert(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn convert_halves(a: __m512i) -> __m512 {
            // Pinned for the same fault of LLVM as in AVX2.
            let firsts = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 0, 2, 4, 6), self.pin(a));
            _mm512_cvtph_ps(_mm512_castsi512_si256(firsts))
        }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        unsafe fn broadcast(from: *const u8) -> __m512i { _mm512_broadcast_i32x4(_mm_loadu_si128(from.cast())) }
        unsafe fn gather(from: Bands, offset: usize) -> __m512i {
            let a = _mm512_castsi128_si512(_mm_loadu_si128(from[0].add(offset).cast()));
            let a = _mm512_inserti32x4::<1>(a, _mm_loadu_si128(from[1].add(offset).cast()));
            let a = _mm512_inserti32x4::<2>(a, _mm_loadu_si128(from[2].add(offset).cast()));
            _mm512_inserti32x4::<3>(a, _mm_loadu_si128(from[3].add(offset).cast()))
        }
        unsafe fn store_bytes(to: *mut u8, a: __m512i) { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(a)) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn add_ints(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn shift_left(a: __m512i, bits: i32) -> __m512i { _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits)) }
        fn shift_right(a: __m512i, bits: i32) -> __m512i { _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits)) }
        fn pick(a: __m512i, indices: __m512i) -> __m512i { _mm512_shuffle_epi8(a, indices) }
        fn add_where(a: __m512i, b: __m512i, flags: __m512i, mask: __m512i) -> __m512i {
            // If LLVM can see that no bits carry, it makes this an `or`, which has no mask for bytes.
            let a = self.pin(a);
            _mm512_mask_add_epi8(a, _mm512_test_epi8_mask(flags, mask), a, b)
        }
        fn interleave(a: __m512i, b: __m512i) -> [__m512i; 2] {
            [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)]
        }

        fn dot(sums: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            if VNNI {
                _mm512_dpbusd_epi32(sums, unsigned, signed)
            } else {
                _mm512_add_epi16(sums, _mm512_maddubs_epi16(unsigned, signed))
            }
        }
        fn widen(sums: __m512i) -> __m512i { if VNNI { sums } else { _mm512_madd_epi16(sums, _mm512_set1_epi16(1)) } }
        fn dot_signed(a: __m512i, b: __m512i) -> __m512i {
            let b = _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), _mm512_setzero_si512(), b);
            _mm512_maddubs_epi16(_mm512_abs_epi8(a), b)
        }
        unsafe fn dot_pairs(a: __m512, b: __m512, sums: __m512) -> __m512 { dot_bf16(a, b, sums) }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut a: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

/// The intrinsic could not be inlined into kernels that also serve processors without the instruction.
///
/// # Safety
/// The processor must have AVX-512 BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dot_bf16(a: __m512, b: __m512, mut sums: __m512) -> __m512 {
    // SAFETY: the caller vouches for the instruction, which touches only these registers.
    unsafe {
        asm!(
            "vdpbf16ps {0}, {1}, {2}",
            inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

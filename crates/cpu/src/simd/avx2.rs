//! x86-64 with AVX2, FMA and F16C.

use std::arch::{asm, x86_64::*};

use half::f16;

use super::{Bands, Simd};

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c"))
            .then_some(Self(()))
    }
}

impl Simd for Avx2 {
    type Floats = __m256;
    type Ints = __m256i;

    const BANDS: usize = 2;
    const INT_TILE_TOKENS: usize = 4;
    const FLOAT_TILE_ROWS: usize = 6;
    const NARROW_SUMS: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        self;

        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn pin(a: __m256i) -> __m256i { opaque(a) }

        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        unsafe fn load(from: *const f32) -> __m256 { _mm256_loadu_ps(from) }
        unsafe fn load_halves(from: *const f16) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        unsafe fn store(to: *mut f32, a: __m256) { _mm256_storeu_ps(to, a) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn sum_of_lanes(a: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn max_of_lanes(a: __m256) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }

        fn bits(a: __m256) -> __m256i { _mm256_castps_si256(a) }
        fn with_bits(a: __m256i) -> __m256 { _mm256_castsi256_ps(a) }
        fn convert(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn convert_halves(a: __m256i) -> __m256 {
            // Without the pin, the LLVM of Rust 1.95 merges this with a transposition and loses the upper band.
            _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64::<0b10_00>(self.pin(a))))
        }

        fn splat_int(value: i32) -> __m256i { _mm256_set1_epi32(value) }
        unsafe fn broadcast(from: *const u8) -> __m256i { _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast())) }
        unsafe fn gather(from: Bands, offset: usize) -> __m256i {
            _mm256_loadu2_m128i(from[1].add(offset).cast(), from[0].add(offset).cast())
        }
        unsafe fn store_bytes(to: *mut u8, a: __m256i) {
            let firsts = self.shuffle(a, [0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
            let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(firsts), _mm256_extracti128_si256::<1>(firsts));
            _mm_storeu_si64(to, joined)
        }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn add_ints(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn shift_left(a: __m256i, bits: i32) -> __m256i { _mm256_sll_epi32(a, _mm_cvtsi32_si128(bits)) }
        fn shift_right(a: __m256i, bits: i32) -> __m256i { _mm256_srl_epi32(a, _mm_cvtsi32_si128(bits)) }
        fn pick(a: __m256i, indices: __m256i) -> __m256i { _mm256_shuffle_epi8(a, indices) }
        fn add_where(a: __m256i, b: __m256i, flags: __m256i, mask: __m256i) -> __m256i {
            _mm256_add_epi8(a, _mm256_and_si256(b, _mm256_cmpeq_epi8(_mm256_and_si256(flags, mask), mask)))
        }
        fn interleave(a: __m256i, b: __m256i) -> [__m256i; 2] {
            [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)]
        }

        fn dot(sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
            _mm256_add_epi16(sums, _mm256_maddubs_epi16(unsigned, signed))
        }
        fn widen(sums: __m256i) -> __m256i { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) }
        fn dot_signed(a: __m256i, b: __m256i) -> __m256i {
            _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a))
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut a: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

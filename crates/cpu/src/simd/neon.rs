//! AArch64 with NEON's integer dot product, which came with Armv8.2.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use half::f16;

use super::{Bands, Simd};

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

impl Simd for Neon {
    type Floats = float32x4_t;
    type Ints = uint32x4_t;

    const BANDS: usize = 1;
    const INT_TILE_TOKENS: usize = 4;
    const FLOAT_TILE_ROWS: usize = 8;
    const NARROW_SUMS: bool = false;
    const SIGNED_DOT: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found this feature.
        unsafe { enabled(kernel) }
    }

    intrinsics! {
        self;

        fn prefetch(address: *const u8) {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
        fn pin(a: uint32x4_t) -> uint32x4_t {
            let mut a = a;
            asm!("/* {0:v} */", inout(vreg) a, options(nomem, nostack, preserves_flags));
            a
        }

        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        unsafe fn load(from: *const f32) -> float32x4_t { self.with_bits(self.broadcast(from.cast())) }
        unsafe fn load_halves(from: *const f16) -> float32x4_t { vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from.cast()))) }
        unsafe fn store(to: *mut f32, a: float32x4_t) { vst1q_u8(to.cast(), vreinterpretq_u8_f32(a)) }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t { vbslq_f32(vcgtq_f32(a, b), a, b) }
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t { vbslq_f32(vcltq_f32(a, b), a, b) }
        fn sum_of_lanes(a: float32x4_t) -> f32 { vaddvq_f32(a) }
        fn max_of_lanes(a: float32x4_t) -> f32 { vmaxnmvq_f32(a) }
        fn spread(a: float32x4_t, lane: usize) -> float32x4_t {
            match lane {
                0 => vdupq_laneq_f32::<0>(a),
                1 => vdupq_laneq_f32::<1>(a),
                2 => vdupq_laneq_f32::<2>(a),
                _ => vdupq_laneq_f32::<3>(a),
            }
        }

        fn bits(a: float32x4_t) -> uint32x4_t { vreinterpretq_u32_f32(a) }
        fn with_bits(a: uint32x4_t) -> float32x4_t { vreinterpretq_f32_u32(a) }
        fn convert(a: uint32x4_t) -> float32x4_t { vcvtq_f32_s32(vreinterpretq_s32_u32(a)) }
        fn convert_halves(a: uint32x4_t) -> float32x4_t { vcvt_f32_f16(vreinterpret_f16_u32(vget_low_u32(a))) }

        fn splat_int(value: i32) -> uint32x4_t { vdupq_n_u32(value as u32) }
        unsafe fn broadcast(from: *const u8) -> uint32x4_t { vreinterpretq_u32_u8(vld1q_u8(from)) }
        unsafe fn gather(from: Bands, offset: usize) -> uint32x4_t { self.broadcast(from[0].add(offset)) }
        unsafe fn store_bytes(to: *mut u8, a: uint32x4_t) {
            let firsts = self.shuffle(a, [0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
            to.cast::<u32>().write_unaligned(vgetq_lane_u32::<0>(firsts))
        }
        fn and(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vandq_u32(a, b) }
        fn or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vorrq_u32(a, b) }
        fn xor(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { veorq_u32(a, b) }
        fn add_ints(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vaddq_u32(a, b) }
        fn shift_left(a: uint32x4_t, bits: i32) -> uint32x4_t { vshlq_u32(a, vdupq_n_s32(bits)) }
        fn shift_right(a: uint32x4_t, bits: i32) -> uint32x4_t { vshlq_u32(a, vdupq_n_s32(-bits)) }
        fn pick(a: uint32x4_t, indices: uint32x4_t) -> uint32x4_t {
            vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(a), vreinterpretq_u8_u32(indices)))
        }
        fn add_where(a: uint32x4_t, b: uint32x4_t, flags: uint32x4_t, mask: uint32x4_t) -> uint32x4_t {
            let flagged = vtstq_u8(vreinterpretq_u8_u32(flags), vreinterpretq_u8_u32(mask));
            vaddq_u32(a, vandq_u32(b, vreinterpretq_u32_u8(flagged)))
        }
        fn interleave(a: uint32x4_t, b: uint32x4_t) -> [uint32x4_t; 2] { [vzip1q_u32(a, b), vzip2q_u32(a, b)] }

        fn dot(sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { signed_dot(sums, a, b) }
        fn widen(sums: uint32x4_t) -> uint32x4_t { sums }
    }
}

/// Rust 1.95 has no stable intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

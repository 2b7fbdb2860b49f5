//! WebAssembly with SIMD. A module cannot ask what the engine has, so relaxed SIMD is chosen when it is compiled.
//!
//! Relaxed instructions get only operands for which x86-64 and ARM agree: the second of a dot product is under 128, and
//! the index of a swizzle is under 16 or has its top bit set.

use std::arch::wasm32::*;

use half::f16;

use super::{Bands, Simd};
use crate::Isa;

const RELAXED: bool = cfg!(target_feature = "relaxed-simd");
pub const ISA: Isa = if RELAXED { Isa::RelaxedSimd } else { Isa::Simd128 };

#[derive(Clone, Copy)]
pub struct Wasm {
    /// The compiler cannot see that it is zero, nor therefore what is made with it.
    zero: usize,
}

impl Simd for Wasm {
    type Floats = v128;
    type Ints = v128;

    const BANDS: usize = 1;
    // V8 has 15 vector registers on x86-64, and larger tiles spill.
    const INT_TILE_TOKENS: usize = 2;
    const FLOAT_TILE_ROWS: usize = 4;
    const NARROW_SUMS: bool = RELAXED;
    const SLOW_HALVES: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    /// There is no inline assembly, so a branch that is never taken asks for the values. Ending it in a trap keeps it
    /// out of the loop's way.
    #[inline(always)]
    fn settle<T: Copy>(self, values: T) {
        // SAFETY: the pointer comes from a reference.
        if unsafe { std::ptr::read_volatile(&false) } {
            std::hint::black_box(values);
            unreachable();
        }
    }

    /// Left alone, LLVM's loop optimiser forgets that offsets cannot wrap, and so spends an addition on each load.
    #[inline(always)]
    fn anchor<T>(self, address: *const T) -> *const T {
        std::ptr::with_exposed_provenance(address.expose_provenance() | self.zero)
    }

    intrinsics! {
        self;

        fn prefetch(_address: *const u8) {}
        fn pin(a: v128) -> v128 { a }

        fn splat(value: f32) -> v128 { f32x4_splat(value) }
        unsafe fn load(from: *const f32) -> v128 { v128_load(from.cast()) }
        unsafe fn load_halves(from: *const f16) -> v128 { self.widen_halves(i32x4_load_extend_i16x4(from.cast())) }
        unsafe fn store(to: *mut f32, a: v128) { v128_store(to.cast(), a) }
        fn add(a: v128, b: v128) -> v128 { f32x4_add(a, b) }
        fn sub(a: v128, b: v128) -> v128 { f32x4_sub(a, b) }
        fn mul(a: v128, b: v128) -> v128 { f32x4_mul(a, b) }
        fn div(a: v128, b: v128) -> v128 { f32x4_div(a, b) }
        fn mul_add(a: v128, b: v128, c: v128) -> v128 {
            if RELAXED { f32x4_relaxed_madd(a, b, c) } else { f32x4_add(f32x4_mul(a, b), c) }
        }
        fn max(a: v128, b: v128) -> v128 { f32x4_pmax(b, a) }
        fn min(a: v128, b: v128) -> v128 { f32x4_pmin(b, a) }
        fn sum_of_lanes(a: v128) -> f32 {
            let two = self.add(a, i32x4_shuffle::<2, 3, 0, 1>(a, a));
            f32x4_extract_lane::<0>(self.add(two, self.spread(two, 1)))
        }
        fn max_of_lanes(a: v128) -> f32 {
            let two = self.max(a, i32x4_shuffle::<2, 3, 0, 1>(a, a));
            f32x4_extract_lane::<0>(self.max(two, self.spread(two, 1)))
        }
        fn spread(a: v128, lane: usize) -> v128 {
            match lane {
                0 => i32x4_shuffle::<0, 0, 0, 0>(a, a),
                1 => i32x4_shuffle::<1, 1, 1, 1>(a, a),
                2 => i32x4_shuffle::<2, 2, 2, 2>(a, a),
                _ => i32x4_shuffle::<3, 3, 3, 3>(a, a),
            }
        }

        fn bits(a: v128) -> v128 { a }
        fn with_bits(a: v128) -> v128 { a }
        fn convert(a: v128) -> v128 { f32x4_convert_i32x4(a) }
        fn convert_halves(a: v128) -> v128 { self.widen_halves(i32x4_extend_low_i16x8(a)) }

        fn splat_int(value: i32) -> v128 { i32x4_splat(value) }
        unsafe fn broadcast(from: *const u8) -> v128 { v128_load(from.cast()) }
        unsafe fn gather(from: Bands, offset: usize) -> v128 { v128_load(from[0].add(offset).cast()) }
        unsafe fn store_bytes(to: *mut u8, a: v128) {
            v128_store32_lane::<0>(self.shuffle(a, [0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]), to.cast())
        }
        fn and(a: v128, b: v128) -> v128 { v128_and(a, b) }
        fn or(a: v128, b: v128) -> v128 { v128_or(a, b) }
        fn xor(a: v128, b: v128) -> v128 { v128_xor(a, b) }
        fn add_ints(a: v128, b: v128) -> v128 { i32x4_add(a, b) }
        fn shift_left(a: v128, bits: i32) -> v128 { i32x4_shl(a, bits as u32) }
        fn shift_right(a: v128, bits: i32) -> v128 { u32x4_shr(a, bits as u32) }
        fn pick(a: v128, indices: v128) -> v128 {
            if RELAXED { i8x16_relaxed_swizzle(a, indices) } else { i8x16_swizzle(a, indices) }
        }
        fn raise_halves(a: v128) -> [v128; 2] {
            let zero = self.hoist(i32x4_splat(0));
            [i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(zero, a), i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(zero, a)]
        }
        fn splat_byte(value: u8) -> v128 { self.hoist(u8x16_splat(value)) }
        fn constant(band: [u8; 16]) -> v128 { self.hoist(self.broadcast(band.as_ptr())) }
        fn add_where(a: v128, b: v128, flags: v128, mask: v128) -> v128 {
            i8x16_add(a, v128_and(b, i8x16_eq(v128_and(flags, mask), mask)))
        }
        fn interleave(a: v128, b: v128) -> [v128; 2] {
            [i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b)]
        }

        fn dot(sums: v128, unsigned: v128, signed: v128) -> v128 {
            if RELAXED {
                return i16x8_add(sums, i16x8_relaxed_dot_i8x16_i7x16(signed, unsigned));
            }
            // The even and the odd bytes take turns. The signed ones count 256 times, which saves shifting them down.
            let low = self.hoist(i16x8_splat(255));
            let even = i32x4_dot_i16x8(v128_and(unsigned, low), i16x8_shl(signed, 8));
            let odd = i32x4_dot_i16x8(u16x8_shr(unsigned, 8), v128_andnot(signed, low));
            i32x4_add(sums, i32x4_add(even, odd))
        }
        fn widen(sums: v128) -> v128 {
            if RELAXED { i32x4_dot_i16x8(sums, self.hoist(i16x8_splat(1))) } else { i32x4_shr(sums, 8) }
        }
        fn dot_signed(a: v128, b: v128) -> v128 {
            let positive = i8x16_max(b, self.splat_byte(0));
            let negative = i8x16_sub(positive, b);
            i16x8_sub(i16x8_relaxed_dot_i8x16_i7x16(a, positive), i16x8_relaxed_dot_i8x16_i7x16(a, negative))
        }
    }
}

impl Wasm {
    pub fn new() -> Self {
        Self { zero: std::hint::black_box(0) }
    }

    /// Gives `constant`, made once outside of any loop. V8 takes three or four instructions to make one that it can
    /// see, wherever it is used.
    #[inline(always)]
    fn hoist(self, constant: v128) -> v128 {
        u8x16_add_sat(constant, u32x4_splat(self.zero as u32))
    }

    /// Converts f16 that were extended with their signs. It never computes with a subnormal f32, which can be very slow.
    #[inline(always)]
    fn widen_halves(self, halves: v128) -> v128 {
        let bits = |bits: u32| self.hoist(u32x4_splat(bits));
        // With the top of the exponent set, infinities and NaN stay so, and normal numbers are 2¹¹² times too large.
        let normal = v128_or(i32x4_shl(halves, 13), bits(0x7000_0000));
        // A subnormal one has no leading 1, and the exponent of the smallest normal ones. Only there is this the lesser.
        let fraction = f32x4_sub(normal, v128_and(normal, bits(0xf000_0000)));
        f32x4_mul(u32x4_min(normal, f32x4_add(fraction, fraction)), bits((127 - 112) << 23))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_converts_exactly() {
        let s = Wasm::new();
        for bits in 0..=u16::MAX {
            let actual = f32x4_extract_lane::<0>(s.convert_halves(u16x8_splat(bits)));
            let expected = f16::from_bits(bits).to_f32();
            assert!(actual == expected || actual.is_nan() && expected.is_nan(), "{bits:#x}");
        }
    }
}

//! Vectors of one band as plain arrays, which the compiler maps to whatever the target has.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{Bands, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

type Floats = [f32; 4];
type Ints = [i32; 4];

/// Implements methods of [`Simd`] that treat each lane alike.
macro_rules! lanewise {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $lane:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|lane| {
                $(let $argument = $argument[lane];)*
                $lane
            })
        }
    )*};
}

/// Implements methods of [`Simd`] as they are written.
macro_rules! inlined {
    ($($method:item)*) => {$(#[inline(always)] $method)*};
}

impl Simd for Portable {
    type Floats = Floats;
    type Ints = Ints;

    const BANDS: usize = 1;
    // LLVM stops vectorising when the tokens of a tile share a vector of integers.
    const INT_TILE_TOKENS: usize = 1;
    const FLOAT_TILE_ROWS: usize = 6;
    const NARROW_SUMS: bool = false;

    lanewise! {
        fn add(a: Floats, b: Floats) -> Floats { a + b }
        fn sub(a: Floats, b: Floats) -> Floats { a - b }
        fn mul(a: Floats, b: Floats) -> Floats { a * b }
        fn div(a: Floats, b: Floats) -> Floats { a / b }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { a * b + c }
        fn max(a: Floats, b: Floats) -> Floats { if a > b { a } else { b } }
        fn min(a: Floats, b: Floats) -> Floats { if a < b { a } else { b } }
        fn bits(a: Floats) -> Ints { a.to_bits() as i32 }
        fn with_bits(a: Ints) -> Floats { f32::from_bits(a as u32) }
        fn convert(a: Ints) -> Floats { a as f32 }
        fn and(a: Ints, b: Ints) -> Ints { a & b }
        fn or(a: Ints, b: Ints) -> Ints { a | b }
        fn xor(a: Ints, b: Ints) -> Ints { a ^ b }
        fn add_ints(a: Ints, b: Ints) -> Ints { a.wrapping_add(b) }
        fn add_where(a: Ints, b: Ints, flags: Ints, mask: Ints) -> Ints {
            let ones = ((flags & mask) as u32 + 0x7f7f_7f7f) >> 7 & 0x0101_0101;
            a.wrapping_add(b & ones.wrapping_mul(255) as i32)
        }
        fn dot(sums: Ints, unsigned: Ints, signed: Ints) -> Ints {
            let product = |bit: i32| (unsigned >> bit & 255) * (signed << (24 - bit) >> 24);
            sums + product(0) + product(8) + product(16) + product(24)
        }
        fn widen(sums: Ints) -> Ints { sums }
    }

    inlined! {
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R { kernel() }
        fn prefetch(self, _: *const u8) {}
        fn pin(self, a: Ints) -> Ints { std::hint::black_box(a) }

        fn splat(self, value: f32) -> Floats { [value; 4] }
        fn splat_int(self, value: i32) -> Ints { [value; 4] }
        fn sum_of_lanes(self, [a, b, c, d]: Floats) -> f32 { (a + c) + (b + d) }
        fn max_of_lanes(self, [a, b, c, d]: Floats) -> f32 { a.max(c).max(b.max(d)) }
        fn spread(self, a: Floats, lane: usize) -> Floats { [a[lane]; 4] }
        fn shift_left(self, a: Ints, bits: i32) -> Ints { a.map(|a| a << bits) }
        fn shift_right(self, a: Ints, bits: i32) -> Ints { a.map(|a| (a as u32 >> bits) as i32) }
        fn interleave(self, a: Ints, b: Ints) -> [Ints; 2] { [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]] }

        unsafe fn load(self, from: *const f32) -> Floats {
            // SAFETY: the caller vouches for the pointer.
            unsafe { from.cast::<Floats>().read_unaligned() }
        }
        unsafe fn load_halves(self, from: *const f16) -> Floats {
            // SAFETY: the caller vouches for the pointer.
            unsafe { from.cast::<[u16; 4]>().read_unaligned() }.map(half_to_f32)
        }
        unsafe fn broadcast(self, from: *const u8) -> Ints {
            // SAFETY: the caller vouches for the pointer.
            unsafe { from.cast::<Ints>().read_unaligned() }
        }
        unsafe fn gather(self, from: Bands, offset: usize) -> Ints {
            // SAFETY: the caller vouches for the pointer.
            unsafe { self.broadcast(from[0].add(offset)) }
        }
        unsafe fn store(self, to: *mut f32, a: Floats) {
            // SAFETY: the caller vouches for the pointer.
            unsafe { to.cast::<Floats>().write_unaligned(a) }
        }
        unsafe fn store_bytes(self, to: *mut u8, a: Ints) {
            // SAFETY: the caller vouches for the pointer.
            unsafe { to.cast::<[u8; 4]>().write(a.map(|a| a as u8)) }
        }

        fn convert_halves(self, a: Ints) -> Floats {
            cast::<_, [[u16; 4]; 2]>(a)[0].map(half_to_f32)
        }
        fn pick(self, a: Ints, indices: Ints) -> Ints {
            let [a, indices]: [[u8; 16]; 2] = [cast(a), cast(indices)];
            cast::<[u8; 16], _>(from_fn(|i| a.get(usize::from(indices[i])).copied().unwrap_or(0)))
        }
    }
}

/// With selects for branches, so that it vectorises. It never computes with a subnormal f32, which can be very slow.
#[inline(always)]
fn half_to_f32(half: u16) -> f32 {
    let (sign, magnitude) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { (magnitude << 13) + (rebias << 23) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_converts_exactly() {
        for bits in 0..=u16::MAX {
            let (actual, expected) = (half_to_f32(bits), f16::from_bits(bits).to_f32());
            assert!(actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan(), "{bits:#x}");
        }
    }
}

//! The register-tiled float product behind float weights, attention's scores and attention's sums of values.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::ahead::Ahead;
use crate::{
    memory::Matrix,
    simd::{Simd, unroll, vectorized},
};

/// Columns that are converted at once where f16 is slow, which is only where a vector is one band.
const PART_COLS: usize = 64;

/// What can be read as a vector of f32.
pub trait Load: Pod {
    /// # Safety
    /// `from` must be valid for a vector's worth of elements.
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Floats;

    /// `a · b + c`, where `b` was loaded so.
    #[inline(always)]
    fn mul_add<S: Simd>(s: S, a: S::Floats, b: S::Floats, c: S::Floats) -> S::Floats {
        s.mul_add(a, b, c)
    }
}

/// Two adjacent bf16 in the place of one f32, on both sides of a product. Only for a [`Simd`] that has pairs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Pair(f32);

impl Load for Pair {
    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Floats {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load(from.cast()) }
    }

    #[inline(always)]
    fn mul_add<S: Simd>(s: S, a: S::Floats, b: S::Floats, c: S::Floats) -> S::Floats {
        assert!(s.has_pairs());
        // SAFETY: that was just checked.
        unsafe { s.dot_pairs(a, b, c) }
    }
}

impl Load for f32 {
    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Floats {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load(from) }
    }
}

impl Load for f16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const Self) -> S::Floats {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load_halves(from) }
    }
}

/// The right side of a product, two vectors wide.
#[derive(Clone, Copy)]
pub struct Strip<'a, E> {
    pub data: &'a [E],
    /// The distance between rows.
    pub stride: usize,
    /// Gets a beat for each row.
    pub ahead: Ahead,
}

/// `c += a · b`, where `c` comes with the distance between its rows.
#[inline(never)]
pub fn accumulate<S: Simd, E: Load>(s: S, a: Matrix, b: Strip<E>, (c, c_stride): (&mut [f32], usize)) {
    if const { S::SLOW_HALVES && size_of::<E>() == 2 } && (a.rows > S::FLOAT_TILE_ROWS || a.width > PART_COLS) {
        return accumulate_parts(s, a, b, (c, c_stride));
    }
    vectorized!(s, {
        let mut row = 0;
        while row < a.rows {
            let (a, c) = (a.part(row..a.rows, 0..a.width), (&mut c[row * c_stride..], c_stride));
            row += match a.rows {
                8.. if const { S::FLOAT_TILE_ROWS == 8 } => tile::<S, E, 8>(s, a, b, c),
                7.. if const { S::FLOAT_TILE_ROWS >= 7 } => tile::<S, E, 7>(s, a, b, c),
                6.. if const { S::FLOAT_TILE_ROWS >= 6 } => tile::<S, E, 6>(s, a, b, c),
                5.. if const { S::FLOAT_TILE_ROWS >= 5 } => tile::<S, E, 5>(s, a, b, c),
                4.. => tile::<S, E, 4>(s, a, b, c),
                3 => tile::<S, E, 3>(s, a, b, c),
                2 => tile::<S, E, 2>(s, a, b, c),
                _ => tile::<S, E, 1>(s, a, b, c),
            };
        }
    });
}

/// The same a part at a time, which is converted once if it has several tiles. The parts are the same either way, so
/// that a row's sums do not depend on the other rows.
fn accumulate_parts<S: Simd, E: Load>(s: S, a: Matrix, b: Strip<E>, (c, c_stride): (&mut [f32], usize)) {
    for start in (0..a.width).step_by(PART_COLS) {
        let a = a.part(0..a.rows, start..a.width.min(start + PART_COLS));
        let b = Strip { data: &b.data[start * b.stride..], ..b };
        if a.rows <= S::FLOAT_TILE_ROWS {
            accumulate(s, a, b, (c, c_stride));
            continue;
        }
        let (mut floats, stride) = ([[[0.0; 4]; 2]; PART_COLS], 2 * S::LANES);
        for (k, floats) in floats[..a.width].iter_mut().enumerate() {
            let row = &b.data[k * b.stride..][..stride];
            unroll!(for half in 0..2 => {
                // SAFETY: the row has two vectors.
                s.write(&mut floats[half], unsafe { E::load(s, row.as_ptr().add(half * S::LANES)) });
            });
        }
        let data: &[f32] = floats.as_flattened().as_flattened();
        accumulate(s, a, Strip { data, stride, ahead: b.ahead }, (c, c_stride));
    }
}

/// Does the first `ROWS` rows, and returns that number.
#[inline(always)]
fn tile<S: Simd, E: Load, const ROWS: usize>(
    s: S,
    a: Matrix,
    Strip { data: b, stride: b_stride, mut ahead }: Strip<E>,
    (c, c_stride): (&mut [f32], usize),
) -> usize {
    let a_start = a.data[..(ROWS - 1) * a.stride + a.width].as_ptr();
    let b = b[..(a.width - 1) * b_stride + 2 * S::LANES].as_ptr();
    let c = c[..(ROWS - 1) * c_stride + 2 * S::LANES].as_mut_ptr();
    let mut sums = [[s.splat(0.0); 2]; ROWS];
    // SAFETY: the three slices were just cut to what is used of them.
    unsafe {
        for k in 0..a.width {
            ahead.beat(s);
            let b = [E::load(s, b.add(k * b_stride)), E::load(s, b.add(k * b_stride + S::LANES))];
            unroll!(for row in 0..ROWS => {
                let a = s.splat(*a_start.add(row * a.stride + k));
                unroll!(for half in 0..2 => sums[row][half] = E::mul_add(s, a, b[half], sums[row][half]));
            });
        }
        unroll!(for row in 0..ROWS => unroll!(for half in 0..2 => {
            let c = c.add(row * c_stride + half * S::LANES);
            s.store(c, s.add(s.load(c), sums[row][half]));
        }));
    }
    ROWS
}

//! Norms and non-linearities.

use std::f32::consts::{FRAC_2_PI, LN_2, LOG2_E};

use blueshift_graph::{Activation, Function};

use crate::{
    program::Norm,
    simd::{MOST_LANES, Simd, unroll},
};

/// Adding this to a small float rounds it, and leaves the integer in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// `2ˣ` to within 3e-7 of itself. Beyond the normal range it is exactly zero or infinite, and NaN stays NaN.
#[inline(always)]
pub fn exp2<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    /// Taylor's series, highest power first.
    const SERIES: [f32; 7] = {
        let (mut series, mut power) = ([1.0; 7], 1);
        while power < 7 {
            series[6 - power] = series[7 - power] * LN_2 / power as f32;
            power += 1;
        }
        series
    };
    let x = s.min(s.splat(128.0), s.max(s.splat(-127.0), x));
    let biased = s.add(x, s.splat(ROUNDER + 127.0));
    let fraction = s.sub(x, s.sub(biased, s.splat(ROUNDER + 127.0)));
    let mut sum = s.splat(SERIES[0]);
    unroll!(for term in 0..6 => sum = s.mul_add(sum, fraction, s.splat(SERIES[term + 1])));
    s.mul(sum, s.with_bits(s.shift_left(s.bits(biased), 23)))
}

#[inline(always)]
pub fn normalize<S: Simd>(s: S, norm: &Norm, x: &mut [f32]) {
    let mut squares = s.splat(0.0);
    let chunks = x.chunks_exact(S::LANES);
    let rest: f32 = chunks.remainder().iter().map(|x| x * x).sum();
    for chunk in chunks {
        squares = s.mul_add(s.read(chunk), s.read(chunk), squares);
    }
    let scale = ((s.sum_of_lanes(squares) + rest) / x.len() as f32 + norm.eps).sqrt().recip();
    for (x, factor) in x.iter_mut().zip(&norm.factors) {
        *x *= scale * factor;
    }
}

#[inline(always)]
pub fn apply<S: Simd>(s: S, function: Function, x: &mut [f32]) {
    map(
        s,
        x,
        #[inline(always)]
        |x| evaluate(s, function, x),
    );
}

#[inline(always)]
pub fn exp<S: Simd>(s: S, x: &mut [f32]) {
    map(
        s,
        x,
        #[inline(always)]
        |x| exp2(s, s.mul(x, s.splat(LOG2_E))),
    );
}

#[inline(always)]
fn map<S: Simd>(s: S, x: &mut [f32], function: impl Fn(S::Floats) -> S::Floats) {
    let mut chunks = x.chunks_exact_mut(S::LANES);
    for chunk in &mut chunks {
        s.write(chunk, function(s.read(chunk)));
    }
    let rest = chunks.into_remainder();
    if !rest.is_empty() {
        let mut padded = [0.0; MOST_LANES];
        padded[..rest.len()].copy_from_slice(rest);
        let result = function(s.read(&padded));
        s.write(&mut padded, result);
        rest.copy_from_slice(&padded[..rest.len()]);
    }
}

/// Most functions are a sigmoid in disguise, since `tanh(x) = 2·sigmoid(2x) − 1`.
#[inline(always)]
fn evaluate<S: Simd>(s: S, function: Function, x: S::Floats) -> S::Floats {
    match function {
        Function::Activation(Activation::Silu) => times_sigmoid(s, x, 1.0, x),
        Function::Activation(Activation::GeluTanh) => {
            let cubic = s.mul(x, s.mul_add(s.mul(x, x), s.splat(0.044715), s.splat(1.0)));
            times_sigmoid(s, x, 2.0 * FRAC_2_PI.sqrt(), cubic)
        }
        Function::Activation(Activation::Gelu) => gelu(s, x),
        Function::Activation(Activation::Relu) => s.max(s.splat(0.0), x),
        Function::Activation(Activation::Sigmoid) => times_sigmoid(s, s.splat(1.0), 1.0, x),
        Function::Activation(Activation::ClampedSilu { slope, limit }) => {
            let bounded = s.min(s.splat(limit), x);
            times_sigmoid(s, bounded, slope, bounded)
        }
        Function::Activation(_) => unreachable!("each activation has a kernel"),
        Function::Scale(factor) => s.mul(s.splat(factor), x),
        Function::SoftCap(cap) => s.sub(times_sigmoid(s, s.splat(2.0 * cap), 2.0 / cap, x), s.splat(cap)),
    }
}

/// With the normal distribution's tail to within 7.5e-8 (Abramowitz and Stegun, 26.2.17).
#[inline(always)]
fn gelu<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    /// Over `√(2π)`, highest power first.
    const SERIES: [f32; 5] = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8];
    let size = s.max(x, s.sub(s.splat(0.0), x));
    let t = s.div(s.splat(1.0), s.mul_add(size, s.splat(0.231_641_9), s.splat(1.0)));
    let mut sum = s.splat(0.0);
    unroll!(for term in 0..5 => sum = s.mul(s.add(sum, s.splat(SERIES[term])), t));
    let tail = s.mul(sum, exp2(s, s.mul(s.mul(x, x), s.splat(-LOG2_E / 2.0))));
    s.sub(s.max(s.splat(0.0), x), s.mul(size, tail))
}

/// `factor · sigmoid(slope · x)`.
#[inline(always)]
fn times_sigmoid<S: Simd>(s: S, factor: S::Floats, slope: f32, x: S::Floats) -> S::Floats {
    s.div(factor, s.add(s.splat(1.0), exp2(s, s.mul(x, s.splat(-slope * LOG2_E)))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::portable::Portable;

    #[test]
    fn exp2_is_accurate_and_has_clean_ends() {
        for x in (-12_500..12_700).map(|x| x as f32 / 100.0) {
            let error = f64::from(exp2(Portable, [x; 4])[0]) / f64::from(x).exp2() - 1.0;
            assert!(error.abs() < 3e-7, "{error} at {x}");
        }
        let ends = exp2(Portable, [f32::NEG_INFINITY, -200.0, 200.0, f32::NAN]);
        assert!(ends[..3] == [0.0, 0.0, f32::INFINITY] && ends[3].is_nan(), "{ends:?}");
    }
}

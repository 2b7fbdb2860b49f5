//! Bicubic resizing (Keys, 1981) that gives the very bytes that Pillow does, which transformers resizes with.
//!
//! Pillow resizes one axis and then the other, with weights in fixed point, and rounds to bytes after each.

use std::borrow::Cow;

const FRACTION_BITS: u32 = 22;

/// Takes RGB pixels from one width and height to another.
pub fn bicubic(rgb: Cow<'_, [u8]>, from: [usize; 2], to: [usize; 2]) -> Vec<u8> {
    // The order shows in the rounding. This is that of Pillow 13.
    let [narrower, lower] = [0, 1].map(|axis| from[axis].saturating_sub(to[axis]));
    if lower > 2 * narrower {
        along(along(rgb, 3 * from[0], from[1], to[1]), 3, from[0], to[0]).into_owned()
    } else {
        along(along(rgb, 3, from[0], to[0]), 3 * to[0], from[1], to[1]).into_owned()
    }
}

/// Resizes the middle axis of `[any, from, stride]`.
fn along(bytes: Cow<'_, [u8]>, stride: usize, from: usize, to: usize) -> Cow<'_, [u8]> {
    if from == to {
        return bytes;
    }
    let taps: Vec<_> = (0..to).map(|at| taps(at, from, to)).collect();
    let (mut out, mut sums) = (Vec::with_capacity(bytes.len() / from * to), vec![0; stride]);
    for line in bytes.chunks(from * stride) {
        for (first, weights) in &taps {
            sums.fill(1 << (FRACTION_BITS - 1));
            for (values, weight) in line[first * stride..].chunks(stride).zip(weights) {
                sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += weight * i32::from(value));
            }
            out.extend(sums.iter().map(|sum| (sum >> FRACTION_BITS).clamp(0, 255) as u8));
        }
    }
    out.into()
}

/// The first of the pixels that make the new one `at`, and their weights. To shrink, the filter is widened.
fn taps(at: usize, from: usize, to: usize) -> (usize, Vec<i32>) {
    let scale = from as f64 / to as f64;
    let (centre, spread) = ((at as f64 + 0.5) * scale, scale.max(1.0));
    let [first, end] = [-2.0, 2.0].map(|reach| from.min((centre + reach * spread + 0.5) as usize));
    let weights = || (first..end).map(|pixel| cubic((pixel as f64 - centre + 0.5) * spread.recip()));
    let sum: f64 = weights().sum();
    (first, weights().map(|weight| (weight / sum * f64::from(1 << FRACTION_BITS)).round() as i32).collect())
}

fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}

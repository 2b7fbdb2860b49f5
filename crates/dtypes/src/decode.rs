//! The value of each weight of a block. The operations are in the order of ggml's, so they round alike.

use half::{bf16, f16};

use super::{
    DType,
    fields::{IQ4_LEVELS, MXFP4_LEVELS, field, iq4_xs_scale, mxfp4_scale, q3_k_scale, q4_k_scale_and_min},
};

/// The function that decodes one block, or as many of its first weights as there is room for.
pub fn decoder(dtype: DType) -> fn(&[u8], &mut [f32]) {
    match dtype {
        DType::F32 => |b, out| out[0] = float_at(b, 0),
        DType::F16 => |b, out| out[0] = half_at(b, 0),
        DType::BF16 => |b, out| out[0] = bf16::from_le_bytes([b[0], b[1]]).to_f32(),
        DType::FP8 => |b, out| fill(out, |i| float_at(b, 0) * e4m3(b[4 + i])),
        DType::Q8_0 => |b, out| scaled(out, half_at(b, 0), |i| b[2 + i] as i8),
        DType::Q4_0 => |b, out| scaled(out, half_at(b, 0), |i| nibble(&b[2..], i) as i8 - 8),
        DType::Q4_1 => |b, out| raised(out, b, |i| nibble(&b[4..], i)),
        DType::Q5_0 => |b, out| scaled(out, half_at(b, 0), |i| five_bits(&b[2..], i) as i8 - 16),
        DType::Q5_1 => |b, out| raised(out, b, |i| five_bits(&b[4..], i)),
        DType::IQ4_NL => |b, out| scaled(out, half_at(b, 0), |i| IQ4_LEVELS[usize::from(nibble(&b[2..], i))]),
        DType::MXFP4 => |b, out| scaled(out, mxfp4_scale(b[0]), |i| MXFP4_LEVELS[usize::from(nibble(&b[1..], i))]),
        DType::Q2_K => |b, out| {
            let factors = |i: usize| (b[i / 16] & 15, b[i / 16] >> 4);
            lowered(out, &b[80..], factors, |i| field::<2>(&b[16..], 32, i));
        },
        DType::Q3_K => |b, out| {
            let q = |i| (field::<2>(&b[32..], 32, i) | field::<1>(b, 32, i) << 2) as i8 - 4;
            scaled_twice(out, half_at(b, 108), |i| q3_k_scale(b, i / 16), q);
        },
        DType::Q4_K => |b, out| lowered(out, b, |i| q4_k_scale_and_min(b, i / 32), |i| field::<4>(&b[16..], 32, i)),
        DType::Q5_K => |b, out| {
            let q = |i| field::<4>(&b[48..], 32, i) | field::<1>(&b[16..], 32, i) << 4;
            lowered(out, b, |i| q4_k_scale_and_min(b, i / 32), q);
        },
        DType::Q6_K => |b, out| {
            let q = |i| (field::<4>(b, 64, i) | field::<2>(&b[128..], 32, i) << 4) as i8 - 32;
            scaled_twice(out, half_at(b, 208), |i| b[192 + i / 16] as i8, q);
        },
        DType::Q8_K => |b, out| scaled(out, float_at(b, 0), |i| b[4 + i] as i8),
        DType::IQ4_XS => |b, out| {
            let level = |i| IQ4_LEVELS[usize::from(nibble(&b[8..], i))];
            scaled_twice(out, half_at(b, 0), |i| iq4_xs_scale(b, i / 32), level);
        },
    }
}

/// `d·q`.
fn scaled(out: &mut [f32], d: f32, q: impl Fn(usize) -> i8) {
    fill(out, |i| d * f32::from(q(i)));
}

/// `d·scale·q`.
fn scaled_twice(out: &mut [f32], d: f32, scale: impl Fn(usize) -> i8, q: impl Fn(usize) -> i8) {
    fill(out, |i| d * f32::from(scale(i)) * f32::from(q(i)));
}

/// `d·q + m`, where `halves` starts with `d` and `m`.
fn raised(out: &mut [f32], halves: &[u8], q: impl Fn(usize) -> u8) {
    let (d, m) = (half_at(halves, 0), half_at(halves, 2));
    fill(out, |i| d * f32::from(q(i)) + m);
}

/// `d·scale·q − dmin·min`, where `halves` starts with `d` and `dmin`.
fn lowered(out: &mut [f32], halves: &[u8], scale_and_min: impl Fn(usize) -> (u8, u8), q: impl Fn(usize) -> u8) {
    let (d, dmin) = (half_at(halves, 0), half_at(halves, 2));
    fill(out, |i| {
        let (scale, min) = scale_and_min(i);
        d * f32::from(scale) * f32::from(q(i)) - dmin * f32::from(min)
    });
}

/// A sign, four bits of exponent with a bias of 7, and three of fraction. There is no infinity.
pub fn e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (byte >> 3 & 15, u32::from(byte & 7));
    let magnitude = match (exponent, fraction) {
        (15, 7) => f32::NAN,
        (0, _) => fraction as f32 / 512.0,
        _ => ((8 + fraction) << exponent) as f32 / 1024.0,
    };
    if byte < 128 { magnitude } else { -magnitude }
}

fn nibble(bytes: &[u8], i: usize) -> u8 {
    field::<4>(bytes, 16, i)
}

/// From 32 fifth bits and the nibbles that follow them.
fn five_bits(bytes: &[u8], i: usize) -> u8 {
    nibble(&bytes[4..], i) | field::<1>(bytes, 1, i) << 4
}

fn half_at(bytes: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([bytes[offset], bytes[offset + 1]]).to_f32()
}

fn float_at(bytes: &[u8], offset: usize) -> f32 {
    f32::from_le_bytes(bytes[offset..].as_chunks().0[0])
}

fn fill(out: &mut [f32], weight: impl Fn(usize) -> f32) {
    for (i, out) in out.iter_mut().enumerate() {
        *out = weight(i);
    }
}

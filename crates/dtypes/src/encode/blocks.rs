//! Rounds lines to what a block can store, and packs it. [`DType`] has the layouts.
//!
//! The weights are finite. Levels are chosen last, for the lines as they will be decoded, and padding is stored as 0.

use half::f16;

use super::{
    Unfit,
    lanes::{LANES, Lanes, ROUNDER},
    search::{Best, Groups, Levels, Line},
};
use crate::DType;

/// Of each byte.
const LOWEST_BITS: u64 = 0x0101_0101_0101_0101;
/// Times eight bytes of 0 or 1, this has them as the bits of its highest byte.
const GATHER: u64 = 0x0102_0408_1020_4080;

/// Up to eight blocks. With 255 levels there is too little to gain from a search.
#[cfg_attr(target_arch = "x86_64", inline(always))]
pub fn q8_0(values: &[f32], blocks: &mut [u8]) -> Result<(), Unfit> {
    let mut peaks = Lanes::default();
    for (peak, values) in peaks.0.iter_mut().zip(values.chunks(32)) {
        *peak = super::peak(&padded::<32>(values));
    }
    let scales = (peaks / 127.0).0;
    for ((values, block), scale) in values.chunks(32).zip(blocks.as_chunks_mut::<34>().0).zip(scales) {
        let q: [u8; 32] = levels(values, put_half(scale, block)?, 0.0, Levels { lowest: -127.0, highest: 127.0 }, 0.0);
        block[2..].copy_from_slice(&q);
    }
    Ok(())
}

/// Up to eight blocks of Q4_0, Q4_1, Q5_0 or Q5_1.
#[cfg_attr(target_arch = "x86_64", inline(always))]
pub fn small(dtype: DType, values: &[f32], blocks: &mut [u8]) -> Result<(), Unfit> {
    let (has_offset, is_wide) =
        (matches!(dtype, DType::Q4_1 | DType::Q5_1), matches!(dtype, DType::Q5_0 | DType::Q5_1));
    let count = if is_wide { 32.0 } else { 16.0 };
    let lowest = if has_offset { 0.0 } else { -count / 2.0 };
    let range = Levels { lowest, highest: lowest + count - 1.0 };
    let groups = Groups::<32>::new(values, range);
    let line =
        if has_offset { groups.fit_line(f32::MAX) } else { Line { scale: groups.fit_scale(), ..Line::default() } };

    for (lane, (values, block)) in values.chunks(32).zip(blocks.chunks_mut(dtype.block_bytes())).enumerate() {
        let scale = put_half(line.scale.0[lane], block)?;
        let offset = if has_offset { put_half(line.offset.0[lane], &mut block[2..])? } else { 0.0 };
        let q: [u8; 32] = levels(values, scale, offset, range, -lowest);
        let (head, nibbles) = block.split_at_mut(dtype.block_bytes() - 16);
        pack::<4, 16>(&q, 0, nibbles);
        if let Some(fifths) = head.last_chunk_mut::<4>().filter(|_| is_wide) {
            let gather = |eight| ((u64::from_le_bytes(eight) >> 4) & LOWEST_BITS).wrapping_mul(GATHER) >> 56;
            fifths.iter_mut().zip(q.as_chunks().0).for_each(|(bits, &eight)| *bits = gather(eight) as u8);
        }
    }
    Ok(())
}

/// One block of Q4_K or Q5_K.
#[cfg_attr(target_arch = "x86_64", inline(always))]
pub fn with_minimums(dtype: DType, values: &[f32], block: &mut [u8]) -> Result<(), Unfit> {
    let range = Levels { lowest: 0.0, highest: if dtype == DType::Q5_K { 31.0 } else { 15.0 } };
    let groups = Groups::<32>::new(values, range);
    let ideal = groups.fit_line(0.0);
    let d = put_unit(super::peak(&ideal.scale.0) / 63.0, block)?;
    let dmin = put_unit(super::peak(&ideal.offset.0) / 63.0, &mut block[2..])?;

    // The nearest multiples of `d` and `dmin` are often not the best pair. Here a line holds the multipliers.
    let mut best = Best::new(Line::default());
    for [scale_nudge, minimum_nudge] in [[-0.5, -0.5], [-0.5, 0.5], [0.5, -0.5], [0.5, 0.5]] {
        let scale = (ideal.scale / d + scale_nudge).round_within(0.0, 63.0);
        let offset = (ideal.offset / -dmin + minimum_nudge).round_within(0.0, 63.0);
        best.offer(Line { scale, offset }, groups.error(Line { scale: scale * d, offset: offset * -dmin }));
    }
    let (scales, minimums) = (best.line.scale.0.map(|n| n as u8), best.line.offset.0.map(|n| n as u8));
    for i in 0..4 {
        block[4 + i] = scales[i] | scales[i + 4] >> 4 << 6;
        block[8 + i] = minimums[i] | minimums[i + 4] >> 4 << 6;
        block[12 + i] = scales[i + 4] & 15 | minimums[i + 4] << 4;
    }

    let mut q = [[0; 32]; LANES];
    for (lane, (q, values)) in q.iter_mut().zip(values.chunks(32)).enumerate() {
        *q = levels(values, d * best.line.scale.0[lane], -dmin * best.line.offset.0[lane], range, 0.0);
    }
    let (fifths, nibbles) = block[16..].split_at_mut(dtype.block_bytes() - 16 - 128);
    pack::<1, 32>(q.as_flattened(), 4, fifths);
    pack::<4, 32>(q.as_flattened(), 0, nibbles);
    Ok(())
}

/// One block, whose sixteen groups take two sets of lanes.
#[cfg_attr(target_arch = "x86_64", inline(always))]
pub fn q6_k(values: &[f32], block: &mut [u8]) -> Result<(), Unfit> {
    let range = Levels { lowest: -32.0, highest: 31.0 };
    let (first, second) = values.split_at(values.len().min(128));
    let halves = [Groups::<16>::new(first, range), Groups::<16>::new(second, range)];
    let mut scales = [[0.0; LANES]; 2];
    for (scales, groups) in scales.iter_mut().zip(&halves) {
        *scales = groups.fit_scale().0;
    }
    let peak = super::peak(scales.as_flattened());
    let d = put_unit(if scales.as_flattened().contains(&peak) { -peak } else { peak } / 128.0, &mut block[208..])?;

    for (scales, groups) in scales.iter_mut().zip(&halves) {
        let mut best = Best::new(Line::default());
        for nudge in [0.0, -1.0, 1.0] {
            let (scale, offset) = ((Lanes(*scales) / d + nudge).round_within(-128.0, 127.0), Lanes::default());
            best.offer(Line { scale, offset }, groups.error(Line { scale: scale * d, offset }));
        }
        *scales = best.line.scale.0;
    }
    let mut q = [[0; 16]; 16];
    block[192..208].fill(0);
    for (group, (values, &scale)) in values.chunks(16).zip(scales.as_flattened()).enumerate() {
        (q[group], block[192 + group]) = (levels(values, d * scale, 0.0, range, 32.0), scale as i8 as u8);
    }
    pack::<4, 64>(q.as_flattened(), 0, &mut block[..128]);
    pack::<2, 32>(q.as_flattened(), 4, &mut block[128..192]);
    Ok(())
}

/// The nearest level of each weight, plus `bias`.
#[inline(always)]
fn levels<const LEN: usize>(values: &[f32], scale: f32, offset: f32, range: Levels, bias: f32) -> [u8; LEN] {
    let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
    let mut q = [0; LEN];
    for (q, value) in q.iter_mut().zip(&padded::<LEN>(values)) {
        let level = (value - offset) * inverse;
        let level = if level > range.lowest { level } else { range.lowest };
        let level = if level < range.highest { level } else { range.highest };
        *q = (level + (ROUNDER + bias)).to_bits() as u8;
    }
    if values.len() < LEN {
        q[values.len()..].fill(0);
    }
    q
}

#[inline(always)]
fn padded<const LEN: usize>(values: &[f32]) -> [f32; LEN] {
    if let Some(whole) = values.first_chunk() {
        return *whole;
    }
    let mut padded = [0.0; LEN];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// Stores `BITS` bits of each number, from bit `shift` on, where [`field`](crate::fields::field) finds them.
#[inline(always)]
fn pack<const BITS: usize, const RUN: usize>(numbers: &[u8], shift: u8, bytes: &mut [u8]) {
    // Eight numbers are moved at once.
    let (numbers, layers, words) = (numbers.as_chunks().0, 8 / BITS, RUN / 8);
    for (i, bytes) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        let mut word = 0;
        for layer in 0..layers {
            let eight = u64::from_le_bytes(numbers[(i / words * layers + layer) * words + i % words]);
            word |= ((eight >> shift) & (LOWEST_BITS * ((1 << BITS) - 1))) << (layer * BITS);
        }
        *bytes = word.to_le_bytes();
    }
}

/// Stores the nearest f16, and gives its value.
#[inline(always)]
fn put_half(value: f32, bytes: &mut [u8]) -> Result<f32, Unfit> {
    let half = f16::from_f32(value);
    bytes[..2].copy_from_slice(&half.to_le_bytes());
    if half.is_finite() { Ok(half.to_f32()) } else { Err(Unfit::TooLarge) }
}

/// Stores the unit of a block's scales. It is rounded away from zero, so that the largest scale stays in reach even
/// among the coarse subnormal numbers.
#[inline(always)]
fn put_unit(value: f32, bytes: &mut [u8]) -> Result<f32, Unfit> {
    let nearest = f16::from_f32(value);
    let is_short = nearest.to_f32().abs() < value.abs();
    put_half(f16::from_bits(nearest.to_bits() + u16::from(is_short)).to_f32(), bytes)
}

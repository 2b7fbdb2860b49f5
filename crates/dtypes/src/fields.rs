//! The tables and the packed scales of the block types, for back ends that rearrange blocks.

/// What the nibbles of IQ4_NL and IQ4_XS stand for.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the values of a 4-bit float (E2M1), which makes them integers.
pub const MXFP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The scale of [`MXFP4_LEVELS`]: 2^(`exponent` − 128). The two smallest are subnormal.
#[inline]
pub fn mxfp4_scale(exponent: u8) -> f32 {
    f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { u32::from(exponent - 1) << 23 })
}

/// The scale of one of the sixteen groups of a Q3_K block.
#[inline]
pub fn q3_k_scale(block: &[u8], group: usize) -> i8 {
    (field::<4>(&block[96..], 8, group) | field::<2>(&block[104..], 4, group) << 4) as i8 - 32
}

/// The scale and the minimum of one of the eight groups of a Q4_K or Q5_K block.
#[inline]
pub fn q4_k_scale_and_min(block: &[u8], group: usize) -> (u8, u8) {
    let packed = &block[4..16];
    if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        (packed[group + 4] & 15 | packed[group - 4] >> 6 << 4, packed[group + 4] >> 4 | packed[group] >> 6 << 4)
    }
}

/// The scale of one of the eight groups of an IQ4_XS block.
#[inline]
pub fn iq4_xs_scale(block: &[u8], group: usize) -> i8 {
    (field::<4>(&block[4..], 1, group) | field::<2>(&block[2..], 1, group) << 4) as i8 - 32
}

/// Number `i` of `BITS` bits, where each `run` bytes hold `run` numbers in their lowest bits, the next `run` above
/// those, and so on.
#[inline]
pub(crate) fn field<const BITS: usize>(bytes: &[u8], run: usize, i: usize) -> u8 {
    let layers = 8 / BITS;
    bytes[i / (layers * run) * run + i % run] >> (i / run % layers * BITS) & ((1 << BITS) - 1)
}

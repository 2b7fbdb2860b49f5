//! The hash that Doppler calls `blake3`. It departs from BLAKE3 in two places, so no library computes it:
//!
//! - The counter, the length and the flags enter the state XORed with the second half of the IV.
//! - The digest is the first half of the root's state, which is not XORed with the second.

use std::array;

const IV: [u32; 8] = [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
const BLOCK_BYTES: usize = 64;
const CHUNK_BYTES: usize = 1024;

const CHUNK_START: u32 = 1;
const CHUNK_END: u32 = 2;
const PARENT: u32 = 4;
const ROOT: u32 = 8;

#[derive(Default)]
pub(super) struct Blake3 {
    /// The last chunk so far. It waits, since it may be the root.
    chunk: Vec<u8>,
    /// How many came before it.
    chunks: u64,
    /// The roots of the complete subtrees before it, the largest first.
    subtrees: Vec<[u32; 8]>,
}

impl Blake3 {
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.chunk.len() == CHUNK_BYTES {
                let mut node = chunk(&self.chunk, self.chunks, 0);
                self.chunk.clear();
                self.chunks += 1;
                let completed = self.subtrees.len() - self.chunks.trailing_zeros() as usize;
                for left in self.subtrees.drain(completed..).rev() {
                    node = parent(left, node, 0);
                }
                self.subtrees.push(node);
            }
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.chunk.len()));
            self.chunk.extend_from_slice(part);
        }
    }

    pub fn finish(self) -> [u8; 32] {
        let flag = |above: usize| if above == 0 { ROOT } else { 0 };
        let last = chunk(&self.chunk, self.chunks, flag(self.subtrees.len()));
        let root =
            self.subtrees.iter().enumerate().rfold(last, |right, (above, &left)| parent(left, right, flag(above)));
        array::from_fn(|i| root[i / 4].to_le_bytes()[i % 4])
    }
}

fn chunk(bytes: &[u8], number: u64, root: u32) -> [u32; 8] {
    let last = bytes.len().saturating_sub(1) / BLOCK_BYTES;
    (0..=last).fold(IV, |chain, index| {
        let rest = &bytes[index * BLOCK_BYTES..];
        let padded = || array::from_fn(|i| rest.get(i).copied().unwrap_or(0));
        let block: [u8; BLOCK_BYTES] = rest.first_chunk().copied().unwrap_or_else(padded);
        let words = array::from_fn(|i| u32::from_le_bytes(block.as_chunks().0[i]));
        let flags = if index == 0 { CHUNK_START } else { 0 } | if index == last { CHUNK_END | root } else { 0 };
        compress(chain, words, [number as u32, (number >> 32) as u32, rest.len().min(BLOCK_BYTES) as u32, flags])
    })
}

fn parent(left: [u32; 8], right: [u32; 8], root: u32) -> [u32; 8] {
    let words = array::from_fn(|i| if i < 8 { left[i] } else { right[i - 8] });
    compress(IV, words, [0, 0, BLOCK_BYTES as u32, PARENT | root])
}

/// `context` is the two halves of the counter, the length of the block, and the flags.
fn compress(chain: [u32; 8], mut words: [u32; 16], context: [u32; 4]) -> [u32; 8] {
    // Every index is a constant, so that the state stays in registers.
    let [mut s0, mut s1, mut s2, mut s3, mut s4, mut s5, mut s6, mut s7] = chain;
    let [mut s8, mut s9, mut s10, mut s11, ..] = IV;
    let [mut s12, mut s13, mut s14, mut s15] = array::from_fn(|i| IV[4 + i] ^ context[i]);
    for _ in 0..7 {
        let [w0, w1, w2, w3, w4, w5, w6, w7, w8, w9, w10, w11, w12, w13, w14, w15] = words;
        (s0, s4, s8, s12) = mix(s0, s4, s8, s12, w0, w1);
        (s1, s5, s9, s13) = mix(s1, s5, s9, s13, w2, w3);
        (s2, s6, s10, s14) = mix(s2, s6, s10, s14, w4, w5);
        (s3, s7, s11, s15) = mix(s3, s7, s11, s15, w6, w7);
        (s0, s5, s10, s15) = mix(s0, s5, s10, s15, w8, w9);
        (s1, s6, s11, s12) = mix(s1, s6, s11, s12, w10, w11);
        (s2, s7, s8, s13) = mix(s2, s7, s8, s13, w12, w13);
        (s3, s4, s9, s14) = mix(s3, s4, s9, s14, w14, w15);
        words = [w2, w6, w3, w10, w7, w0, w4, w13, w1, w11, w12, w5, w9, w14, w15, w8];
    }
    if context[3] & ROOT != 0 {
        return [s0, s1, s2, s3, s4, s5, s6, s7];
    }
    [s0 ^ s8, s1 ^ s9, s2 ^ s10, s3 ^ s11, s4 ^ s12, s5 ^ s13, s6 ^ s14, s7 ^ s15]
}

#[inline(always)]
fn mix(mut a: u32, mut b: u32, mut c: u32, mut d: u32, first: u32, second: u32) -> (u32, u32, u32, u32) {
    a = a.wrapping_add(first).wrapping_add(b);
    d = (d ^ a).rotate_right(16);
    c = c.wrapping_add(d);
    b = (b ^ c).rotate_right(12);
    a = a.wrapping_add(second).wrapping_add(b);
    d = (d ^ a).rotate_right(8);
    c = c.wrapping_add(d);
    (a, (b ^ c).rotate_right(7), c, d)
}

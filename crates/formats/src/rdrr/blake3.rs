//! The hash that Doppler calls `blake3`. It departs from BLAKE3 in two places, so no library computes it:
//!
//! - The counter, the length and the flags enter the state XORed with the second half of the IV.
//! - The digest is the first half of the root's state, which is not XORed with the second.

use std::array;

const IV: [u32; 8] = [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
const PERMUTATION: [usize; 16] = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];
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
    let mut state = [0; 16];
    state[..8].copy_from_slice(&chain);
    state[8..].copy_from_slice(&IV);
    state[12..].iter_mut().zip(context).for_each(|(word, value)| *word ^= value);
    for _ in 0..7 {
        mix(&mut state, [0, 4, 8, 12], words[0], words[1]);
        mix(&mut state, [1, 5, 9, 13], words[2], words[3]);
        mix(&mut state, [2, 6, 10, 14], words[4], words[5]);
        mix(&mut state, [3, 7, 11, 15], words[6], words[7]);
        mix(&mut state, [0, 5, 10, 15], words[8], words[9]);
        mix(&mut state, [1, 6, 11, 12], words[10], words[11]);
        mix(&mut state, [2, 7, 8, 13], words[12], words[13]);
        mix(&mut state, [3, 4, 9, 14], words[14], words[15]);
        let before = words;
        for (word, from) in words.iter_mut().zip(PERMUTATION) {
            *word = before[from];
        }
    }
    array::from_fn(|i| if context[3] & ROOT == 0 { state[i] ^ state[i + 8] } else { state[i] })
}

#[inline(always)]
fn mix(state: &mut [u32; 16], [a, b, c, d]: [usize; 4], first: u32, second: u32) {
    let mut half = |word: u32, turn_d: u32, turn_b: u32| {
        state[a] = state[a].wrapping_add(word).wrapping_add(state[b]);
        state[d] = (state[d] ^ state[a]).rotate_right(turn_d);
        state[c] = state[c].wrapping_add(state[d]);
        state[b] = (state[b] ^ state[c]).rotate_right(turn_b);
    };
    half(first, 16, 12);
    half(second, 8, 7);
}

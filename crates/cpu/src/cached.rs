//! How each type of cache holds the keys, or the values, of one head in one page.

use blueshift_graph::{KvType, PAGE_TOKENS};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{f16, slice::HalfFloatSliceExt};

const BLOCK: usize = KvType::SCALED_TOGETHER;

#[derive(Clone, Copy)]
pub enum Order {
    /// `[head_dim, PAGE_TOKENS]`.
    Keys,
    /// `[PAGE_TOKENS, head_dim]`.
    Values,
}

impl Order {
    /// Where [`expand`] leaves an element of a token.
    pub fn position(self, token: usize, element: usize, head_dim: usize) -> usize {
        match self {
            Self::Keys => element * PAGE_TOKENS + token,
            Self::Values => token * head_dim + element,
        }
    }

    fn put<E: Pod>(self, token: usize, elements: &[E], out: &mut [u8]) {
        let out: &mut [E] = cast_slice_mut(out);
        match self {
            Self::Keys => {
                out.as_chunks_mut::<PAGE_TOKENS>().0.iter_mut().zip(elements).for_each(|(line, &x)| line[token] = x)
            }
            Self::Values => out[token * elements.len()..][..elements.len()].copy_from_slice(elements),
        }
    }
}

/// Stores one token's `elements`, which it may change. `scratch` is at least as long.
pub fn store(kv_type: KvType, order: Order, token: usize, elements: &mut [f32], out: &mut [u8], scratch: &mut [f32]) {
    match kv_type {
        KvType::F32 => order.put(token, elements, out),
        KvType::F16 => {
            let halves: &mut [f16] = &mut cast_slice_mut(scratch)[..elements.len()];
            elements.iter_mut().for_each(|x| *x = KvType::fitted(*x));
            halves.convert_from_f32_slice(elements);
            order.put(token, halves, out);
        }
        KvType::Q8_0 => {
            let (out, scales) = out.split_at_mut(PAGE_TOKENS * elements.len());
            let quants: &mut [i8] = &mut cast_slice_mut(scratch)[..elements.len()];
            let scales = &mut cast_slice_mut(scales)[token * elements.len().div_ceil(BLOCK)..];
            for ((block, quants), scale) in elements.chunks(BLOCK).zip(quants.chunks_mut(BLOCK)).zip(scales) {
                // Magnitudes compare as their bits do, with NaN the largest, so that it reaches the scale.
                let step = f32::from_bits(block.iter().map(|x| x.abs().to_bits()).fold(0, u32::max)) / 127.0;
                quants.iter_mut().zip(block).for_each(|(quant, x)| *quant = (x / step).round() as i8);
                *scale = step;
            }
            order.put(token, quants, out);
        }
    }
}

/// Decodes the keys or the values of a page, in the order they have. `stored` may run on past them.
#[inline(always)]
pub fn expand(kv_type: KvType, order: Order, stored: &[u8], out: &mut [f32]) {
    let (head_dim, len) = (out.len() / PAGE_TOKENS, out.len());
    let stored = &stored[..kv_type.head_bytes(head_dim)];
    let (quants, scales): (&[i8], &[f32]) = match kv_type {
        KvType::F32 => return out.copy_from_slice(cast_slice(stored)),
        KvType::F16 => return cast_slice::<_, f16>(stored).convert_to_f32_slice(out),
        KvType::Q8_0 => (cast_slice(&stored[..len]), cast_slice(&stored[len..])),
    };
    let blocks = head_dim.div_ceil(BLOCK);
    match order {
        Order::Keys => {
            let runs = out.chunks_mut(BLOCK * PAGE_TOKENS).zip(quants.chunks(BLOCK * PAGE_TOKENS));
            for (block, (out, quants)) in runs.enumerate() {
                let scales: [f32; PAGE_TOKENS] = std::array::from_fn(|token| scales[token * blocks + block]);
                for (out, quants) in out.chunks_exact_mut(PAGE_TOKENS).zip(quants.chunks_exact(PAGE_TOKENS)) {
                    out.iter_mut().zip(quants).zip(scales).for_each(|((out, &q), scale)| *out = f32::from(q) * scale);
                }
            }
        }
        Order::Values => {
            for ((out, quants), scales) in
                out.chunks_mut(head_dim).zip(quants.chunks(head_dim)).zip(scales.chunks(blocks))
            {
                for ((out, quants), scale) in out.chunks_mut(BLOCK).zip(quants.chunks(BLOCK)).zip(scales) {
                    out.iter_mut().zip(quants).for_each(|(out, &q)| *out = f32::from(q) * scale);
                }
            }
        }
    }
}

//! Between the bytes of one layer's page or slot, and its values in the order of [`Place`](blueshift_graph::Place).

use blueshift_graph::{Cache, KvType, PAGE_TOKENS};
use half::f16;

/// How a buffer keeps one page or one slot.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// Keys or values, as `heads.wgsl` draws them.
    Heads { cache: Cache, kv_type: KvType, keys: bool },
    /// A matrix of f32 with so many `rows`, transposed. One row is thus kept as it is.
    Floats { len: usize, rows: usize },
}

impl Order {
    /// The number of values.
    pub fn len(self) -> usize {
        match self {
            Self::Heads { cache, .. } => PAGE_TOKENS * cache.kv_heads * cache.head_dim,
            Self::Floats { len, .. } => len,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Heads { cache, kv_type, .. } => {
                cache.kv_heads * kv_type.head_bytes(cache.head_dim.next_multiple_of(4))
            }
            Self::Floats { len, .. } => 4 * len,
        }
    }

    fn element(self) -> KvType {
        if let Self::Heads { kv_type, .. } = self { kv_type } else { KvType::F32 }
    }

    /// Visits each value in turn, with its index, the offset of its bytes, and that of its scale if it is an int8.
    fn visit(self, visit: &mut dyn FnMut(usize, usize, usize)) {
        match self {
            Self::Floats { len, rows } => {
                let cols = len / rows;
                (0..len).for_each(|index| visit(index, 4 * (index % cols * rows + index / cols), 0));
            }
            Self::Heads { cache: Cache { kv_heads, head_dim, .. }, kv_type, keys } => {
                let (quads, head_bytes) = (head_dim.div_ceil(4), self.bytes() / kv_heads);
                let element_bytes = match kv_type {
                    KvType::F32 => 4,
                    KvType::F16 => 2,
                    KvType::Q8_0 => 1,
                };
                for vector in 0..PAGE_TOKENS * kv_heads {
                    let (token, head) = (vector / kv_heads, vector % kv_heads * head_bytes);
                    for i in 0..head_dim {
                        let quad = if keys { i / 4 * PAGE_TOKENS + token } else { token * quads + i / 4 };
                        let scale = (quads + i / KvType::SCALED_TOGETHER) * PAGE_TOKENS + token;
                        visit(vector * head_dim + i, head + (4 * quad + i % 4) * element_bytes, head + 4 * scale);
                    }
                }
            }
        }
    }

    /// Appends the values that `bytes` hold.
    pub fn decode(self, bytes: &[u8], values: &mut Vec<f32>) {
        let float = |at: usize| f32::from_bits(word(bytes, at));
        self.visit(&mut |_, at, scale| {
            values.push(match self.element() {
                KvType::F32 => float(at),
                KvType::F16 => f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32(),
                KvType::Q8_0 => f32::from(bytes[at] as i8) / 127.0 * float(scale),
            })
        });
    }

    /// Rounds as the kernels do, so that what was decoded gets its bits back. The padding of a head is zeros.
    pub fn encode(self, values: &[f32]) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes()];
        if self.element() == KvType::Q8_0 {
            self.visit(&mut |index, _, scale| {
                let peak = word(&bytes, scale).max(values[index].abs().to_bits());
                bytes[scale..][..4].copy_from_slice(&peak.to_le_bytes());
            });
        }
        self.visit(&mut |index, at, scale| {
            let value = values[index];
            match self.element() {
                KvType::F32 => bytes[at..][..4].copy_from_slice(&value.to_le_bytes()),
                KvType::F16 => bytes[at..][..2].copy_from_slice(&f16::from_f32(KvType::fitted(value)).to_le_bytes()),
                KvType::Q8_0 => bytes[at] = (value / f32::from_bits(word(&bytes, scale)) * 127.0).round() as i8 as u8,
            }
        });
        bytes
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    bytemuck::pod_read_unaligned(&bytes[at..][..4])
}

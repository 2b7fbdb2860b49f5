//! What outlives a step: pages of keys and values, and slots of recurrent state.
//!
//! Each page and each slot is one allocation for all its layers, made when a step first names it. Growth copies
//! nothing.
//!
//! ```text
//! page   layer | layer | … | margin
//! layer  head | head | …
//! head   keys [head_dim, PAGE_TOKENS] | values [PAGE_TOKENS, head_dim]
//! ```
//!
//! Keys are transposed so that a vector holds one element of many keys, and scores need no sums across lanes.
//! Quantised keys and values are each followed by their scales, `[PAGE_TOKENS, blocks]`.

use std::ops::Range;

use blueshift_graph::{BackendError, Cache, Graph, KvType, Op, PAGE_TOKENS, Step};
use bytemuck::Pod;

use crate::{
    cached::{Order, expand, store},
    memory::{Buffer, LINE_BYTES},
    recurrent::scan_positions,
};

/// Lets a kernel read two whole vectors from any element of a head.
const MARGIN_BYTES: usize = 2 * LINE_BYTES;

pub struct Pages {
    pub kv_type: KvType,
    /// For each attention layer.
    pub layouts: Vec<Layout>,
    /// For each kind, its pages by number. Those never named are empty.
    pub kinds: Vec<Vec<Buffer<u8>>>,
    page_bytes: Vec<usize>,
}

/// Where one layer is in the pages of its kind.
#[derive(Clone, Copy)]
pub struct Layout {
    pub cache: Cache,
    pub window: Option<usize>,
    /// Whether a row also sees the keys after its own.
    pub both_ways: bool,
    /// The size of a head's keys, and of its values.
    pub half_bytes: usize,
    start_bytes: usize,
}

impl Layout {
    /// The byte of a page at which a head starts.
    #[inline]
    pub fn head_start(&self, head: usize) -> usize {
        self.start_bytes + head * 2 * self.half_bytes
    }

    /// A head's keys and its values. Both run on to the end of the page.
    #[inline]
    pub fn head<'a>(&self, page: &'a [u8], head: usize) -> [&'a [u8]; 2] {
        [0, self.half_bytes].map(|offset| &page[self.head_start(head) + offset..])
    }
}

impl Pages {
    pub fn new(graph: &Graph, kv_type: KvType) -> Self {
        let mut lens = vec![0; graph.windows.len()];
        let layouts = graph.caches.iter().map(|&cache| {
            let (window, half_bytes) = (graph.windows[cache.kind], kv_type.head_bytes(cache.head_dim));
            let layout =
                Layout { cache, window, both_ways: graph.is_encoder, half_bytes, start_bytes: lens[cache.kind] };
            lens[cache.kind] = layout.head_start(cache.kv_heads);
            layout
        });
        Self {
            kv_type,
            layouts: layouts.collect(),
            kinds: lens.iter().map(|_| Vec::new()).collect(),
            page_bytes: lens.iter().map(|len| len + MARGIN_BYTES).collect(),
        }
    }

    pub fn reserve(&mut self, step: &Step) -> Result<(), BackendError> {
        for kind in 0..self.kinds.len() {
            for &page in step.sequences.iter().flat_map(|sequence| &sequence.pages[kind].pages) {
                self.allocate(kind, page)?;
            }
        }
        Ok(())
    }

    fn allocate(&mut self, kind: usize, page: u32) -> Result<(), BackendError> {
        allocate(&mut self.kinds[kind], page, self.page_bytes[kind], "the attention cache")
    }

    pub fn copy(&mut self, kind: usize, from: u32, to: u32) -> Result<(), BackendError> {
        self.allocate(kind, from)?;
        self.allocate(kind, to)?;
        if let Ok([from, to]) = self.kinds[kind].get_disjoint_mut([from as usize, to as usize]) {
            to.copy_from_slice(from);
        }
        Ok(())
    }

    /// The keys and the values of each layer of a kind, with the byte at which those of its first head start.
    fn halves(layouts: &[Layout], kind: usize) -> impl Iterator<Item = (&Layout, Order, usize)> {
        let layouts = layouts.iter().filter(move |layout| layout.cache.kind == kind);
        layouts.flat_map(|layout| [(layout, Order::Keys, 0), (layout, Order::Values, layout.half_bytes)])
    }

    /// A page in the order of [`Place`](blueshift_graph::Place).
    pub fn read(&mut self, kind: usize, number: u32) -> Result<Vec<f32>, BackendError> {
        self.allocate(kind, number)?;
        let (page, mut values) = (&self.kinds[kind][number as usize], Vec::new());
        for (layout, order, offset) in Self::halves(&self.layouts, kind) {
            let Cache { kv_heads, head_dim, .. } = layout.cache;
            let mut heads = vec![vec![0.0; PAGE_TOKENS * head_dim]; kv_heads];
            for (head, out) in heads.iter_mut().enumerate() {
                expand(self.kv_type, order, &page[layout.head_start(head) + offset..], out);
            }
            for token in 0..PAGE_TOKENS {
                for head in &heads {
                    values.extend((0..head_dim).map(|element| head[order.position(token, element, head_dim)]));
                }
            }
        }
        Ok(values)
    }

    /// The reverse of [`read`](Self::read). Rounding a second time changes nothing, in any type of cache.
    pub fn write(&mut self, kind: usize, number: u32, mut values: &[f32]) -> Result<(), BackendError> {
        let len = |layout: &Layout| PAGE_TOKENS * layout.cache.kv_heads * layout.cache.head_dim;
        check_len("page", Self::halves(&self.layouts, kind).map(|(layout, ..)| len(layout)).sum(), values)?;
        self.allocate(kind, number)?;
        let page = &mut self.kinds[kind][number as usize];
        for (layout, order, offset) in Self::halves(&self.layouts, kind) {
            let Cache { kv_heads, head_dim, .. } = layout.cache;
            let (mut exact, mut scratch) = (vec![0.0; head_dim], vec![0.0; head_dim]);
            for (index, elements) in values[..len(layout)].chunks_exact(head_dim).enumerate() {
                let out = &mut page[layout.head_start(index % kv_heads) + offset..][..layout.half_bytes];
                exact.copy_from_slice(elements);
                store(self.kv_type, order, index / kv_heads, &mut exact, out, &mut scratch);
            }
            values = &values[len(layout)..];
        }
        Ok(())
    }
}

pub struct Slots {
    /// For each recurrent layer, its part of a slot.
    pub layers: Vec<Range<usize>>,
    /// By number. Those never named are empty.
    pub slots: Vec<Buffer<f32>>,
    /// The layer and the `[width, size]` of each scan. Only scans keep their state in an order of their own.
    scans: Vec<(usize, [usize; 2])>,
}

impl Slots {
    pub fn new(graph: &Graph) -> Self {
        let layers = graph.states.iter().scan(0, |end, len| {
            *end += len;
            Some(*end - len..*end)
        });
        let scans = graph.nodes.iter().filter_map(|node| match &node.op {
            Op::Scan(op) => Some((op.state, [op.x.width, op.b.width])),
            _ => None,
        });
        Self { layers: layers.collect(), slots: Vec::new(), scans: scans.collect() }
    }

    pub fn reserve(&mut self, step: &Step) -> Result<(), BackendError> {
        if self.layers.is_empty() {
            return Ok(());
        }
        let mut named = step.sequences.iter().flat_map(|s| s.slots.read.into_iter().chain([s.slots.write]));
        named.try_for_each(|slot| self.allocate(slot))
    }

    fn slot_len(&self) -> usize {
        self.layers.last().map_or(0, |layer| layer.end)
    }

    fn allocate(&mut self, slot: u32) -> Result<(), BackendError> {
        let len = self.slot_len();
        allocate(&mut self.slots, slot, len, "recurrent state")
    }

    /// For each value of a scan, where [`Place`](blueshift_graph::Place) has it, and where a slot does.
    fn moved(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let scans: Vec<_> = self.scans.iter().map(|&(layer, shape)| (self.layers[layer].start, shape)).collect();
        scans.into_iter().flat_map(|(start, shape)| (start..).zip(scan_positions(shape).map(move |kept| start + kept)))
    }

    pub fn read(&mut self, number: u32) -> Result<Vec<f32>, BackendError> {
        self.allocate(number)?;
        let slot = &self.slots[number as usize];
        let mut values = slot.to_vec();
        self.moved().for_each(|(given, kept)| values[given] = slot[kept]);
        Ok(values)
    }

    pub fn write(&mut self, number: u32, values: &[f32]) -> Result<(), BackendError> {
        check_len("slot", self.slot_len(), values)?;
        self.allocate(number)?;
        let (moved, slot) = (self.moved(), &mut self.slots[number as usize]);
        slot.copy_from_slice(values);
        moved.for_each(|(given, kept)| slot[kept] = values[given]);
        Ok(())
    }
}

fn check_len(place: &str, len: usize, values: &[f32]) -> Result<(), BackendError> {
    let refusal = || BackendError::Device(format!("a {place} of this model has {len} values, not {}", values.len()));
    (values.len() == len).then_some(()).ok_or_else(refusal)
}

fn allocate<T: Pod + Default>(
    buffers: &mut Vec<Buffer<T>>,
    number: u32,
    len: usize,
    purpose: &str,
) -> Result<(), BackendError> {
    let missing = (number as usize).saturating_add(1).saturating_sub(buffers.len());
    buffers.try_reserve(missing).map_err(|_| BackendError::OutOfMemory(purpose.into()))?;
    buffers.resize_with(buffers.len() + missing, Buffer::default);
    buffers[number as usize].reserve(len, purpose)
}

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

use blueshift_graph::{BackendError, Cache, CacheType, Graph, Step};
use bytemuck::Pod;

use crate::memory::{Buffer, LINE_BYTES};

/// Lets a kernel read two whole vectors from any element of a head.
const MARGIN_BYTES: usize = 2 * LINE_BYTES;

pub struct Pages {
    pub cache_type: CacheType,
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
    pub fn new(graph: &Graph, cache_type: CacheType) -> Self {
        let mut lens = vec![0; graph.windows.len()];
        let layouts = graph.caches.iter().map(|&cache| {
            let (window, half_bytes) = (graph.windows[cache.kind], cache_type.head_bytes(cache.head_dim));
            let layout = Layout { cache, window, half_bytes, start_bytes: lens[cache.kind] };
            lens[cache.kind] = layout.head_start(cache.kv_heads);
            layout
        });
        Self {
            cache_type,
            layouts: layouts.collect(),
            kinds: lens.iter().map(|_| Vec::new()).collect(),
            page_bytes: lens.iter().map(|len| len + MARGIN_BYTES).collect(),
        }
    }

    pub fn reserve(&mut self, step: &Step) -> Result<(), BackendError> {
        for (kind, (pages, &bytes)) in self.kinds.iter_mut().zip(&self.page_bytes).enumerate() {
            for &page in step.sequences.iter().flat_map(|sequence| &sequence.pages[kind].pages) {
                allocate(pages, page, bytes, "the attention cache")?;
            }
        }
        Ok(())
    }
}

pub struct Slots {
    /// For each recurrent layer, its part of a slot.
    pub layers: Vec<Range<usize>>,
    /// By number. Those never named are empty.
    pub slots: Vec<Buffer<f32>>,
}

impl Slots {
    pub fn new(graph: &Graph) -> Self {
        let layers = graph.states.iter().scan(0, |end, len| {
            *end += len;
            Some(*end - len..*end)
        });
        Self { layers: layers.collect(), slots: Vec::new() }
    }

    pub fn reserve(&mut self, step: &Step) -> Result<(), BackendError> {
        let Some(last) = self.layers.last() else { return Ok(()) };
        let mut named = step.sequences.iter().flat_map(|s| s.slots.read.into_iter().chain([s.slots.write]));
        named.try_for_each(|slot| allocate(&mut self.slots, slot, last.end, "recurrent state"))
    }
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

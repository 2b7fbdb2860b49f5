//! The buffers that grow with use: the step's words, each layer's keys and values, and each recurrent layer's slots.
//! Each doubles when a step needs more, so a long context costs nothing until it is used.

use blueshift_graph::{CacheType, Graph, PAGE_TOKENS, Step};

use crate::{Device, Result};

/// Pages and slots at load. Short replies then never wait for growth.
const FIRST_UNITS: u64 = 16;

/// One of the growing buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growing {
    Step,
    Keys(usize),
    Values(usize),
    Slots(usize),
}

/// What a buffer's size is a multiple of.
#[derive(Clone, Copy, Debug)]
enum Unit {
    Word,
    Page { kind: usize },
    Slot,
}

#[derive(Clone, Debug)]
struct Entry {
    id: Growing,
    unit: Unit,
    unit_bytes: u64,
    buffer: wgpu::Buffer,
}

#[derive(Clone, Debug)]
pub struct State(Vec<Entry>);

impl State {
    pub fn new(device: &Device, graph: &Graph, cache_type: CacheType, step_bytes: u64) -> Result<Self> {
        let mut entries = vec![(Growing::Step, Unit::Word, 4, step_bytes / 4)];
        for (i, cache) in graph.caches.iter().enumerate() {
            let bytes = PAGE_TOKENS * cache.kv_heads * cache.head_dim.next_multiple_of(4) * cache_type.element_bytes();
            let page = Unit::Page { kind: cache.kind };
            entries.extend([Growing::Keys(i), Growing::Values(i)].map(|id| (id, page, bytes as u64, FIRST_UNITS)));
        }
        let slots = graph.states.iter().enumerate();
        entries.extend(slots.map(|(i, len)| (Growing::Slots(i), Unit::Slot, 4 * *len as u64, FIRST_UNITS)));
        let entry = |(id, unit, unit_bytes, units): (_, _, u64, u64)| {
            let units = units.min(device.tuning.binding_bytes / unit_bytes).max(1);
            Ok(Entry { id, unit, unit_bytes, buffer: device.storage("the cache", units * unit_bytes)? })
        };
        entries.into_iter().map(entry).collect::<Result<_>>().map(Self)
    }

    pub fn buffer(&self, id: Growing) -> &wgpu::Buffer {
        &self.0.iter().find(|entry| entry.id == id).expect("the graph has this state").buffer
    }

    /// The pages of one kind that can be bound.
    pub fn max_pages(&self, device: &Device) -> usize {
        let paged = self.0.iter().filter(|entry| matches!(entry.unit, Unit::Page { .. }));
        paged.map(|entry| device.tuning.binding_bytes / entry.unit_bytes).min().unwrap_or(u32::MAX.into()) as usize
    }

    /// A larger copy, if a step of `step_bytes` does not fit this one. This one stays usable, in case memory runs out.
    pub fn grown_for(&self, device: &Device, step: &Step, step_bytes: u64) -> Result<Option<Self>> {
        let highest_page = |kind: usize| step.sequences.iter().flat_map(|s| &s.pages[kind].pages).max();
        let pages: Vec<_> =
            (0..step.sequences[0].pages.len()).map(|kind| highest_page(kind).map_or(0, |p| p + 1)).collect();
        let slots = step.sequences.iter().map(|s| s.slots.write.max(s.slots.read.unwrap_or(0)) + 1).max().unwrap_or(0);
        let needed = |entry: &Entry| match entry.unit {
            Unit::Word => step_bytes,
            Unit::Page { kind } => u64::from(pages[kind]) * entry.unit_bytes,
            Unit::Slot => u64::from(slots) * entry.unit_bytes,
        };
        if self.0.iter().all(|entry| needed(entry) <= entry.buffer.size()) {
            return Ok(None);
        }

        let mut grown = self.clone();
        let mut copies = device.raw.create_command_encoder(&Default::default());
        for entry in grown.0.iter_mut().filter(|entry| needed(entry) > entry.buffer.size()) {
            let doubled = (needed(entry) / entry.unit_bytes).next_power_of_two() * entry.unit_bytes;
            let largest = device.tuning.binding_bytes / 16 * 16;
            let buffer = device.storage("the cache", doubled.min(largest).max(needed(entry)))?;
            copies.copy_buffer_to_buffer(&entry.buffer, 0, &buffer, 0, entry.buffer.size());
            entry.buffer = buffer;
        }
        device.queue.submit([copies.finish()]);
        Ok(Some(grown))
    }
}

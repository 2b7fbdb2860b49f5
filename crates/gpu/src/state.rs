//! The buffers that grow with use: the step's words, each layer's keys and values, and each recurrent layer's slots.
//! They grow when a step needs more, so a long context costs nothing until it is used.

use blueshift_graph::{Cache, CacheType, Graph, Step};

use crate::{Device, Result, Setup};

/// Pages and slots at load. Short replies then never wait for growth.
const FIRST_PAGES: u64 = 16;
const FIRST_SLOTS: u64 = 6;

/// Buffers double until they hold this much together. From there on they grow by a quarter, to fit small devices.
const DOUBLING_BYTES: u64 = 512 << 20;

/// Buffers larger than this grow one at a time.
const WAITING_BYTES: u64 = 8 << 20;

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

#[derive(Debug)]
struct Entry {
    id: Growing,
    unit: Unit,
    unit_bytes: u64,
    /// It grows ahead of need up to this size only.
    ample_bytes: u64,
    buffer: wgpu::Buffer,
}

/// The pages of one kind that can be bound.
pub fn max_pages(device: &Device, graph: &Graph, cache_type: CacheType) -> usize {
    let pages = graph.caches.iter().map(|cache| device.tuning.binding_bytes / page_bytes(cache, cache_type));
    pages.min().unwrap_or(u32::MAX.into()) as usize
}

/// Of one layer's keys, or of its values.
fn page_bytes(cache: &Cache, cache_type: CacheType) -> u64 {
    (cache.kv_heads * cache_type.head_bytes(cache.head_dim.next_multiple_of(4))) as u64
}

#[derive(Debug)]
pub struct State(Vec<Entry>);

impl State {
    pub fn new(device: &Device, graph: &Graph, setup: &Setup, step_bytes: u64) -> Result<Self> {
        let mut entries = vec![(Growing::Step, Unit::Word, 4, step_bytes / 4)];
        for (i, cache) in graph.caches.iter().enumerate() {
            let (page, bytes) = (Unit::Page { kind: cache.kind }, page_bytes(cache, setup.cache_type));
            entries.extend([Growing::Keys(i), Growing::Values(i)].map(|id| (id, page, bytes, FIRST_PAGES)));
        }
        let slots = graph.states.iter().enumerate();
        entries.extend(slots.map(|(i, len)| (Growing::Slots(i), Unit::Slot, 4 * *len as u64, FIRST_SLOTS)));
        let entry = |(id, unit, unit_bytes, units): (_, _, u64, u64)| {
            let ample = match unit {
                Unit::Word => None,
                Unit::Page { kind } => setup.ample_pages.get(kind).copied(),
                Unit::Slot => setup.ample_slots,
            };
            let ample = ample.unwrap_or(u64::MAX).min(device.tuning.binding_bytes / unit_bytes);
            let buffer = device.storage("the cache", units.min(ample).max(1) * unit_bytes)?;
            Ok(Entry { id, unit, unit_bytes, ample_bytes: ample * unit_bytes, buffer })
        };
        entries.into_iter().map(entry).collect::<Result<_>>().map(Self)
    }

    pub fn buffer(&self, id: Growing) -> &wgpu::Buffer {
        &self.0.iter().find(|entry| entry.id == id).expect("the graph has this state").buffer
    }

    /// The size of the pages and slots.
    pub fn cache_bytes(&self) -> u64 {
        self.0.iter().filter(|entry| entry.id != Growing::Step).map(|entry| entry.buffer.size()).sum()
    }

    /// The buffers that are too small for a step of `step_bytes`, each with the size that it needs and the one that it should get.
    pub fn shortfalls(&self, step: &Step, step_bytes: u64) -> Vec<(Growing, [u64; 2])> {
        let highest_page = |kind: usize| step.sequences.iter().flat_map(|s| &s.pages[kind].pages).max();
        let pages: Vec<_> =
            (0..step.sequences[0].pages.len()).map(|kind| highest_page(kind).map_or(0, |p| p + 1)).collect();
        let slots = step.sequences.iter().map(|s| s.slots.write.max(s.slots.read.unwrap_or(0)) + 1).max().unwrap_or(0);
        let needed = |entry: &Entry| match entry.unit {
            Unit::Word => step_bytes,
            Unit::Page { kind } => u64::from(pages[kind]) * entry.unit_bytes,
            Unit::Slot => u64::from(slots) * entry.unit_bytes,
        };
        let doubles = self.cache_bytes() < DOUBLING_BYTES;
        let shortfall = |entry: &Entry| {
            let units = entry.buffer.size() / entry.unit_bytes;
            let ample = (units + if doubles { units } else { units / 4 }) * entry.unit_bytes;
            (entry.id, [needed(entry), ample.min(entry.ample_bytes).max(needed(entry))])
        };
        self.0.iter().filter(|entry| needed(entry) > entry.buffer.size()).map(shortfall).collect()
    }

    /// Moves one buffer's contents to a larger one. Bind groups made before are then void, unless this fails.
    pub fn grow(&mut self, device: &Device, id: Growing, [needed, ample]: [u64; 2]) -> Result<()> {
        // A buffer that was replaced is freed only once its copy is done, and all of them together would double the cache.
        if ample > WAITING_BYTES {
            device.drive(None)?;
        }
        let allocate = |bytes| device.unawaited("the cache", || device.storage("the cache", bytes));
        let larger = allocate(ample).or_else(|_| device.drive(None).and_then(|()| allocate(needed)))?;
        let entry = self.0.iter_mut().find(|entry| entry.id == id).expect("the graph has this state");
        let mut copy = device.raw.create_command_encoder(&Default::default());
        copy.copy_buffer_to_buffer(&entry.buffer, 0, &larger, 0, entry.buffer.size());
        device.queue.submit([copy.finish()]);
        std::mem::replace(&mut entry.buffer, larger).destroy();
        Ok(())
    }
}

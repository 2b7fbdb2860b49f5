//! The buffers that grow with use: the step's words, each layer's keys and values, and each recurrent layer's slots.
//! They grow when a step needs more, so a long context costs nothing until it is used.

mod order;
mod places;

use blueshift_graph::{Graph, KvType, Op, Place, Step};
use order::Order;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Word,
    Page { kind: usize },
    Slot,
}

impl Unit {
    /// A place's unit and number.
    fn of(place: Place) -> (Self, u32) {
        match place {
            Place::Page { kind, number } => (Self::Page { kind }, number),
            Place::Slot(number) => (Self::Slot, number),
        }
    }

    /// How many a step needs, if it was encoded as `step_bytes`.
    pub fn needed_by(self, step: &Step, step_bytes: usize) -> u64 {
        let sequences = step.sequences.iter();
        let highest = match self {
            Self::Word => return step_bytes as u64 / 4,
            Self::Page { kind } => sequences.flat_map(|s| &s.pages[kind].pages).copied().max(),
            Self::Slot => sequences.map(|s| s.slots.write.max(s.slots.read.unwrap_or(0))).max(),
        };
        highest.map_or(0, |number| u64::from(number) + 1)
    }
}

#[derive(Debug)]
struct Entry {
    id: Growing,
    unit: Unit,
    order: Order,
    /// Its size at load.
    first_bytes: u64,
    /// It grows ahead of need up to this size only.
    ample_bytes: u64,
    buffer: wgpu::Buffer,
}

impl Entry {
    fn unit_bytes(&self) -> u64 {
        self.order.bytes() as u64
    }
}

/// The pages of one kind that can be bound.
pub fn max_pages(device: &Device, graph: &Graph, kv_type: KvType) -> usize {
    let page_bytes = |&cache| Order::Heads { cache, kv_type, keys: true }.bytes() as u64;
    let pages = graph.caches.iter().map(|cache| device.tuning.binding_bytes / page_bytes(cache));
    pages.min().unwrap_or(u32::MAX.into()) as usize
}

#[derive(Debug)]
pub struct State {
    entries: Vec<Entry>,
    /// Holds one layer's share of a page on its way to another, since WebGPU cannot copy within a buffer.
    pub transit: wgpu::Buffer,
}

impl State {
    pub fn new(device: &Device, graph: &Graph, setup: &Setup, step_bytes: u64) -> Result<Self> {
        let mut entries = vec![(Growing::Step, Unit::Word, Order::Floats { len: 1, rows: 1 }, step_bytes / 4)];
        for (i, &cache) in graph.caches.iter().enumerate() {
            for (id, keys) in [(Growing::Keys(i), true), (Growing::Values(i), false)] {
                let order = Order::Heads { cache, kv_type: setup.kv_type, keys };
                entries.push((id, Unit::Page { kind: cache.kind }, order, FIRST_PAGES));
            }
        }
        let transit =
            device.storage("the cache", entries.iter().map(|entry| entry.2.bytes() as u64).fold(0, u64::max))?;
        for (i, &len) in graph.states.iter().enumerate() {
            let scanned = graph.nodes.iter().find_map(|node| match &node.op {
                Op::Scan(scan) if scan.state == i => Some(scan.x.width),
                _ => None,
            });
            entries.push((
                Growing::Slots(i),
                Unit::Slot,
                Order::Floats { len, rows: scanned.unwrap_or(1) },
                FIRST_SLOTS,
            ));
        }
        let entry = |(id, unit, order, units): (_, _, Order, u64)| {
            let ample = match unit {
                Unit::Word => None,
                Unit::Page { kind } => setup.ample_pages.get(kind).copied(),
                Unit::Slot => setup.ample_slots,
            };
            let unit_bytes = order.bytes() as u64;
            let ample = ample.unwrap_or(u64::MAX).min(device.tuning.binding_bytes / unit_bytes);
            let first_bytes = units.min(ample).max(1) * unit_bytes;
            let buffer = device.storage("the cache", first_bytes)?;
            Ok(Entry { id, unit, order, first_bytes, ample_bytes: ample * unit_bytes, buffer })
        };
        Ok(Self { entries: entries.into_iter().map(entry).collect::<Result<_>>()?, transit })
    }

    pub fn buffer(&self, id: Growing) -> &wgpu::Buffer {
        &self.entries.iter().find(|entry| entry.id == id).expect("the graph has this state").buffer
    }

    /// The size of the pages and slots.
    pub fn cache_bytes(&self) -> u64 {
        self.entries.iter().filter(|entry| entry.id != Growing::Step).map(|entry| entry.buffer.size()).sum()
    }

    /// The buffers that have fewer than the `wanted` units, each with the size that it needs and the one that it should get.
    pub fn shortfalls(&self, wanted: &dyn Fn(Unit) -> u64) -> Vec<(Growing, [u64; 2])> {
        let doubles = self.cache_bytes() < DOUBLING_BYTES;
        // Counting a step's pages for every layer would take long.
        let mut counted: Vec<(Unit, u64)> = Vec::new();
        let shortfall = |entry: &Entry| {
            let known = counted.iter().find(|(unit, _)| *unit == entry.unit).map(|&(_, units)| units);
            let needed = known.unwrap_or_else(|| counted.push_mut((entry.unit, wanted(entry.unit))).1);
            let (unit_bytes, units) = (entry.unit_bytes(), entry.buffer.size() / entry.unit_bytes());
            let ample = ((units + if doubles { units } else { units / 4 }) * unit_bytes).min(entry.ample_bytes);
            (needed > units).then(|| (entry.id, [needed * unit_bytes, ample.max(needed * unit_bytes)]))
        };
        self.entries.iter().filter_map(shortfall).collect()
    }

    /// Puts buffers of the first size in the place of those that have grown. Bind groups made before are then void.
    pub fn shrink(&mut self, device: &Device) -> Result<()> {
        for entry in self.entries.iter_mut().filter(|entry| entry.buffer.size() >= entry.first_bytes + 16) {
            let smaller = device.unawaited("the cache", || device.storage("the cache", entry.first_bytes))?;
            std::mem::replace(&mut entry.buffer, smaller).destroy();
        }
        device.drive(None)
    }

    /// Moves one buffer's contents to a larger one. Bind groups made before are then void, unless this fails.
    pub fn grow(&mut self, device: &Device, id: Growing, [needed, ample]: [u64; 2]) -> Result<()> {
        // A buffer that was replaced is freed only once its copy is done, and all of them together would double the cache.
        if ample > WAITING_BYTES {
            device.drive(None)?;
        }
        let allocate = |bytes| device.unawaited("the cache", || device.storage("the cache", bytes));
        let larger = allocate(ample).or_else(|_| device.drive(None).and_then(|()| allocate(needed)))?;
        let entry = self.entries.iter_mut().find(|entry| entry.id == id).expect("the graph has this state");
        let mut copy = device.raw.create_command_encoder(&Default::default());
        copy.copy_buffer_to_buffer(&entry.buffer, 0, &larger, 0, entry.buffer.size());
        device.queue.submit([copy.finish()]);
        std::mem::replace(&mut entry.buffer, larger).destroy();
        Ok(())
    }
}

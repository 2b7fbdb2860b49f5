//! Low-rank adapters on the device.
//!
//! A change builds new shelves beside the old ones. So a failure changes nothing, and steps in flight keep what they had.

mod shelf;

use blueshift_graph::{Adapter, BackendError, Held, Step, Update};
pub use shelf::{OCTET, Site};

use self::shelf::Shelf;
use crate::{Device, Gpu, Result, lower::Program};

/// Half of the workgroups that an axis may have. The product's own share it.
const MOST_RANKS: usize = 32_768;

#[derive(Clone, Debug)]
pub struct Shelves {
    /// For each site.
    shelves: Vec<Option<Shelf>>,
    /// `A · x` on its way to a tiled product.
    pub reduced: wgpu::Buffer,
    /// The same for products that stream, `[rank / 8, rows, 8]`.
    pub mail: wgpu::Buffer,
    /// Whether they wait for their mail, and so must find it empty at first.
    pub is_awaited: bool,
}

impl Shelves {
    /// Those of no adapter.
    pub fn new(device: &Device, program: &Program) -> Result<Self> {
        let (empty, is_awaited) = (device.storage("the adapters", 0)?, program.mail.patience.is_some());
        let none = Self { shelves: vec![None; program.sites.len()], reduced: empty.clone(), mail: empty, is_awaited };
        none.with(device, program, 0, &vec![&[][..]; program.sites.len()])
    }

    pub fn get(&self, site: usize) -> Option<&wgpu::Buffer> {
        self.shelves[site].as_ref().map(|shelf| &shelf.buffer)
    }

    /// For each site, the most ranks that any of a step's adapters has there. Empty if the step has none.
    pub fn ranks(&self, step: &Step) -> Vec<usize> {
        let mut used: Vec<_> = step.sequences.iter().filter_map(|sequence| Some(sequence.adapter?.number)).collect();
        if used.is_empty() {
            return Vec::new();
        }
        used.dedup();
        let most = |shelf: &Option<Shelf>| {
            let ranks = shelf.iter().flat_map(Shelf::ranks).filter(|(number, _)| used.contains(number));
            ranks.map(|(_, ranks)| ranks).max().unwrap_or(0)
        };
        self.shelves.iter().map(most).collect()
    }

    /// The bytes of the shelves, and of their scratch space.
    pub fn bytes(&self) -> [(Held, u64); 2] {
        let shelved = self.shelves.iter().flatten().map(|shelf| shelf.buffer.size()).sum();
        [(Held::Weights, shelved), (Held::Working, self.reduced.size() + self.mail.size())]
    }

    /// These shelves, but with some updates for each site under `number`.
    fn with(&self, device: &Device, program: &Program, number: u32, updates: &[&[Update]]) -> Result<Self> {
        let mut new = self.clone();
        let mut commands = device.raw.create_command_encoder(&Default::default());
        for ((shelf, site), updates) in new.shelves.iter_mut().zip(&program.sites).zip(updates) {
            let count = shelf.iter().flat_map(Shelf::ranks).count();
            let others = shelf.iter().flat_map(Shelf::ranks).filter(|&(other, _)| other != number).count();
            // A deterministic product has just one kernel, which is the one with a shelf.
            if others == 0 && updates.is_empty() && !program.deterministic {
                *shelf = None;
            } else if others < count || !updates.is_empty() || shelf.is_none() {
                *shelf = Some(Shelf::build(device, &mut commands, site, shelf.as_ref(), (number, updates))?);
            }
        }
        device.queue.submit([commands.finish()]);

        let ranks = new.shelves.iter().flatten().flat_map(Shelf::ranks).map(|(_, ranks)| ranks).max().unwrap_or(0);
        if ranks > MOST_RANKS {
            let problem = format!("the adapter has {ranks} ranks in one product, and a GPU takes {MOST_RANKS}");
            return Err(BackendError::Device(format!("{problem}; use the CPU")));
        }
        let scratch = |rows: usize| device.storage("the adapters", 4 * ranks as u64 * rows as u64);
        new.reduced = scratch(if program.deterministic { 0 } else { program.max_rows.max(program.max_outputs) })?;
        new.mail = scratch(program.mail.rows)?;
        Ok(new)
    }

    /// The buffers that `others` do not share.
    fn apart_from<'a>(&'a self, others: &'a Self) -> impl Iterator<Item = &'a wgpu::Buffer> {
        let own =
            (0..self.shelves.len()).filter_map(|site| self.get(site).filter(|&own| others.get(site) != Some(own)));
        own.chain([&self.reduced, &self.mail])
    }
}

impl Gpu {
    pub(crate) async fn shelve(&mut self, number: u32, adapter: &Adapter) -> Result<()> {
        let updates = self.site_nodes.iter().map(|&node| {
            let from = |node: usize| adapter.updates.partition_point(|update| update.node < node);
            &adapter.updates[from(node)..from(node + 1)]
        });
        let updates: Vec<_> = updates.collect();
        let build = || {
            let shelves = self.shelves.with(&self.device, &self.program, number, &updates)?;
            Ok((self.program.replay.compile(&self.device, &shelves).finish()?, shelves))
        };
        let (built, verdict) = self.device.watch("the adapters", build);
        let shelves;
        (self.program.replay.pipelines, shelves) = verdict.wait().await.and(built)?;
        self.adopt(shelves)
    }

    pub(crate) fn unshelve(&mut self, number: u32) -> Result<()> {
        let none = vec![&[][..]; self.site_nodes.len()];
        let shelves = self.queue(|gpu, device| gpu.shelves.with(device, &gpu.program, number, &none))??;
        self.adopt(shelves)
    }

    fn adopt(&mut self, shelves: Shelves) -> Result<()> {
        let old = std::mem::replace(&mut self.shelves, shelves);
        for ((kind, before), (_, after)) in old.bytes().into_iter().zip(self.shelves.bytes()) {
            self.meter.exchange(kind, before, after);
        }
        self.meter.borrow(Held::Working, old.apart_from(&self.shelves).map(wgpu::Buffer::size).sum());
        self.queue(|gpu, device| {
            gpu.program.replay.bind(device, &gpu.state, &gpu.shelves);
            old.apart_from(&gpu.shelves).for_each(wgpu::Buffer::destroy);
        })
    }
}

//! A device with no model. Its state is the hash of a prefix, and it panics if a row reads another prefix's.

use std::collections::{HashMap, VecDeque};

use blueshift_formats::Pending;
use blueshift_graph::{
    Adapter, Backend, BackendError, Limits, Outcome, PAGE_TOKENS, Place, Sequence, Step, Ticket, Token, Watch,
};

use crate::cache::Layout;

/// So few that a lookup often finds something.
pub const VOCAB: u32 = 5;

fn mix(hash: u64, id: u32) -> u64 {
    (hash ^ u64::from(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

fn start(adapter: Option<u32>) -> u64 {
    mix(1 << 40, adapter.map_or(0, |number| number + 1))
}

/// The hash of each prefix of some tokens.
pub fn hashes(adapter: Option<u32>, tokens: &[u32]) -> Vec<u64> {
    let mut hash = start(adapter);
    tokens.iter().map(|&id| (hash = mix(hash, id), hash).1).collect()
}

/// The token after `id`, which ends a prefix with this hash. Mostly it counts on.
pub fn drawn(hash: u64, id: u32) -> u32 {
    (id + if hash.is_multiple_of(8) { 3 } else { 1 }) % VOCAB
}

pub fn logits(hash: u64) -> Vec<f32> {
    vec![(hash % (1 << 24)) as f32]
}

pub struct Pretend {
    pub limits: Limits,
    /// It refuses to grow beyond this.
    pub memory_bytes: u64,
    /// The rows of each sequence in each step.
    pub steps: Vec<Vec<usize>>,
    layout: Layout,
    /// For each kind and each token of each page, the hashes before and after that token.
    keys: Vec<Vec<[u64; 2]>>,
    slots: Vec<u64>,
    cells: HashMap<u32, u32>,
    outcomes: VecDeque<Vec<Outcome>>,
}

impl Pretend {
    pub fn new(layout: Layout, limits: Limits) -> Self {
        let (keys, slots) = (vec![Vec::new(); layout.kinds.len()], Vec::new());
        let (steps, cells, outcomes) = Default::default();
        Self { limits, memory_bytes: u64::MAX, steps, layout, keys, slots, cells, outcomes }
    }

    /// What its pages and slots have grown to.
    pub fn bytes(&self) -> u64 {
        let kinds = self.keys.iter().zip(&self.layout.kinds);
        let pages = kinds.map(|(keys, kind)| (keys.len() / PAGE_TOKENS) as u64 * kind.page_bytes);
        pages.sum::<u64>() + self.slots.len() as u64 * self.layout.slot_bytes
    }

    fn grow(&mut self, places: impl IntoIterator<Item = Place>) -> Result<(), BackendError> {
        let (key_lens, slot_len) = (self.keys.iter().map(Vec::len).collect::<Vec<_>>(), self.slots.len());
        for place in places {
            match place {
                Place::Page { kind, number } => {
                    let len = self.keys[kind].len().max((number as usize + 1) * PAGE_TOKENS);
                    self.keys[kind].resize(len, [0; 2]);
                }
                Place::Slot(number) => self.slots.resize(self.slots.len().max(number as usize + 1), 0),
            }
        }
        if self.bytes() <= self.memory_bytes {
            return Ok(());
        }
        self.keys.iter_mut().zip(key_lens).for_each(|(keys, len)| keys.truncate(len));
        self.slots.truncate(slot_len);
        Err(BackendError::OutOfMemory("the cache".into()))
    }

    /// The token and the hash of each of a sequence's rows.
    fn run(&mut self, step: &Step, sequence: &Sequence) -> Vec<(u32, u64)> {
        let rows = &step.rows[sequence.rows.clone()];
        let first = rows[0].index as usize;
        let at = |kind: usize, index| sequence.pages[kind].page(index) as usize * PAGE_TOKENS + index % PAGE_TOKENS;
        let mut before: Vec<_> = sequence.slots.read.iter().map(|&slot| self.slots[slot as usize]).collect();
        assert_eq!(before.len(), usize::from(self.layout.is_recurrent() && first > 0));
        for (kind, keys) in self.keys.iter().enumerate() {
            let seen = rows[0].visible(self.layout.kinds[kind].window).start..first;
            before.extend(seen.map(|index| keys[at(kind, index)]).reduce(chained).map(|[_, after]| after));
        }
        assert!(before.iter().all(|&hash| hash == before[0]), "the layers have seen different prefixes");

        let mut hash = before.pop().unwrap_or(start(sequence.adapter.map(|adapter| adapter.number)));
        let mut results = Vec::new();
        for row in rows {
            let id = match row.token {
                Token::Id(id) => id,
                Token::Cell(cell) => self.cells[&cell],
            };
            let key = [hash, mix(hash, id)];
            (0..).zip(&mut self.keys).for_each(|(kind, keys)| keys[at(kind, row.index as usize)] = key);
            hash = key[1];
            results.push((id, hash));
        }
        if self.layout.is_recurrent() {
            assert!(step.sequences.iter().all(|other| other.slots.read != Some(sequence.slots.write)));
            self.slots[sequence.slots.write as usize] = hash;
        }
        results
    }
}

fn chained(earlier: [u64; 2], later: [u64; 2]) -> [u64; 2] {
    assert_eq!(earlier[1], later[0], "a key is of another prefix");
    later
}

impl Backend for Pretend {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, step: &Step) -> Result<Ticket, BackendError> {
        assert!(step.rows.len() <= self.limits.rows && step.outputs.len() <= self.limits.outputs);
        assert!(self.outcomes.len() < self.limits.steps_in_flight && !step.is_interrupted());
        let is_recurrent = self.layout.is_recurrent();
        self.grow(step.sequences.iter().flat_map(|sequence| {
            let tables = sequence.pages.iter().enumerate();
            let pages =
                tables.flat_map(|(kind, table)| table.pages.iter().map(move |&number| Place::Page { kind, number }));
            pages.chain(is_recurrent.then_some(Place::Slot(sequence.slots.write)))
        }))?;

        let rows: Vec<_> = step.sequences.iter().flat_map(|sequence| self.run(step, sequence)).collect();
        let outcomes = step.outputs.iter().map(|output| {
            let (id, hash) = rows[output.row];
            let token = output.sample.as_ref().map(|sample| {
                let is_allowed = |id: &u32| sample.mask.as_ref().is_none_or(|mask| mask[0] >> id & 1 == 1);
                let token = (drawn(hash, id)..).map(|id| id % VOCAB).find(is_allowed).unwrap();
                *self.cells.entry(sample.cell).insert_entry(token).get()
            });
            Outcome { token, logits: output.logits.then(|| logits(hash)), hidden: None }
        });
        self.outcomes.push_back(outcomes.collect());
        self.steps.push(step.sequences.iter().map(|sequence| sequence.rows.len()).collect());
        Ok(Ticket(0))
    }

    fn finish(&mut self, _: Ticket) -> Pending<'_, Result<Vec<Outcome>, BackendError>> {
        Box::pin(async { Ok(self.outcomes.pop_front().unwrap()) })
    }

    fn watch<'a>(&'a mut self, _: &'a Step, _: &'a mut Watch<'_>) -> Pending<'a, Result<Vec<Outcome>, BackendError>> {
        unreachable!("the engine watches, not the scheduler")
    }

    fn copy_page(&mut self, kind: usize, from: u32, to: u32) -> Result<(), BackendError> {
        self.grow([Place::Page { kind, number: to }])?;
        let [from, to] = [from, to].map(|number| number as usize * PAGE_TOKENS);
        self.keys[kind].copy_within(from..from + PAGE_TOKENS, to);
        Ok(())
    }

    fn forget(&mut self) -> Result<(), BackendError> {
        assert!(self.outcomes.is_empty());
        self.keys.iter_mut().for_each(Vec::clear);
        self.slots.clear();
        Ok(())
    }

    fn read_state(&mut self, _: Place) -> Pending<'_, Result<Vec<f32>, BackendError>> {
        unreachable!("the scheduler holds no tensors")
    }

    fn write_state(&mut self, _: Place, _: &[f32]) -> Result<(), BackendError> {
        unreachable!("the scheduler holds no tensors")
    }

    fn load_adapter<'a>(&'a mut self, _: u32, _: &'a Adapter) -> Pending<'a, Result<(), BackendError>> {
        unreachable!("the scheduler holds no tensors")
    }

    fn unload_adapter(&mut self, _: u32) {
        unreachable!("the scheduler holds no tensors")
    }
}

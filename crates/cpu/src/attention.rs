//! The part of attention that all kernels share: norms and rotations of heads, and the write to the cache.

use std::ops::Range;

use blueshift_graph::{KvType, PAGE_TOKENS, Rope, Step};

use crate::{
    cached::{self, Order},
    kernels::Kernels,
    memory::{Buffer, Matrix},
    pool::Pool,
    program::Norm,
    state::{Layout, Pages},
};

/// A rotary embedding's angles for the rows of a step, worked out once for all layers.
pub struct Turns {
    is_adjacent: bool,
    pairs: usize,
    /// `[rows, pairs]`.
    angles: Vec<[f32; 2]>,
}

impl Turns {
    pub fn new(rope: &Rope) -> Self {
        Self { is_adjacent: rope.pairing.is_adjacent(), pairs: rope.width() / 2, angles: Vec::new() }
    }

    pub fn update(&mut self, rope: &Rope, step: &Step) {
        self.angles.clear();
        for sequence in &step.sequences {
            let rotation = rope.at(sequence.length);
            self.angles.extend(step.rows[sequence.rows.clone()].iter().flat_map(|row| rotation.turns(row.position)));
        }
    }

    #[inline(always)]
    fn rotate(&self, row: usize, head: &mut [f32]) {
        let pairs = self.pairs;
        let angles = &self.angles[row * pairs..][..pairs];
        let turn =
            |a: &mut f32, b: &mut f32, &[cos, sin]: &[f32; 2]| (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        if self.is_adjacent {
            head.as_chunks_mut().0.iter_mut().zip(angles).for_each(|([a, b], angle)| turn(a, b, angle));
        } else {
            let (first, second) = head.split_at_mut(pairs);
            first.iter_mut().zip(second).zip(angles).for_each(|((a, b), angle)| turn(a, b, angle));
        }
    }
}

/// Queries or keys, as a product left them.
pub struct Heads<'a> {
    /// `[rows, heads, head_dim]`.
    pub values: Matrix<'a>,
    pub norm: Option<&'a Norm>,
    pub turns: Option<&'a Turns>,
}

impl Heads<'_> {
    /// Gives one head of one row, normed and rotated.
    #[inline(always)]
    pub fn read(&self, row: usize, head: usize, out: &mut [f32], normalize: impl FnOnce(&Norm, &mut [f32])) {
        out.copy_from_slice(&self.values.row(row)[head * out.len()..][..out.len()]);
        if let Some(norm) = self.norm {
            normalize(norm, out);
        }
        if let Some(turns) = self.turns {
            turns.rotate(row, out);
        }
    }
}

/// One layer's queries, and the cache that they look into.
pub struct Layer<'a> {
    pub step: &'a Step,
    pub queries: Heads<'a>,
    pub scale: f32,
    pub cap: Option<f32>,
    pub sinks: Option<&'a [f32]>,
    pub layout: Layout,
    pub pages: &'a Pages,
}

impl Layer<'_> {
    /// The number of query heads that share a cache head.
    pub fn group(&self) -> usize {
        self.queries.values.width / (self.layout.cache.kv_heads * self.layout.cache.head_dim)
    }

    /// The cache indices that a row of a sequence attends to.
    #[inline]
    pub fn visible(&self, sequence: usize, row: usize) -> Range<usize> {
        let (row, Layout { window, both_ways, .. }) = (&self.step.rows[row], self.layout);
        if both_ways {
            row.visible_both_ways(window, self.step.sequences[sequence].rows.len())
        } else {
            row.visible(window)
        }
    }

    /// The keys and values of a head, in the page that holds a sequence's cache index.
    #[inline]
    pub fn head(&self, sequence: usize, index: usize, head: usize) -> [&[u8]; 2] {
        let kind = self.layout.cache.kind;
        let page = self.step.sequences[sequence].pages[kind].page(index);
        self.layout.head(&self.pages.kinds[kind][page as usize], head)
    }
}

/// Writes keys and values to the cache. A task is one head of one page, so that threads share no cache line.
#[derive(Default)]
pub struct Writer {
    /// The step's rows, cut at the edges of sequences and pages, each run with its sequence.
    runs: Vec<(usize, Range<usize>)>,
    targets: Vec<Target>,
    /// For each thread, one head before and after its conversion.
    scratch: Vec<Vec<f32>>,
}

/// The page that a run of rows goes to, taken from the cache while threads write it.
struct Target {
    number: usize,
    page: Buffer<u8>,
    bytes: *mut u8,
}

// SAFETY: `bytes` points into `page`, which is owned.
unsafe impl Send for Target {}
// SAFETY: only the tasks of `Writer::write` go through `bytes`, each to a part of its own.
unsafe impl Sync for Target {}

impl Writer {
    pub fn plan(&mut self, step: &Step, head_dim: usize, threads: usize) {
        self.scratch.resize_with(threads, || vec![0.0; 2 * head_dim]);
        self.runs.clear();
        for (number, sequence) in step.sequences.iter().enumerate() {
            let mut start = sequence.rows.start;
            while start < sequence.rows.end {
                let end = sequence.rows.end.min(start + PAGE_TOKENS - step.rows[start].index as usize % PAGE_TOKENS);
                self.runs.push((number, start..end));
                start = end;
            }
        }
    }

    pub fn write(&mut self, pool: &mut Pool, pages: &mut Pages, entries: &Entries) {
        let (layout, step) = (entries.layout, entries.step);
        let (kv_type, kind) = (pages.kv_type, &mut pages.kinds[layout.cache.kind]);
        // A write that panicked has left its own, which may be pages of another size.
        self.targets.clear();
        for (sequence, rows) in &self.runs {
            let table = &step.sequences[*sequence].pages[layout.cache.kind];
            let number = table.page(step.rows[rows.start].index as usize) as usize;
            self.targets.push(Target { number, page: std::mem::take(&mut kind[number]), bytes: std::ptr::null_mut() });
        }
        for target in &mut self.targets {
            assert!(!target.page.is_empty(), "two runs of rows write page {}", target.number);
            target.bytes = target.page.as_mut_ptr();
        }
        let kv_heads = layout.cache.kv_heads;
        pool.run_with(&mut self.scratch, self.runs.len() * kv_heads, |task, scratch| {
            let (run, head) = (task / kv_heads, task % kv_heads);
            let (start, len) = (layout.head_start(head), 2 * layout.half_bytes);
            // SAFETY: a page that is not empty holds every head of its kind's layouts. Each run has a page of its own,
            // since a second would have found it taken, and this task alone has this head of it.
            let bytes = unsafe { std::slice::from_raw_parts_mut(self.targets[run].bytes.add(start), len) };
            entries.store(kv_type, self.runs[run].1.clone(), head, bytes, scratch);
        });
        self.targets.drain(..).for_each(|target| kind[target.number] = target.page);
    }
}

/// What a step adds to one layer's cache.
pub struct Entries<'a> {
    pub step: &'a Step,
    pub layout: Layout,
    pub keys: Heads<'a>,
    pub values: Matrix<'a>,
    pub kernels: &'a dyn Kernels,
}

impl Entries<'_> {
    fn store(&self, kv_type: KvType, rows: Range<usize>, head: usize, out: &mut [u8], scratch: &mut [f32]) {
        let head_dim = self.layout.cache.head_dim;
        let (keys, values) = out.split_at_mut(self.layout.half_bytes);
        let (exact, scratch) = scratch.split_at_mut(head_dim);
        for row in rows {
            let token = self.step.rows[row].index as usize % PAGE_TOKENS;
            self.keys.read(row, head, exact, |norm, x| self.kernels.normalize(norm, x));
            cached::store(kv_type, Order::Keys, token, exact, keys, scratch);
            exact.copy_from_slice(&self.values.row(row)[head * head_dim..][..head_dim]);
            cached::store(kv_type, Order::Values, token, exact, values, scratch);
        }
    }
}

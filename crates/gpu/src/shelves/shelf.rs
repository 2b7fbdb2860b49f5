//! A *shelf* is one buffer with all that any adapter adds to one product, so one dispatch serves any mix of them.
//!
//! ```text
//! factors, bias   the product's own, since its kernel has no bindings to spare
//! directory       [numbers listed, the product's first row of mail], a record for each number, and one of zeros
//!   a record      [block, ranks], and for each granule of rows [where row 0 of B would be, its octets, its first octet]
//! blocks          for each adapter: an f32 unit for each rank, A as [ranks, in], and each update's B as [rows, rank]
//! ```
//!
//! Places count quads of 16 bytes. A and B are 16-bit fractions of the peak that they have in each rank, whose unit is
//! the product of both peaks. That is as small as f16, rounds less, and has no range to leave. Rows and ranks are padded
//! with zeros to *octets*, which fill a quad.

use blueshift_graph::{Epilogue, Linear, Rows, Update};
use minijinja::{Value, context};

use crate::{Device, Result};

/// Fractions in a quad.
pub const OCTET: usize = 8;

/// A product that adapters may change.
#[derive(Debug)]
pub struct Site {
    cols: usize,
    /// Divides the rows of every segment, and so of every update.
    granule: usize,
    /// In a record.
    entries: usize,
    gated: bool,
    /// The norm's factors and the bias.
    vectors: [Option<wgpu::Buffer>; 2],
    first_mail_row: usize,
}

impl Site {
    pub fn new(
        Linear { weight, epilogue, .. }: &Linear,
        vectors: [Option<wgpu::Buffer>; 2],
        first_mail_row: usize,
    ) -> Self {
        let granule = weight.segments.iter().map(|segment| segment.rows()).fold(0, gcd);
        let gated = matches!(epilogue, Epilogue::Gated(_));
        Self { cols: weight.cols(), granule, entries: 1 + weight.rows() / granule, gated, vectors, first_mail_row }
    }

    /// Where the bias and the directory start.
    fn places(&self) -> [usize; 2] {
        let [factors, bias] = self.vectors.each_ref().map(|vector| vector.as_ref().map_or(0, quads));
        [factors, factors + bias]
    }

    /// What `shelf.wgsl` needs to know.
    pub fn params(&self, rows: Rows, row_capacity: usize) -> Value {
        let ([bias_at, directory_at], &Self { cols, granule, entries, gated, .. }) = (self.places(), self);
        let (normed, of_outputs) = (self.vectors[0].is_some(), rows == Rows::Outputs);
        context! { bias_at, directory_at, cols, granule, entries, gated, normed, row_capacity, of_outputs }
    }

    /// One adapter's block, as if it were at the start of the shelf, and its bytes.
    fn pack(&self, number: u32, updates: &[Update]) -> (Block, Vec<u8>) {
        let ranks: usize = updates.iter().map(|update| update.rank.next_multiple_of(OCTET)).sum();
        let a_quads = ranks * self.cols.div_ceil(OCTET);
        let (mut units, mut all_a, mut all_b) = (Vec::<f32>::new(), Vec::new(), Vec::new());
        let mut record = vec![[0; 4]; self.entries];
        record[0][1] = ranks as u32;
        for Update { rows, rank, a, b, .. } in updates {
            let (octets, b_at) = (rank.div_ceil(OCTET), ranks / 4 + a_quads + all_b.len() / OCTET);
            let entry = [b_at.wrapping_sub(rows.start * octets), octets, units.len() / OCTET, 0];
            record[1..][rows.start / self.granule..rows.end / self.granule].fill(entry.map(|word| word as u32));

            let mut b_peaks = vec![0.0; *rank];
            for row in b.chunks(*rank) {
                b_peaks.iter_mut().zip(row).for_each(|(peak, value)| *peak = larger(*peak, value));
            }
            b.chunks(*rank).for_each(|row| append(&mut all_b, row, &|rank| b_peaks[rank]));
            for (row, b_peak) in a.chunks(self.cols).zip(&b_peaks) {
                let peak = row.iter().fold(0.0, larger);
                append(&mut all_a, row, &|_| peak);
                units.push(peak * b_peak);
            }
            units.resize(units.len().next_multiple_of(OCTET), 0.0);
            all_a.resize(units.len() * self.cols.next_multiple_of(OCTET), 0);
        }
        let bytes = [bytemuck::cast_slice(&units), bytemuck::cast_slice(&all_a), bytemuck::cast_slice(&all_b)].concat();
        (Block { number, at: 0, quads: bytes.len() / 16, record }, bytes)
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn quads(buffer: &wgpu::Buffer) -> usize {
    buffer.size() as usize / 16
}

/// Magnitudes compare as their bits do, with NaN the largest, so that it reaches the unit.
fn larger(peak: f32, value: &f32) -> f32 {
    f32::from_bits(peak.to_bits().max(value.abs().to_bits()))
}

/// Appends a row as whole octets of fractions.
fn append(fractions: &mut Vec<i16>, row: &[f32], peak: &impl Fn(usize) -> f32) {
    fractions.extend(row.iter().enumerate().map(|(i, value)| (value / peak(i) * 32767.0).round() as i16));
    fractions.resize(fractions.len().next_multiple_of(OCTET), 0);
}

/// One adapter's share of a shelf.
#[derive(Clone, Debug)]
struct Block {
    number: u32,
    at: usize,
    quads: usize,
    /// With places that count from `at`.
    record: Vec<[u32; 4]>,
}

#[derive(Clone, Debug)]
pub struct Shelf {
    pub buffer: wgpu::Buffer,
    blocks: Vec<Block>,
}

impl Shelf {
    /// The adapters, each with its ranks in all updates.
    pub fn ranks(&self) -> impl Iterator<Item = (u32, usize)> {
        self.blocks.iter().map(|block| (block.number, block.record[0][1] as usize))
    }

    /// A new shelf with the adapters of `old`, but with `updates`, which may be none, under `number`.
    pub fn build(
        device: &Device,
        commands: &mut wgpu::CommandEncoder,
        site: &Site,
        old: Option<&Self>,
        (number, updates): (u32, &[Update]),
    ) -> Result<Self> {
        let mut blocks = old.map_or(Vec::new(), |old| old.blocks.clone());
        blocks.retain(|block| block.number != number);
        let (block, bytes) = site.pack(number, updates);
        blocks.extend((!updates.is_empty()).then_some(block));

        let [bias_at, directory_at] = site.places();
        let listed = blocks.iter().map(|block| block.number + 1).max().unwrap_or(0);
        let mut directory = vec![[0; 4]; 1 + (listed as usize + 1) * site.entries];
        directory[0] = [listed, site.first_mail_row as u32, 0, 0];
        let mut end = directory_at + directory.len();
        let all_quads = blocks.iter().fold(end as u64, |sum, block| sum + block.quads as u64);
        let buffer = device.storage("the adapters", 16 * all_quads)?;

        let offset = |quads: usize| 16 * quads as u64;
        let mut copy = |source: &wgpu::Buffer, from: usize, to: usize, quads: usize| {
            commands.copy_buffer_to_buffer(source, offset(from), &buffer, offset(to), offset(quads));
        };
        for (vector, at) in site.vectors.iter().zip([0, bias_at]) {
            vector.iter().for_each(|vector| copy(vector, 0, at, quads(vector)));
        }
        for block in &mut blocks {
            match old.filter(|_| block.number != number) {
                Some(old) => copy(&old.buffer, block.at, end, block.quads),
                None => device.queue.write_buffer(&buffer, offset(end), &bytes),
            }
            (block.at, end) = (end, end + block.quads);
            let record = &mut directory[1 + block.number as usize * site.entries..];
            for (to, &[at, count, first, _]) in record.iter_mut().zip(&block.record) {
                *to = [at.wrapping_add(block.at as u32), count, first, 0];
            }
        }
        device.queue.write_buffer(&buffer, offset(directory_at), bytemuck::cast_slice(&directory));
        Ok(Self { buffer, blocks })
    }
}

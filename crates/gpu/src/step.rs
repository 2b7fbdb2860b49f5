//! Writes a step as the words that `step.wgsl` declares.

use std::ops::Range;

use blueshift_graph::{Graph, PAGE_TOKENS, Rope, Rows, Sample, Step, Token};
use minijinja::{Value, context};

use crate::shelves::Shelves;

/// The most outputs in a step.
pub const MAX_OUTPUTS: usize = 64;
/// No slot, cell, token or adapter.
pub const NONE: u32 = u32::MAX;

const OUTPUT_WORDS: usize = 19;
/// The first of the two words that hold [`Shape::attending`].
pub const ATTENDING: usize = 3;
const COUNTS: usize = ATTENDING + 2;
const HEADER_WORDS: usize = COUNTS + MAX_OUTPUTS * OUTPUT_WORDS;
const FIXED_FIELDS: usize = 9;
/// The field in which the record of row `n` has the first row of sequence `n`.
const FIRST_ROW: usize = 7;

/// What decides which dispatches a step needs, and their sizes.
#[derive(Clone, Debug)]
pub struct Shape {
    pub rows: usize,
    /// The rows for which an encoder's attention is computed: all, unless that would take too long at once.
    pub attending: Range<usize>,
    pub sequences: usize,
    pub outputs: usize,
    /// Whether every sequence has a single row, as in decode.
    pub lone_rows: bool,
    /// The length of the longest sequence.
    pub keys: usize,
    /// The lowest cache index of any row.
    pub lowest_index: usize,
    /// Whether any output draws a token.
    pub draws: bool,
    /// Whether any draw has a penalty or a bias.
    pub adjusts: bool,
    /// Whether any draw has a mask.
    pub masks: bool,
    pub is_wide: bool,
    /// For each site, the most ranks that any sequence's adapter has there. Empty if no sequence has an adapter.
    ranks: Vec<usize>,
}

impl Shape {
    pub fn of(step: &Step, shelves: &Shelves) -> Self {
        let mut samples = step.outputs.iter().filter_map(|output| output.sample.as_ref());
        Self {
            rows: step.rows.len(),
            attending: 0..step.rows.len(),
            sequences: step.sequences.len(),
            outputs: step.outputs.len(),
            lone_rows: step.rows.len() == step.sequences.len(),
            keys: step.rows.iter().map(|row| row.index as usize + 1).max().unwrap_or(0),
            lowest_index: step.rows.iter().map(|row| row.index as usize).min().unwrap_or(0),
            is_wide: step.is_wide,
            ranks: shelves.ranks(step),
            draws: samples.clone().next().is_some(),
            masks: samples.clone().any(|sample| sample.mask.is_some()),
            adjusts: samples.any(|s| s.recent.len() + s.generated.len() + s.rules.bias.len() > 0),
        }
    }

    pub fn is_adapted(&self) -> bool {
        !self.ranks.is_empty()
    }

    pub fn ranks(&self, site: usize) -> usize {
        self.ranks.get(site).copied().unwrap_or(0)
    }

    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.rows,
            Rows::Outputs => self.outputs,
        }
    }
}

/// The layout of a row's record: the fixed fields, two for each kind of page, and the turns of each rotary embedding.
#[derive(Debug)]
pub struct Encoder {
    kinds: usize,
    ropes: Vec<Rope>,
    words: Vec<u32>,
}

impl Encoder {
    pub fn new(graph: &Graph) -> Self {
        Self { kinds: graph.windows.len(), ropes: graph.ropes.clone(), words: Vec::new() }
    }

    /// The field that says where the row's page table would start if it skipped none. The next field is the row's own page.
    pub fn table_at(&self, kind: usize) -> usize {
        FIXED_FIELDS + 2 * kind
    }

    /// The first field of a rotary embedding's cosines and sines.
    pub fn turns_at(&self, rope: usize) -> usize {
        self.table_at(self.kinds) + self.ropes[..rope].iter().map(Rope::width).sum::<usize>()
    }

    fn row_words(&self) -> usize {
        self.turns_at(self.ropes.len())
    }

    /// A size that holds `rows` rows, and page tables and lists of any usual length.
    pub fn usual_bytes(&self, rows: usize) -> u64 {
        4 * (HEADER_WORDS + rows * self.row_words() + (1 << 16)) as u64
    }

    /// What `step.wgsl` needs to know.
    pub fn params(&self) -> Value {
        context! { page_tokens => PAGE_TOKENS, max_outputs => MAX_OUTPUTS, row_words => self.row_words() }
    }

    pub fn encode(&mut self, step: &Step) {
        let row_words = self.row_words();
        self.words.clear();
        self.words.resize(HEADER_WORDS + step.rows.len() * row_words, 0);
        let counts = [step.rows.len(), step.outputs.len(), step.sequences.len(), 0, step.rows.len()];
        self.words[..COUNTS].copy_from_slice(&counts.map(|count| count as u32));
        for row in (0..step.rows.len()).chain(step.outputs.iter().map(|output| output.row)) {
            let owner = &step.sequences[step.sequences.partition_point(|sequence| sequence.rows.end <= row)];
            self.words.extend(owner.adapter.map_or([NONE, 0], |adapter| [adapter.number, adapter.scale.to_bits()]));
        }
        let [vectors, _] = self.append(step.vectors.iter().map(|value| value.to_bits()));

        for (number, sequence) in step.sequences.iter().enumerate() {
            let tables: Vec<_> =
                sequence.pages.iter().map(|table| (self.append(table.pages.clone())[0], table)).collect();
            let rotations: Vec<_> = self.ropes.iter().map(|rope| rope.at(sequence.length)).collect();
            let (start, end) = (sequence.rows.start as u32, sequence.rows.end as u32);
            for (i, row) in sequence.rows.clone().zip(&step.rows[sequence.rows.clone()]) {
                let slots = sequence.slots;
                let fixed = [
                    token_word(row.token),
                    row.index,
                    start,
                    end,
                    slots.read.unwrap_or(NONE),
                    slots.write,
                    row.position[0],
                    0,
                    row.vector.map_or(NONE, |first| vectors + first as u32),
                ];
                let pages = tables
                    .iter()
                    .flat_map(|(at, table)| [at.wrapping_sub(table.skipped as u32), table.page(row.index as usize)]);
                let turns =
                    rotations.iter().flat_map(|rotation| rotation.turns(row.position)).flatten().map(f32::to_bits);
                let record = &mut self.words[HEADER_WORDS + i * row_words..][..row_words];
                record.iter_mut().zip(fixed.into_iter().chain(pages).chain(turns)).for_each(|(to, word)| *to = word);
            }
            self.words[HEADER_WORDS + number * row_words + FIRST_ROW] = start;
        }

        for (i, output) in step.outputs.iter().enumerate() {
            let draw = output.sample.as_ref().map_or(vec![NONE], |sample| self.draw(sample));
            let record = &mut self.words[COUNTS + i * OUTPUT_WORDS..];
            record[0] = output.row as u32;
            record[1..][..draw.len()].copy_from_slice(&draw);
        }
    }

    /// The step that was encoded last.
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    /// An output's fields after its row.
    fn draw(&mut self, sample: &Sample) -> Vec<u32> {
        let rules = &*sample.rules;
        let temperature = if rules.is_greedy() { 0.0 } else { rules.temperature };
        let min_p_gap = (-temperature * rules.min_p.ln()).min(f32::MAX);
        [
            &[sample.cell, temperature.to_bits(), rules.top_k][..],
            &[rules.top_p, min_p_gap].map(f32::to_bits),
            &[rules.repetition_penalty, rules.presence_penalty, rules.frequency_penalty].map(f32::to_bits),
            &sample.key(),
            &self.append(sample.recent.iter().copied().map(token_word)),
            &self.append(sample.generated.iter().copied().map(token_word)),
            &self.append(rules.bias.iter().flat_map(|&(id, bias)| [id, bias.to_bits()])),
            &self.append(sample.mask.iter().flat_map(|mask| mask.iter().copied().chain([0]))),
        ]
        .concat()
    }

    /// Adds a list, and gives its place and length.
    fn append(&mut self, list: impl IntoIterator<Item = u32>) -> [u32; 2] {
        let start = self.words.len();
        self.words.extend(list);
        [(start - HEADER_WORDS) as u32, (self.words.len() - start) as u32]
    }
}

fn token_word(token: Token) -> u32 {
    match token {
        Token::Id(id) => id,
        Token::Cell(cell) => cell | 1 << 31,
    }
}

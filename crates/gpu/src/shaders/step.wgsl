{# What changes from step to step. `step.rs` writes it, and every kernel includes this. #}
const NONE = 0xffffffffu;
const PAGE = {{ page_tokens }}u;

struct List { at: u32, len: u32 } // within `step.words`

struct Output {
    row: u32,
    cell: u32, // NONE if nothing is drawn
    temperature: f32, // 0 if greedy
    top_k: u32,
    top_p: f32,
    min_p_gap: f32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    key: array<u32, 2>,
    recent: List,
    generated: List,
    bias: List, // pairs of an id and an f32
    mask: List, // empty if there is none; its last word is zero, and stands for all that follow
}

struct Step {
    rows: u32,
    outputs: u32,
    sequences: u32,
    attending: array<u32, 2>, // the rows that `spans.wgsl` shares out
    output: array<Output, {{ max_outputs }}>,
    words: array<u32>, // a record for each row, the adapter of each row and output, then vectors, page tables and lists
}

// The fields of a row's record.
const TOKEN = 0u;
const INDEX = 1u;
const SEQUENCE_START = 2u;
const SEQUENCE_END = 3u;
const READ_SLOT = 4u;
const WRITE_SLOT = 5u;
const POSITION = 6u;
const FIRST_ROW = 7u; // of the sequence whose number is this row's
const VECTOR = 8u; // where the row's own vector is among the words, or NONE

fn field(row: u32, at: u32) -> u32 {
    return step.words[row * {{ row_words }}u + at];
}

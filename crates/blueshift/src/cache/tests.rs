//! The books against a pretend device, which remembers for each index and slot which prefix was written there.

use std::{collections::HashMap, ops::Range};

use blueshift_graph::{Limits, PAGE_TOKENS};
use blueshift_testkit::Rng;

use super::{stock::Kind, *};
use crate::engine::chunk_end;

const LIMITS: Limits = Limits { rows: 2 * PAGE_TOKENS, outputs: 1, pages: usize::MAX, steps_in_flight: 4 };

fn layout(windows: &[Option<usize>], slot_bytes: u64) -> Layout {
    Layout {
        kinds: windows.iter().map(|&window| Kind { window, page_bytes: 100 }).collect(),
        slot_bytes,
        stretches: Default::default(),
    }
}

fn dense() -> Layout {
    layout(&[None], 0)
}

fn sliding() -> Layout {
    layout(&[Some(70), None], 0)
}

fn hybrid() -> Layout {
    layout(&[None], 10)
}

fn text(ids: Range<u32>) -> Vec<u32> {
    ids.collect()
}

struct Bench {
    cache: Cache,
    /// By kind, page and offset.
    keys: HashMap<(usize, u32, usize), u64>,
    slots: HashMap<u32, u64>,
}

impl Bench {
    fn new(layout: Layout, budget_bytes: u64) -> Self {
        Self { cache: Cache::new(Stock::new(layout, usize::MAX, budget_bytes)), keys: [].into(), slots: [].into() }
    }

    /// Reads the first `prompt_len` tokens in chunks and the others one by one, as generation does, with some steps
    /// ahead that are never committed. Gives the number of cached tokens.
    fn request(&mut self, tokens: &[u32], prompt_len: usize) -> usize {
        let mut sequence = self.cache.resume(&tokens[..prompt_len]);
        let cached = sequence.committed();
        let with_wasted = [tokens, &[u32::MAX; LIMITS.steps_in_flight]].concat();
        let mut in_flight = 0;
        while sequence.committed() < tokens.len() {
            let start = sequence.planned();
            let prefills = start < prompt_len;
            if in_flight < if prefills { CHUNKS_IN_FLIGHT } else { LIMITS.steps_in_flight } {
                let end = if prefills { chunk_end(start, LIMITS.rows, prompt_len) } else { start + 1 };
                self.step(&mut sequence, &with_wasted[..end]);
                in_flight += 1;
            } else {
                sequence.commit(&mut self.cache.stock, tokens, prompt_len);
                in_flight -= 1;
            }
        }
        self.cache.keep(sequence);
        cached
    }

    /// Runs a step that ends with `tokens`, and checks that all it reads was written for those tokens.
    fn step(&mut self, sequence: &mut Sequence, tokens: &[u32]) {
        let start = sequence.planned();
        let reservation = loop {
            match sequence.reserve(&mut self.cache.stock, tokens.len() - start) {
                Some(reservation) => break reservation,
                None => assert!(self.cache.evict(), "one sequence fits"),
            }
        };
        let hash = |hash: &mut u64, &id| {
            *hash = (*hash ^ u64::from(id)).wrapping_mul(0x0100_0000_01b3);
            Some(*hash)
        };
        let prefixes: Vec<u64> = tokens.iter().scan(1 << 40, hash).collect();

        let layout = &self.cache.stock.layout;
        for (kind, table) in reservation.pages.iter().enumerate() {
            let place = |index: usize| (kind, table.page(index), index % PAGE_TOKENS);
            self.keys.extend((start..tokens.len()).map(|index| (place(index), prefixes[index])));
            let first = layout.kinds[kind].window.map_or(0, |window| (start + 1).saturating_sub(window));
            assert!((first..tokens.len()).all(|index| self.keys[&place(index)] == prefixes[index]));
        }
        if layout.slot_bytes > 0 {
            assert_eq!(reservation.slots.read.map(|slot| self.slots[&slot]), prefixes[..start].last().copied());
            assert_ne!(reservation.slots.read, Some(reservation.slots.write));
            self.slots.insert(reservation.slots.write, prefixes[tokens.len() - 1]);
        }
    }

    fn taken(&self) -> (Vec<usize>, usize, usize) {
        let stock = &self.cache.stock;
        (stock.pages.iter().map(|pool| pool.taken()).collect(), stock.slots.taken(), stock.cells.taken())
    }
}

#[test]
fn the_lowest_free_number_comes_first() {
    let mut pool = stock::Pool::default();
    assert_eq!([(); 4].map(|()| pool.take()), [0, 1, 2, 3]);
    pool.give([2, 0]);
    assert_eq!([(); 3].map(|()| pool.take()), [0, 2, 4]);
}

#[test]
fn a_later_turn_continues_where_the_reply_ended() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::new(layout, u64::MAX);
        assert_eq!(bench.request(&text(0..30), 20), 0);
        assert_eq!(bench.request(&text(0..400), 50), 30);
        assert_eq!(bench.request(&text(0..500), 450), 400);
    }
}

#[test]
fn a_rewritten_reply_is_left_at_the_last_state_that_is_held() {
    for (layout, expected) in [(dense(), [990, 500]), (sliding(), [990, 200]), (hybrid(), [200, 200])] {
        let cached = [990, 500].map(|common| {
            let mut bench = Bench::new(layout.clone(), u64::MAX);
            bench.request(&text(0..1000), 200);
            bench.request(&[text(0..common), text(5000..5010)].concat(), common as usize + 10)
        });
        assert_eq!(cached, expected);
    }
}

#[test]
fn a_repeated_prompt_recomputes_the_same_last_chunk() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::new(layout, u64::MAX);
        assert_eq!([(); 3].map(|()| bench.request(&text(0..900), 300)), [0, 256, 256]);
        assert_eq!([(); 3].map(|()| bench.request(&text(0..1300), 950)), [900; 3]);
    }
}

#[test]
fn a_conversation_survives_a_request_that_shares_less_than_a_page() {
    let mut bench = Bench::new(dense(), u64::MAX);
    let sharing = |common| [text(0..common), text(5000..5010)].concat();
    bench.request(&text(0..200), 150);
    assert_eq!(bench.request(&sharing(40), 50), 0);
    assert_eq!(bench.request(&text(0..300), 250), 200);
    assert_eq!(bench.request(&sharing(140), 150), 128);
}

#[test]
fn sliding_layers_hold_only_their_windows() {
    let mut bench = Bench::new(sliding(), u64::MAX);
    bench.request(&text(0..1280), 20);
    // The prompt's page, and three for the last 69 + 64 tokens; the prompt's end, and the reply's.
    assert_eq!(bench.taken(), (vec![4, 20], 2, 0));
}

#[test]
fn a_refused_reservation_changes_nothing() {
    for mut stock in [Stock::new(sliding(), 2, u64::MAX), Stock::new(sliding(), usize::MAX, 500)] {
        let mut sequence = Sequence::default();
        assert!(sequence.reserve(&mut stock, 2 * PAGE_TOKENS).is_some());
        assert!(sequence.reserve(&mut stock, 1).is_none());
        assert_eq!((sequence.planned(), stock.pages[0].taken(), stock.slots.taken()), (2 * PAGE_TOKENS, 2, 1));
    }
}

#[test]
fn the_longest_sequence_is_bound_by_bytes_and_by_pages() {
    assert_eq!(dense().longest(5000, 350, &LIMITS), 3 * PAGE_TOKENS);
    assert_eq!(dense().longest(5000, 99, &LIMITS), 0);
    assert_eq!(dense().longest(5000, u64::MAX, &Limits { pages: 2, ..LIMITS }), 2 * PAGE_TOKENS);
    assert_eq!(layout(&[Some(70)], 0).longest(1 << 30, 2000, &LIMITS), 1 << 30);
}

#[test]
fn any_run_of_requests_reads_only_its_own_state_within_the_planned_memory_and_leaks_nothing() {
    const CONTEXT: usize = 1200;
    let layouts = [dense(), sliding(), hybrid(), layout(&[Some(1)], 0), layout(&[Some(64), Some(200)], 10)];
    for (seed, layout) in (0..).zip(layouts) {
        let mut rng = Rng::new(seed);
        let mut below = |bound| rng.below(bound);
        let mut bench = Bench::new(layout.clone(), layout.peak_bytes(CONTEXT + LIMITS.steps_in_flight, &LIMITS));
        let mut conversations = [(); 3].map(|()| (vec![0], 1));
        let mut reused = 0;
        for _ in 0..60 {
            let (tokens, prompt_len) = &mut conversations[below(3)];
            let (kept, added) = match below(4) {
                0 => (*prompt_len, 0),
                1 => (1 + below(tokens.len()), below(500)),
                _ => (tokens.len(), below(300)),
            };
            *prompt_len = (kept + added).min(CONTEXT);
            tokens.truncate(kept);
            tokens.resize_with((*prompt_len + below(10)).min(CONTEXT), || below(1000) as u32);
            reused += bench.request(tokens, *prompt_len);
        }
        assert!(reused > CONTEXT);
        while bench.cache.evict() {}
        assert_eq!(bench.taken(), (vec![0; layout.kinds.len()], 0, 0));
    }
}

//! Steps as a scheduler sends them: replies, drafts and prompts side by side, all in flight at once, with copies and writes
//! of state between them. Each sequence is held to an oracle that has it alone.

use blueshift_cpu::Cpu;
use blueshift_gpu::Setup;
use blueshift_graph::{
    Adapted, Backend, Graph, KvType, Output, PAGE_TOKENS, PageTable, Place, Row, Sample, Sequence, Slots, Step, Token,
    sampling::Rules,
};
use blueshift_testkit::{Rng, conformance::everywhere, relative_l2};
use pollster::block_on;

use crate::{load, open, relay, run};

#[derive(Clone, Default)]
struct History {
    ids: Vec<u32>,
    pages: [u32; 2],
    slot: Option<u32>,
    adapter: Option<Adapted>,
    /// The token that was drawn to come next, and its cell.
    drawn: Option<(u32, u32)>,
}

impl History {
    fn new(pages: [u32; 2], adapter: Option<(u32, f32)>) -> Self {
        Self { pages, adapter: adapter.map(|(number, scale)| Adapted { number, scale }), ..Self::default() }
    }

    /// Adds its tokens from `first` on to a step, and asks for the logits of the last `outputs`.
    fn join(&self, step: &mut Step, graph: &Graph, first: usize, slots: Slots, outputs: usize) {
        let (start, length) = (step.rows.len(), self.ids.len());
        let rows = self.ids.iter().zip(0..).map(|(&id, index)| Row::new(Token::Id(id), index));
        step.rows.extend(rows.skip(first));
        let table = PageTable { skipped: 0, pages: self.pages[..length.div_ceil(PAGE_TOKENS)].to_vec() };
        let (pages, end) = (vec![table; graph.windows.len()], step.rows.len());
        step.sequences.push(Sequence { rows: start..end, length, pages, slots, adapter: self.adapter });
        step.outputs.extend((end - outputs..end).map(|row| Output { row, logits: true, hidden: false, sample: None }));
    }

    /// All of it as one step, which leaves its state in the first slot.
    fn alone(&self, graph: &Graph, outputs: usize) -> Step {
        let mut step = Step::default();
        self.join(&mut step, graph, 0, Slots::default(), outputs);
        step
    }
}

/// Keeps the books.
struct Engine<'a> {
    graph: &'a Graph,
    rng: Rng,
    /// The last slot that was handed out. Cells take the same numbers.
    slots: u32,
    /// For each sequence of each step that has outputs, a step that has it alone.
    lone_steps: Vec<Step>,
}

impl Engine<'_> {
    fn id(&mut self) -> u32 {
        self.rng.below(self.graph.vocab()) as u32
    }

    /// Each share is a sequence with its numbers of rows and of outputs. The last output of each draws its next token.
    fn step(&mut self, shares: &mut [(&mut History, usize, usize)]) -> Step {
        let mut step = Step::default();
        for (history, rows, outputs) in shares {
            let (first, first_row, drawn) = (history.ids.len(), step.rows.len(), history.drawn.take());
            history.ids.extend((0..*rows).map(|_| self.id()));
            self.slots += 1;
            let slots = Slots { read: history.slot.replace(self.slots), write: self.slots };
            history.join(&mut step, self.graph, first, slots, *outputs);
            if let Some((id, cell)) = drawn {
                (history.ids[first], step.rows[first_row].token) = (id, Token::Cell(cell));
            }
            if *outputs > 0 {
                let (id, cell) = *history.drawn.insert((self.id(), self.slots));
                let rules = Rules { bias: vec![(id, 1e6)], ..Rules::GREEDY }.into();
                let sample = Sample { rules, position: 0, recent: Vec::new(), generated: Vec::new(), mask: None, cell };
                step.outputs.last_mut().unwrap().sample = Some(sample);
                self.lone_steps.push(history.alone(self.graph, *outputs));
            }
        }
        step
    }
}

/// Gives the logits of the batches, and the steps that should give the same.
fn serve(backend: &mut dyn Backend, oracle: &mut dyn Backend, graph: &Graph) -> (Vec<Vec<f32>>, Vec<Step>) {
    for (number, adapter) in (0..).zip([4, 16].map(|rank| everywhere(graph, rank))) {
        block_on(backend.load_adapter(number, &adapter)).unwrap();
        block_on(oracle.load_adapter(number, &adapter)).unwrap();
    }
    let mut engine = Engine { graph, rng: Rng::new(3), slots: 0, lone_steps: Vec::new() };
    let (a, b) = (&mut History::new([3, 1], Some((0, 0.2))), &mut History::new([0, 4], None));
    let c = &mut History::new([2, 5], Some((1, -0.1)));
    let mut tickets = vec![backend.submit(&engine.step(&mut [(a, 70, 1), (b, 5, 1), (c, 3, 1)])).unwrap()];

    // One sequence parts from another within a page. One is restored, to a page that the cache must grow for.
    let (fork, restored) = (&mut History { pages: [3, 6], ..a.clone() }, &mut History::new([7, 20], None));
    fork.drawn = None;
    run(oracle, &engine.step(&mut [(restored, 30, 0)]));
    for kind in 0..graph.windows.len() {
        backend.copy_page(kind, 1, 6).unwrap();
        let page = block_on(oracle.read_state(Place::Page { kind, number: 7 })).unwrap();
        backend.write_state(Place::Page { kind, number: 19 }, &page).unwrap();
    }
    restored.pages[0] = 19;
    let slot = Place::Slot(restored.slot.unwrap());
    backend.write_state(slot, &block_on(oracle.read_state(slot)).unwrap()).unwrap();

    // A draft is checked and then rejected.
    let drafted = &mut c.clone();
    let steps = [
        engine.step(&mut [(a, 1, 1), (restored, 40, 0), (drafted, 5, 5), (fork, 1, 1), (b, 1, 1)]),
        engine.step(&mut [(a, 1, 1), (b, 1, 1), (c, 1, 1), (fork, 1, 1), (restored, 1, 1)]),
        engine.step(&mut [(c, 3, 3), (b, 1, 1), (fork, 2, 2)]),
        engine.step(&mut [(b, 9, 9), (a, 9, 9), (restored, 1, 1)]),
    ];
    tickets.extend(steps.iter().map(|step| backend.submit(step).unwrap()));
    let outcomes = tickets.into_iter().flat_map(|ticket| block_on(backend.finish(ticket)).unwrap());
    (outcomes.map(|outcome| outcome.logits.unwrap()).collect(), engine.lone_steps)
}

fn assert_serves(backend: &mut dyn Backend, graph: &Graph, tolerance: f32) {
    let mut oracle = block_on(Cpu::oracle(graph)).unwrap();
    let (actual, lone_steps) = serve(backend, &mut oracle, graph);
    let expected: Vec<_> = lone_steps.iter().flat_map(|step| run(&mut oracle, step)).collect();
    assert_eq!(actual.len(), expected.len());
    for (output, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = relative_l2(actual, &expected.logits.unwrap());
        assert!(error < tolerance, "{error} in output {output}");
    }
}

#[test]
fn a_sliding_model_when_tuned() {
    let Some(mut device) = open(false) else { return };
    device.tuning.patience = Some(1000);
    let graph = relay::graph("gemma3");
    assert_serves(&mut load(&device, &graph, KvType::F16), &graph, 0.02);
}

#[test]
fn a_hybrid_model_on_the_baseline() {
    let Some(device) = open(true) else { return };
    let graph = relay::graph("qwen35");
    assert_serves(&mut load(&device, &graph, KvType::F32), &graph, 0.002);
}

#[test]
fn a_deterministic_hybrid_model() {
    let Some(device) = open(true) else { return };
    let graph = relay::graph("lfm2");
    assert_serves(&mut load(&device, &graph, Setup { deterministic: true, ..KvType::F32.into() }), &graph, 0.002);
}

#[test]
fn a_relay_with_a_cache_of_experts() {
    let Some(mut device) = open(true) else { return };
    device.tuning.patience = Some(1000);
    let graph = relay::graph("qwen35-moe");
    assert_serves(&mut relay::relay(&device, &graph, [1, 4], false), &graph, 0.002);
}

#[test]
fn a_deterministic_relay_gives_the_bits_of_lone_sequences() {
    let Some(device) = open(true) else { return };
    let graph = relay::graph("mixtral");
    let mut relay = relay::relay(&device, &graph, [0, 1], true);
    let mut other = relay::relay(&device, &graph, [0, 1], true);
    let (batched, lone_steps) = serve(&mut relay, &mut other, &graph);
    let alone = lone_steps.iter().flat_map(|step| run(&mut other, step)).map(|outcome| outcome.logits.unwrap());
    assert!(alone.eq(batched));
}

//! What only this back end promises: where weights may lie, what a step allocates, and what survives quantising.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    io,
    sync::Arc,
};

use blueshift_cpu::{Cpu, Isa, Options};
use blueshift_formats::{DType, Extent, Pending, Source, Tensor};
use blueshift_graph::{
    Adapted, Adapter, Backend, BackendError, BuildError, Graph, Heads, Held, KvType, Meter, Output, PageTable, Place,
    Row, Sequence, Step, Token, Update, describe, sampling::Rules,
};
use blueshift_testkit::{Rng, Unmapped, drawing_step, random_tensor, ready, relative_l2};

const WIDTH: usize = 256;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Layers of attention and convolution, in which every matrix is `matrix`.
fn model(matrix: &Tensor, layers: usize, embedding_scale: f32) -> Graph {
    let tensors = |name: &str| {
        Some(if name == "taps.weight" { random_tensor(DType::F32, [WIDTH, 3], 2) } else { matrix.clone() })
    };
    let graph = describe(&tensors, |g| {
        let matrix = g.weight("matrix", WIDTH, WIDTH)?;
        let mut x = g.embed(&matrix, embedding_scale);
        for _ in 0..layers {
            let y = g.project("qkv", x, matrix.clone());
            let heads = Heads::new(64);
            let y = g.attention(y, y, y, heads)?;
            let y = g.causal_conv("taps", y, 3, false)?;
            x = g.add(x, y);
        }
        Ok::<_, BuildError>(g.project("head", x, matrix))
    });
    graph.unwrap().optimized()
}

/// The first `rows` rows of a sequence, with the logits of each.
fn step(rows: u32) -> Step {
    let pages = vec![PageTable { skipped: 0, pages: vec![0] }];
    Step {
        rows: (0..rows).map(|index| Row::new(Token::Id(index), index)).collect(),
        sequences: vec![Sequence {
            rows: 0..rows as usize,
            length: rows as usize,
            pages,
            slots: Default::default(),
            adapter: None,
        }],
        outputs: (0..rows as usize).map(|row| Output { row, logits: true, hidden: false, sample: None }).collect(),
        ..Step::default()
    }
}

fn try_load(graph: &Graph, isa: Isa, progress: &mut dyn FnMut(u64)) -> Result<Cpu, BackendError> {
    ready(Cpu::load(graph, Options { isa, threads: 1, kv_type: KvType::F16, deterministic: false }, progress))
}

fn load(graph: &Graph, isa: Isa) -> Cpu {
    try_load(graph, isa, &mut |_| {}).unwrap()
}

fn logits(cpu: &mut Cpu, step: &Step) -> Vec<f32> {
    let ticket = cpu.submit(step).unwrap();
    ready(cpu.finish(ticket)).unwrap().into_iter().flat_map(|outcome| outcome.logits.unwrap()).collect()
}

#[test]
fn weights_may_be_at_an_odd_address_or_not_mapped_at_all() {
    for dtype in DType::ALL {
        let matrix = random_tensor(dtype, [WIDTH; 2], 1);
        let (bytes, size) = (matrix.data.mapped().unwrap(), matrix.data.size());
        let odd = Extent::whole(Arc::new([&[0], bytes].concat())).slice(1, size).unwrap();
        let unmapped = Arc::new(Unmapped::new(bytes.to_vec()));
        let results = [matrix.data.clone(), odd, Extent::whole(unmapped.clone())].map(|data| {
            let mut cpu = load(&model(&Tensor { data, ..matrix.clone() }, 1, 9.0), Isa::best());
            [1, 5].map(|rows| logits(&mut cpu, &step(rows)))
        });
        assert!(results.iter().all(|result| *result == results[0]), "{dtype}");
        assert_eq!(unmapped.bytes_read(), size, "a matrix that is used three times is read once");
    }
}

/// Rows of f32, each filled with its own number.
struct Numbered(u64);

const ROW_BYTES: usize = WIDTH * size_of::<f32>();

impl Source for Numbered {
    fn size(&self) -> u64 {
        self.0 * ROW_BYTES as u64
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        assert!(into.len() <= 16 << 20, "a read of {} bytes", into.len());
        for (row, bytes) in (offset / ROW_BYTES as u64..).zip(into.chunks_mut(ROW_BYTES)) {
            bytes.copy_from_slice(bytemuck::cast_slice(&[row as f32; WIDTH]));
        }
        Box::pin(async { Ok(()) })
    }
}

/// Looks tokens up in a table of `rows` rows, whose source has `stored_rows`.
fn lookup(rows: usize, stored_rows: u64) -> Graph {
    let data = Extent::whole(Arc::new(Numbered(stored_rows)));
    let table = Tensor { dtype: DType::F32, shape: vec![rows, WIDTH], data };
    describe(&|_: &str| Some(table.clone()), |g| Ok::<_, BuildError>(g.embed(&g.weight("table", rows, WIDTH)?, 1.0)))
        .unwrap()
}

#[test]
fn a_large_matrix_is_read_in_pieces_that_are_reported() {
    let mut reports = Vec::new();
    let mut cpu = try_load(&lookup(40 << 10, 40 << 10), Isa::best(), &mut |done| reports.push(done)).unwrap();
    assert_eq!(reports, [16 << 20, 32 << 20, 40 << 20]);
    for id in [1, 16_383, 16_384, 40_959] {
        let step = Step { rows: vec![Row::new(Token::Id(id), 0)], ..step(1) };
        assert_eq!(logits(&mut cpu, &step), [id as f32; WIDTH]);
    }
}

#[test]
fn a_matrix_beyond_the_address_space_is_an_error() {
    let loaded = try_load(&lookup(1, 1 << 52), Isa::best(), &mut |_| panic!("nothing is read"));
    assert!(matches!(loaded, Err(BackendError::OutOfMemory(what)) if what.contains("the weights of table")));
}

#[test]
fn a_steady_step_allocates_only_its_outcomes() {
    let mut cpu = load(&model(&random_tensor(DType::Q4_K, [WIDTH; 2], 1), 4, 9.0), Isa::best());
    let step = step(1);
    logits(&mut cpu, &step);
    let before = ALLOCATIONS.get();
    let ticket = cpu.submit(&step).unwrap();
    assert_eq!(ALLOCATIONS.get() - before, 2, "the list of outcomes, and the logits");
    ready(cpu.finish(ticket)).unwrap();
}

#[test]
fn an_interrupted_step_gives_up() {
    let mut cpu = load(&model(&random_tensor(DType::Q4_K, [WIDTH; 2], 1), 1, 9.0), Isa::best());
    let step = Step { interrupt: Arc::new(true.into()), ..step(3) };
    assert!(matches!(cpu.submit(&step), Err(BackendError::Interrupted)));
}

#[test]
fn state_is_counted_until_it_is_forgotten_and_must_have_the_right_size() {
    let (graph, meter) = (model(&random_tensor(DType::F16, [WIDTH; 2], 1), 1, 9.0), Meter::default());
    let options = Options { isa: Isa::best(), threads: 1, kv_type: KvType::F16, deterministic: false };
    let mut cpu = ready(Cpu::metered(&graph, options, meter.clone(), &mut |_| {})).unwrap();
    let held = || meter.read().kinds[Held::Cache as usize].current;
    cpu.write_state(Place::Slot(3), &[1.0; 2 * WIDTH]).unwrap();
    assert_eq!(held(), 8 * WIDTH as u64);
    for place in [Place::Slot(0), Place::Page { kind: 0, number: 0 }] {
        assert!(cpu.write_state(place, &[1.0; 5]).is_err_and(|error| error.to_string().contains("values, not 5")));
    }
    cpu.forget().unwrap();
    assert_eq!(held(), 0);
}

/// Of rank 2, for the head.
fn adapter(graph: &Graph) -> Adapter {
    let [a, b] = [1, 2].map(|seed| Rng::new(seed).normals(2 * WIDTH));
    Adapter { updates: vec![Update { node: graph.nodes.len() - 1, rows: 0..WIDTH, rank: 2, a, b }] }
}

#[test]
fn an_adapter_leaves_the_bits_of_other_sequences_alone() {
    let graph = model(&random_tensor(DType::Q4_K, [WIDTH; 2], 1), 0, 9.0);
    let (mut cpu, mut step) = (load(&graph, Isa::best()), step(6));
    step.sequences = [0..2, 2..6].map(|rows| Sequence { rows, ..step.sequences[0].clone() }).into();
    let plain = logits(&mut cpu, &step);
    ready(cpu.load_adapter(0, &adapter(&graph))).unwrap();
    step.sequences[0].adapter = Some(Adapted { number: 0, scale: 1.0 });
    let mixed = logits(&mut cpu, &step);
    assert!(mixed[..2 * WIDTH] != plain[..2 * WIDTH] && mixed[2 * WIDTH..] == plain[2 * WIDTH..]);
    cpu.unload_adapter(0);
    assert!(cpu.submit(&step).is_err_and(|error| error.to_string().contains("no adapter is loaded as number 0")));
}

#[test]
fn an_adapter_counts_as_weights_and_must_fit() {
    let (graph, meter) = (model(&random_tensor(DType::F16, [WIDTH; 2], 1), 0, 9.0), Meter::default());
    let options = Options { isa: Isa::best(), threads: 1, kv_type: KvType::F16, deterministic: false };
    let mut cpu = ready(Cpu::metered(&graph, options, meter.clone(), &mut |_| {})).unwrap();
    let held = || meter.read().kinds[Held::Weights as usize].current - graph.weight_bytes();
    let mut adapter = adapter(&graph);
    ready(cpu.load_adapter(1, &adapter)).unwrap();
    assert_eq!(held(), 2 * 4 * WIDTH as u64);
    adapter.updates[0].a.pop();
    assert!(ready(cpu.load_adapter(0, &adapter)).is_err_and(|error| error.to_string().contains("does not fit")));
    cpu.unload_adapter(1);
    assert_eq!(held(), 0);
}

#[test]
fn deterministic_mode_gives_the_same_bits_on_any_number_of_threads() {
    let graph = model(&random_tensor(DType::Q4_K, [WIDTH; 2], 1), 1, 9.0);
    let results = [1, if cfg!(target_family = "wasm") { 1 } else { 7 }].map(|threads| {
        let options = Options { isa: Isa::best(), threads, kv_type: KvType::F16, deterministic: true };
        let mut cpu = ready(Cpu::load(&graph, options, &mut |_| {})).unwrap();
        [(0, 300), (300, 1)].map(|(start, len)| {
            let mut step = drawing_step(&graph, start, len, Rules::GREEDY);
            step.outputs[0].logits = true;
            logits(&mut cpu, &step)
        })
    });
    assert_eq!(results[0], results[1]);
}

#[test]
fn quantising_never_turns_a_fault_into_a_number() {
    for (dtype, isa) in
        DType::ALL.into_iter().flat_map(|dtype| Isa::available().into_iter().map(move |isa| (dtype, isa)))
    {
        let matrix = random_tensor(dtype, [WIDTH; 2], 1);
        for rows in [1, 5, 9] {
            let logits = |scale| logits(&mut load(&model(&matrix, 0, scale), isa), &step(rows));
            assert!(logits(0.0).iter().all(|&logit| logit == 0.0), "{dtype} on {isa}");
            assert!(logits(f32::NAN).iter().all(|logit| logit.is_nan()), "{dtype} on {isa}");
            assert!(logits(f32::INFINITY).iter().all(|logit| !logit.is_finite()), "{dtype} on {isa}");
        }
    }
}

#[test]
fn an_outlier_does_not_cost_its_neighbours_their_precision() {
    let quantized = DType::ALL.into_iter().filter(|dtype| dtype.is_quantized());
    let whole = quantized.map(|dtype| (dtype, if dtype.block_len() == 32 { 23 * 32 } else { 768 }));
    // The last token's outlier is in the last column of these.
    let padded = [DType::Q4_K, DType::Q6_K, DType::Q8_0].map(|dtype| (dtype, 22 * 33 + 1));
    for (dtype, cols) in whole.chain(padded) {
        let tokens = 23;
        let mut table = Rng::new(1).normals(tokens * cols);
        for (token, row) in table.chunks_mut(cols).enumerate() {
            (row[32 * token + token], row[(token * 100 + 50) % cols]) = (150.0, -120.0);
        }
        let table = Tensor::from_bytes(DType::F32, &[tokens, cols], bytemuck::cast_slice(&table).to_vec());
        let tensors =
            |name: &str| Some(if name == "table.weight" { table.clone() } else { random_tensor(dtype, [70, cols], 2) });
        let graph = describe(&tensors, |g| {
            let x = g.embed(&g.weight("table", tokens, cols)?, 1.0);
            g.linear("head", x, 70)
        });
        let graph = graph.unwrap();
        let steps = (0..tokens as u32).map(|id| Step { rows: vec![Row::new(Token::Id(id), 0)], ..step(1) });
        let steps: Vec<_> = steps.chain([step(tokens as u32)]).collect();
        let mut oracle = load(&graph, Isa::Scalar);
        for isa in Isa::available() {
            let mut cpu = load(&graph, isa);
            for step in &steps {
                // Plain int8 would give about 0.012.
                let error = relative_l2(&logits(&mut cpu, step), &logits(&mut oracle, step));
                assert!(error < 0.002, "{error} for {dtype} on {isa}, {:?}", step.rows);
            }
        }
    }
}

#[test]
fn a_narrow_row_with_padding_is_multiplied_almost_exactly() {
    let tensors =
        |name: &str| Some(random_tensor(if name == "table.weight" { DType::F32 } else { DType::Q4_K }, [70, 300], 2));
    let graph = describe(&tensors, |g| {
        let x = g.embed(&g.weight("table", 70, 300)?, 1.0);
        g.linear("head", x, 70)
    });
    let graph = graph.unwrap();
    for (isa, rows) in Isa::available().into_iter().flat_map(|isa| [(isa, 1), (isa, 9)]) {
        let [actual, expected] = [isa, Isa::Scalar].map(|isa| logits(&mut load(&graph, isa), &step(rows)));
        // Plain int8 would give about 0.005.
        assert!(relative_l2(&actual, &expected) < 2e-4, "{rows} rows on {isa}");
    }
}

//! The GPU back end against the scalar oracle, on the best adapter there is, be it a software one.

mod absent;
mod adapters;
mod batches;
mod determinism;
mod faults;
mod relay;
mod sampling;
mod shapes;

use blueshift_cpu::Cpu;
use blueshift_formats::{DType, Tensor};
use blueshift_gpu::{Adapter, Device, Gpu, Kind, MatrixUnits, Setup};
use blueshift_graph::{Backend, Graph, KvType, Outcome, Output, Step, describe, sampling::Rules};
use blueshift_testkit::{
    Missing, Rng,
    conformance::{Share, Suite, Tolerances, encoders},
    drawing_step, full, relative_l2, skip,
};
use pollster::block_on;

fn open(baseline: bool) -> Option<Device> {
    let Some(adapter) = block_on(Adapter::all()).into_iter().next() else {
        skip(Missing::Setup, "no GPU adapter, not even Mesa's software Vulkan");
        return None;
    };
    Some(block_on(adapter.open(baseline)).unwrap())
}

fn load(device: &Device, graph: &Graph, setup: impl Into<Setup>) -> Gpu {
    block_on(Gpu::load(device, graph, setup, &mut |_| {})).unwrap_or_else(|error| panic!("{error}"))
}

fn run(backend: &mut dyn Backend, step: &Step) -> Vec<Outcome> {
    let ticket = backend.submit(step).unwrap();
    block_on(backend.finish(ticket)).unwrap()
}

/// With all that the device offers, or within WebGPU's defaults, where an f32 cache makes everything exact.
fn conform(baseline: bool, kv_type: KvType, share: Share, check: fn(&Suite)) {
    let Some(device) = open(baseline) else { return };
    conform_on(device, &kv_type.into(), share, check);
}

/// So that tiny models take every tile.
fn scaled_down(units: MatrixUnits) -> MatrixUnits {
    MatrixUnits { busy_workgroups: 1, ..units }
}

/// The shares of the baseline, and of all that the device offers.
const EVEN: Share = Share { turn: 0, of: 2 };
const ODD: Share = Share { turn: 1, of: 2 };

/// A software GPU takes seconds to compile each case. So unless the slow tests are on, the tests that run one check on
/// it divide the cases among them, and this one takes `share`.
fn conform_on(mut device: Device, setup: &Setup, share: Share, check: fn(&Suite)) {
    let share = if device.info().kind == Kind::Software && !full() { share } else { Share::ALL };
    device.tuning.step_rows = 192;
    device.tuning.matrix_units = device.tuning.matrix_units.map(scaled_down);
    let tolerances = match setup.kv_type {
        KvType::F32 => Tolerances::EXACT,
        KvType::F16 => Tolerances::FAST,
        KvType::Q8_0 => Tolerances::QUANTIZED_CACHE,
    };
    // Matrix units round weights and activations to f16.
    let tolerances =
        Tolerances { floats: device.tuning.matrix_units.map_or(tolerances.floats, |_| 2e-3), ..tolerances };
    check(&Suite {
        subject: &|graph| Box::new(load(&device, graph, setup.clone())),
        oracle: &|graph| Box::new(block_on(Cpu::oracle(graph)).unwrap()),
        tolerances,
        share,
    });
}

macro_rules! conformance {
    ($($check:ident)*) => {
        mod tuned {
            use super::*;
            $(#[test] fn $check() { conform(false, KvType::F16, ODD, |suite| suite.$check()) })*
        }
        mod baseline {
            use super::*;
            $(#[test] fn $check() { conform(true, KvType::F32, EVEN, |suite| suite.$check()) })*
        }
    };
}
conformance!(
    light_ops products joined_products padded_products attention deep_attention convolutions recurrences experts models
    steps hidden_states
);

#[test]
fn encoders_attend_both_ways_in_one_submission_or_many() {
    let Some(mut device) = open(true) else { return };
    for step_products in [device.tuning.step_products, 2_000_000] {
        device.tuning.step_products = step_products;
        let setup = |encoder_rows| Setup { encoder_rows, ..KvType::F32.into() };
        let load = |graph: &Graph, rows| Box::new(load(&device, graph, setup(rows))) as _;
        encoders(&load, |future| block_on(future), Tolerances::EXACT.attention);
    }
}

#[test]
fn an_int8_cache() {
    conform(true, KvType::Q8_0, Share { turn: 2, of: 3 }, |suite| suite.attention());
}

#[test]
fn an_interrupted_step_can_be_run_again() {
    conform(true, KvType::F32, Share::ALL, |suite| suite.interruptions());
}

#[test]
fn state_moves_in_every_kv_type() {
    for (turn, kv_type) in [KvType::F32, KvType::F16, KvType::Q8_0].into_iter().enumerate() {
        conform(true, kv_type, Share { turn, of: 3 }, |suite| suite.moved_state());
    }
}

/// Runs steps of these lengths, and compares the logits after each with the oracle's.
fn assert_agrees(devices: &[Device], graph: &Graph, lengths: &[usize]) {
    let mut oracle = block_on(Cpu::oracle(graph)).unwrap();
    let mut gpus: Vec<_> = devices.iter().map(|device| load(device, graph, KvType::F16)).collect();
    let mut start = 0;
    for &len in lengths {
        let mut step = drawing_step(graph, start, len, Rules::GREEDY);
        step.outputs[0].logits = true;
        let expected = run(&mut oracle, &step).remove(0).logits.unwrap();
        for (gpu, device) in gpus.iter_mut().zip(devices) {
            let error = relative_l2(&run(gpu, &step).remove(0).logits.unwrap(), &expected);
            let bound = if device.tuning.integer_dots { 0.03 } else { 0.005 };
            assert!(error < bound, "{error} after {len} rows from {start}, with {:?}", device.tuning);
        }
        start += len;
    }
}

const SMALL: shapes::Shape =
    shapes::Shape { name: "small", hidden: 64, inner: 96, q: 64, kv: 32, head_dim: 16, vocab: 9001 };

#[test]
fn weights_larger_than_a_binding_are_split() {
    let Some(mut device) = open(true) else { return };
    device.tuning.binding_bytes = 400_000;
    let shape = shapes::Shape { hidden: 256, inner: 1504, vocab: 3001, ..SMALL };
    assert_agrees(&[device], &shapes::llama(shape, 1), &[20, 1]);
}

#[test]
fn a_weight_that_needs_more_workgroups_than_a_dispatch_has_is_split() {
    let Some(mut device) = open(true) else { return };
    // Two rows for each workgroup, which is the fewest.
    (device.tuning.matvec_threads, device.tuning.matvec_team_rows) = (4, 1);
    assert_agrees(&[device], &shapes::llama(shapes::Shape { vocab: 2 * 65_535 + 1000, ..SMALL }, 0), &[1]);
}

#[test]
fn real_shapes_agree_with_the_oracle() {
    let (Some(tuned), Some(baseline)) = (open(false), open(true)) else { return };
    if tuned.info().kind == Kind::Software {
        return skip(Missing::Hardware, "real shapes need a real GPU");
    }
    let devices = [tuned, baseline];
    // Each length takes other kernels.
    let check = |shape: shapes::Shape| {
        let lengths: &[usize] = if shape.hidden < 2000 { &[128, 70, 1, 2, 3, 12] } else { &[66, 20, 9, 1, 2, 3] };
        assert_agrees(&devices, &shapes::llama(shape, 2), lengths);
    };
    std::thread::scope(|scope| {
        for shape in shapes::SHAPES {
            std::thread::Builder::new().name(shape.name.into()).spawn_scoped(scope, move || check(shape)).unwrap();
        }
    });
}

/// With weights of about this size.
fn lone_product(size: f32) -> Graph {
    let tensors = |name: &str| {
        let values = Rng::named(name).normals(96 * 64).into_iter().flat_map(|value| (value * size).to_le_bytes());
        Some(Tensor::from_bytes(DType::F32, &[96, 64], values.collect()))
    };
    let graph = describe(&tensors, |g| {
        let x = g.embed(&g.weight("table", 96, 64)?, 1.0);
        g.linear("head", x, 96)
    });
    graph.unwrap()
}

#[test]
fn weights_outside_the_range_of_f16_keep_their_values() {
    let Some(device) = open(false) else { return };
    for size in [1e-9f32, 1e6] {
        let graph = lone_product(size);
        let mut step = drawing_step(&graph, 0, 40, Rules::GREEDY);
        step.outputs = (0..40).map(|row| Output { row, logits: true, hidden: false, sample: None }).collect();
        let expected = run(&mut block_on(Cpu::oracle(&graph)).unwrap(), &step);
        for (actual, expected) in run(&mut load(&device, &graph, KvType::F16), &step).into_iter().zip(expected) {
            assert!(relative_l2(&actual.logits.unwrap(), &expected.logits.unwrap()) < 1e-4);
        }
    }
}

#[test]
fn steady_decode_creates_nothing() {
    let Some(device) = open(false) else { return };
    let graph = shapes::llama(SMALL, 1);
    let mut gpu = load(&device, &graph, KvType::F16);
    let warm = Rules { temperature: 0.8, top_k: 40, top_p: 0.9, bias: vec![(3, 1.0)], ..Rules::GREEDY };
    let in_flight = gpu.limits().steps_in_flight;
    let mut decode = |indices: std::ops::Range<usize>| {
        let before = device.objects_created();
        let mut tickets = std::collections::VecDeque::new();
        for index in indices {
            let mut step = drawing_step(&graph, index, 1, warm.clone());
            step.outputs[0].sample.as_mut().unwrap().mask = (index % 3 == 0).then(|| [0xff00; 8192].into());
            tickets.push_back(gpu.submit(&step).unwrap());
            if tickets.len() == in_flight {
                block_on(gpu.finish(tickets.pop_front().unwrap())).unwrap();
            }
        }
        tickets.into_iter().for_each(|ticket| _ = block_on(gpu.finish(ticket)).unwrap());
        device.objects_created() - before
    };
    // Across the edges of pages, and the switch to split attention.
    assert_eq!(decode(0..70), 0);
    assert_eq!(decode(device.tuning.unsplit_keys - 4..device.tuning.unsplit_keys + 4), 0);
    assert!(decode(1020..1030) > 0, "the cache doubles here, and the count must see that");
    assert_eq!(decode(1030..1100), 0);
}

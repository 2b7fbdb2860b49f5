//! What adapters meet only on a GPU or in a relay.

use blueshift_cpu::Cpu;
use blueshift_gpu::{Gpu, Setup, wgpu::Features};
use blueshift_graph::{Adapted, Backend, BackendError, Graph, Held, KvType, Meter, Step, sampling::Rules};
use blueshift_testkit::{
    Missing,
    conformance::{Share, everywhere},
    drawing_step, launches, relative_l2, skip,
};
use pollster::block_on;

use crate::{SMALL, conform_on, load, open, relay, run, shapes};

fn adapted(graph: &Graph, rows: usize, number: u32) -> Step {
    let mut step = drawing_step(graph, 0, rows, Rules::GREEDY);
    (step.outputs[0].logits, step.sequences[0].adapter) = (true, Some(Adapted { number, scale: 0.3 }));
    step
}

/// A number is given to another adapter while a step that names it is still in flight.
fn assert_adapts(backend: &mut dyn Backend, graph: &Graph) {
    let mut oracle = block_on(Cpu::oracle(graph)).unwrap();
    let flights = [(3, 20), (12, 1)].map(|(rank, rows)| {
        let (adapter, step) = (everywhere(graph, rank), adapted(graph, rows, 1));
        [&mut *backend, &mut oracle].map(|backend| {
            block_on(backend.load_adapter(1, &adapter)).unwrap();
            let ticket = backend.submit(&step).unwrap();
            backend.unload_adapter(1);
            ticket
        })
    });
    for [actual, expected] in flights {
        let [actual, expected] = [backend.finish(actual), oracle.finish(expected)]
            .map(|outcomes| block_on(outcomes).unwrap().remove(0).logits.unwrap());
        let error = relative_l2(&actual, &expected);
        assert!(error < 0.002, "{error}");
    }
}

fn conform_with(baseline: bool, patience: Option<usize>, turn: usize) {
    let Some(mut device) = open(baseline) else { return };
    device.tuning.patience = patience;
    let kv_type = if baseline { KvType::F32 } else { KvType::F16 };
    conform_on(device, &kv_type.into(), Share { turn, of: 3 }, |suite| suite.adapters());
}

#[test]
fn ranks_are_posted_ahead_of_the_product() {
    conform_with(false, None, 1);
}

#[test]
fn ranks_are_posted_within_the_product() {
    conform_with(true, Some(1000), 2);
}

#[test]
fn a_workgroup_that_gets_no_mail_does_the_work_itself() {
    conform_with(true, Some(0), 0);
}

#[test]
fn adapters_cost_few_dispatches_and_steps_without_them_none() {
    let Some(mut device) = open(false) else { return };
    if !device.raw().features().contains(Features::TIMESTAMP_QUERY) {
        return skip(Missing::Hardware, "only with timestamps does a profile list each dispatch");
    }
    let graph = shapes::llama(SMALL, 2);
    let [plain, adapted] = [drawing_step(&graph, 0, 1, Rules::GREEDY), adapted(&graph, 1, 0)];
    let first_layer = |gpu: &mut Gpu, step: &Step| {
        let labels = launches(gpu, step).into_iter().filter_map(|launch| Some(&graph.nodes.get(launch.node)?.name));
        // The last layer gathers its outputs from this one, under this one's name.
        labels.filter(|label| label.starts_with("0.") && !label.contains(".outputs")).count()
    };
    for (patience, with_adapter) in [(Some(1000), 5), (None, 9)] {
        device.tuning.patience = patience;
        let mut gpu = load(&device, &graph, KvType::F16);
        block_on(gpu.load_adapter(0, &everywhere(&graph, 16))).unwrap();
        assert_eq!([&plain, &adapted].map(|step| first_layer(&mut gpu, step)), [5, with_adapter]);
    }
}

#[test]
fn adapters_follow_the_nodes_into_a_relay() {
    let Some(device) = open(true) else { return };
    let graph = relay::graph("mixtral");
    assert_adapts(&mut relay::relay(&device, &graph, [0, 1], false), &graph);
}

#[test]
fn adapters_span_the_parts_of_a_weight_and_give_their_memory_back() {
    let Some(mut device) = open(true) else { return };
    (device.tuning.binding_bytes, device.tuning.patience) = (400_000, Some(1000));
    let (graph, meter) =
        (shapes::llama(shapes::Shape { hidden: 256, inner: 1504, vocab: 3001, ..SMALL }, 1), Meter::default());
    let setup = Setup { meter: meter.clone(), ..Setup::default() };
    let mut gpu = load(&device, &graph, setup);
    let held = || meter.read().kinds[Held::Weights as usize].current;
    let (bare, bare_total) = (held(), meter.read().total.current);
    assert_adapts(&mut gpu, &graph);
    assert_eq!(meter.read().total.current, bare_total);

    let adapter = everywhere(&graph, 16);
    let values: usize = adapter.updates.iter().map(|update| update.a.len() + update.b.len()).sum();
    block_on(gpu.load_adapter(0, &adapter)).unwrap();
    assert!((2.0..2.1).contains(&((held() - bare) as f32 / values as f32)));
    let (created, loaded) = (device.objects_created(), held());
    let mut drawing = adapted(&graph, 1, 0);
    drawing.outputs[0].logits = false;
    run(&mut gpu, &drawing);
    assert_eq!(device.objects_created(), created);

    let before = run(&mut gpu, &adapted(&graph, 1, 0));
    assert!(matches!(block_on(gpu.load_adapter(1, &everywhere(&graph, 64))), Err(BackendError::OutOfMemory(_))));
    assert_eq!((run(&mut gpu, &adapted(&graph, 1, 0)), held()), (before, loaded));
}

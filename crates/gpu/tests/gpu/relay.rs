//! A model whose middle is on the GPU, and whose ends are on the CPU.

use blueshift_cpu::Cpu;
use blueshift_gpu::{Device, Setup};
use blueshift_graph::{
    Backend, BackendError, Graph, KvType, Meter, Output, Place, Placement, Relay, Slots, Step, sampling::Rules,
};
use blueshift_testkit::{case, drawing_step, relative_l2};
use pollster::block_on;

use crate::{load, open, run};

pub fn graph(name: &str) -> Graph {
    let (_, checkpoint) = case(name).checkpoints().into_iter().next().unwrap();
    blueshift_models::describe(&checkpoint).unwrap().optimized()
}

/// The GPU takes the nodes from one layer's first to another's, and two experts at a time.
pub fn relay(device: &Device, graph: &Graph, layers: [usize; 2], deterministic: bool) -> Relay {
    let first = |layer| graph.nodes.iter().position(|node| node.layer() == Some(layer)).unwrap_or(graph.nodes.len());
    let division = graph.clone().divided(&Placement { nodes: first(layers[0])..first(layers[1]), seats: 2 });
    let host = block_on(Cpu::oracle(division.host.as_ref().unwrap())).unwrap();
    let gpu = load(device, &division.device, Setup { deterministic, ..KvType::F32.into() });
    Relay::new(division, Box::new(gpu), Some(Box::new(host)), &Meter::default())
}

fn step(graph: &Graph, start: usize, len: usize) -> Step {
    let outputs = vec![Output { row: len - 1, logits: true, hidden: true, sample: None }];
    Step { outputs, ..drawing_step(graph, start, len, Rules::GREEDY) }
}

#[test]
fn state_has_the_order_of_the_whole_model_and_moves_in_its_turn() {
    let Some(device) = open(true) else { return };
    let graph = graph("lfm2");
    let mut oracle = block_on(Cpu::oracle(&graph)).unwrap();
    let page = |number| Place::Page { kind: 0, number };
    let (prompt, mut next) = (step(&graph, 0, 64), step(&graph, 64, 2));
    next.sequences[0].slots = Slots { read: Some(9), write: 1 };
    next.sequences[0].pages[0].pages[0] = 20;
    run(&mut oracle, &prompt);
    let [keys, slot] = [page(0), Place::Slot(0)].map(|place| block_on(oracle.read_state(place)).unwrap());
    oracle.write_state(page(20), &keys).unwrap();
    oracle.write_state(Place::Slot(9), &slot).unwrap();
    let expected = run(&mut oracle, &next).remove(0);

    for layers in [[1, 3], [2, 4]] {
        let mut relay = relay(&device, &graph, layers, false);
        let ticket = relay.submit(&prompt).unwrap();
        relay.copy_page(0, 0, 7).unwrap();
        for (place, expected) in [(page(7), &keys), (Place::Slot(0), &slot)] {
            assert!(relative_l2(&block_on(relay.read_state(place)).unwrap(), expected) < 1e-4, "{place:?}");
        }
        block_on(relay.finish(ticket)).unwrap();

        relay.forget().unwrap();
        let interrupted =
            relay.submit(&Step { interrupt: std::sync::Arc::new(true.into()), ..prompt.clone() }).unwrap();
        relay.write_state(page(20), &keys).unwrap();
        relay.write_state(Place::Slot(9), &slot).unwrap();
        let actual = run(&mut relay, &next).remove(0);
        assert!(matches!(block_on(relay.finish(interrupted)), Err(BackendError::Interrupted)));
        for (actual, expected) in [(actual.logits, &expected.logits), (actual.hidden, &expected.hidden)] {
            assert!(relative_l2(&actual.unwrap(), expected.as_ref().unwrap()) < 1e-4);
        }
    }
}

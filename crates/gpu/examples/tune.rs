//! Times every kernel of a model under several tunings, by the device's clock.
//!
//! ```sh
//! cargo run --release -p blueshift-gpu --example tune -- 1b.gguf greedy:64 - matvec_lanes=64 matvec_threads=512,matvec_ahead=8
//! ```
//!
//! The arguments are a GGUF file, steps joined by commas, and a list of changes for each tuning, where `-` is none.
//!
//! A step is a kind, the rows if there are several, the depth, and the sequences if there are several: `greedy512:0` is a
//! prefill, and `greedy:64x4` four sequences that decode. The other kinds are `sampled`, `nucleus` (with no top-k) and
//! `adapted` (with rank 16 in every product).
//!
//! Each line has the microseconds of a whole step, and then the mean of each kind of dispatch, which includes about six
//! for its timestamp.

use std::{
    env, fs, mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use blueshift_formats::Checkpoint;
use blueshift_gpu::{Adapter, Device, Gpu, MatrixUnits, Tile, Tuning, UnitTile};
use blueshift_graph::{Adapted, Backend, Graph, KvType, Launch, Step, Token, sampling::Rules};
use blueshift_testkit::{conformance::everywhere, drawing_step, launches, side_by_side};
use pollster::block_on;

const REPEATS: usize = 9;

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let [file, steps, tunings @ ..] = &args[..] else { panic!("usage: tune FILE STEPS TUNING...") };
    let checkpoint = block_on(Checkpoint::from_gguf(Arc::new(fs::read(file).unwrap()))).unwrap();
    let graph = blueshift_models::describe(&checkpoint).unwrap().optimized();
    let step = |name: &str| step(&graph, name);
    let adapter = block_on(Adapter::all()).into_iter().next().expect("a GPU");
    let device = block_on(adapter.open(false)).unwrap();

    let load = |changes: &String| {
        let mut device: Device = device.clone();
        changes.split(',').filter_map(|pair| pair.split_once('=')).for_each(|(k, v)| set(&mut device.tuning, k, v));
        block_on(Gpu::load(&device, &graph, KvType::F16, &mut |_| {}))
    };
    let mut models: Vec<_> = thread::scope(|scope| {
        let loads: Vec<_> = tunings.iter().map(|changes| scope.spawn(|| load(changes))).collect();
        loads.into_iter().map(|load| load.join().unwrap()).collect()
    });

    if steps.contains("adapted") {
        let adapter = everywhere(&graph, 16);
        models.iter_mut().flatten().for_each(|model| block_on(model.load_adapter(0, &adapter)).unwrap());
    }

    // An idle GPU lowers its clock, and raises it only under a steady load.
    let first = models.iter_mut().flatten().next().expect("a tuning that loads");
    let largest = step(&format!("greedy{}:0", first.limits().rows));
    for _ in 0..10 {
        pipelined(first, &largest);
    }
    for name in steps.split(',') {
        println!("{file} {name} on {}", adapter.info().name);
        for (changes, model) in tunings.iter().zip(&mut models) {
            match model {
                Ok(model) => println!("{} | {changes}", times(model, &graph, &step(name))),
                Err(error) => println!("{error} | {changes}"),
            }
        }
    }
}

fn step(graph: &Graph, name: &str) -> Step {
    let (kind, depth) = name.split_once(':').expect("a step such as greedy:64");
    let (kind, rows) = kind.split_at(kind.trim_end_matches(char::is_numeric).len());
    let warm = Rules { temperature: 0.8, top_k: 50, top_p: 0.95, repetition_penalty: 1.1, ..Rules::GREEDY };
    let rules = match kind {
        "sampled" => warm,
        "nucleus" => Rules { top_k: 0, ..warm },
        _ => Rules::GREEDY,
    };
    let (depth, sequences) = depth.split_once('x').unwrap_or((depth, "1"));
    let mut one = drawing_step(graph, depth.parse().unwrap(), rows.parse().unwrap_or(1), rules);
    if let Some(sample) = one.outputs[0].sample.as_mut().filter(|_| kind == "sampled") {
        sample.recent = (0..64).map(Token::Id).collect();
    }
    one.sequences[0].adapter = (kind == "adapted").then_some(Adapted { number: 0, scale: 1.0 });
    side_by_side(&one, sequences.parse().unwrap())
}

/// Of each dispatch's median time, the mean over the layers.
fn times(model: &mut Gpu, graph: &Graph, step: &Step) -> String {
    let whole = pipelined(model, step);
    let label = |launch: &Launch| {
        let node = graph.nodes.get(launch.node).map_or("sampling", |node| &node.name);
        (format!("{node} {}", launch.kernel), launch.time)
    };
    let runs = Vec::from_iter((0..REPEATS).map(|_| Vec::from_iter(launches(model, step).iter().map(label))));
    let mut kinds: Vec<(&str, Vec<f64>)> = Vec::new();
    for (i, (label, _)) in runs[0].iter().enumerate() {
        let mut micros: Vec<_> = runs.iter().map(|run| run[i].1.as_secs_f64() * 1e6).collect();
        micros.sort_by(f64::total_cmp);
        let kind = label.rsplit('.').next().unwrap();
        match kinds.iter_mut().find(|known| known.0 == kind) {
            Some(known) => known.1.push(micros[REPEATS / 2]),
            None => kinds.push((kind, vec![micros[REPEATS / 2]])),
        }
    }
    let mean =
        |(kind, micros): &(&str, Vec<f64>)| format!("{kind} {:.1}", micros.iter().sum::<f64>() / micros.len() as f64);
    format!("{whole:.0}: {}", kinds.iter().map(mean).collect::<Vec<_>>().join(", "))
}

/// Microseconds for a step when the next is always queued.
fn pipelined(model: &mut Gpu, step: &Step) -> f64 {
    // The cache grows in the first.
    let first = model.submit(step).unwrap();
    block_on(model.finish(first)).unwrap();
    let (start, mut steps) = (Instant::now(), 0);
    let mut ticket = model.submit(step).unwrap();
    while start.elapsed() < Duration::from_millis(60) {
        let next = model.submit(step).unwrap();
        block_on(model.finish(mem::replace(&mut ticket, next))).unwrap();
        steps += 1;
    }
    block_on(model.finish(ticket)).unwrap();
    start.elapsed().as_secs_f64() * 1e6 / f64::from(steps + 1)
}

fn units(tuning: &mut Tuning) -> &mut MatrixUnits {
    tuning.matrix_units.as_mut().expect("matrix units")
}

fn set(tuning: &mut Tuning, key: &str, value: &str) {
    let number = |text: &str| text.parse::<usize>().expect("a number");
    let pair = |text: &str| text.split_once('x').map(|(a, b)| [a, b].map(number)).expect("a pair such as 8x4");
    let tile = || {
        let (size, each) = value.split_once('/').expect("a tile such as 128x64/8x4");
        Tile { size: pair(size), each: pair(each) }
    };
    match key {
        "integer_dots" => tuning.integer_dots = number(value) != 0,
        "matvec_up_to" => tuning.matvec_up_to = number(value),
        "matvec_threads" => tuning.matvec_threads = number(value),
        "matvec_lanes" => tuning.matvec_lanes = number(value),
        "matvec_workgroups" => tuning.matvec_workgroups = number(value),
        "matvec_team_rows" => tuning.matvec_team_rows = number(value),
        "matvec_unroll" => tuning.matvec_unroll = number(value),
        "matvec_ahead" => tuning.matvec_ahead = number(value),
        "patience" => tuning.patience = value.parse().ok(),
        "thin_up_to" => tuning.thin.up_to = number(value),
        "thin_threads" => tuning.thin.threads = number(value),
        "thin" => tuning.thin.each = pair(value),
        "thin_busy" => tuning.thin.busy_threads = number(value),
        "thin_lanes" => tuning.thin.lanes = number(value),
        "matmul" => tuning.matmul = tile(),
        "units" if value == "0" => tuning.matrix_units = None,
        "units_above" => units(tuning).thin_up_to = number(value),
        "unit_tile" => {
            let parts: Vec<_> = value.split('/').collect();
            let [size, each, shares, ahead] = parts[..] else { panic!("a tile such as 64x64/2x2/4x2/2") };
            let (tile, [depth, deep]) = (Tile { size: pair(size), each: pair(each) }, pair(shares));
            units(tuning).products.fill(UnitTile { tile, depth, deep, ahead: number(ahead) });
        }
        "unit_attention" => [units(tuning).attention_threads, units(tuning).round] = pair(value),
        "head_columns" => units(tuning).head_columns = pair(value),
        "lanes" => tuning.lanes = number(value),
        "short_threads" => tuning.short_threads = number(value),
        "split_threads" => tuning.split_threads = number(value),
        "unsplit_keys" => tuning.unsplit_keys = number(value),
        "splits" => tuning.splits = number(value),
        "prefill_threads" => tuning.prefill_threads = number(value),
        "queries" => tuning.queries = number(value),
        _ => panic!("unknown setting {key}"),
    }
}

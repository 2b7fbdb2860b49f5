//! Models that do not fit their device, the reports of what a model holds, and its giving all of it back.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use blueshift::{
    ByteSource, Device, ErrorKind, KvType, Loader, MemoryPlan, MemoryUse, Model, Prompt, Source,
    family::{Routing, Scope},
    internal::Isa,
};
use blueshift_testkit::{Tolerance, case, full, relative_l2};

use crate::{
    reference::assert_matches,
    support::{Spy, Watch, assert_fails, gpu_kind, greedy, ids, on_cpu, source, tiny},
};

const CONTEXT: usize = 192;

/// The budgeted part.
fn budgeted(held: MemoryUse) -> u64 {
    held.weights + held.experts + held.cache
}

/// Each placement of a model, from the whole down, with the least budget that gets it.
fn placements(loader: Loader) -> Vec<(Loader, MemoryPlan)> {
    let (loader, mut all) = (loader.context(CONTEXT), Vec::new());
    let mut plan = loader.plan();
    while let Ok(fitting) = plan {
        let bytes = if fitting.gpu.total > 0 { fitting.gpu.total } else { fitting.cpu.total };
        let tight = loader.clone().memory(bytes);
        plan = tight.clone().memory(bytes - 1).plan();
        all.push((tight.clone(), tight.plan().unwrap()));
    }
    assert_fails(plan, ErrorKind::TooLarge, "a larger budget");
    all
}

/// The results are those of transformers, and the device kept within its budget.
fn assert_runs(name: &str, model: &Model, tolerance: Tolerance) {
    let (plan, what) = (model.plan(), format!("{name} with {}", model.plan()));
    assert_matches(&what, model, &case(name).expected, tolerance);
    let report = model.memory();
    let peak = if plan.gpu.total > 0 { report.gpu_peak } else { report.cpu_peak };
    // Each page on the CPU has a margin of 128 bytes.
    assert!(budgeted(peak) <= plan.budget_bytes.unwrap() + 1024, "{what}: {report:?} for {plan:?}");
    assert_eq!([report.gpu.weights, report.cpu.weights], [plan.gpu.weights, plan.cpu.weights], "{what}");
}

#[test]
fn the_embedding_the_head_and_then_layers_leave_a_gpu() {
    let Some(_) = gpu_kind() else { return };
    let all = placements(tiny("llama").device(Device::Gpu));
    let layers = all[0].1.gpu_layers;
    let found: Vec<_> =
        all.iter().map(|(_, plan)| (plan.embedding_on_gpu, plan.head_on_gpu, plan.gpu_layers)).collect();
    let fewer = (1..=layers).rev().map(|layers| (false, false, layers));
    assert_eq!(found, [(true, true, layers), (false, true, layers)].into_iter().chain(fewer).collect::<Vec<_>>());
    assert!(all.iter().map(|(_, plan)| plan.is_whole()).eq((0..all.len()).map(|index| index == 0)));
    for (loader, _) in [&all[1], &all[all.len() - 1]] {
        assert_runs("llama", &loader.load().unwrap(), Tolerance::FLOAT);
    }
}

#[test]
fn layers_of_every_kind_keep_their_state_on_their_side_of_a_gpu() {
    let Some(_) = gpu_kind() else { return };
    for name in ["lfm2", "gemma3", "qwen35", "mamba", "gpt2"].into_iter().take(if full() { 5 } else { 1 }) {
        let all = placements(tiny(name).device(Device::Gpu));
        let (loader, _) = all.iter().find(|(_, plan)| plan.cpu_layers > 0).unwrap();
        // Steps that run ahead name cells, which one side fills and the other reads.
        let (model, _) =
            Spy::on(loader.clone(), Watch { rows: Some(64), steps_in_flight: Some(3), ..Watch::default() }).unwrap();
        assert_runs(name, &model, Tolerance::FLOAT);
    }
}

const MIXTURES: [&str; 4] = ["gpt-oss", "qwen3-moe", "mixtral", "deepseek-v3"];

#[test]
fn experts_take_turns_in_any_number_of_seats() {
    for (name, isa) in MIXTURES.into_iter().flat_map(|name| [(name, Isa::Scalar), (name, Isa::best())]) {
        let all = placements(tiny(name).isa(isa));
        let experts = all[0].0.inspect().unwrap().experts;
        assert!(
            all.iter().map(|(_, plan)| plan.cached_experts).eq([None].into_iter().chain((1..experts).rev().map(Some)))
        );
        for (loader, _) in [&all[1], &all[all.len() / 2], &all[all.len() - 1]] {
            let tolerance = if isa == Isa::Scalar { Tolerance::ORACLE } else { Tolerance::FLOAT };
            assert_runs(name, &loader.load().unwrap(), tolerance);
        }
    }
}

#[test]
fn experts_take_turns_on_a_gpu() {
    let Some(_) = gpu_kind() else { return };
    for name in MIXTURES.into_iter().take(if full() { 4 } else { 1 }) {
        let all = placements(tiny(name).device(Device::Gpu));
        let roomiest = all.iter().find(|(_, plan)| plan.cached_experts.is_some()).unwrap();
        let tightest = &all[all.len() - 1];
        assert_eq!((roomiest.1.cpu_layers, tightest.1.gpu_layers, tightest.1.cached_experts), (0, 1, Some(1)));
        for model in [roomiest, tightest].map(|(loader, _)| loader.load().unwrap()) {
            assert_runs(name, &model, Tolerance::FLOAT);
            assert!(model.memory().expert_evictions > 0, "{name} with {}", model.plan());
        }
    }
}

#[test]
fn a_family_that_uses_its_experts_twice_gets_seats_for_each_use() {
    let Some(_) = gpu_kind() else { return };
    let looped = |g: &mut Scope, _: &serde_json::Value| {
        let table = g.weight("model.embed_tokens", 317, 96)?;
        let mut x = g.embed(&table, 20.0);
        for _ in 0..2 {
            let g = &mut g.scope("model.layers.0.block_sparse_moe");
            let logits = g.linear("gate", x, 4)?;
            let routes = g.route(logits, Routing::top(2))?;
            let y = g.experts("w1", x, routes, |g, expert| g.weight(&format!("experts.{expert}.w1"), 96, 96))?;
            x = g.mix(y, routes);
        }
        Ok(g.project("head", x, table))
    };
    let loader = tiny("mixtral").family("mixtral", looped);
    let [oracle, cached] = [loader.clone().isa(Isa::Scalar).load().unwrap(), with_seats(loader.device(Device::Gpu), 2)];
    for id in 4..12 {
        let [expected, actual] = [&oracle, &cached].map(|model| model.logits(Prompt::ids([id])).unwrap());
        assert!(relative_l2(&actual, &expected) < 1e-3, "token {id}");
    }
}

fn with_seats(loader: Loader, seats: usize) -> Model {
    placements(loader).into_iter().find(|(_, plan)| plan.cached_experts == Some(seats)).unwrap().0.load().unwrap()
}

#[test]
fn the_cache_of_experts_counts_prefetches_and_pins() {
    let info = tiny("qwen3-moe").inspect().unwrap();
    let (layers, picks) = (info.expert_layers.len() as u64, info.active_experts as u64);
    let model = with_seats(tiny("qwen3-moe"), info.experts - 1);
    let counts =
        |model: &Model| [model.memory().expert_hits, model.memory().expert_misses, model.memory().expert_evictions];
    assert_eq!((counts(&model), model.memory().cpu.experts), ([0; 3], 0));
    model.logits(Prompt::ids([7])).unwrap();
    assert_eq!(counts(&model), [0, layers * picks, 0]);
    model.logits(Prompt::ids([7])).unwrap();
    assert_eq!(counts(&model), [layers * picks, layers * picks, 0]);

    // With two seats, each prefetch displaces the one before it, and never the pinned expert.
    let (model, layer) = (with_seats(tiny("qwen3-moe"), 2), info.expert_layers[0]);
    model.pin_experts(layer, &[0, 0]).unwrap();
    for (expert, evictions) in [(1, 0), (2, 1), (3, 2), (0, 2), (3, 2)] {
        model.prefetch_experts(layer, &[expert]).unwrap();
        assert_eq!(counts(&model), [0, 0, evictions]);
    }
    assert_runs("qwen3-moe", &model, Tolerance::FLOAT);
    assert_fails(model.pin_experts(layer, &[0, 1]), ErrorKind::Input, "at most 1 can be pinned");
    assert_fails(model.pin_experts(layer, &[info.experts]), ErrorKind::Input, "there is no expert");
    assert_fails(model.prefetch_experts(99, &[0]), ErrorKind::Input, "layer 99 has no experts");
}

/// A file that is read in ranges, and can be made to fail.
struct Fragile(Arc<[u8]>, Arc<AtomicBool>);

impl ByteSource for Fragile {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        if self.1.load(Ordering::Relaxed) {
            Err(io::Error::other("the disk is gone"))
        } else {
            self.0.read_at(offset, into)
        }
    }
}

fn fragile(name: &str) -> (Source, Arc<AtomicBool>) {
    let fails = Arc::<AtomicBool>::default();
    (Source::gguf(Fragile(case(name).gguf().bytes().into(), fails.clone())), fails)
}

#[test]
fn an_expert_that_cannot_be_read_fails_one_call() {
    let (file, fails) = fragile("mixtral");
    let model = with_seats(on_cpu(file), 1);
    model.generate(Prompt::ids(ids(1, 9)), &greedy(2)).unwrap();
    fails.store(true, Ordering::Relaxed);
    assert_fails(model.generate(Prompt::ids(ids(2, 9)), &greedy(2)), ErrorKind::Io, "the disk is gone");
    fails.store(false, Ordering::Relaxed);
    assert_runs("mixtral", &model, Tolerance::FLOAT);
}

#[test]
fn models_side_by_side_each_have_their_own_experts() {
    let models = ["mixtral", "qwen3-moe", "mixtral"].map(|name| (name, with_seats(tiny(name), 2)));
    thread::scope(|scope| {
        for (name, model) in &models {
            scope.spawn(|| assert_runs(name, model, Tolerance::FLOAT));
        }
    });
    assert_eq!(models[0].1.memory(), models[2].1.memory());
}

#[test]
fn a_model_that_is_dropped_or_fails_to_load_lets_go_of_its_files() {
    for device in [Some(Device::Cpu), gpu_kind().map(|_| Device::Gpu)].into_iter().flatten() {
        let (file, fails) = fragile("mixtral");
        let (failing, loader) = (fails.clone(), placements(on_cpu(file).device(device)).pop().unwrap().0);
        let model = loader.load().unwrap();
        let broken = loader.progress(move |_| failing.store(true, Ordering::Relaxed));
        assert_fails(broken.load(), ErrorKind::Io, "the disk is gone");
        drop(broken);
        assert_eq!(Arc::strong_count(&fails), 2);
        drop(model);
        assert_eq!(Arc::strong_count(&fails), 1);
    }
}

#[test]
fn the_report_follows_the_load_and_the_cache() {
    let case = case("llama");
    for loader in [on_cpu(source(case.files())), on_cpu(fragile("llama").0)] {
        let model = loader.load().unwrap();
        let (timeline, info) = (model.load_timeline(), model.info());
        let mut marks: Vec<_> = timeline.iter().map(|sample| sample.mark).filter(|&mark| mark != "weights").collect();
        marks.dedup();
        assert_eq!(marks, ["start", "planned", "ready"]);
        assert!(timeline.is_sorted_by_key(|sample| (sample.elapsed, sample.report.cpu.weights)));
        assert_eq!([timeline[0].report.cpu.total, model.memory().cpu.total], [0, info.weight_bytes]);

        model.logits(Prompt::ids(ids(1, 130))).unwrap();
        let report = model.memory();
        assert!(report.cpu.cache.abs_diff(info.cache_bytes(130, KvType::F16)) < 1024, "{report:?}");
        assert!(report.cpu.working > 0 && report.cpu_peak == report.cpu && report.gpu_peak.total == 0, "{report:?}");
    }
}

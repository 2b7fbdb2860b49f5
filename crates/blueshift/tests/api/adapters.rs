//! Adapters against what PEFT computes, and beside each other on one model.

use std::sync::Arc;

use blueshift::{Device, ErrorKind, Model, Options, Prompt, Reply, Source, WeightType};
use blueshift_formats::{DType, Tensor};
use blueshift_testkit::{
    Files, Lora, Tolerance, case, full, lora, loras, random_tensor, ready, relative_l2, safetensors,
};
use serde_json::json;

use crate::{
    reference::Path,
    support::{Spy, Watch, assert_fails, gpu_kind, gpu_takes, greedy, ids, source, tiny},
};

/// The model in each format that can hold it.
fn bases(name: &str) -> Vec<(&'static str, Source)> {
    let case = case(name);
    let gguf = case.has_gguf().then(|| ("gguf", Source::gguf(case.gguf().bytes())));
    let rdrr = case.has_rdrr().then(|| ("rdrr", source(case.rdrr().files())));
    [("safetensors", source(case.files()))].into_iter().chain(gguf).chain(rdrr).collect()
}

/// Likewise the adapter.
fn forms(lora: &Lora) -> Vec<(&'static str, Source)> {
    let mut all = vec![("peft", source(lora.peft())), ("gguf", Source::gguf(lora.gguf().bytes()))];
    if lora.doppler.is_some() {
        let inline = Files::from([("manifest.json".into(), Arc::new(lora.inline_manifest().to_string().into_bytes()))]);
        let folders = [("doppler", lora.manifest_and_file()), ("doppler", inline), ("rdrr", lora.rdrr().files())];
        all.extend(folders.map(|(format, files)| (format, source(files))));
    }
    all
}

pub fn logits(model: &Model, name: &str, scale: f32, prompt: &[u32]) -> Vec<f32> {
    let mut sequence = model.sequence();
    sequence.set_adapter(name, scale).unwrap();
    sequence.prefill_with_logits(Prompt::ids(prompt)).unwrap()
}

/// Checks the greedy tokens, and the logits at two scales.
fn assert_is_peft(what: &str, model: &Model, name: &str, lora: &Lora, tolerance: Tolerance) {
    let (expected, mut scaled) = (&lora.expected, lora.expected.clone());
    let options = greedy(expected.greedy_ids.len()).adapter(name, 1.0);
    let reply = model.generate(Prompt::ids(&expected.prompt_ids[..]), &options).unwrap();
    expected.assert_greedy(what, &reply.token_ids, tolerance);
    expected.assert_logits(what, &logits(model, name, 1.0, &expected.prompt_ids), tolerance);
    scaled.last_logits.clone_from(&lora.scaled_logits);
    scaled.assert_logits(&format!("{what}, scaled"), &logits(model, name, lora.scale, &expected.prompt_ids), tolerance);
}

/// Formats end at the loader, so only the oracle, whose bound shows any one pair that is misplaced, takes them all.
fn check(path: Path, is_due: impl Fn(&str, &str) -> bool) {
    for lora in loras() {
        for (base, files) in bases(&lora.case).into_iter().filter(|(base, _)| is_due(lora.name, base)) {
            let model = path.loader(files).threads(1).load().unwrap();
            let tolerance = path.tolerance(&model);
            let count = if path == Path::Oracle || full() { usize::MAX } else { 1 };
            for (index, (format, files)) in forms(&lora).into_iter().enumerate().take(count) {
                let what = format!("{} as {format} (form {index}) on {base} on {path:?}", lora.name);
                let info = model.load_adapter("it", files).unwrap_or_else(|error| panic!("{what}: {error}"));
                assert_eq!(info.format, format);
                match index {
                    0 => assert_is_peft(&what, &model, "it", &lora, tolerance),
                    _ => lora.expected.assert_logits(
                        &what,
                        &logits(&model, "it", 1.0, &lora.expected.prompt_ids),
                        tolerance,
                    ),
                }
                model.unload_adapter("it").unwrap();
            }
        }
    }
}

#[test]
fn every_format_on_every_base_matches_peft_on_the_oracle() {
    check(Path::Oracle, |_, _| true);
}

#[test]
fn every_family_matches_peft_on_the_cpu() {
    check(Path::Cpu, |_, _| true);
}

#[test]
fn families_match_peft_on_a_gpu() {
    let chosen = [("llama-quantized", "gguf"), ("llama-patterns", "safetensors")];
    check(Path::Gpu, |name, base| gpu_takes(chosen.contains(&(name, base))));
}

/// On the oracle, since the rounding of the weights alone takes most of the bound.
#[test]
fn a_model_that_is_quantised_at_load_stays_near_peft() {
    for lora in ["llama-patterns", "lfm2", "gpt2", "qwen35", "phi3"].map(lora) {
        let model = Path::Oracle.loader(source(case(&lora.case).files())).quantize(WeightType::Q8_0).load().unwrap();
        model.load_adapter("it", source(lora.peft())).unwrap();
        let logits = logits(&model, "it", 1.0, &lora.expected.prompt_ids);
        lora.expected.assert_logits(lora.name, &logits, Tolerance::BLOCKS);
    }
}

#[test]
fn a_model_that_is_spread_over_two_devices_matches_peft() {
    let Some(_) = gpu_kind() else { return };
    let (whole, lora) = (tiny("llama").device(Device::Gpu).context(192), lora("llama-patterns"));
    let model = whole.clone().memory(whole.plan().unwrap().gpu.total / 2).load().unwrap();
    assert!(model.plan().cpu_layers > 0 && model.plan().gpu_layers > 0, "{}", model.plan());
    model.load_adapter("it", source(lora.peft())).unwrap();
    assert_is_peft("spread", &model, "it", &lora, Tolerance::FLOAT);
}

/// No recorded adapter changes these, so the reference is the model with merged weights.
#[test]
fn routers_shared_experts_and_scans_change_as_if_merged() {
    let values = |tensor: &Tensor| ready(tensor.to_f32()).unwrap();
    for (name, modules) in [
        ("mixtral", &["gate"][..]),
        ("deepseek-v2", &["mlp.gate", "shared_experts.gate_proj", "shared_experts.down_proj"]),
        ("qwen35-moe", &["mlp.gate", "shared_expert.up_proj", "shared_expert_gate"]),
        ("mamba", &["dt_proj", "out_proj"]),
    ] {
        let (case, mut lora) = (case(name), lora("llama"));
        let mut tensors = case.tensors();
        (lora.settings, lora.tensors) = (json!({"peft_type": "LORA", "r": 1, "lora_alpha": 0.5}), Vec::new());
        for (seed, module) in (0..).zip(modules) {
            let (name, weight) = tensors.iter_mut().find(|it| it.0.ends_with(&format!(".{module}.weight"))).unwrap();
            let [rows, cols] = [weight.shape[0], weight.shape[1]];
            let halves = [[1, cols], [rows, 1]].map(|shape| random_tensor(DType::F32, shape, seed));
            let [a, b, old] = [&halves[0], &halves[1], weight].map(values);
            let merged = (0..old.len()).flat_map(|at| (old[at] + 0.5 * b[at / cols] * a[at % cols]).to_le_bytes());
            *weight = Tensor::from_bytes(DType::F32, &[rows, cols], merged.collect());
            let names = ["A", "B"]
                .map(|half| format!("base_model.model.{}", name.replace(".weight", &format!(".lora_{half}.weight"))));
            lora.tensors.extend(names.into_iter().zip(halves));
        }
        let (mut merged, prompt) = (case.files(), &case.expected.prompt_ids[..40]);
        merged.retain(|name, _| !name.contains(".safetensors"));
        merged.insert("model.safetensors".into(), safetensors(&tensors).into());
        let due = Path::Oracle.loader(source(merged)).load().unwrap().logits(Prompt::ids(prompt)).unwrap();
        for (base, files) in bases(name) {
            let model = Path::Oracle.loader(files).load().unwrap();
            model.load_adapter("it", source(lora.peft())).unwrap();
            let [without, with] = [0.0, 1.0].map(|scale| relative_l2(&logits(&model, "it", scale, prompt), &due));
            assert!(with < Tolerance::ORACLE.logits && without > 0.01, "{name} as {base}: {with}, and {without} at 0");
        }
    }
}

#[test]
fn scores_follow_from_the_logits_of_peft() {
    let (model, lora) = (Path::Oracle.loader(source(case("lfm2").files())).load().unwrap(), lora("lfm2"));
    model.load_adapter("it", source(lora.peft())).unwrap();
    let scores = model.score_with_adapter(&[&lora.expected.prompt_ids[..], &[7]].concat(), "it", lora.scale).unwrap();
    let due = lora.scaled_logits[7] - lora.scaled_logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
    assert!((scores[scores.len() - 1] - due).abs() < 1e-3, "{scores:?} for {due}");
}

/// A model whose logits do not depend on the batch, with `a` and `b`. They have the same pairs unless it is a Llama.
fn with_two(name: &str) -> (Model, Spy) {
    let (model, spy) = Spy::on(tiny(name).deterministic(true), Watch::default()).unwrap();
    let mut other = lora(if name == "llama" { "llama-patterns" } else { name });
    other.settings["lora_alpha"] = 5.into();
    model.load_adapter("a", source(lora(name).peft())).unwrap();
    model.load_adapter("b", source(other.peft())).unwrap();
    (model, spy)
}

/// No adapter, each of two, and one at another scale.
fn choices() -> [Options; 4] {
    let plain = greedy(8).logprobs(0);
    [plain.clone(), plain.clone().adapter("a", 1.0), plain.clone().adapter("b", 1.0), plain.adapter("a", 0.5)]
}

fn cold(model: &Model, prompt: &Prompt, options: &Options) -> Reply {
    model.clear_cache();
    let reply = model.generate(prompt, options).unwrap();
    model.clear_cache();
    reply
}

#[test]
fn a_mixed_batch_gives_what_each_request_gives_alone() {
    for name in ["llama", "lfm2", "qwen35", "mamba", "mixtral"] {
        let ((model, spy), prompt) = (with_two(name), Prompt::ids(ids(1, 150)));
        let alone = choices().map(|options| cold(&model, &prompt, &options).logprobs);
        assert!((0..4).all(|i| (0..i).all(|j| alone[i] != alone[j])), "{name}: two choices have one effect");
        let mut streams = choices().map(|options| model.stream(&prompt, &options).unwrap());
        while streams.iter_mut().filter_map(Iterator::next).count() > 0 {}
        assert_eq!(streams.map(|stream| stream.finish().unwrap().logprobs), alone, "{name}");
        assert!(spy.watch().steps.iter().any(|step| step.sequences.len() == 4), "{name}: no step has them all");
    }
}

#[test]
fn the_cache_serves_only_the_same_adapter_at_the_same_scale() {
    for name in ["llama", "gemma3", "lfm2"] {
        let ((model, _), prompt) = (with_two(name), Prompt::ids(ids(2, 150)));
        let alone = choices().map(|options| cold(&model, &prompt, &options).logprobs);
        for is_repeat in [false, true] {
            for (options, alone) in choices().iter().zip(&alone) {
                let reply = model.generate(&prompt, options).unwrap();
                assert_eq!((reply.usage.cached_tokens > 0, &reply.logprobs), (is_repeat, alone), "{name}");
            }
        }
    }
}

#[test]
fn another_adapter_under_a_former_name_finds_nothing_cached() {
    let ((model, _), prompt, [_, with_a, ..]) = (with_two("llama"), Prompt::ids(ids(3, 150)), choices());
    model.generate(&prompt, &with_a).unwrap();
    model.unload_adapter("a").unwrap();
    let other = lora("llama-patterns");
    model.load_adapter("a", source(other.peft())).unwrap();
    assert_eq!(model.generate(&prompt, &with_a).unwrap().usage.cached_tokens, 0);
    assert_is_peft("the second", &model, "a", &other, Tolerance::FLOAT);
}

#[test]
fn a_reply_keeps_an_adapter_that_is_unloaded_and_the_base_is_as_it_was() {
    let (model, prompt) = (tiny("lfm2").deterministic(true).load().unwrap(), Prompt::ids(ids(4, 70)));
    let (before, weights, [_, with_a, ..]) = (model.logits(&prompt).unwrap(), model.memory().cpu.weights, choices());
    model.load_adapter("a", source(lora("lfm2").peft())).unwrap();
    let whole = cold(&model, &prompt, &with_a);
    assert_eq!(model.logits(&prompt).unwrap(), before);

    let mut stream = model.stream(&prompt, &with_a).unwrap();
    stream.next().unwrap().unwrap();
    model.unload_adapter("a").unwrap();
    assert_fails(model.stream(&prompt, &with_a), ErrorKind::Input, "no adapter is loaded as \"a\"");
    assert!(model.memory().cpu.weights > weights);
    assert_eq!(stream.finish().unwrap().logprobs, whole.logprobs);
    assert_eq!((model.memory().cpu.weights, model.logits(&prompt).unwrap()), (weights, before));
}

#[test]
fn adapters_are_listed_and_their_names_and_scales_are_checked() {
    let (model, _) = with_two("llama");
    let listed = |model: &Model| Vec::from_iter(model.adapters().into_iter().map(|it| (it.name, it.rank, it.matrices)));
    // Three layers have seven projections each, or five and then the head.
    assert_eq!(listed(&model), [("a".into(), 6, 21), ("b".into(), 9, 16)]);
    assert_fails(model.load_adapter("a", source(lora("llama").peft())), ErrorKind::Input, "already loaded as \"a\"");
    assert_fails(model.stream("Hi", &greedy(1).adapter("a", f32::NAN)), ErrorKind::Input, "must be finite");
    assert_fails(model.sequence().set_adapter("c", 1.0), ErrorKind::Input, "no adapter is loaded as \"c\"");
    assert_fails(model.unload_adapter("c"), ErrorKind::Input, "no adapter is loaded as \"c\"");
    model.unload_adapter("b").unwrap();
    assert_eq!(listed(&model), [("a".into(), 6, 21)]);
}

#[test]
fn adapters_count_against_the_budget() {
    let (loader, lora) = (tiny("llama").context(192), lora("llama"));
    let bytes = 2 * lora.tensors.iter().map(|(_, tensor)| tensor.shape.iter().product::<usize>() as u64).sum::<u64>();
    let plan = loader.plan().unwrap();
    let model = loader.memory(plan.cpu.total + bytes).load().unwrap();
    let load = |name: &str| model.load_adapter(name, source(lora.peft()));
    assert_eq!(load("first").unwrap().bytes, bytes);
    assert_is_peft("with just enough", &model, "first", &lora, Tolerance::FLOAT);

    let refusal = (0..=plan.cpu.cache / bytes).find_map(|index| load(&index.to_string()).err());
    assert_fails(refusal.map_or(Ok(()), Err), ErrorKind::TooLarge, "allow more memory");
    model.adapters().iter().for_each(|info| model.unload_adapter(&info.name).unwrap());
    load("again").unwrap();
    assert_is_peft("after unloading", &model, "again", &lora, Tolerance::FLOAT);
}

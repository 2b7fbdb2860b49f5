//! Probes against forward hooks in transformers, which `tools/record_stages.py` has recorded; traces and profiles.

use std::collections::BTreeSet;

use blueshift::{Device, Draft, Loader, Options, Probe, ProbeReading, Prompt, Stage, WeightType, internal::Isa};
use blueshift_testkit::case;
use serde::Deserialize;
use serde_json::Value;

use crate::support::{KINDS, Watch, devices, devices_for, gpu_takes, greedy, ids, sampled, spied, tiny};

#[derive(Deserialize)]
struct Sample {
    stage: String,
    layer: Option<usize>,
    position: usize,
    stride: usize,
    width: usize,
    rms: f32,
    values: Vec<f32>,
}

pub fn recording(name: &str) -> Value {
    let text = match name {
        "llama" => include_str!("../../../testkit/data/llama/stages.json"),
        "gemma3" => include_str!("../../../testkit/data/gemma3/stages.json"),
        "qwen35" => include_str!("../../../testkit/data/qwen35/stages.json"),
        _ => include_str!("../../../testkit/data/mixtral/stages.json"),
    };
    serde_json::from_str(text).unwrap()
}

fn everything(options: Options) -> Options {
    Stage::ALL.iter().fold(options, |options, &stage| options.probe(Probe::new(stage).quiet()))
}

/// Gives the stages that were compared.
fn assert_like_hooks(name: &str, loader: Loader, tolerance: f32) -> BTreeSet<Stage> {
    let model = loader.keep_files(true).load().unwrap();
    let readings = model.generate(Prompt::ids(case(name).expected.prompt_ids), &everything(greedy(3))).unwrap().probes;
    let mut compared = BTreeSet::new();
    for sample in Vec::<Sample>::deserialize(&recording(name)["samples"]).unwrap() {
        let stage: Stage = sample.stage.parse().unwrap();
        let is_it = |own: &&ProbeReading| {
            (own.stage.canonical(), own.layer, own.position) == (stage, sample.layer, sample.position)
        };
        let what = format!("{name} on {}: {stage} of layer {:?} at {}", model.device(), sample.layer, sample.position);
        assert!(readings.iter().any(|own| is_it(&own)), "{what} was not read");
        for reading in readings.iter().filter(is_it) {
            let values = reading.values.iter().step_by(sample.stride);
            let squares: f32 = values.zip(&sample.values).map(|(a, b)| (a - b) * (a - b)).sum();
            let errors = [(squares / sample.values.len() as f32).sqrt(), (reading.rms - sample.rms).abs()];
            assert!(
                reading.width == sample.width && errors.iter().all(|error| *error <= tolerance * sample.rms),
                "{what}: {errors:?} in {}",
                sample.rms
            );
            compared.insert(reading.stage);
        }
    }
    compared
}

#[test]
fn every_stage_is_what_a_hook_in_transformers_sees() {
    let mut compared = BTreeSet::new();
    for name in ["llama", "gemma3", "qwen35", "mixtral"] {
        compared.extend(assert_like_hooks(name, tiny(name).isa(Isa::Scalar), 1e-4));
        for device in devices_for(["gemma3", "qwen35"].contains(&name)) {
            assert_like_hooks(name, tiny(name).device(device), 0.02);
        }
    }
    assert!(compared.iter().eq(Stage::ALL));
}

#[test]
fn a_model_that_does_not_fit_gives_the_same_stages() {
    for device in devices() {
        let loader = tiny("mixtral").device(device).context(192);
        let info = loader.inspect().unwrap();
        let loader = loader.memory(info.weight_bytes * 3 / 4 + info.cache_bytes(192, Default::default()));
        assert!(!loader.plan().unwrap().is_whole());
        assert_like_hooks("mixtral", loader.clone(), 0.02);
        assert_eq!(loader.verify().unwrap().first_failure(), None);
    }
}

#[test]
fn looking_changes_no_bit_of_a_reply() {
    let on_cpu = KINDS.into_iter().chain(["gpt2", "gpt-oss", "deepseek-v2"]).map(tiny);
    let quantized =
        devices_for(false).into_iter().map(|device| tiny("llama").device(device).quantize(WeightType::Q8_0));
    let on_gpu = gpu_takes(true).then(|| tiny("llama").device(Device::Gpu));
    for loader in on_cpu.chain(quantized).chain(on_gpu) {
        let (model, prompt) = (loader.keep_files(true).load().unwrap(), Prompt::ids(ids(1, 80)));
        let plain = model.generate(&prompt, &sampled(6)).unwrap();
        let watched = model.generate(&prompt, &everything(sampled(6)).profile(true).draft(Draft::Lookup)).unwrap();
        assert_eq!((&watched.token_ids, &watched.logprobs), (&plain.token_ids, &plain.logprobs), "{model:?}");
        let last_layer = Some(model.info().layers.len() - 1);
        let rows = watched.probes.iter().filter(|own| (own.stage, own.layer) == (Stage::LayerOut, last_layer));
        assert!(rows.map(|own| own.position).eq(0..85), "{model:?}");
    }
}

#[test]
fn with_nothing_to_see_no_step_is_stopped_and_nothing_more_is_read_back() {
    let (model, spy) = spied("llama", 3);
    model.generate(Prompt::ids(ids(1, 70)), &greedy(8)).unwrap();
    let is_plain = |watch: &Watch| {
        watch.steps.iter().flat_map(|step| &step.outputs).all(|output| !output.logits && !output.hidden)
    };
    assert!(spy.watch().watched == 0 && is_plain(&spy.watch()) && spy.watch().most_open == 3);

    // A probe's steps end with its limit.
    let probe = Probe::new(Stage::AttnOut).tokens([-1]).max_decode_steps(2);
    model.generate(Prompt::ids(ids(2, 10)), &greedy(8).probe(probe)).unwrap();
    assert_eq!(spy.watch().watched, 3);
}

#[test]
fn a_probe_picks_its_layers_tokens_and_dimensions_and_prints_dopplers_line() {
    let (model, _) = spied("llama", 1);
    let probe =
        Probe::new(Stage::AttnInput).id("in").layers([0, 99]).tokens([0, -1, 500]).dims([0, 900]).max_decode_steps(1);
    let options = greedy(4).probe(probe).probe(Probe::new(Stage::LinearCoreOut)).probe(Probe::new(Stage::FfnGate));
    let reply = model.generate(Prompt::ids(case("llama").expected.prompt_ids), &options).unwrap();
    let samples = Vec::<Sample>::deserialize(&recording("llama")["samples"]).unwrap();
    let line = |position, token, more| {
        let sample = samples.iter().find(|own| own.stage == "embed_out" && own.position == position).unwrap();
        format!(
            "PROBE in stage=attn_input token={token} values=[0={:.4}, 900=out_of_range] layer=0{more}",
            sample.values[0]
        )
    };
    let lines = Vec::from_iter(reply.probes.iter().map(ProbeReading::to_string));
    assert_eq!(lines, [line(0, 0, ""), line(140, 140, ""), line(141, 0, " step=1")]);
    assert!(
        reply.warnings[0].contains("linear_core_out reads nothing") && reply.warnings[1].contains("keeping its files")
    );
}

#[test]
fn requests_that_share_steps_each_get_their_own_readings() {
    let model = tiny("qwen35").deterministic(true).load().unwrap();
    let options = greedy(4).probe(Probe::new(Stage::LayerOut)).probe(Probe::new(Stage::AttnScores).tokens([-1]));
    let start = |seed| model.stream(Prompt::ids(ids(seed, 30 * seed as usize)), &options).unwrap();
    let alone = [1, 2, 3].map(|seed| start(seed).finish().unwrap().probes);
    let sorted = |mut readings: Vec<ProbeReading>| {
        readings.sort_by_key(|own| (own.position, own.layer, own.stage));
        readings
    };
    let together = [1, 2, 3].map(start).map(|stream| stream.finish().unwrap().probes);
    assert!(together.map(sorted) == alone.map(sorted));
}

#[test]
fn a_profile_has_every_op_with_its_kernel_its_bytes_and_its_time() {
    let baseline = devices().into_iter().skip(1).map(|device| (device, true));
    for (device, is_baseline) in devices().into_iter().map(|device| (device, false)).chain(baseline) {
        let is_cpu = matches!(device, Device::Cpu);
        let model = tiny("llama").device(device).gpu_baseline(is_baseline).load().unwrap();
        let profile = model.generate(Prompt::ids(ids(1, 40)), &greedy(4).profile(true)).unwrap().profile.unwrap();
        assert_eq!(
            profile.has_timestamps,
            !is_cpu && !is_baseline && model.device().features.contains(&"timestamps".into())
        );

        let (info, kernels) = (model.info(), profile.by_kernel());
        let down = |is_prefill| {
            let lines =
                kernels.iter().filter(|line| line.is_prefill == is_prefill && line.name.starts_with("mlp.down_proj:"));
            lines.filter(|line| !line.why.is_empty()).max_by_key(|line| line.count).unwrap()
        };
        let (streaming, tiled) = if is_cpu { ("stream", "tiles") } else { ("matvec", "matmul") };
        assert!(down(false).name.contains(streaming) && down(true).name.contains(tiled), "{kernels:?}");
        // Its weights in bf16; and in f32 its input, the residual and its result.
        let bytes = 2 * info.hidden * info.intermediate + 4 * (info.intermediate + 2 * info.hidden);
        assert_eq!(
            (down(false).count, down(false).bytes),
            (3 * info.layers.len(), (3 * info.layers.len() * bytes) as u64)
        );
        assert!(down(false).bytes_per_s().is_some() && kernels.iter().any(|line| line.name.starts_with("sampling")));
        assert_eq!(profile.by_layer().len(), 2 * (info.layers.len() + 1));

        let trace: Value = serde_json::from_str(&profile.to_trace_json()).unwrap();
        let events = Vec::from_iter(trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X"));
        let time = |event: &Value, key: &str| event[key].as_f64().unwrap();
        assert_eq!(events.len(), profile.runs.len());
        assert!(events.windows(2).all(|pair| time(pair[0], "ts") + time(pair[0], "dur") <= time(pair[1], "ts") + 1e-3));
    }
}

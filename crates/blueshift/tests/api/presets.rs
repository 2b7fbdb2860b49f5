//! What a preset does to a model and its replies, and layer plans.

use std::fs;

use blueshift::{ErrorKind, KvType, Loader, Options, Preset, Prompt, Stage, internal::Isa};
use blueshift_testkit::{Tolerance, case, relative_l2};
use serde_json::{Value, json};

use crate::{
    probes::recording,
    support::{Spy, Watch, assert_fails, devices_for, greedy, ids, on_cpu, source, tiny},
};

fn preset(inference: Value) -> Preset {
    Preset::from_json(&json!({"runtime": {"inference": inference}}).to_string()).unwrap()
}

fn logits(name: &str, loader: Loader) -> Vec<f32> {
    loader.load().unwrap().logits(Prompt::ids(case(name).expected.prompt_ids)).unwrap()
}

/// The built-in order, less the steps that are named.
fn steps(is_sandwiched: bool, mixer: &str, left_out: &[&str]) -> Value {
    let norm = |weight: &str| json!({"op": "rmsnorm", "weight": weight});
    let save = json!({"op": "save", "name": "residual"});
    let add = json!({"op": "residual_add"});
    let mixer = if mixer == "conv" { json!({"op": "conv"}) } else { json!({"op": "attention", "skipInputNorm": true}) };
    let all = [
        ("mixer", save.clone()),
        ("mixer", norm("input")),
        ("mixer", mixer),
        ("sandwich", norm("post_attn")),
        ("mixer", add.clone()),
        ("mlp", save),
        ("mlp", norm(if is_sandwiched { "pre_ffn" } else { "post_attn" })),
        ("mlp", json!({"op": "ffn"})),
        ("last norm", norm("post_ffn")),
        ("mlp", add),
    ];
    let is_kept = |part: &&str| !left_out.contains(part) && (is_sandwiched || ["mixer", "mlp"].contains(part));
    all.into_iter().filter(|(part, _)| is_kept(part)).map(|(_, step)| step).collect()
}

#[test]
fn a_plan_that_spells_out_the_built_in_order_gives_the_same_bits() {
    for name in ["llama", "gemma3", "qwen35-moe", "lfm2", "deepseek-v2"] {
        let layers = tiny(name).inspect().unwrap().layers;
        let convolving =
            (0..layers.len()).filter(|&layer| matches!(layers[layer], blueshift::LayerKind::Convolution(_)));
        let overrides =
            [json!({"layers": Vec::from_iter(convolving.chain([999])), "steps": steps(false, "conv", &[])})];
        let plan =
            preset(json!({"pipeline": {"steps": steps(name == "gemma3", "attention", &[]), "overrides": overrides}}));
        assert_eq!(logits(name, tiny(name).preset(&plan)), logits(name, tiny(name)), "{name}");
    }
}

#[test]
fn a_plan_that_leaves_out_a_step_matches_transformers_without_it() {
    for (name, left_out) in [("llama", "mlp"), ("gemma3", "last norm"), ("qwen35", "mixer")] {
        let without = &recording(name)["without"];
        let expected: Vec<f32> = serde_json::from_value(without["last_logits"].clone()).unwrap();
        let own = json!({"layers": [without["layer"]], "steps": steps(name == "gemma3", "attention", &[left_out])});
        let loader = tiny(name).preset(&preset(json!({"pipeline": {"overrides": [own]}})));
        assert!(relative_l2(&logits(name, tiny(name)), &expected) > 0.1);
        assert!(
            relative_l2(&logits(name, loader.clone().isa(Isa::Scalar)), &expected) < Tolerance::ORACLE.logits,
            "{name}"
        );
        for device in devices_for(name == "llama") {
            assert!(
                relative_l2(&logits(name, loader.clone().device(device)), &expected) < Tolerance::FLOAT.logits,
                "{name}"
            );
        }
    }
}

#[test]
fn a_manifest_may_have_a_plan_and_a_presets_wins() {
    let (mut rdrr, without) = (case("qwen35").rdrr(), &recording("qwen35")["without"]["last_logits"]);
    rdrr.manifest["inference"]["pipeline"] =
        json!({"overrides": [{"layers": [0], "steps": steps(false, "", &["mixer"])}]});
    let (loader, without) =
        (on_cpu(source(rdrr.files())), serde_json::from_value::<Vec<f32>>(without.clone()).unwrap());
    assert!(relative_l2(&logits("qwen35", loader.clone()), &without) < Tolerance::FLOAT.logits);
    let whole = loader.preset(&preset(json!({"pipeline": {"steps": steps(false, "", &[])}})));
    case("qwen35").expected.assert_logits("qwen35", &logits("qwen35", whole), Tolerance::FLOAT);
}

#[test]
fn a_plan_that_does_not_suit_its_model_is_refused_at_load() {
    let refusals = [
        ("lfm2", json!({"op": "attention"}), "layers.0: the plan has attention, and this layer has a convolution"),
        ("llama", json!({"op": "rmsnorm", "weight": "post_ffn"}), "the norm post_ffn"),
        ("llama", json!({"op": "ffn", "variant": "moe"}), "variant"),
        ("mamba", json!({"op": "noop"}), "no names for the blocks"),
    ];
    for (name, step, words) in refusals {
        assert_fails(
            tiny(name).preset(&preset(json!({"pipeline": {"steps": [step]}}))).load(),
            ErrorKind::Model,
            words,
        );
    }
}

#[test]
fn an_override_gives_what_the_same_config_does_and_keeps_snapshots_apart() {
    let mut changed = case("gemma3");
    changed.config["rms_norm_eps"] = json!(0.3);
    let overridden = tiny("gemma3").preset(&preset(json!({"modelOverrides": {"normalization": {"rmsNormEps": 0.3}}})));
    assert_eq!(logits("gemma3", overridden.clone()), logits("gemma3", on_cpu(source(changed.files()))));
    assert_ne!(logits("gemma3", overridden.clone()), logits("gemma3", tiny("gemma3")));

    let mut sequence = tiny("gemma3").load().unwrap().sequence();
    sequence.prefill(Prompt::ids(ids(1, 5))).unwrap();
    assert!(overridden.load().unwrap().snapshot_from_bytes(&sequence.snapshot().to_bytes().unwrap()).is_err());
}

#[test]
fn a_call_wins_over_the_preset_and_that_over_the_model() {
    let inference = json!({
        "batching": {"maxTokens": 3, "batchSize": 1}, "sampling": {"temperature": 0}, "chatTemplate": {"enabled": false},
        "kvcache": {"maxSeqLen": 256, "kvDtype": "f32"},
    });
    let loader = tiny("llama").preset(&preset(inference));
    let (model, spy) = Spy::on(loader.clone(), Watch { steps_in_flight: Some(3), ..Watch::default() }).unwrap();
    let expected = case("llama").expected;
    let reply = |options: &Options| model.generate(Prompt::ids(&expected.prompt_ids[..]), options).unwrap().token_ids;
    assert_eq!(reply(&Options::new()), expected.greedy_ids[..3]);
    assert_eq!(reply(&Options::new().max_tokens(5)), expected.greedy_ids[..5]);
    assert_eq!((model.context(), spy.watch().most_open), (256, 1));
    assert_eq!(model.tokenize("Hi").unwrap(), model.tokenize(Prompt::raw("Hi")).unwrap());
    let [wide, narrow] = [loader.clone(), loader.kv_type(KvType::F16)].map(|loader| loader.plan().unwrap().cpu.cache);
    assert_eq!(wide, 2 * narrow);
}

#[test]
fn the_built_in_preset_for_delta_nets_reads_their_stages() {
    let preset = Preset::load("model/qwen3-5-linear-attn-debug").unwrap();
    let prompt = preset.messages().unwrap()[0].content().unwrap().to_owned();
    let reply = tiny("qwen35").preset(&preset).load().unwrap().generate(prompt, &Options::new()).unwrap();
    let stages = Vec::from_iter(reply.probes.iter().map(|reading| reading.stage.name()));
    let linear = ["linear_qkv_proj", "linear_z_proj", "linear_a_proj", "linear_b_proj", "linear_core_out"];
    assert_eq!(stages, [&["embed_out"][..], &linear, &["layer_out", "logits_final"]].concat());
    assert!(reply.token_ids.len() == 1 && reply.warnings.is_empty());
}

#[test]
fn a_step_of_a_plan_can_be_a_stage() {
    let folder = tempfile::tempdir().unwrap();
    let steps =
        json!([{"op": "attention", "residual": "state", "probeStage": "post_attn"}, {"op": "ffn", "dst": "unused"}]);
    let path = folder.path().join("plan.json");
    fs::write(&path, json!({"runtime": {"inference": {"pipeline": {"steps": steps}}}}).to_string()).unwrap();
    let model = tiny("llama").preset(&Preset::load(&path).unwrap()).load().unwrap();
    let options = [Stage::PostAttn, Stage::LayerOut]
        .into_iter()
        .fold(greedy(1), |all, stage| all.probe(blueshift::Probe::new(stage).layers([0])));
    let readings = model.generate(Prompt::ids([7]), &options).unwrap().probes;
    assert!(matches!(&readings[..], [first, second] if first.values == second.values && first.rms > 0.0));
}

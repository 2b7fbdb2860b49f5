//! Models, towers, adapters and presets. One that is accepted goes on to its graph and its plan, and now and then to a
//! step.

use std::{sync::Arc, time::Duration};

use blueshift::{
    Device, Loader, Model, Preset, Prompt, Source,
    internal::{Files, GivenPreset, Host, Machine, Reading},
};
use blueshift_formats::{Checkpoint, Config, Pending, Tower, adapter::Lora, gguf::Parts, rdrr::MANIFEST};
use blueshift_testkit::{self as testkit, Gguf, case, cases, embedders, lora, loras, seers, sha256};
use pollster::block_on;
use serde_json::{Value, json};

use super::{Refusal, Sample, Verdict, file::File, folder::Damaged};

const FIRST: &str = "model.gguf";
const TOKENIZER: &[&str] = &["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"];

const HOST: Host = Host {
    now: || Duration::ZERO,
    local_time_s: || 0,
    unix_time_s: || 0,
    random: || 0,
    machine: || Machine { processor: String::new(), cores: 1, memory_bytes: Some(128 << 20), available_bytes: None },
    pause: None,
    guide_maker: None,
};

pub fn ggufs() -> Vec<Sample> {
    let mut all = Vec::new();
    let mut add = |name: &str, file: &Gguf| all.push(Sample::new(name, lone(file), gguf_model));
    cases().filter(|case| case.has_gguf()).for_each(|case| add(case.name, &case.gguf()));
    embedders().for_each(|embedder| embedder.gguf().iter().for_each(|file| add(embedder.name, file)));
    for seer in seers().filter(|seer| seer.case.has_gguf()) {
        let [model, mmproj] = seer.ggufs();
        all.push(Sample::new(seer.case.name, lone(&model), gguf_model));
        all.push(Sample::new("mmproj", lone(&mmproj), |files| tower(&block_on(Tower::from_mmproj(&parts(files)?))?)));
    }
    let mut split =
        Vec::from_iter(case("qwen3").gguf().split(3).iter().map(|(end, part)| (end.clone(), File::gguf(part))));
    split[0].0 = FIRST.into();
    all.push(Sample::new("split", split, gguf_model));
    for lora in ["llama", "lfm2", "qwen35"].map(lora) {
        let config = config_of(&lora.case);
        let read = move |files| adapter(block_on(Lora::from_gguf_parts(&parts(files)?))?, &config);
        all.push(Sample::new(format!("the adapter {}", lora.name), lone(&lora.gguf()), read));
    }
    all
}

pub fn manifests() -> Vec<Sample> {
    let mut all = Vec::new();
    let mut add = |name: &str, files| all.push(Sample::new(name, File::folder(files, TOKENIZER), folder_model));
    for case in cases() {
        if case.has_rdrr() {
            add(case.name, case.rdrr().files());
        }
        // Only our own writer has the key for what Doppler cannot say, and keeps the types of a GGUF file.
        let (name, checkpoint) = case.checkpoints().pop().unwrap();
        let export = blueshift_formats::rdrr::export(&checkpoint, &Default::default(), &|_, tensor| tensor).unwrap();
        add(&format!("{name}, converted"), testkit::exported(&export, 1 << 18));
    }
    embedders().for_each(|embedder| embedder.rdrr().into_iter().for_each(|files| add(embedder.name, files)));
    add("weightsRef", referring());
    for lora in loras().filter(|lora| lora.doppler.is_some()) {
        let inline = [(MANIFEST.into(), Arc::new(lora.inline_manifest().to_string().into_bytes()))].into();
        let forms = [lora.rdrr().files(), lora.manifest_and_file()].into_iter();
        all.extend(forms.chain((lora.name == "lfm2").then_some(inline)).map(|files| folder_adapter(&lora, files)));
    }
    all
}

/// A manifest whose shards are in the folder beside it.
fn referring() -> testkit::Files {
    let mut base = case("qwen3").rdrr();
    base.manifest["artifactIdentity"] = json!({ "weightPackId": "pack", "shardSetHash": "set" });
    let (files, mut own) = (base.files(), base.manifest);
    let digest = sha256(&files[MANIFEST]);
    own["weightsRef"] =
        json!({ "artifactRoot": "../base", "weightPackId": "pack", "shardSetHash": "set", "manifestDigest": digest });
    let files = files.into_iter().map(|(name, bytes)| (format!("../base/{name}"), bytes));
    files.chain([(MANIFEST.into(), Arc::new(own.to_string().into_bytes()))]).collect()
}

pub fn configs() -> Vec<Sample> {
    let mut all = Vec::new();
    let mut add = |name: &str, files| all.push(Sample::new(name, File::folder(files, TOKENIZER), folder_model));
    cases().for_each(|case| add(case.name, case.files()));
    embedders().for_each(|embedder| add(embedder.name, embedder.files()));
    for seer in seers() {
        all.push(Sample::new(seer.case.name, File::folder(seer.files(), TOKENIZER), |files| {
            block_on(Tower::from_folder(&*files))?.iter().try_for_each(tower)?;
            folder_model(files)
        }));
    }
    all.extend(loras().map(|lora| folder_adapter(&lora, lora.peft())));
    all.extend(["llama", "gemma3", "lfm2", "qwen35", "gpt-oss", "mamba"].map(presets));
    all
}

/// A preset that extends another, and changes the model of this name.
fn presets(name: &str) -> Sample {
    let steps = json!([
        { "op": "save", "name": "residual" },
        { "op": "rmsnorm", "weight": "input", "dst": "normed" },
        { "op": "attention", "src": "normed", "skipInputNorm": true, "probeStage": "o_proj" },
        { "op": "residual_add" },
        { "op": "ffn" },
    ]);
    let mut inference = json!({
        "prompt": "Hi", "sampling": { "temperature": 0, "topK": 3 }, "kvcache": { "maxSeqLen": 64, "kvDtype": "f32" },
        "modelOverrides": { "normalization": { "rmsNormEps": 0.001 }, "output": { "finalLogitSoftcapping": 9 } },
    });
    match name {
        "llama" => inference["pipeline"] = json!({ "steps": steps, "overrides": [{ "layers": [0], "steps": steps }] }),
        "gemma3" => {
            inference["modelOverrides"] = json!({
                "attention": { "slidingWindow": 8, "queryPreAttnScalar": 4 }, "ffn": { "activation": "silu" },
                "rope": { "ropeTheta": 500, "ropeLocalTheta": 50, "ropeScalingFactor": 2 },
            });
        }
        _ => {}
    }
    let parent: Value = include_str!("../../crates/preset/presets/modes/trace-layers.json").parse().unwrap();
    let own = json!({ "id": "own", "extends": "parent.json", "runtime": { "inference": inference } });
    let (files, model) = ([("own.json", own), ("parent.json", parent)], Arc::new(case(name).files()));
    Sample::new(
        format!("presets for {name}"),
        files.map(|(name, tree)| (name.into(), File::json(tree))),
        move |files| {
            let read = |name: String| -> Pending<_> { Box::pin(std::future::ready(Ok(files.bytes(&name)))) };
            let preset = block_on(Preset::resolve(GivenPreset::Name("own.json"), &read))?;
            load(&loader(Files::Folder(model.clone())).preset(&preset), files.is_deep)
        },
    )
}

pub fn loader(files: Files) -> Loader {
    Loader::with_host(Source::from(files), HOST).device(Device::Cpu).threads(1).verify_hashes(false)
}

fn load(loader: &Loader, is_deep: bool) -> Verdict {
    block_on(loader.rehearse())?.1?;
    if is_deep {
        // Damaged weights may well overflow, and an encoder has no sequences.
        _ = block_on(loader.load_async()).and_then(|model| step(&model)).map_err(Refusal::from);
    }
    Ok(())
}

fn step(model: &Model) -> blueshift::Result<Vec<f32>> {
    block_on(model.sequence().read_async(&Prompt::ids([0, 0]), Reading::Logits, async || true))
}

fn folder_model(files: Arc<Damaged>) -> Verdict {
    load(&loader(Files::Folder(files.clone())), files.is_deep)
}

fn gguf_model(files: Arc<Damaged>) -> Verdict {
    load(&loader(Files::Gguf(parts(files.clone())?)), files.is_deep)
}

pub fn lone(file: &Gguf) -> [(String, File); 1] {
    [(FIRST.into(), File::gguf(file))]
}

pub fn parts(files: Arc<Damaged>) -> Result<Parts, Refusal> {
    Ok(Parts { first: files.files.get(FIRST).ok_or("there is no file")?.clone(), later: Some(files) })
}

fn tower(tower: &Tower) -> Verdict {
    blueshift_models::describe_tower(tower)?;
    tower.positions()?;
    Ok(())
}

fn config_of(name: &str) -> Config {
    block_on(Checkpoint::from_folder(&case(name).files())).unwrap().config().clone()
}

fn folder_adapter(lora: &testkit::Lora, files: testkit::Files) -> Sample {
    let (name, config) = (format!("the adapter {}", lora.name), config_of(&lora.case));
    Sample::new(name, File::folder(files, &[]), move |files| adapter(block_on(Lora::from_folder(&*files))?, &config))
}

fn adapter(lora: Option<Lora>, config: &Config) -> Verdict {
    let pairs = lora.ok_or("it is no adapter")?.pairs_for(Some(config))?;
    // The engine reads a pair only if it has the shape of its matrix.
    for pair in pairs.iter().filter(|pair| pair.shape().iter().all(|&side| side < 1000)).take(2) {
        block_on(pair.read(&mut Default::default()))?;
    }
    Ok(())
}

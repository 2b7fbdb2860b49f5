//! The files of adapters: as people save them, and those that are refused.

use std::{fs, sync::Arc};

use blueshift::{
    ErrorKind::{self, Io, Model as Invalid, Unsupported},
    Model, Source,
};
use blueshift_formats::{DType, Tensor};
use blueshift_testkit::{Files, Lora, Tolerance, case, lora, random_tensor};
use serde_json::{Value, json};

use crate::{
    adapters::logits,
    support::{assert_fails, on_cpu, source, tiny},
};

const LAYER: &str = "base_model.model.model.layers.0";

/// A refusal leaves nothing behind.
#[track_caller]
fn assert_refused(model: &Model, adapter: Source, kind: ErrorKind, words: &str) {
    assert_fails(model.load_adapter("it", adapter), kind, words);
    assert_eq!(model.adapters(), []);
}

#[track_caller]
fn assert_applies(model: &Model, adapter: impl Into<Source>, lora: &Lora) -> Vec<String> {
    let info = model.load_adapter("it", adapter).unwrap();
    lora.expected.assert_logits(lora.name, &logits(model, "it", 1.0, &lora.expected.prompt_ids), Tolerance::FLOAT);
    model.unload_adapter("it").map(|()| info.unused).unwrap()
}

/// An adapter with some more tensors.
fn with(name: &str, more: impl IntoIterator<Item = (String, [usize; 2])>) -> Source {
    let mut lora = lora(name);
    lora.tensors.extend(more.into_iter().map(|(name, shape)| (name, random_tensor(DType::F32, shape, 1))));
    source(lora.peft())
}

fn pair(module: &str, rank: usize, [rows, cols]: [usize; 2]) -> [(String, [usize; 2]); 2] {
    [(format!("{module}.lora_A.weight"), [rank, cols]), (format!("{module}.lora_B.weight"), [rows, rank])]
}

fn edited(mut files: Files, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Source {
    edit(Arc::make_mut(files.get_mut(name).unwrap()));
    source(files)
}

fn with_manifest(key: &str, value: Value) -> Source {
    edited(lora("llama").manifest_and_file(), "manifest.json", |bytes| {
        let mut manifest: Value = serde_json::from_slice(bytes).unwrap();
        manifest[key] = value;
        *bytes = manifest.to_string().into_bytes();
    })
}

#[test]
fn files_from_windows_are_found_by_each_of_their_names() {
    let (model, lora, directory) = (tiny("llama").load().unwrap(), lora("llama"), tempfile::tempdir().unwrap());
    let folder = directory.path().join("my adapter é");
    let from_notepad = |json: &Value| format!("\u{feff}{json:#}\n").replace('\n', "\r\n");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("adapter_model.safetensors"), &**lora.peft()["adapter_model.safetensors"]).unwrap();
    fs::write(folder.join("adapter_config.json"), from_notepad(&lora.settings)).unwrap();
    fs::write(folder.join("Pirate.JSON"), from_notepad(&lora.inline_manifest())).unwrap();
    fs::write(folder.join("pirate.gguf"), lora.gguf().bytes()).unwrap();
    for name in ["", "adapter_config.json", "adapter_model.safetensors", "Pirate.JSON", "pirate.gguf"] {
        assert_applies(&model, folder.join(name), &lora);
    }
    assert_fails(on_cpu(&folder).load(), Unsupported, "a LoRA adapter, not a model");
    assert_refused(&model, folder.join("absent.gguf").into(), Io, "absent.gguf");
}

#[test]
fn settings_of_older_versions_and_names_of_raw_checkpoints_are_read() {
    let (model, mut lora) = (tiny("llama").load().unwrap(), lora("llama"));
    lora.settings = json!({"peft_type": "LORA", "r": 6, "lora_alpha": 15.0, "target_modules": ".*_proj"});
    lora.tensors.iter_mut().for_each(|(name, _)| *name = name.replace(".weight", ".default.weight"));
    assert_applies(&model, source(lora.peft()), &lora);
}

#[test]
fn towers_and_the_copy_of_the_head_are_named_as_unused() {
    let (copy, tower) = ("base_model.model.lm_head.base_layer.weight", "base_model.model.model.vision_tower.q_proj");
    let more = Vec::from_iter([(copy.into(), [317, 96])].into_iter().chain(pair(tower, 4, [8, 8])));
    let unused =
        assert_applies(&tiny("llama").load().unwrap(), with("llama-patterns", more.clone()), &lora("llama-patterns"));
    assert_eq!(unused, Vec::from_iter(more.into_iter().map(|(name, _)| name)));
}

#[test]
fn an_adapter_for_another_base_is_refused() {
    let (model, mut shallow) = (tiny("llama").load().unwrap(), lora("llama"));
    shallow.tensors.retain(|(name, _)| !name.contains(".layers.2."));
    let deeper = pair("base_model.model.model.layers.3.mlp.up_proj", 6, [224, 96]);
    for (adapter, words) in [
        (source(lora("llama-quantized").peft()), "and the model needs ["),
        (source(lora("mamba").peft()), "for another model"),
        (with("llama", deeper), "layers.3.mlp.up_proj\", and the model has no such matrix"),
        (Source::gguf(lora("gemma3").gguf().bytes()), "its architecture is \"gemma3\""),
        (source(shallow.peft()), "fewer layers than the model"),
        (source(case("llama").files()), "not an adapter"),
        (Source::gguf(case("llama").gguf().bytes()), "not an adapter"),
    ] {
        assert_refused(&model, adapter, Invalid, words);
    }
    shallow.settings["layers_to_transform"] = json!([0, 1]);
    assert_eq!(model.load_adapter("it", source(shallow.peft())).unwrap().matrices, 14);
}

#[test]
fn what_is_more_than_lora_is_refused() {
    let model = tiny("llama").load().unwrap();
    let starts = ["pissa", "pissa_niter_4", "olora", "corda", "loftq"];
    let starts = starts.map(|start| ("init_lora_weights", json!(start), "changes the model's own weights"));
    let settings = [
        ("use_dora", json!(true), "DoRA"),
        ("modules_to_save", json!(["lm_head"]), "saved modules"),
        ("bias", json!("all"), "trained biases"),
        ("lora_bias", json!(true), "biases of its own"),
        ("alora_invocation_tokens", json!([5]), "tokens that activate it"),
        ("layer_replication", json!([[0, 2], [1, 3]]), "repeated layers"),
        ("trainable_token_indices", json!([5]), "trained embeddings"),
        ("target_parameters", json!(["mlp.experts.down_proj"]), "the experts"),
        ("peft_type", json!("IA3"), "\"IA3\""),
        ("use_qalora", json!(true), "use_qalora"),
        ("arrow_config", json!({"top_k": 2}), "arrow_config"),
    ];
    for (key, value, words) in settings.into_iter().chain(starts) {
        let mut lora = lora("llama");
        lora.settings[key] = value;
        assert_refused(&model, source(lora.peft()), Unsupported, words);
    }
    for (name, words) in [
        ("mlp.up_proj.lora_magnitude_vector", "DoRA"),
        ("mlp.up_proj.lora_B.bias", "a bias"),
        ("input_layernorm.weight", "no half of a low-rank pair"),
    ] {
        assert_refused(&model, with("llama", [(format!("{LAYER}.{name}"), [1, 96])]), Unsupported, words);
    }
    let mut activated = lora("llama").gguf();
    activated.metadata.insert("adapter.alora.invocation_tokens", vec![5_u32]);
    assert_refused(&model, Source::gguf(activated.bytes()), Unsupported, "activated LoRA");
    assert_refused(&model, with_manifest("adapterType", "dora".into()), Unsupported, "\"dora\"");
}

#[test]
fn other_targets_and_ranks_are_refused() {
    for (name, module, words) in [
        ("llama", "base_model.model.model.embed_tokens".into(), "an embedding"),
        ("mixtral", format!("{LAYER}.block_sparse_moe.experts.0.w1"), "the experts"),
        ("mamba", "base_model.model.backbone.layers.0.mixer.conv1d".into(), "a convolution"),
        ("deepseek-v2", format!("{LAYER}.self_attn.kv_b_proj"), "latent attention"),
    ] {
        assert_refused(&tiny(name).load().unwrap(), with(name, pair(&module, 6, [96, 96])), Unsupported, words);
    }
    let model = tiny("llama").load().unwrap();
    let of_rank = |rank: usize| {
        let mut lora = lora("llama");
        let halves = pair(&format!("{LAYER}.mlp.up_proj"), rank, [224, 96]);
        lora.settings = json!({"peft_type": "LORA", "r": rank});
        lora.tensors = halves.map(|(name, shape)| (name, random_tensor(DType::F32, shape, 1))).into();
        source(lora.peft())
    };
    assert_refused(&model, of_rank(1025), Unsupported, "the rank 1025");
    assert_eq!(model.load_adapter("it", of_rank(1024)).unwrap().rank, 1024);
    assert!(logits(&model, "it", 1.0, &[1, 9]).iter().all(|logit| logit.is_finite()));
}

#[test]
fn bad_files_are_refused() {
    let model = tiny("llama").load().unwrap();
    let changed = |change: &dyn Fn(&mut Lora)| {
        let mut lora = lora("llama");
        change(&mut lora);
        source(lora.peft())
    };
    let filled = |value: f32| Tensor::from_bytes(DType::F32, &[6, 96], value.to_le_bytes().repeat(6 * 96));
    let (whole, mut pickled) = (lora("llama"), lora("llama").peft());
    let weights = pickled.remove("adapter_model.safetensors").unwrap();
    pickled.insert("adapter_model.bin".into(), weights);
    let flip = |bytes: &mut Vec<u8>| *bytes.last_mut().unwrap() ^= 1;
    let shard = whole.rdrr().files().into_keys().find(|name| name.ends_with(".bin")).unwrap();
    for (adapter, kind, words) in [
        (source(pickled), Io, "pickle"),
        (changed(&|lora| _ = lora.tensors.pop()), Invalid, "lacks the matrix B"),
        (changed(&|lora| lora.tensors.clear()), Invalid, "changes 0 matrices"),
        (changed(&|lora| lora.tensors[0].1 = filled(f32::NAN)), Invalid, "NaN or infinite"),
        (changed(&|lora| lora.tensors[0].1 = filled(f32::INFINITY)), Invalid, "NaN or infinite"),
        (changed(&|lora| lora.settings["r"] = 8.into()), Invalid, "not those of the rank 8"),
        (edited(whole.peft(), "adapter_model.safetensors", |bytes| _ = bytes.pop()), Invalid, "truncated"),
        (edited(whole.peft(), "adapter_config.json", |bytes| _ = bytes.pop()), Invalid, "adapter_config.json"),
        (edited(whole.manifest_and_file(), "weights/a.safetensors", flip), Invalid, "checksum"),
        (edited(whole.rdrr().files(), &shard, flip), Invalid, "damaged"),
        (with_manifest("weightsPath", "../a.safetensors".into()), Invalid, "../a.safetensors"),
        (with_manifest("weightsPath", "https://example.invalid/a.safetensors".into()), Unsupported, "a whole URL"),
    ] {
        assert_refused(&model, adapter, kind, words);
    }
}

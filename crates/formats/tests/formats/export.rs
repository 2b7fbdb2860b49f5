//! Writing GGUF. The testkit's files, which follow llama.cpp's converter, are the reference.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{
    Checkpoint, DType, Extent, Generation, Raw, Result, Tensor,
    gguf::{self, Metadata, Parts, Value},
};
use blueshift_testkit::{Case, Files, Unmapped, case, cases, random_tensor, ready, relative_l2, safetensors};
use serde_json::json;

use crate::assert_refused;

fn export(checkpoint: &Checkpoint) -> Result<Extent> {
    gguf::export(checkpoint, &Metadata::default(), &|_, tensor| tensor)
}

fn bytes(file: &Extent) -> Vec<u8> {
    ready(file.bytes()).unwrap().into_owned()
}

fn open(file: &Extent) -> Checkpoint {
    ready(Checkpoint::from_gguf(Arc::new(bytes(file)))).unwrap()
}

fn raw(file: Vec<u8>) -> Raw {
    ready(Raw::from_gguf_parts(&Parts::single(Arc::new(file)), &|_| true)).unwrap().unwrap()
}

fn folder(files: &Files) -> Checkpoint {
    ready(Checkpoint::from_folder(files)).unwrap()
}

/// Another matrix of the same shape.
fn seeded(name: &str, dtype: DType, like: &Tensor) -> Tensor {
    random_tensor(dtype, [like.shape[0], like.shape[1]], name.bytes().map(u64::from).sum())
}

fn with(name: &str, changes: serde_json::Value) -> Case {
    let mut case = case(name);
    let keys = if case.config["text_config"].is_object() { &mut case.config["text_config"] } else { &mut case.config };
    keys.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    case
}

#[test]
fn tensors_and_keys_are_those_of_the_converter() {
    // Their defaults, a count of groups that limits nothing, and a width that no layer has.
    let unneeded = ["dt_b_c_rms", "phi3.attention.sliding_window", "expert_group", "qwen35moe.feed_forward_length"];
    for case in cases().filter(Case::has_gguf) {
        let reference = case.gguf();
        for (what, checkpoint) in case.checkpoints() {
            let ours = raw(bytes(&export(&checkpoint).unwrap()));
            assert_eq!(ours.tensors().count(), reference.tensors.len(), "{what}");
            for (name, expected) in &reference.tensors {
                let found = ours.tensor(name).unwrap_or_else(|| panic!("{what} lacks {name}"));
                assert!(found.with_shape(&expected.shape).is_some(), "{what}: {name} is {:?}", found.shape);
                // A folder holds block types decoded, and the testkit widens more of LFM2 than it must.
                let may_differ = expected.dtype.is_quantized() || name.ends_with("_proj.weight");
                assert!(found.dtype == expected.dtype || may_differ, "{what}: {name}");
                let [found, expected] = [found, expected].map(|tensor| ready(tensor.to_f32()).unwrap());
                assert!(relative_l2(&found, &expected) < 1e-6, "{what}: {name}");
            }
            let ours = ours.metadata.unwrap();
            for (key, expected) in reference.metadata.iter().filter(|(key, _)| !key.starts_with("tokenizer.")) {
                match (ours.value(key), expected) {
                    (Some(Value::Float(found)), Value::Float(expected)) => {
                        assert!((found - expected).abs() <= 1e-6 * expected, "{what}: {key} is {found}");
                    }
                    (None, _) if unneeded.iter().any(|part| key.contains(part)) => {}
                    (found, _) => assert_eq!(found, Some(expected), "{what}: {key}"),
                }
            }
        }
    }
}

#[test]
fn no_weight_is_read_before_its_bytes_are_and_pieces_come_in_any_order() {
    for name in ["llama", "qwen35-moe", "gpt-oss", "deepseek-v3", "gemma2"] {
        let files = case(name).files();
        let whole = bytes(&export(&folder(&files)).unwrap());

        let unmapped = files.into_iter().map(|(name, bytes)| (name, Arc::new(Unmapped::new(bytes.to_vec()))));
        let unmapped = BTreeMap::from_iter(unmapped);
        let read = || unmapped.values().map(|file| file.bytes_read()).sum::<u64>();
        let (checkpoint, before) = (ready(Checkpoint::from_folder(&unmapped)).unwrap(), read());
        let file = export(&checkpoint).unwrap();
        assert_eq!(read(), before, "{name}");

        let mut pieces = vec![0xff; whole.len()];
        for (index, piece) in pieces.chunks_mut(10_007).enumerate().rev() {
            ready(file.read(index as u64 * 10_007, piece)).unwrap();
        }
        assert!(pieces == whole, "{name}");
    }
}

#[test]
fn settings_that_gguf_has_no_key_for_survive() {
    let [sliding, full] = ["sliding_attention", "full_attention"];
    let yarn = json!({ "type": "yarn", "factor": 4, "attention_factor": 1.5, "truncate": false, "beta_fast": 8 });
    for (name, changes) in [
        ("qwen2", json!({ "use_sliding_window": true, "sliding_window": 9, "max_window_layers": 1 })),
        ("qwen2", json!({ "rope_scaling": yarn, "hidden_act": "relu" })),
        ("qwen2", json!({ "rope_scaling": { "type": "dynamic", "factor": 3 } })),
        ("gpt2", json!({ "scale_attn_weights": false, "activation_function": "gelu" })),
        ("gpt-oss", json!({ "swiglu_limit": 5.0, "layer_types": [full, sliding] })),
        ("qwen3-moe", json!({ "norm_topk_prob": false })),
        (
            "smollm3",
            json!({ "no_rope_layers": [0, 1, 1, 0], "layer_types": [sliding, full, full, sliding],
            "use_sliding_window": true, "sliding_window": 9 }),
        ),
    ] {
        let source = folder(&with(name, changes).files());
        let copy = open(&export(&source).unwrap());
        let mut expected = source.config().clone();
        expected.rope_interleaved = name == "smollm3";
        assert_eq!(copy.config(), &expected);
        assert_eq!(open(&export(&copy).unwrap()).config(), &expected);
    }
}

#[test]
fn what_cannot_be_written_is_refused_by_name() {
    let refusal = |files: &Files| export(&folder(files)).map(|file| open(&file));
    let mut gemma = case("gemma3");
    gemma.config["rope_parameters"]["sliding_attention"] = json!({ "rope_type": "linear", "factor": 3.5 });
    assert_refused(refusal(&gemma.files()), &["3.5", "RDRR"]);

    let llama = case("llama");
    let name = "model.layers.1.self_attn.k_proj.weight";
    for replacement in [None, Some(random_tensor(DType::F32, [5, 96], 1))] {
        let (mut files, mut tensors) = (llama.files(), llama.tensors());
        tensors.retain(|(other, _)| other != name);
        tensors.extend(replacement.map(|tensor| (name.into(), tensor)));
        files.insert("model.safetensors".into(), safetensors(&tensors).into());
        assert_refused(refusal(&files), &[name]);
    }

    let mut newer = llama.gguf();
    newer.metadata.insert("blueshift.version", 2);
    assert_refused(ready(Checkpoint::from_gguf(Arc::new(newer.bytes()))), &["blueshift.version 2", "newer"]);
}

#[test]
fn end_tokens_and_sampling_defaults_survive() {
    let case = case("llama");
    let mut files = case.files();
    let defaults = json!({
        "eos_token_id": [70, 2, 3, 80, 90], "pad_token_id": 7,
        "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.1,
    });
    files.insert("generation_config.json".into(), defaults.to_string().into_bytes().into());
    let expected = Generation {
        end_tokens: vec![70, 2, 3, 80, 90],
        pad_token: Some(7),
        temperature: Some(0.6),
        top_k: Some(20),
        top_p: Some(0.9),
        min_p: Some(0.05),
        repetition_penalty: Some(1.1),
    };
    // A file of the converter's would end at the first of these too.
    let mut given = Metadata::default();
    given.insert("tokenizer.ggml.tokens", vec!["<|endoftext|>", "a", "</s>"]);
    given.insert("tokenizer.ggml.eos_token_id", 2);
    let copy = open(&gguf::export(&folder(&files), &given, &|_, tensor| tensor).unwrap());
    assert_eq!(copy.generation(), &expected);
    assert_eq!(open(&export(&copy).unwrap()).generation(), &expected);
    let id = |kind| copy.gguf_metadata().unwrap().get(&format!("tokenizer.ggml.{kind}_token_id")).unwrap();
    assert_eq!(["eos", "eot", "eom"].map(id), [Some(2), Some(70), Some(3)]);
}

#[test]
fn a_gguf_source_passes_on_the_keys_that_still_hold() {
    let mut source = case("llama-odd").gguf();
    source.metadata.insert("general.name", "Odd");
    source.metadata.insert("general.tags", vec!["tiny", "seeded"]);
    source.metadata.insert("general.file_type", 15);
    source.metadata.insert("general.alignment", 256);
    let checkpoint = ready(Checkpoint::from_gguf(Arc::new(source.bytes()))).unwrap();
    let mut given = Metadata::default();
    let extras =
        [("wide", Value::from(vec![-1_i64, 1 << 40])), ("exact", Value::Float(0.1)), ("large", u64::MAX.into())];
    extras.iter().for_each(|(key, value)| given.insert(*key, value.clone()));

    let copy = open(&gguf::export(&checkpoint, &given, &|_, tensor| tensor).unwrap()).into_gguf_metadata().unwrap();
    for (key, value) in checkpoint.gguf_metadata().unwrap().iter().chain(given.iter()) {
        assert_eq!(copy.value(key), (key != "general.alignment").then_some(value), "{key}");
    }

    let widen = |name: &str, tensor: Tensor| seeded(name, DType::BF16, &tensor);
    let retyped = open(&gguf::export(&checkpoint, &Metadata::default(), &widen).unwrap());
    assert_eq!(retyped.gguf_metadata().unwrap().get("general.file_type").unwrap(), Some(32));
}

#[test]
fn matrices_are_stored_as_the_caller_says_if_gguf_can() {
    let store = |name: &str, tensor: Tensor| {
        let dtype = match name {
            "model.layers.0.mlp.experts.1.up_proj.weight" => DType::Q4_0,
            "model.layers.0.self_attn.v_proj.weight" => DType::Q4_K,
            "model.layers.0.self_attn.o_proj.weight" => DType::FP8,
            _ => DType::Q8_0,
        };
        seeded(name, dtype, &tensor)
    };
    let copy = open(&gguf::export(&folder(&case("mixtral").files()), &Metadata::default(), &store).unwrap());
    assert_eq!(copy.gguf_metadata().unwrap().get("general.file_type").unwrap(), Some(7));
    for (name, tensor) in copy.tensors() {
        let is_fixed = name.contains("norm") || name.contains(".gate.");
        let is_mixed = name.starts_with("model.layers.0.mlp.experts") && name.contains("up_proj");
        let is_foreign = ["layers.0.self_attn.v_proj", "layers.0.self_attn.o_proj"].iter().any(|it| name.contains(it));
        assert_eq!(tensor.dtype, if is_fixed || is_mixed || is_foreign { DType::F32 } else { DType::Q8_0 }, "{name}");
        if !is_fixed {
            assert_eq!(ready(tensor.to_f32()).unwrap(), ready(store(name, tensor.clone()).to_f32()).unwrap(), "{name}");
        }
    }
}

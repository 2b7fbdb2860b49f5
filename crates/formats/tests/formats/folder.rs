//! Hugging Face folders: their files and tensors.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{Checkpoint, DType, Generation, Result};
use blueshift_testkit::{Files, Rng, Unmapped, case, random_tensor, ready, safetensors};
use serde_json::{Value, json};

use crate::{LFS_POINTER, assert_refused};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

fn open_with(files: &Files, name: &str, bytes: impl Into<Vec<u8>>) -> Result<Checkpoint> {
    let mut files = files.clone();
    files.insert(name.into(), Arc::new(bytes.into()));
    ready(Checkpoint::from_folder(&files))
}

fn with_header(header: Value, data_bytes: usize) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data_bytes]].concat()
}

#[test]
fn gives_back_every_tensor_after_reading_only_headers() {
    for case in ["llama", "llama-odd", "llama-quantized", "gemma3", "lfm2-biased"].map(case) {
        let files = case.files().into_iter().map(|(name, bytes)| (name, Arc::new(Unmapped::new(bytes.to_vec()))));
        let files: BTreeMap<_, _> = files.collect();
        let checkpoint = ready(Checkpoint::from_folder(&files)).unwrap();
        assert!(files.values().map(|file| file.bytes_read()).sum::<u64>() < 10_000);

        let written = case.tensors();
        assert_eq!(checkpoint.tensors().count(), written.len());
        for (name, written) in written {
            let read = checkpoint.tensor(&name).unwrap();
            assert_eq!((read.dtype, &read.shape), (written.dtype, &written.shape));
            assert!(*ready(read.data.bytes()).unwrap() == *written.data.mapped().unwrap(), "{name}");
        }
    }
}

#[test]
fn a_missing_file_is_named() {
    for (name, file) in
        [("llama", "config.json"), ("llama", WEIGHTS), ("llama-odd", "model-00002-of-00003.safetensors")]
    {
        let mut files = case(name).files();
        files.remove(file).unwrap();
        assert_refused(ready(Checkpoint::from_folder(&files)), &["has no", file]);
    }
}

#[test]
fn pointers_and_foreign_files_are_recognised() {
    let files = case("llama").files();
    for file in ["config.json", "generation_config.json", WEIGHTS] {
        assert_refused(open_with(&files, file, LFS_POINTER), &[file, "git lfs pull"]);
        assert_refused(open_with(&files, file, "<!DOCTYPE html><title>Not found</title>"), &[file, "not valid"]);
        assert_refused(open_with(&files, file, [0xff; 64]), &[file, "not valid"]);
        assert_refused(open_with(&files, file, ""), &[file]);
    }
    assert_refused(open_with(&files, "config.json", "[]"), &["not an object"]);
}

#[test]
fn truncated_weights_are_refused() {
    let files = case("llama").files();
    let whole = &files[WEIGHTS];
    for len in [0, 7, 8, 9, 100, whole.len() / 2, whole.len() - 1] {
        assert_refused(open_with(&files, WEIGHTS, &whole[..len]), &[WEIGHTS, "truncated"]);
    }
    assert_refused(open_with(&files, WEIGHTS, &whole[..whole.len() / 2]), &[&whole.len().to_string()]);
}

#[test]
fn a_header_must_match_its_data() {
    let files = case("llama").files();
    let open = |header| open_with(&files, WEIGHTS, with_header(header, 64));
    let entry =
        |dtype: &str, shape: &[u64], range: [u64; 2]| json!({ "dtype": dtype, "shape": shape, "data_offsets": range });

    assert_refused(open(json!({ "a.weight": entry("F8_E4M3", &[4], [0, 4]) })), &["F8_E4M3", "a.weight", "BF16"]);
    assert_refused(open(json!({ "a.weight": entry("F32", &[4], [0, 12]) })), &["a.weight", "does not match"]);
    assert_refused(open(json!({ "a.weight": entry("F32", &[4], [16, 0]) })), &["does not match"]);
    assert_refused(open(json!({ "a.weight": entry("F32", &[1 << 32, 1 << 32], [0, 0]) })), &["does not match"]);
    assert_refused(open(json!({ "a.weight": entry("F32", &[1], [u64::MAX - 4, u64::MAX]) })), &["truncated"]);
    assert_refused(open(json!({ "\u{1b}[2J.weight": 3 })), &["[2J.weight"]);
    let overlapping = json!({ "a.weight": entry("F32", &[4], [0, 16]), "b.weight": entry("F32", &[4], [12, 28]) });
    assert_refused(open(overlapping), &["overlaps"]);
    assert_refused(open_with(&files, WEIGHTS, [&u64::MAX.to_le_bytes()[..], b"{}"].concat()), &["limit"]);

    let buffer = open(json!({ "model.position_ids": entry("I64", &[8], [0, 64]) })).unwrap();
    assert_eq!(buffer.tensors().count(), 0);
}

#[test]
fn a_damaged_header_never_panics() {
    let files = case("lfm2-biased").files();
    let mut rng = Rng::new(1);
    let mut refused = 0;
    for (name, span) in [("model-00001-of-00002.safetensors", 1500), ("config.json", 400), (INDEX, 1500)] {
        for _ in 0..200 {
            let mut bytes = files[name].to_vec();
            bytes[rng.below(span)] = b"0199-.e\"\0"[rng.below(9)];
            refused += usize::from(open_with(&files, name, bytes).is_err());
        }
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn tied_weights_may_be_saved_under_either_name_or_both() {
    let case = case("gemma3");
    let (files, mut tensors) = (case.files(), case.tensors());
    let embedding = tensors[0].clone();
    tensors[0].0 = "lm_head.weight".into();
    let head_only = open_with(&files, WEIGHTS, safetensors(&tensors)).unwrap();
    assert!(head_only.config().tied_head && head_only.tensor(&embedding.0).is_some());

    tensors.push(embedding);
    assert!(!open_with(&files, WEIGHTS, safetensors(&tensors)).unwrap().config().tied_head);
}

#[test]
fn the_text_part_of_gemma3_is_found_in_both_layouts() {
    let mut case = case("gemma3-overflow");
    let plain = ready(Checkpoint::from_folder(&case.files())).unwrap();
    case.config = json!({ "model_type": "gemma3", "text_config": case.config, "eos_token_id": [2, 3] });
    for (text, vision) in [("language_model.model.", "vision_tower"), ("model.language_model.", "model.vision_tower")] {
        let mut tensors = case.tensors();
        tensors.iter_mut().for_each(|(name, _)| *name = name.replacen("model.", text, 1));
        tensors.push((format!("{vision}.patch.weight"), random_tensor(DType::F32, [2, 2], 0)));
        let nested = open_with(&case.files(), WEIGHTS, safetensors(&tensors)).unwrap();
        assert_eq!(nested.config(), plain.config());
        assert!(nested.tensors().map(|(name, _)| name).eq(plain.tensors().map(|(name, _)| name)));
        assert_eq!(nested.generation().end_tokens, [2, 3]);
    }
}

#[test]
fn end_tokens_and_sampling_defaults_come_from_both_files() {
    let files = case("llama").files();
    let read =
        |json: Value| open_with(&files, "generation_config.json", json.to_string()).unwrap().generation().clone();
    let declared = read(json!({
        "eos_token_id": [7, 9, 7, -1, 100_000], "pad_token_id": 5, "do_sample": true,
        "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.05,
    }));
    let expected = Generation {
        end_tokens: vec![7, 9, 2],
        pad_token: Some(5),
        temperature: Some(0.6),
        top_k: Some(20),
        top_p: Some(0.9),
        min_p: Some(0.1),
        repetition_penalty: Some(1.05),
    };
    assert_eq!(declared, expected);
    assert_eq!(read(json!({ "do_sample": false, "temperature": 0.6 })).temperature, Some(0.0));
    let silent = Generation { end_tokens: vec![2], pad_token: Some(0), ..Generation::default() };
    assert_eq!(read(json!({ "top_k": null })), silent);
}

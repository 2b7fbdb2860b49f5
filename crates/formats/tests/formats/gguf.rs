//! GGUF files.

use std::sync::Arc;

use blueshift_formats::{
    Checkpoint, DType, Generation, Layer, Result,
    gguf::{Metadata, Value},
};
use blueshift_testkit::{Gguf, Rng, Unmapped, case, random_tensor, ready};

use crate::{LFS_POINTER, assert_refused};

fn open(bytes: impl Into<Vec<u8>>) -> Result<Checkpoint> {
    ready(Checkpoint::from_gguf(Arc::new(bytes.into())))
}

fn open_with(file: &Gguf, key: &str, value: impl Into<Value>) -> Result<Checkpoint> {
    let mut file = file.clone();
    file.metadata.insert(key, value);
    open(file.bytes())
}

/// The file with `new` written `skip` bytes after the end of `landmark`.
fn patched(file: &[u8], landmark: &str, skip: usize, new: &[u8]) -> Vec<u8> {
    let start = file.windows(landmark.len()).position(|bytes| bytes == landmark.as_bytes()).unwrap();
    let mut file = file.to_vec();
    file[start + landmark.len() + skip..][..new.len()].copy_from_slice(new);
    file
}

fn windows(checkpoint: &Checkpoint) -> Vec<Option<usize>> {
    let window = |layer: &Layer| if let Layer::Attention { window, .. } = *layer { window } else { None };
    checkpoint.config().layers.iter().map(window).collect()
}

#[test]
fn has_the_names_and_sizes_of_the_folder() {
    for case in ["llama", "llama-odd", "llama-quantized", "gemma3", "lfm2-biased"].map(case) {
        let mut both = case.checkpoints().into_iter().map(|(_, checkpoint)| {
            let sizes = checkpoint.tensors().map(|(name, t)| (name.to_owned(), t.shape.iter().product::<usize>()));
            (Vec::from_iter(sizes), windows(&checkpoint), checkpoint.generation().clone())
        });
        assert_eq!(both.next(), both.next(), "{}", case.name);
    }
}

#[test]
fn a_large_vocabulary_is_read_without_the_weights() {
    let tokens: Vec<_> = (0..262_144).map(|id| format!("token{id}")).collect();
    let mut file = Gguf::default();
    file.metadata.insert("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(String::as_str)));
    let mut bytes = file.bytes();
    let header_bytes = bytes.len() as u64;
    bytes.resize(4 * bytes.len(), 0);

    let source = Arc::new(Unmapped::new(bytes));
    let metadata = ready(Metadata::read(source.clone())).unwrap();
    assert!(metadata.require::<Vec<&str>>("tokenizer.ggml.tokens").unwrap() == tokens);
    assert!(source.bytes_read() <= 2 * header_bytes);
}

#[test]
fn reads_numbers_of_every_width() {
    let stored: [(u32, &[u8], Value); 10] = [
        (0, &[200], 200.into()),
        (1, &[0xff], (-1).into()),
        (2, &[0, 0x80], 32_768.into()),
        (3, &[0, 0x80], (-32_768).into()),
        (4, &[0xff; 4], u32::MAX.into()),
        (5, &[0xff; 4], (-1).into()),
        (6, &[0, 0, 0xc0, 0x3f], 1.5.into()),
        (10, &[0xff; 8], u64::MAX.into()),
        (11, &[0xff; 8], (-1).into()),
        (12, &[0, 0, 0, 0, 0, 0, 0xf8, 0x3f], 1.5.into()),
    ];
    for (type_id, bytes, value) in stored {
        let counts = [0_u64, 1, 1].map(u64::to_le_bytes).concat();
        let file = [b"GGUF\x02\0\0\0", &counts[..], b"k", &type_id.to_le_bytes(), bytes].concat();
        assert_eq!(ready(Metadata::read(Arc::new(file))).unwrap().value("k"), Some(&value));
    }
}

#[test]
fn honours_the_alignment() {
    let file = case("lfm2").gguf();
    let (usual, wide) = (open(file.bytes()).unwrap(), open_with(&file, "general.alignment", 4096).unwrap());
    assert!(usual.tensors().zip(wide.tensors()).all(|((_, a), (_, b))| a.data.mapped() == b.data.mapped()));
}

#[test]
fn assumes_for_gemma3_what_llama_cpp_does() {
    const PATTERN: &str = "gemma3.attention.sliding_window_pattern";
    let mut file = case("gemma3").gguf();
    assert_eq!(windows(&open_with(&file, PATTERN, vec![false, true, true]).unwrap()), [None, Some(21), Some(21)]);
    assert_eq!(windows(&open_with(&file, "gemma3.attention.sliding_window", 0).unwrap()), [None; 3]);

    // With the depth of the 27B model, scores are scaled by the width per head, 96 / 4, and not the head size.
    let layer: Vec<_> = file.tensors.iter().filter(|(name, _)| name.starts_with("blk.0.")).cloned().collect();
    for i in 3..62 {
        file.tensors.extend(layer.iter().map(|(name, t)| (name.replace("blk.0.", &format!("blk.{i}.")), t.clone())));
    }
    file.metadata.remove(PATTERN);
    let deep = open_with(&file, "gemma3.block_count", 62).unwrap();
    assert!((deep.config().attention_scale - 0.204_124).abs() < 1e-6);
    assert_eq!(windows(&deep)[4..7], [Some(21), None, Some(21)]);
}

#[test]
fn finds_end_tokens_and_sampling_defaults() {
    let mut file = case("gemma3").gguf();
    file.metadata.insert("tokenizer.ggml.tokens", vec!["<pad>", "<bos>", "<eos>", "a", "<end_of_turn>"]);
    file.metadata.insert("tokenizer.ggml.eot_token_id", 9);
    file.metadata.insert("general.sampling.top_k", 64);
    for (name, value) in [("temp", 0.7), ("top_p", 0.8), ("min_p", 0.1), ("penalty_repeat", 1.1)] {
        file.metadata.insert(format!("general.sampling.{name}"), value);
    }
    let expected = Generation {
        end_tokens: vec![2, 9, 4],
        pad_token: Some(0),
        temperature: Some(0.7),
        top_k: Some(64),
        top_p: Some(0.8),
        min_p: Some(0.1),
        repetition_penalty: Some(1.1),
    };
    assert_eq!(open(file.bytes()).unwrap().generation(), &expected);

    // Gemma declares two end tokens, and a file keeps the id of either.
    file.metadata.insert("tokenizer.ggml.eos_token_id", 4);
    assert_eq!(open(file.bytes()).unwrap().generation().end_tokens, [4, 9, 2]);
}

#[test]
fn settings_are_refused_by_name() {
    let refusals: &[(&str, Value, &[&str])] = &[
        ("general.architecture", "t5".into(), &["\"t5\"", "lfm2, llama, mamba"]),
        ("general.type", "adapter".into(), &["adapter"]),
        ("general.alignment", 0.into(), &["general.alignment"]),
        ("llama.expert_count", 8.into(), &["expert_used_count"]),
        ("llama.attention.causal", false.into(), &["llama.attention.causal"]),
        ("lfm2.attention.sliding_window", 64.into(), &["lfm2.attention.sliding_window"]),
        ("llama.attention.value_length", 16.into(), &["llama.attention.value_length"]),
        ("llama.rope.dimension_count", 16.into(), &["llama.rope.dimension_count"]),
        ("llama.rope.scaling.type", "axial".into(), &["\"axial\"", "yarn or longrope"]),
        ("llama.rope.freq_base", f32::NAN.into(), &["RoPE base"]),
        ("llama.feed_forward_length", vec![224, 224, 96].into(), &["feed_forward_length", "varies"]),
        ("llama.block_count", 2.into(), &["blk.2."]),
        ("llama.block_count", 4.into(), &["lacks", "blk.3."]),
        ("llama.block_count", u32::MAX.into(), &["number of layers"]),
        ("llama.block_count", "three".into(), &["llama.block_count", "integer"]),
        ("llama.attention.head_count", 0.into(), &["attention heads is 0"]),
        ("gemma3.attn_logit_softcapping", 50.0.into(), &["gemma3.attn_logit_softcapping"]),
        ("lfm2.attention.head_count_kv", vec![0, 1].into(), &["2 entries for 4 layers"]),
    ];
    let [llama, gemma3, lfm2] = ["llama", "gemma3", "lfm2"].map(|name| case(name).gguf());
    for (key, value, words) in refusals {
        let file = if key.starts_with("gemma3") {
            &gemma3
        } else if key.starts_with("lfm2") {
            &lfm2
        } else {
            &llama
        };
        assert_refused(open_with(file, key, value.clone()), words);
    }
}

#[test]
fn no_tensor_is_ignored() {
    let file = case("llama").gguf();
    let with = |name: &str| {
        let mut file = file.clone();
        file.tensors.push((name.into(), random_tensor(DType::F32, [1, 8], 0)));
        open(file.bytes())
    };
    for name in ["blk.0.ffn_gate_inp.weight", "blk.1.attn_q_norm.weight", "rope_factors_short.weight", "output.weight"]
    {
        assert_refused(with(name), &[name]);
    }
    assert_refused(with("blk.1.attn_q.bias"), &["lacks the tensor blk.0.attn_q.bias"]);
}

#[test]
fn foreign_and_absurd_headers_are_refused() {
    assert_refused(open(LFS_POINTER), &["git lfs pull"]);
    assert_refused(open(case("llama").files()["model.safetensors"].to_vec()), &["GGUF", "folder"]);

    let file = case("llama").gguf().bytes();
    let huge = (1_u64 << 60).to_le_bytes();
    let damage: &[(&str, usize, &[u8], &[&str])] = &[
        ("GGUF", 0, &[1], &["version 1"]),
        ("GGUF", 0, &[0, 0, 0, 3], &["big-endian"]),
        ("GGUF", 4, &huge, &["tensors", "limit"]),
        ("GGUF", 12, &huge, &["keys", "limit"]),
        ("GGUF", 20, &huge, &["header", "limit"]),
        ("tokenizer.ggml.tokens", 0, &[13], &["value type 13"]),
        ("tokenizer.ggml.tokens", 8, &huge, &["array items", "limit"]),
        ("token_embd.weight", 0, &[200], &["axes"]),
        ("token_embd.weight", 4, &huge, &["token_embd.weight", "shape"]),
        ("token_embd.weight", 20, &[16], &["\"IQ2_XXS\"", "token_embd.weight", "Q4_K, Q5_K"]),
        ("token_embd.weight", 20, &[40], &["NVFP4"]),
        ("token_embd.weight", 20, &[250], &["number 250"]),
        ("token_embd.weight", 20, &[12], &["[317, 96] as Q4_K"]),
        ("token_embd.weight", 24, &[0xff; 8], &["truncated"]),
        ("token_embd.weight", 24, &[0; 8], &["overlaps"]),
    ];
    for (landmark, skip, new, words) in damage {
        assert_refused(open(patched(&file, landmark, *skip, new)), words);
    }
}

#[test]
fn a_truncated_file_is_refused_wherever_it_ends() {
    let file = case("llama").gguf().bytes();
    for len in (0..40).chain((40..9000).step_by(97)).chain([file.len() / 2, file.len() - 32]) {
        let words = ["truncated", &format!("has {len} bytes")];
        assert_refused(open(&file[..len]), &words);
        assert_refused(ready(Checkpoint::from_gguf(Arc::new(Unmapped::new(file[..len].to_vec())))), &words);
    }
}

#[test]
fn a_damaged_header_never_panics() {
    let mut rng = Rng::new(1);
    for name in ["llama", "gemma3", "lfm2"] {
        let mut file = case(name).gguf();
        for bulk in ["tokens", "token_type", "merges"] {
            file.metadata.remove(&format!("tokenizer.ggml.{bulk}"));
        }
        let file = file.bytes();
        let damaged = (0..400).map(|_| {
            let mut file = file.clone();
            file[rng.below(2500)] = [0, 1, 9, 0x7f, 0xff][rng.below(5)];
            open(file)
        });
        assert!(damaged.filter(Result::is_err).count() > 100);
    }
}

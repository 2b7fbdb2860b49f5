//! The ways in which a tensor's bytes can lie.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{Checkpoint, DType, Tensor};
use blueshift_testkit::{Unmapped, case, random_tensor, ready};
use serde_json::json;

use super::{assert_same, edited, manifest, open, values, verified};

/// Each run of `len` values, decoded as whole blocks and then cut short.
fn runs(tensor: &Tensor, len: usize) -> Vec<f32> {
    let bytes = tensor.data.mapped().unwrap();
    let mut all = vec![0.0; bytes.len() / 144 * 256];
    DType::Q4_K.decode(bytes, &mut all);
    all.chunks(len.next_multiple_of(256)).flat_map(|run| &run[..len]).copied().collect()
}

#[test]
fn q4_k_is_read_by_rows_by_columns_and_flat() {
    const NAME: &str = "model.layers.0.mlp.up_proj.weight";
    let (rows, cols) = (108, 72);
    let read = |stored: &Tensor, layout: Option<&str>| {
        let mut folder = case("llama-odd").rdrr();
        let entry = folder.set(NAME, stored);
        (entry["shape"], entry["layout"], entry["dtype"]) = (json!([rows, cols]), layout.into(), "q4_k_m".into());
        let checkpoint = verified(&folder.files()).unwrap();
        (values(&checkpoint, NAME), checkpoint.tensor(NAME).unwrap().dtype)
    };
    let (by_rows, flat) =
        (random_tensor(DType::Q4_K, [rows, cols], 1), random_tensor(DType::Q4_K, [1, rows * cols], 2));
    for layout in [Some("row"), None] {
        assert!(read(&by_rows, layout) == (runs(&by_rows, cols), DType::Q4_K));
        assert!(read(&flat, layout).0 == runs(&flat, rows * cols));
    }
    let by_columns = random_tensor(DType::Q4_K, [cols, rows], 3);
    let columns = runs(&by_columns, rows);
    let upright = Vec::from_iter((0..rows * cols).map(|i| columns[i % cols * rows + i / cols]));
    assert!(read(&by_columns, Some("col")).0 == upright);
}

#[test]
fn a_quantised_kernel_is_decoded_and_gives_the_width_of_its_convolution() {
    const NAME: &str = "model.layers.0.conv.conv.weight";
    let mut folder = case("lfm2").rdrr();
    let hidden = folder.manifest["architecture"]["hiddenSize"].as_u64().unwrap() as usize;
    let kernel = random_tensor(DType::Q4_K, [1, hidden * 5], 4);
    folder.set(NAME, &kernel)["shape"] = json!([hidden, 1, 5]);
    let checkpoint = open(&folder.files()).unwrap();
    assert!(values(&checkpoint, NAME) == runs(&kernel, hidden * 5));
    assert_eq!(checkpoint.config().layers[0], blueshift_formats::Layer::Conv { width: 5 });
}

#[test]
fn an_embedding_is_transposed_only_if_its_shape_says_so_too() {
    const NAME: &str = "model.embed_tokens.weight";
    let mut folder = case("gemma3").rdrr();
    let original = open(&folder.files()).unwrap();
    folder.manifest["inference"]["output"]["embeddingTranspose"] = true.into();
    assert_same("upright", &open(&folder.files()).unwrap(), &original);

    let (all, vocab, hidden) = (values(&original, NAME), original.config().vocab, original.config().hidden);
    let turned = (0..all.len()).flat_map(|i| all[i % vocab * hidden + i / vocab].to_le_bytes());
    folder.set(NAME, &Tensor::from_bytes(DType::F32, &[hidden, vocab], turned.collect()));
    assert_same("transposed", &open(&folder.files()).unwrap(), &original);
}

#[test]
fn gate_and_up_may_be_one_tensor() {
    let mut folder = case("qwen3").rdrr();
    let original = open(&folder.files()).unwrap();
    let [gate, up] = ["gate", "up"].map(|name| format!("model.layers.1.mlp.{name}_proj.weight"));
    let bytes = [&gate, &up].into_iter().flat_map(|name| values(&original, name)).flat_map(f32::to_le_bytes);
    let both = Tensor::from_bytes(DType::F32, &[320, original.config().hidden], bytes.collect());
    folder.tensors.retain(|(name, ..)| ![&gate, &up].contains(&name));
    folder.set("model.layers.1.mlp.gate_up_proj.weight", &both);
    assert_same("fused", &open(&folder.files()).unwrap(), &original);
}

#[test]
fn a_model_that_came_from_gguf_keeps_its_names_axes_and_conventions() {
    for name in ["mixtral", "gemma", "lfm2", "qwen35"] {
        let (file, mut folder) = (case(name).gguf(), case(name).rdrr());
        folder.tensors.clear();
        for (name, tensor) in &file.tensors {
            folder.set(name, tensor)["shape"] = tensor.shape.iter().rev().copied().collect();
        }
        let expected = ready(Checkpoint::from_gguf(Arc::new(file.bytes()))).unwrap();
        assert_same(name, &open(&folder.files()).unwrap(), &expected);
    }
}

#[test]
fn a_file_of_tensors_goes_before_the_map_in_the_manifest() {
    let files = case("qwen3").rdrr().files();
    let mut apart = edited(&files, |json| (json["tensorsFile"], json["tensors"]) = ("map.json".into(), json!({})));
    apart.insert("map.json".into(), manifest(&files)["tensors"].to_string().into_bytes().into());
    assert_same("apart", &verified(&apart).unwrap(), &open(&files).unwrap());
}

#[test]
fn opening_reads_no_weight_and_a_tensor_within_a_shard_stays_mapped() {
    let files = case("qwen35").rdrr().files();
    let unmapped = files.iter().map(|(name, bytes)| (name.clone(), Arc::new(Unmapped::new(bytes.to_vec()))));
    let unmapped = BTreeMap::from_iter(unmapped);
    let checkpoint = ready(Checkpoint::from_folder(&unmapped)).unwrap();
    assert!(unmapped.iter().all(|(name, file)| !name.ends_with(".bin") || file.bytes_read() == 0));
    ready(checkpoint.verify()).unwrap();

    let files = case("qwen3").rdrr().files();
    let (map, mut seen) = (&manifest(&files)["tensors"], [false; 2]);
    for (name, tensor) in open(&files).unwrap().tensors() {
        let is_whole = map[name]["spans"].is_null();
        assert_eq!(tensor.data.mapped().is_some(), is_whole, "{name}");
        seen[usize::from(is_whole)] = true;
    }
    assert_eq!(seen, [true; 2]);
}

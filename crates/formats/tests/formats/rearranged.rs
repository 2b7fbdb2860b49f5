//! Tensors that a folder stores in another form than they are used in.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{Checkpoint, DType, Result};
use blueshift_testkit::{Files, Unmapped, cases, ready};
use serde_json::{Value, json};

use crate::assert_refused;

/// A tensor's name, type, shape and bytes.
type Stored<'a> = (&'a str, &'a str, &'a [usize], Vec<u8>);

fn open(config: Value, tensors: &[Stored]) -> Result<Checkpoint> {
    let (mut header, mut data) = (json!({}), Vec::<u8>::new());
    for (name, dtype, shape, bytes) in tensors {
        header[name] =
            json!({ "dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()] });
        data.extend(bytes);
    }
    let header = header.to_string();
    let weights = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
    let files = [("config.json", config.to_string().into_bytes()), ("model.safetensors", weights)];
    ready(Checkpoint::from_folder(&Files::from(files.map(|(name, bytes)| (name.into(), Arc::new(bytes))))))
}

fn floats(values: impl IntoIterator<Item = u16>) -> Vec<u8> {
    values.into_iter().flat_map(|value| f32::from(value).to_le_bytes()).collect()
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    ready(checkpoint.tensor(name).unwrap().to_f32()).unwrap()
}

fn fp8(mut config: Value, tile: [usize; 2]) -> Value {
    config["quantization_config"] = json!({ "quant_method": "fp8", "weight_block_size": tile });
    config
}

fn gpt_oss(hidden: usize, width: usize) -> Value {
    json!({
        "model_type": "gpt_oss", "hidden_size": hidden, "intermediate_size": width, "num_hidden_layers": 1,
        "num_local_experts": 2, "num_experts_per_tok": 1, "quantization_config": { "quant_method": "mxfp4" },
    })
}

#[test]
fn opening_reads_only_headers_and_a_tensor_in_pieces_is_read_about_once() {
    for case in cases() {
        let mapped = ready(Checkpoint::from_folder(&case.files())).unwrap();
        let files = case.files().into_iter().map(|(name, bytes)| (name, Arc::new(Unmapped::new(bytes.to_vec()))));
        let files: BTreeMap<_, _> = files.collect();
        let bytes_read = || files.values().map(|file| file.bytes_read()).sum::<u64>();
        let unmapped = ready(Checkpoint::from_folder(&files)).unwrap();
        assert!(bytes_read() < 30_000, "{}", case.name);

        for (name, tensor) in unmapped.tensors() {
            let (before, mut bytes) = (bytes_read(), vec![0; tensor.data.size() as usize]);
            for (offset, piece) in (0..).step_by(3001).zip(bytes.chunks_mut(3001)) {
                ready(tensor.data.read(offset, piece)).unwrap();
            }
            assert!(bytes == *ready(mapped.tensor(name).unwrap().data.bytes()).unwrap(), "{}: {name}", case.name);
            assert!(bytes_read() - before <= 3 * tensor.data.size(), "{}: {name}", case.name);
        }
    }
}

#[test]
fn gpt2_loses_its_masks_and_gains_a_prefix() {
    let stored = [
        ("h.0.mlp.c_fc.weight", "F32", &[2, 3][..], floats(0..6)),
        ("wpe.weight", "F32", &[2, 3], floats(0..6)),
        ("h.0.attn.bias", "BOOL", &[2, 2], vec![1, 0, 1, 1]),
    ];
    let checkpoint = open(json!({ "model_type": "gpt2" }), &stored).unwrap();
    assert_eq!(checkpoint.tensors().count(), 2);
    assert_eq!(values(&checkpoint, "transformer.h.0.mlp.c_fc.weight"), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(values(&checkpoint, "transformer.wpe.weight"), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn unquantised_gpt_oss_experts_have_gate_and_up_in_alternate_columns() {
    let stored = [
        ("model.layers.0.mlp.experts.gate_up_proj", "F32", &[2, 3, 4][..], floats(0..24)),
        ("model.layers.0.mlp.experts.gate_up_proj_bias", "F32", &[2, 4], floats(0..8)),
        ("model.layers.0.mlp.experts.down_proj", "F32", &[2, 2, 3], floats(0..12)),
    ];
    let checkpoint = open(gpt_oss(3, 2), &stored).unwrap();
    let expert = |name: &str| values(&checkpoint, &format!("model.layers.0.mlp.experts.{name}"));
    assert_eq!(expert("0.gate_proj.weight"), [0.0, 4.0, 8.0, 2.0, 6.0, 10.0]);
    assert_eq!(expert("1.up_proj.weight"), [13.0, 17.0, 21.0, 15.0, 19.0, 23.0]);
    assert_eq!(expert("1.up_proj.bias"), [5.0, 7.0]);
    assert_eq!(expert("1.down_proj.weight"), [6.0, 9.0, 7.0, 10.0, 8.0, 11.0]);
    assert_refused(open(gpt_oss(2, 3), &stored), &["gate_up_proj", "[2, 2, 6]", "[2, 3, 4]"]);
}

/// In E4M3, 0x38 is 1 and 0xc0 is -2.
#[test]
fn fp8_has_a_scale_for_each_tile_of_each_matrix() {
    for (tile_width, dtype) in [(64, DType::FP8), (50, DType::F32)] {
        let stored = [
            ("a_proj", "F8_E4M3", &[2, 3, 96][..], [0x38, 0xc0].repeat(288)),
            ("a_proj_scale_inv", "F32", &[2, 2, 2], floats(1..=8)),
        ];
        let checkpoint = open(fp8(json!({ "model_type": "llama" }), [2, tile_width]), &stored).unwrap();
        let row = |left: f32| {
            (0..96).map(move |column| [1.0, -2.0][column % 2] * if column < tile_width { left } else { left + 1.0 })
        };
        assert!(values(&checkpoint, "a_proj").into_iter().eq([1.0, 1.0, 3.0, 5.0, 5.0, 7.0].into_iter().flat_map(row)));
        assert_eq!(checkpoint.tensor("a_proj").unwrap().dtype, dtype);
    }
}

#[test]
fn the_keys_matrix_of_latent_attention_is_transposed_even_if_it_is_in_blocks() {
    let config = json!({
        "model_type": "deepseek_v3", "num_attention_heads": 1, "kv_lora_rank": 32, "qk_nope_head_dim": 2, "v_head_dim": 1,
    });
    let stored = [
        ("model.layers.0.self_attn.kv_b_proj.weight", "F8_E4M3", &[3, 32][..], vec![0x38; 96]),
        ("model.layers.0.self_attn.kv_b_proj.weight_scale_inv", "F32", &[3, 1], floats(1..=3)),
    ];
    let checkpoint = open(fp8(config, [1, 32]), &stored).unwrap();
    assert_eq!(values(&checkpoint, "model.layers.0.self_attn.k_b_proj.0.weight"), [1.0, 2.0].repeat(32));
    assert_eq!(values(&checkpoint, "model.layers.0.self_attn.v_b_proj.0.weight"), [3.0; 32]);
}

#[test]
fn quantised_values_need_scales_that_fit() {
    let llama = || fp8(json!({ "model_type": "llama" }), [2, 2]);
    let codes = || ("a.weight", "F8_E4M3", &[3, 2][..], vec![0; 6]);
    assert_refused(open(llama(), &[codes()]), &["a.weight", "scales"]);
    assert_refused(
        open(llama(), &[codes(), ("a.weight_scale_inv", "F32", &[1, 1], floats([1]))]),
        &["a.weight", "scales"],
    );

    let blocks = || ("a_blocks", "U8", &[2, 16][..], vec![0; 32]);
    assert_refused(open(gpt_oss(32, 32), &[blocks(), ("a_scales", "U8", &[3], vec![0; 3])]), &["a_blocks", "scales"]);
    assert_refused(open(llama(), &[blocks()]), &["U8", "a_blocks", "quantization_config"]);
}

#[test]
fn towers_and_drafting_layers_are_left_out_whatever_their_type() {
    let names = ["model.visual.blocks.0.attn.qkv.weight", "mtp.fc.weight", "model.layers.61.eh_proj.weight"];
    let mut stored = names.map(|name| (name, "I8", &[1][..], vec![0])).to_vec();
    stored.push(("language_model.model.blocks.60.input_layernorm.weight", "F32", &[1], floats([1])));
    let checkpoint = open(json!({ "model_type": "kimi_k25" }), &stored).unwrap();
    assert!(checkpoint.tensors().map(|(name, _)| name).eq(["model.layers.60.input_layernorm.weight"]));
}

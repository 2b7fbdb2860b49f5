//! Which tensor gets which type, and the views that encode them.

use std::sync::Arc;

use blueshift_formats::{DType, DType::*, Extent, Mix, Quantizer, Target, Tensor};
use blueshift_testkit::{Unmapped, case, cases, random_tensor, ready, relative_l2};

const Q4_K_M: Mix = Mix { main: Q4_K, precise: Q6_K };
const Q5_K_M: Mix = Mix { main: Q5_K, precise: Q6_K };
const UP: &str = "model.layers.0.mlp.up_proj.weight";
const EMBEDDING: &str = "model.embed_tokens.weight";

fn plain(dtype: DType) -> Option<Mix> {
    Some(Mix { main: dtype, precise: dtype })
}

fn zeros(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_bytes(dtype, shape, vec![0; dtype.tensor_bytes(shape) as usize])
}

/// For a model with no other tensors.
fn apply(mix: Option<Mix>, target: Target, name: &str, tensor: Tensor) -> Tensor {
    Quantizer::new(&mut [(name, &tensor)].into_iter(), mix, target).apply(name, tensor.clone())
}

#[test]
fn the_mixes_favour_the_layers_that_llama_quantize_does() {
    // As in its Q4_K_M and Q5_K_M of SmolLM2-135M, whose width is 576.
    const FAVOURED: [usize; 14] = [0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 26, 27, 28, 29];
    let name = |layer: usize, module: &str| format!("model.layers.{layer}.{module}.weight");
    let modules = [("self_attn.v_proj", 576), ("mlp.down_proj", 1536), ("mlp.up_proj", 576)];
    let layer = |layer| modules.map(|(module, cols)| (name(layer, module), zeros(BF16, &[4, cols])));
    let tensors: Vec<_> = (0..30).flat_map(layer).collect();
    for (mix, target, most, favoured) in [
        (Q4_K_M, Target::Gguf, [Q5_0, Q4_K, Q5_0], [Q8_0, Q6_K, Q5_0]),
        (Q5_K_M, Target::Memory, [Q5_1, Q5_K, Q5_1], [Q8_0, Q6_K, Q5_1]),
        (Q4_K_M, Target::Rdrr, [Q4_K, Q4_K, Q4_K], [Q4_K, Q6_K, Q4_K]),
    ] {
        let quantizer = Quantizer::new(&mut tensors.iter().map(|(name, t)| (name.as_str(), t)), Some(mix), target);
        for i in 0..30 {
            let types = layer(i).map(|(name, tensor)| quantizer.apply(&name, tensor).dtype);
            assert_eq!(types, if FAVOURED.contains(&i) { favoured } else { most }, "{target:?}, layer {i}");
        }
    }
}

#[test]
fn a_target_gets_only_what_it_can_hold() {
    use Target::*;
    for (mix, target, name, stored, cols, expected) in [
        (Some(Q4_K_M), Gguf, EMBEDDING, BF16, 512, Q6_K),
        (Some(Q4_K_M), Gguf, EMBEDDING, BF16, 576, Q8_0),
        (Some(Q4_K_M), Rdrr, EMBEDDING, F32, 576, F16),
        (plain(Q4_K), Rdrr, EMBEDDING, F32, 72, Q4_K),
        (plain(Q4_K), Gguf, UP, F32, 72, F16),
        (plain(Q8_0), Gguf, UP, BF16, 72, BF16),
        (plain(Q8_0), Gguf, UP, Q4_K, 256, Q8_0),
        (plain(Q8_0), Memory, UP, Q4_K, 256, Q4_K),
        (plain(Q4_0), Memory, UP, Q8_0, 256, Q4_0),
        (plain(F16), Memory, UP, Q8_0, 256, F16),
        (None, Gguf, UP, IQ4_XS, 256, IQ4_XS),
        (None, Gguf, UP, Q4_K, 640, F16),
        (None, Gguf, UP, FP8, 256, F16),
        (None, Rdrr, UP, Q4_K, 640, Q4_K),
        (Some(Q4_K_M), Rdrr, "model.layers.0.linear_attn.in_proj_a.weight", Q8_0, 256, F32),
    ] {
        let dtype = apply(mix, target, name, zeros(stored, &[32, cols])).dtype;
        assert_eq!(dtype, expected, "{mix:?} {target:?} {name} {stored} {cols}");
    }
}

#[test]
fn in_every_family_the_delicate_tensors_stay_floats_and_the_others_keep_their_values() {
    const DELICATE: [&str; 11] =
        ["norm", "ln_", "bias", "conv.conv", "conv1d", "mlp.gate.", "router", "wpe", ".A", "dt_proj", "in_proj_a"];
    for case in cases() {
        let original = case.checkpoints().remove(0).1;
        let quantizer = Quantizer::new(&mut original.tensors(), plain(Q4_K), Target::Rdrr);
        let mut encoded = 0;
        for (name, tensor) in original.clone().quantized(&quantizer).tensors() {
            let [after, before] = [tensor, original.tensor(name).unwrap()].map(|t| ready(t.to_f32()).unwrap());
            if DELICATE.iter().any(|word| name.contains(word)) {
                assert!(tensor.dtype.block_len() == 1 && after == before, "{}: {name}", case.name);
            }
            // Sixteen levels over four deviations lose 0.08.
            assert!(relative_l2(&after, &before) < 0.1, "{}: {name}", case.name);
            encoded += usize::from(tensor.dtype == Q4_K);
        }
        assert!(encoded > 4, "{}", case.name);
    }
}

#[test]
fn modules_are_kept_by_whole_words_and_experts_by_the_stack() {
    let kept = |name: &str, module: &str| {
        let checkpoint = case(name).checkpoints().remove(0).1;
        let mut quantizer = Quantizer::new(&mut checkpoint.tensors(), plain(F32), Target::Rdrr);
        let is_found = quantizer.keep(&checkpoint, module);
        let quantized = checkpoint.quantized(&quantizer);
        let kept = Vec::from_iter(quantized.tensors().filter(|(_, t)| t.dtype != F32).map(|(name, _)| name.to_owned()));
        assert_eq!(is_found, !kept.is_empty());
        kept
    };
    assert_eq!(kept("llama", "lm_head"), ["lm_head.weight"]);
    assert_eq!(kept("llama-odd", "lm_head"), [EMBEDDING]);
    assert_eq!(kept("llama", "0.*.up_proj"), [UP]);
    assert!(["proj", "", "layers.", "layers.77"].iter().all(|module| kept("llama", module).is_empty()));
    let stack = kept("mixtral", "layers.0.mlp.experts.1.up_proj");
    assert_eq!(Some(stack.len() as u64), case("mixtral").config["num_local_experts"].as_u64());
}

#[test]
fn any_piece_and_any_number_of_threads_give_the_same_bytes() {
    for (from, to, cols) in [(F16, Q4_K, 648), (BF16, Q5_0, 96), (Q6_K, Q8_0, 512), (F32, BF16, 77)] {
        let tensor = random_tensor(from, [400_000 / cols, cols], 1);
        let mut expected = vec![0; to.tensor_bytes(&tensor.shape) as usize];
        for (row, into) in ready(tensor.to_f32()).unwrap().chunks(cols).zip(expected.chunks_mut(to.bytes(cols))) {
            to.encode(row, into).unwrap();
        }
        let unmapped = Extent::whole(Arc::new(Unmapped::new(tensor.data.mapped().unwrap().to_vec())));
        for (data, threads) in [(tensor.data.clone(), 3), (unmapped.clone(), 1), (unmapped, 2)] {
            let quantizer = Quantizer::new(&mut std::iter::empty(), plain(to), Target::Rdrr).threads(threads);
            let view = quantizer.apply(UP, Tensor { data, ..tensor.clone() }).data;
            assert!(*ready(view.bytes()).unwrap() == expected, "{from} to {to}");
            assert!(*ready(view.slice(1001, 3333).unwrap().bytes()).unwrap() == expected[1001..][..3333]);
        }
    }
}

#[test]
fn a_tensor_of_the_wanted_type_is_not_touched_and_a_bad_weight_is_named() {
    let tensor = random_tensor(Q4_K, [8, 256], 1);
    assert_eq!(apply(plain(Q4_K), Target::Gguf, UP, tensor.clone()).data.mapped(), tensor.data.mapped());
    for (value, dtype, words) in [(f32::NAN, Q8_0, "not finite"), (7e4, F16, "range of F16")] {
        let tensor = Tensor::from_bytes(F32, &[32, 32], f32::to_le_bytes(value).repeat(1024));
        let message = ready(apply(plain(dtype), Target::Gguf, UP, tensor).to_f32()).unwrap_err().to_string();
        assert!(message.contains(UP) && message.contains(words), "{message}");
    }
}

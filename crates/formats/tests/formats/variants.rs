//! GGUF files that older and newer converters write for the same model.

use std::sync::Arc;

use blueshift_formats::{Checkpoint, Layer, Tensor};
use blueshift_testkit::{Gguf, case, ready};

fn open(file: &Gguf) -> Checkpoint {
    ready(Checkpoint::from_gguf(Arc::new(file.bytes()))).unwrap()
}

#[track_caller]
fn assert_same_model(a: &Gguf, b: &Gguf) {
    let [a, b] = [a, b].map(open);
    assert_eq!(a.config(), b.config());
    let contents =
        |(name, tensor): (&str, &Tensor)| (name.to_owned(), tensor.shape.clone(), ready(tensor.to_f32()).unwrap());
    assert!(a.tensors().map(contents).eq(b.tensors().map(contents)));
}

/// Joins the tensors named `parts` along `axis`, in every layer that has them.
fn fused(mut file: Gguf, parts: &[&str], axis: usize, whole: &str) -> Gguf {
    let firsts = file.tensors.iter().filter_map(|(name, _)| name.strip_suffix(parts[0]).map(String::from));
    let layers: Vec<_> = firsts.collect();
    assert!(!layers.is_empty());
    for layer in layers {
        let take = |part: &&str| {
            let at = file.tensors.iter().position(|(name, _)| *name == format!("{layer}{part}"));
            file.tensors.remove(at.unwrap()).1
        };
        let parts: Vec<Tensor> = parts.iter().map(take).collect();
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let runs: usize = shape[..axis].iter().product();
        let run = |part: &Tensor, index| {
            part.data.mapped().unwrap().chunks(part.data.size() as usize / runs).nth(index).unwrap().to_vec()
        };
        let bytes = (0..runs).flat_map(|index| parts.iter().flat_map(move |part| run(part, index))).collect();
        file.tensors.push((format!("{layer}{whole}"), Tensor::from_bytes(parts[0].dtype, &shape, bytes)));
    }
    file
}

#[test]
fn matrices_may_be_fused() {
    let plain = case("qwen2").gguf();
    let file = fused(plain.clone(), &["attn_q.weight", "attn_k.weight", "attn_v.weight"], 0, "attn_qkv.weight");
    assert_same_model(&plain, &fused(file, &["attn_q.bias", "attn_k.bias", "attn_v.bias"], 0, "attn_qkv.bias"));

    let plain = case("qwen35-moe").gguf();
    let file = fused(plain.clone(), &["attn_qkv.weight", "attn_gate.weight"], 0, "attn_qkv_gate.weight");
    let file = fused(file, &["ssm_beta.weight", "ssm_alpha.weight"], 0, "ssm_beta_alpha.weight");
    assert_same_model(
        &plain,
        &fused(file, &["ffn_gate_exps.weight", "ffn_up_exps.weight"], 1, "ffn_gate_up_exps.weight"),
    );
}

#[test]
fn older_deepseek_files_have_one_matrix_for_keys_and_values() {
    let case = case("deepseek-v2");
    let mut old = case.gguf();
    old.tensors.retain(|(name, _)| !name.contains("attn_k_b") && !name.contains("attn_v_b"));
    for (name, tensor) in case.tensors().into_iter().filter(|(name, _)| name.contains("kv_b_proj")) {
        old.tensors.push((name.replace("model.layers", "blk").replace("self_attn.kv_b_proj", "attn_kv_b"), tensor));
    }
    for key in ["deepseek2.attention.key_length", "deepseek2.attention.value_length"] {
        let size = old.metadata.remove(&format!("{key}_mla")).unwrap();
        old.metadata.insert(key, size);
    }
    old.metadata.remove("deepseek2.expert_gating_func");
    assert_same_model(&case.gguf(), &old);
}

#[test]
fn layers_that_draft_further_tokens_are_left_out() {
    let plain = case("qwen35").gguf();
    let mut file = plain.clone();
    file.metadata.insert("qwen35.block_count", 4);
    file.metadata.insert("qwen35.nextn_predict_layers", 1);
    file.metadata.insert("qwen35.attention.recurrent_layers", vec![true, false, true, false]);
    file.tensors.push(("blk.3.nextn.eh_proj.weight".into(), plain.tensors[0].1.clone()));
    assert_same_model(&plain, &file);
}

#[test]
fn gpt_oss_has_its_own_yarn_and_end_tokens_where_the_file_is_silent() {
    let plain = case("gpt-oss").gguf();
    let mut file = plain.clone();
    file.metadata.remove("gpt-oss.rope.scaling.yarn_truncate").unwrap();
    assert_same_model(&plain, &file);

    file.metadata.insert("tokenizer.ggml.tokens", vec!["a", "b", "c", "<|end|>", "<|return|>", "<|call|>"]);
    assert_eq!(open(&file).generation().end_tokens, [2, 4, 5]);
}

#[test]
fn smollm3_may_list_the_layers_that_rotate() {
    let mut file = case("smollm3").gguf();
    let pattern = Vec::from_iter((0..open(&file).config().layers.len()).map(|layer| layer != 1));
    file.metadata.insert("smollm3.attention.rope_pattern", pattern.clone());
    let rotates = |layer: &Layer| matches!(layer, Layer::Attention { rope: Some(_), .. });
    assert!(open(&file).config().layers.iter().map(rotates).eq(pattern));
}

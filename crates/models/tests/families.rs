//! Each family on the scalar oracle, against transformers.

use std::sync::Arc;

use blueshift_cpu::Cpu;
use blueshift_formats::{Checkpoint, gguf, rdrr};
use blueshift_graph::{Activation, Backend, Node, Op, sampling::Rules};
use blueshift_models::describe;
use blueshift_testkit::{Files, Tolerance, case, cases, drawing_step, exported, full, ready, relative_l2, safetensors};

#[test]
fn tiny_checkpoints_agree_with_transformers_in_both_formats() {
    check_all(true, |checkpoint| checkpoint);
}

#[test]
fn tiny_checkpoints_agree_with_transformers_once_written_as_gguf() {
    check_all(full(), |source| through_gguf(&source));
}

#[test]
fn tiny_checkpoints_agree_with_transformers_once_written_as_rdrr() {
    check_all(full(), |source| {
        let export = rdrr::export(&source, &Default::default(), &|_, tensor| tensor).unwrap();
        ready(Checkpoint::from_folder(&exported(&export, 100_003))).unwrap()
    });
}

/// Reading `in_chunks` as well takes most of the time, and has nothing to do with the format.
fn check_all(in_chunks: bool, copy: fn(Checkpoint) -> Checkpoint) {
    for case in cases() {
        for (what, checkpoint) in case.checkpoints() {
            let graph = describe(&copy(checkpoint)).unwrap();
            let mut oracle = ready(Cpu::oracle(&graph)).unwrap();
            if in_chunks {
                ready(case.expected.check_chunks(&what, &mut oracle, &graph, Tolerance::ORACLE));
            }
            let error = ready(case.expected.check(&what, &mut oracle, &graph, Tolerance::ORACLE));
            println!("{what}: {error:.1e}");
        }
    }
}

#[test]
fn a_deepseek_that_rotates_halves_computes_the_same_as_gguf() {
    let logits = |checkpoint: &Checkpoint| {
        let graph = describe(checkpoint).unwrap();
        let mut step = drawing_step(&graph, 0, 20, Rules::GREEDY);
        step.outputs[0].logits = true;
        let mut oracle = ready(Cpu::oracle(&graph)).unwrap();
        let ticket = oracle.submit(&step).unwrap();
        ready(oracle.finish(ticket)).unwrap().remove(0).logits.unwrap()
    };
    let mut case = case("deepseek-v3");
    case.config["rope_interleave"] = false.into();
    let source = ready(Checkpoint::from_folder(&case.files())).unwrap();
    let copy = through_gguf(&source);
    assert!(copy.config().rope_interleaved && !source.config().rope_interleaved);
    assert!(relative_l2(&logits(&copy), &logits(&source)) < Tolerance::ORACLE.logits);
}

fn through_gguf(checkpoint: &Checkpoint) -> Checkpoint {
    let file = gguf::export(checkpoint, &Default::default(), &|_, tensor| tensor).unwrap();
    ready(Checkpoint::from_gguf(Arc::new(ready(file.bytes()).unwrap().into_owned()))).unwrap()
}

#[test]
fn weights_that_do_not_fit_the_config_are_refused() {
    let refusal = |files: &Files| describe(&ready(Checkpoint::from_folder(files)).unwrap()).unwrap_err().to_string();
    let mut case = case("llama");

    let mut files = case.files();
    let mut tensors = case.tensors();
    tensors.retain(|(name, _)| name != "lm_head.weight");
    files.insert("model.safetensors".into(), safetensors(&tensors).into());
    assert!(refusal(&files).starts_with("lm_head.weight"));

    case.config["intermediate_size"] = 256.into();
    let message = refusal(&case.files());
    assert!(
        ["layers.0.mlp.gate_proj", "[256, 96]", "[224, 96]"].iter().all(|part| message.contains(part)),
        "{message}"
    );
}

#[test]
fn qwen3_5_has_no_gate_on_attention_if_its_config_says_so() {
    const QUERIES: &str = "self_attn.q_proj.weight";
    let mut case = case("qwen35");
    let sigmoid_gates = |files: &Files| {
        let graph = describe(&ready(Checkpoint::from_folder(files)).unwrap()).map_err(|error| error.to_string())?;
        let is_gate = |node: &&Node| matches!(node.op, Op::Gate { activation: Activation::Sigmoid, .. });
        Ok::<_, String>(graph.nodes.iter().filter(is_gate).count())
    };
    assert_eq!(sigmoid_gates(&case.files()), Ok(1));

    case.config["text_config"]["attn_output_gate"] = false.into();
    let (mut files, mut tensors) = (case.files(), case.tensors());
    assert!(sigmoid_gates(&files).unwrap_err().contains(QUERIES));
    for (_, both) in tensors.iter_mut().filter(|(name, _)| name.ends_with(QUERIES)) {
        *both = both.rows(0..both.shape[0] / 2);
    }
    files.insert("model.safetensors".into(), safetensors(&tensors).into());
    assert_eq!(sigmoid_gates(&files), Ok(0));
}

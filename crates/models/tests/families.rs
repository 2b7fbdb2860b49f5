//! Each family on the scalar oracle, against transformers.

use blueshift_cpu::Cpu;
use blueshift_formats::Checkpoint;
use blueshift_models::describe;
use blueshift_testkit::{Files, Tolerance, case, cases, ready, safetensors};

#[test]
fn tiny_checkpoints_agree_with_transformers_in_both_formats() {
    for case in cases() {
        for (what, checkpoint) in case.checkpoints() {
            let graph = describe(&checkpoint).unwrap();
            let mut oracle = ready(Cpu::oracle(&graph)).unwrap();
            let error = ready(case.expected.check(&what, &mut oracle, &graph, Tolerance::ORACLE));
            println!("{what}: {error:.1e}");
        }
    }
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

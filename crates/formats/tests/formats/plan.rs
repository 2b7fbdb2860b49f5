//! Layer plans: what they come to, and what is refused.

use blueshift_formats::{Block, NormRole, Plan, PlanStep, Stage};
use serde_json::json;

fn step(block: Option<Block>, src: usize, added: Option<usize>, dst: usize) -> PlanStep {
    PlanStep { block, src, added, dst, stage: None }
}

#[test]
fn slots_are_numbered_and_idle_steps_dropped() {
    let steps = json!([
        { "op": "save", "name": "residual" },
        { "op": "rmsnorm", "weight": "input", "dst": "normed" },
        { "op": "cast", "toDtype": "f16", "phase": "decode" },
        { "op": "attention", "src": "normed", "skipInputNorm": true, "probeStage": "o_proj" },
        { "op": "residual_add" },
        { "op": "noop" },
    ]);
    let expected = [
        step(None, 0, None, 1),
        step(Some(Block::Norm(NormRole::Input)), 0, None, 2),
        PlanStep { stage: Some(Stage::OProj), ..step(Some(Block::Attention { normed: false }), 2, None, 0) },
        step(None, 0, Some(1), 0),
    ];
    assert_eq!(Plan::parse(&json!({ "steps": steps })).unwrap().steps(5).unwrap(), expected);
}

#[test]
fn the_first_override_of_a_layer_counts() {
    let own = |layers: &[i32], op: &str| json!({ "layers": layers, "steps": [{ "op": op }] });
    let plan = Plan::parse(&json!({ "overrides": [own(&[1, -1], "conv"), own(&[1, 2], "ffn")] })).unwrap();
    let blocks = [0, 1, 2].map(|layer| plan.steps(layer).and_then(|steps| steps[0].block));
    assert_eq!(blocks, [None, Some(Block::Conv), Some(Block::Ffn { experts: None })]);
}

#[test]
fn faults_have_their_paths() {
    let faults = [
        (json!([]), "steps", "at least one step"),
        (json!([{ "op": "atention" }]), "steps.0.op", "\"attention\"?"),
        (json!([{ "op": "save" }]), "steps.0", "needs \"name\""),
        (json!([{ "op": "ffn", "weight": "input" }]), "steps.0.weight", "no key"),
        (json!([{ "op": "ffn", "probeStage": "fn_out" }]), "steps.0.probeStage", "\"ffn_out\"?"),
        (json!([{ "op": "noop" }, { "op": "ffn", "src": "x" }]), "steps.1.src", "before it is written"),
        (json!([{ "op": "residual_add" }]), "steps.0", "\"residual\" is read before"),
        (json!([{ "op": "ffn", "phase": "decode" }]), "steps", "prefill and decode"),
    ];
    for (steps, path, problem) in faults {
        let fault = Plan::parse(&json!({ "steps": steps })).unwrap_err();
        assert!(fault.path.join(".") == path && fault.problem.contains(problem), "{fault}");
    }
}

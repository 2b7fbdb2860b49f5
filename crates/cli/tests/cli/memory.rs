//! Budgets, plans and reports.

use serde_json::json;

use crate::{Desk, text};

#[test]
fn a_mixture_runs_under_a_budget_as_inspect_plans_it() {
    let desk = Desk::new("qwen3-moe");
    let whole = desk.json("inspect model.gguf --context 192");
    assert_eq!((&whole["fits"], &whole["plan"]["cached_experts"]), (&json!(true), &json!(null)));
    let budget = whole["plan"]["cpu"]["total_bytes"].as_u64().unwrap() * 9 / 10;
    let model = format!("model.gguf --context 192 --memory {budget}");
    let plan = &desk.json(&format!("inspect {model}"))["plan"];
    assert!(plan["cached_experts"].as_u64() > Some(1) && plan["cpu"]["total_bytes"].as_u64() <= Some(budget), "{plan}");
    assert!(text(&desk.run(&format!("inspect {model}"), "").stdout).contains("of each layer's experts at a time"));

    let expected = &desk.case.expected;
    let ids: Vec<_> = expected.prompt_ids.iter().map(u32::to_string).collect();
    let greedy = "--temperature 0 --repetition-penalty 1 --ignore-eos --max-tokens 4";
    let run = format!("run {model} --prompt-ids {} {greedy} --pin-experts 1:0", ids.join(","));
    let reply = desk.json(&run);
    assert_eq!((&reply["token_ids"], &reply["memory"]["plan"]), (&json!(expected.greedy_ids[..4]), plan));
    assert!(["hits", "misses", "evictions"].iter().all(|key| reply["memory"]["expert_cache"][key].as_u64() > Some(0)));
    let notes = desk.run(&format!("{run} --memory-report"), "").stderr;
    assert!(
        ["warning: the model does not fit", "s, ready", "peak", " evictions"]
            .iter()
            .all(|words| text(&notes).contains(words))
    );
}

#[test]
fn inspect_says_why_a_model_does_not_fit() {
    let info = Desk::new("llama").json("inspect folder --memory 10KiB");
    assert_eq!((&info["fits"], &info["plan"], &info["family"]), (&json!(false), &json!(null), &json!("llama")));
    assert!(info["problem"].as_str().unwrap().contains("the memory budget is 10.0 KiB"));
}

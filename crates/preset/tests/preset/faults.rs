//! Each mistake is named, with its file and its place.

use serde_json::json;

use crate::{EXAMPLE, assert_refused, extending, load, parse, with};

#[test]
fn a_mistake_is_placed_in_the_file_that_has_it() {
    let child = extending(json!("parent"), json!({ "inference.sampling.topK": 3, "shared.debug.trace.layers": [1] }));
    let mistakes = [
        ("linear_core_out", "linear_cor_out", "7:34: runtime.shared.debug.probes.0.stage", "\"linear_core_out\"?"),
        ("\"logits\"", "\"-logit\"", "6:58: runtime.shared.debug.trace.categories.1", "\"logits\"?"),
        ("temperature", "temprature", "3:82: runtime.inference.sampling.temprature", "\"temperature\"?"),
        ("\"maxTokens\": 1", "\"maxTokens\": 0", "3:50: runtime.inference.batching.maxTokens", "from 1 to"),
        ("false", "\"no\"", "4:38: runtime.inference.chatTemplate.enabled", "true or false"),
        (", \"dims\": [0, 1, 2]", "", "7:19: runtime.shared.debug.probes.0", "needs \"dims\""),
        ("\"runtime\":", "\"runtime\"", "2:13", "not JSON"),
    ];
    for (right, wrong, place, problem) in mistakes {
        let files = [("child.json", child.clone()), ("parent.json", EXAMPLE.replace(right, wrong))];
        assert_refused(load("child", &files), &[&format!("parent.json:{place}: "), problem]);
    }
}

#[test]
fn a_slot_that_was_never_written_is_placed() {
    let text = "{ \"runtime\": { \"inference\": { \"pipeline\": { \"steps\": [\n{ \"op\": \"ffn\" },\n\
                { \"op\": \"load\", \"name\": \"kept\" } ] } } } }";
    let place = "own:3:17: runtime.inference.pipeline.steps.1.name: ";
    assert_refused(parse(text), &[place, "\"kept\" is read before it is written"]);
}

#[test]
fn of_a_key_that_is_written_twice_the_last_counts() {
    assert_refused(parse("{ \"id\": \"a\",\n  \"id\": 1 }"), &["own:2:3: id: expected a string"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_a_reason() {
    let refusals = [
        ("inference.kvcache.layout", json!("bdpa"), "one tier"),
        ("inference.session.kvcache.layout", json!("tiered"), "one tier"),
        ("inference.kvcache.tiering.mode", json!("int8"), "one tier"),
        ("inference.kvcache.tiering.compression.mode", json!("int4"), "one tier"),
        ("inference.kvcache.pageSize", json!(96), "multiple of 64"),
        ("inference.kvcache.pageSize", json!(0), "multiple of 64"),
        ("inference.kvcache.windowSize", json!(1024), "change attention"),
        ("inference.speculative.enableTreeDraft", json!(true), "only false"),
        ("inference.compute.rangeAwareSelectiveWidening.absThreshold", json!(100), "65500 or 65504"),
        ("inference.compute.activationDtype", json!("f8"), "\"f8\""),
        ("inference.tokenizer.addBosToken", json!(false), "tokenizer"),
        ("inference.executionPatch.remove", json!([{ "id": "x" }]), "layer plan"),
        ("inference.sampling.seed", json!(-1), "from 0"),
        ("inference.sampling.topP", json!(1.5), "from 0 to 1"),
        ("inference.sampling.topK", json!(1.5), "whole number"),
        ("inference.sampling", json!(1), "an object"),
        ("inference.prompt", json!(1), "a string or messages"),
        ("inference.modelOverrides.rope.ropeThet", json!(1), "\"ropeTheta\"?"),
        ("inference.modelOverrides.normalization.rmsNormEps", json!(0), "positive"),
        ("shared.debug.perfGuards.allowGPUReadback", json!(false), "read back"),
        ("loading.prefetch.layerAhead", json!(1), "\"layersAhead\"?"),
    ];
    for (key, value, why) in refusals {
        assert_refused(parse(&with(json!({ key: value })).to_string()), &["own:1:", &format!("runtime.{key}: "), why]);
    }
}

#[test]
fn text_from_a_file_cannot_steer_a_terminal() {
    let noise = "\u{1b}[2J".repeat(1000);
    for json in [json!({ &noise: 1 }), json!({ "extends": noise }), with(json!({ "inference.kvcache.kvDtype": noise }))]
    {
        assert_refused(parse(&json.to_string()), &["\\u{1b}"]);
    }
    let preset = parse(&with(json!({ "shared.tooling": { "\u{1b}": 1 } })).to_string()).unwrap();
    assert_eq!(preset.values[0].key, "runtime.shared.tooling.\\u{1b}");
}

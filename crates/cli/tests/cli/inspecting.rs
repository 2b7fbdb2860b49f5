//! Presets, probes, traces, the profile and `verify`.

use std::fs;

use serde_json::{Value, json};

use crate::{Desk, document, text};

const EXAMPLE: &str = include_str!("../../../preset/tests/example.json");

fn lines_with<'a>(output: &'a [u8], start: &str) -> Vec<&'a str> {
    text(output).lines().filter(|line| line.starts_with(start)).collect()
}

#[test]
fn a_preset_runs_with_its_prompt_its_probes_and_its_trace_however_it_was_saved() {
    let desk = Desk::new("qwen35");
    let plain = desk.json(
        "run folder --raw Hi --temperature 0 --max-tokens 1 --probe linear_core_out --probe-layers 0 --probe-dims 0-2",
    );
    let (token, values) = (&plain["probes"][0]["token"], plain["probes"][0]["values"].as_array().unwrap());
    let values =
        Vec::from_iter(values.iter().enumerate().map(|(dim, value)| format!("{dim}={:.4}", value.as_f64().unwrap())));
    let line = format!("PROBE mix stage=linear_core_out token={token} values=[{}]", values.join(", "));

    let utf16 = Vec::from_iter(format!("\u{feff}{EXAMPLE}").encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [EXAMPLE.into(), format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")).into_bytes(), utf16] {
        desk.write("check.json", saved);
        let output = desk.run("run folder --preset check.json --json", "");
        assert_eq!(document(&output)["token_ids"], plain["token_ids"]);
        assert_eq!(lines_with(&output.stderr, "PROBE"), [&line]);
        assert!(lines_with(&output.stderr, "[attn] step=0 layer=0 linear_core_out").len() == 1);
        assert!(lines_with(&output.stderr, "[logits]").len() == 4 && lines_with(&output.stderr, "[ffn]").is_empty());
    }
    assert_eq!(
        desk.json("run folder Hello --preset check --max-tokens 2 --ignore-eos")["token_ids"].as_array().unwrap().len(),
        2
    );

    let shown = desk.json("preset check.json");
    let source_of = |key: &str| {
        shown["settings"].as_array().unwrap().iter().find(|own| own["key"] == key).unwrap()["source"].clone()
    };
    assert_eq!(
        ["batching.maxTokens", "sampling.topK"].map(|key| source_of(&format!("runtime.inference.{key}"))),
        ["check.json", "default"]
    );
}

#[test]
fn a_mistake_in_a_preset_is_named_with_its_file_and_place() {
    let desk = Desk::new("llama");
    desk.write("a.json", r#"{"extends": "./b"}"#);
    desk.write("b.json", r#"{"extends": "./a"}"#);
    desk.write("stage.json", EXAMPLE.replace("linear_core_out", "linear_core_ouy"));
    desk.write(
        "slot.json",
        "{\"runtime\": {\"inference\": {\"pipeline\": {\"steps\": [\n{\"op\": \"load\", \"name\": \"x\"}]}}}}",
    );
    let cases = [
        ("a.json", ["b.json", "a.json"]),
        ("stage.json", ["stage.json:7:", "\"linear_core_out\""]),
        ("slot.json", ["slot.json:2:", "before it is written"]),
    ];
    for (file, words) in cases {
        let output = desk.run(&format!("run folder Hi --preset {file}"), "");
        assert!(
            output.status.code() == Some(1) && words.iter().all(|word| text(&output.stderr).contains(word)),
            "{}",
            text(&output.stderr)
        );
    }
    let output = desk.run("run folder Hi --probe atn_out", "");
    assert!(output.status.code() == Some(2) && text(&output.stderr).contains("did you mean \"attn_out\""));
}

#[test]
fn traces_go_to_the_presets_file_and_cover_every_category() {
    let desk = Desk::new("llama");
    let trace = json!({"enabled": true, "categories": ["all", "-ffn"], "layers": [1], "maxDecodeSteps": 1, "file": "trace.log"});
    desk.write("own.json", json!({"runtime": {"shared": {"debug": {"trace": trace}}}}).to_string());
    let output = desk.run("run folder Hi --preset own.json --max-tokens 4 --ignore-eos --json", "");
    let (id, log) = (&document(&output)["token_ids"][1], fs::read(desk.path("trace.log")).unwrap());
    assert_eq!(text(&output.stderr), "");
    for category in ["loader", "kernels", "logits", "embed", "attn", "kv", "sample", "buffers", "perf"] {
        assert!(!lines_with(&log, &format!("[{category}]")).is_empty(), "{category}");
    }
    assert_eq!(lines_with(&log, "[sample] step=1"), [format!("[sample] step=1 id={id}")]);
    assert!(["[ffn]", "layer=0", "step=2"].iter().all(|absent| !text(&log).contains(absent)));
}

#[test]
fn a_dump_is_a_safetensors_file_with_whole_tensors_and_a_profile_is_a_trace() {
    let desk = Desk::new("llama");
    let ids = Vec::from_iter(desk.case.expected.prompt_ids.iter().map(u32::to_string)).join(",");
    let options =
        "--probe logits_final,attn_scores,ffn_up --probe-dump out.safetensors --profile trace.json --max-tokens 2";
    let output = desk.run(&format!("run folder --prompt-ids {ids} {options}"), "");
    assert!(output.status.success() && lines_with(&output.stderr, "PROBE").is_empty());
    assert_eq!(lines_with(&output.stderr, "Decode by").len(), 2);
    let trace: Value = serde_json::from_slice(&fs::read(desk.path("trace.json")).unwrap()).unwrap();
    assert!(
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .any(|event| event["name"] == "lm_head" && event["dur"].as_f64() > Some(0.0))
    );

    let file = fs::read(desk.path("out.safetensors")).unwrap();
    let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    let (header, config): (Value, _) = (serde_json::from_slice(header).unwrap(), &desk.case.config);
    assert_eq!(header["layers.1.attn_scores"]["shape"], json!([142, config["num_attention_heads"], 142]));
    assert_eq!(header["layers.0.ffn_up"]["shape"], json!([142, config["intermediate_size"]]));
    let (start, vocab) =
        (header["logits_final"]["data_offsets"][0].as_u64().unwrap() as usize, desk.case.expected.last_logits.len());
    let row = data[start..].as_chunks().0[140 * vocab..][..vocab].iter().copied().map(f32::from_le_bytes);
    desk.case.expected.assert_logits("the dump", &Vec::from_iter(row), desk.case.tolerance());
}

#[test]
fn verify_checks_a_device_a_model_and_two_versions() {
    let desk = Desk::new("llama");
    assert_eq!([desk.json("verify")["ok"].clone(), desk.json("verify model.gguf")["ok"].clone()], [true, true]);
    assert!(text(&desk.run("verify folder", "").stdout).contains("Result     ok"));
    let [same, rounded] =
        ["", " --quantize q4_0"].map(|more| desk.json(&format!("verify model.gguf --against folder{more}")));
    assert!(
        same["kl_divergence"].as_f64() < Some(1e-3) && rounded["kl_divergence"].as_f64() > Some(0.01),
        "{same} {rounded}"
    );
}

#[cfg(unix)]
#[test]
fn verify_finds_a_file_that_has_changed_in_the_cache_and_a_preset_may_be_at_a_url() {
    let online = crate::store::Online::new();
    let mut files = online.files("folder");
    files.insert("own.json".into(), br#"{"runtime": {"inference": {"batching": {"maxTokens": 2}}}}"#.to_vec());
    // Of these files, the mock has a true hash only for this content.
    files.insert("generation_config.json".into(), b"{}".to_vec());
    let commit = online.mock.commit("main", files.clone());
    assert_eq!(document(&online.run("verify a/b --json"))["hashes"], 1);
    let preset = format!("{}/own.json", online.mock.publish("presets", files));
    let reply = document(&online.run(&format!("run folder Hi --ignore-eos --preset {preset} --json")));
    assert_eq!(reply["usage"]["completion_tokens"], 2);

    let path = online.desk.path(&format!("cache/models--a--b/snapshots/{commit}/generation_config.json"));
    fs::write(path, "{ }").unwrap();
    let output = online.run("verify a/b");
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("generation_config.json does not match its hash"));
}

//! What each command prints when all goes well.

use std::{fs, process::Command};

use blueshift_testkit::{Expected, Missing, PROSE, SMOLLM2, Tolerance, skip};
use serde_json::{Value, from_value, json};

use crate::{Desk, document, text};

pub fn listed(ids: &[u32]) -> String {
    ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

/// Makes the model repeat the token of one byte.
fn always(byte: u8) -> String {
    format!("--logit-bias {}=1000", 4 + u32::from(byte))
}

fn is_positive(number: &Value) -> bool {
    number.as_f64().is_some_and(|number| number > 0.0)
}

#[test]
fn logits_and_greedy_tokens_are_those_of_transformers() {
    let desk = Desk::new("lfm2");
    let (expected, tolerance) = (&desk.case.expected, desk.case.tolerance());
    let (prompt, count) = (listed(&expected.prompt_ids), expected.greedy_ids.len());
    for model in ["folder", "model.gguf"] {
        let logits = desk.json(&format!("logits {model} --prompt-ids {prompt} --kv-type f32"));
        assert_eq!(logits["prompt_ids"], json!(expected.prompt_ids));
        expected.assert_logits(model, &from_value::<Vec<_>>(logits["logits"].clone()).unwrap(), tolerance);

        let reply =
            desk.json(&format!("run {model} --prompt-ids {prompt} --temperature 0 --ignore-eos --max-tokens {count}"));
        expected.assert_greedy(model, &from_value::<Vec<_>>(reply["token_ids"].clone()).unwrap(), tolerance);
        assert_eq!(reply["usage"]["prompt_tokens"], expected.prompt_ids.len());
        assert_eq!(reply["usage"]["completion_tokens"], count);
        assert_eq!(reply["finish_reason"], "length");
        assert!(is_positive(&reply["timings"]["decode_s"]) && reply["device"].as_str().unwrap().contains("CPU"));
    }
}

#[test]
fn a_seeded_reply_is_the_same_streamed_and_as_json() {
    let desk = Desk::new("llama");
    let line = "run folder Hi --seed 3 --max-tokens 40 --ignore-eos --top-k 0 --min-p 0.01 --presence-penalty -0.5";
    let reply = desk.json(line);
    assert_eq!(text(&desk.run(line, "").stdout), format!("{}\n", reply["text"].as_str().unwrap()));
    assert_ne!(desk.json(&line.replace("seed 3", "seed 4"))["token_ids"], reply["token_ids"]);
}

#[test]
fn replies_end_for_each_reason() {
    let desk = Desk::new("llama");
    let ending = |options: &str| {
        let reply = desk.json(&format!("run folder --prompt-ids 1,9 {options}"));
        json!([reply["text"], reply["finish_reason"]])
    };
    assert_eq!(ending("--logit-bias 2=1000"), json!(["", "eos"]));
    assert_eq!(ending(&format!("{} --stop never --stop ---", always(b'-'))), json!(["", "stop"]));
    assert_eq!(ending(&format!("{} --stop xy --context 5", always(b'x'))), json!(["xxx", "length"]));
    assert_eq!(ending(&format!("{} --stop-token 7,124", always(b'x'))), json!(["", "eos"]));
    assert_eq!(desk.json(&format!("run folder Hi {} --stop never --stop xx", always(b'x')))["stop"], "xx");
}

#[test]
fn a_token_is_penalised_only_within_the_window() {
    let desk = Desk::new("llama");
    let (prompt, greedy) = (&desk.case.expected.prompt_ids, &desk.case.expected.greedy_ids[..4]);
    let reply = |window: usize| {
        // A penalty below 1 favours the recent tokens.
        let options = format!("--repetition-penalty 0.001 --repetition-penalty-window {window} --max-tokens 4");
        let line = format!("run folder --prompt-ids {} --temperature 0 --ignore-eos {options}", listed(prompt));
        from_value::<Vec<u32>>(desk.json(&line)["token_ids"].take()).unwrap()
    };
    assert_eq!(reply(0), greedy);
    assert!(greedy.iter().any(|id| !prompt.contains(id)) && reply(1000).iter().all(|id| prompt.contains(id)));
}

#[test]
fn logprobs_name_the_likeliest_tokens() {
    let reply = Desk::new("llama").json("run folder Hi --temperature 0 --max-tokens 1 --logprobs 3");
    let (entry, top) = (&reply["logprobs"][0], reply["logprobs"][0]["top"].as_array().unwrap());
    assert_eq!((top.len(), &top[0]["id"], &top[0]["logprob"]), (3, &reply["token_ids"][0], &entry["logprob"]));
}

#[test]
fn every_way_to_give_a_prompt_needs_no_weights() {
    let desk = Desk::new("llama");
    fs::remove_file(desk.path("folder/model.safetensors")).unwrap();
    desk.write(
        "messages.json",
        "\u{feff}[{\"role\": \"system\", \"content\": \"Be\"},\r\n{\"role\": \"user\", \"content\": \"Hi\"}]",
    );
    desk.write("tools.json", r#"[{"name": "é"}]"#);
    desk.write("own.jinja", "{{ tools | tojson }}\r\n{{ enable_thinking }} {{ messages[0].content }}\r\n");
    let with_system = "<|start|><|role|>system: Be<|end|><|role|>user: Hi<|end|><|role|>assistant:";
    for (options, input, expected) in [
        ("Hi", "", "<|start|><|role|>user: Hi<|end|><|role|>assistant:"),
        ("Hi --system Be", "", with_system),
        ("--system Be", "\u{feff}Hi\r\n", with_system),
        ("--messages messages.json", "", with_system),
        ("Hi --tools tools.json --chat-template own.jinja --think off", "", "[{\"name\": \"é\"}]\nFalse Hi"),
        ("--raw", "Hi\n", "Hi"),
        ("--prompt-ids 1,76,109", "", "<|start|>Hi"),
    ] {
        let tokenized = document(&desk.run(&format!("tokenize folder {options} --json"), input));
        assert_eq!(tokenized["text"], expected, "{options}");
    }
    assert_eq!(desk.json("tokenize model.gguf --raw Hi")["ids"], json!([1, 76, 109]));
    assert_eq!(desk.json("tokenize model.gguf --raw Hi --no-special")["ids"], json!([76, 109]));
}

#[test]
fn perplexity_scores_all_but_the_first_token_of_each_window() {
    let desk = Desk::new("llama");
    // Capitals do not merge, so the windows are `AB`, `CD` and `E`.
    desk.write("text", "ABCDE");
    let surprise = |[first, second]: [u8; 2]| {
        let logits = desk.json(&format!("logits folder --prompt-ids {}", 4 + first))["logits"].clone();
        let logits: Vec<f64> = from_value(logits).unwrap();
        logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[4 + usize::from(second)]
    };
    let scored = desk.json("perplexity folder text --window 2");
    assert_eq!(scored["scored_tokens"], 2);
    assert!((scored["perplexity"].as_f64().unwrap().ln() - surprise(*b"AB").midpoint(surprise(*b"CD"))).abs() < 1e-3);
    assert_eq!(desk.json("perplexity folder text --window 3")["scored_tokens"], 3);
}

#[test]
fn a_model_with_no_tokenizer_runs_on_ids_and_can_be_timed() {
    let desk = Desk::new("lfm2");
    fs::remove_file(desk.path("folder/tokenizer.json")).unwrap();
    assert_eq!(text(&desk.run("run folder --prompt-ids 1 --logit-bias 7=1000 --max-tokens 3", "").stdout), "7,7,7\n");
    let speeds = desk.json("bench folder --prompt-tokens 9 --new-tokens 3 --depth 20 --repeats 2");
    assert!(["prefill_tokens_per_s", "decode_tokens_per_s", "load_s"].iter().all(|key| is_positive(&speeds[key])));
    assert!(speeds["device"].is_string());
}

#[test]
fn inspect_and_devices_describe() {
    let desk = Desk::new("gemma3");
    let info = desk.json("inspect model.gguf");
    assert_eq!((&info["family"], &info["hidden"]), (&json!("gemma3"), &desk.case.config["hidden_size"]));
    assert!(is_positive(&info["memory"]["total_bytes"]));
    assert!(text(&desk.run("inspect folder", "").stdout).contains("sliding attention over 21"));
    assert_eq!(desk.json("devices")["devices"].as_array().unwrap().last().unwrap()["kind"], "CPU");
}

#[test]
fn inspect_counts_experts() {
    let desk = Desk::new("mixtral");
    let (info, config) = (desk.json("inspect model.gguf"), &desk.case.config);
    assert_eq!(info["experts"], config["num_local_experts"]);
    assert_eq!(info["active_experts"], config["num_experts_per_tok"]);
}

#[test]
fn bench_takes_the_context_it_needs_unless_one_is_given() {
    let desk = Desk::new("llama");
    let mut config = desk.case.config.clone();
    config["max_position_embeddings"] = 16.into();
    desk.write("folder/config.json", config.to_string());
    let bench = "bench folder --prompt-tokens 16 --new-tokens 2 --repeats 1";
    assert!(is_positive(&desk.json(bench)["prefill_tokens_per_s"]));
    assert!(text(&desk.run(&format!("{bench} --context 16"), "").stderr).contains("raise --context"));
}

#[test]
fn drivers_are_quiet_on_a_machine_with_no_desktop() {
    let desk = Desk::new("llama");
    let output = desk.command("devices").env_remove("XDG_RUNTIME_DIR").env_remove("NODEVICE_SELECT").output().unwrap();
    assert!(output.status.success() && !text(&output.stderr).contains("XDG_RUNTIME_DIR"), "{output:?}");
}

#[test]
fn a_system_message_may_start_with_a_dash() {
    let document = Desk::new("llama").json("tokenize folder Hi --system -brief");
    assert!(document["text"].as_str().unwrap().contains("-brief"));
}

#[test]
fn smollm2_from_the_hub_answers_as_in_transformers() {
    let (desk, expected) = (Desk::new("llama"), Expected::smollm2());
    desk.write("messages.json", expected.messages.as_ref().unwrap().to_string());
    desk.write("prose.txt", PROSE);
    let online = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_blueshift"));
        command.args(line.split(' ')).args(["--device=cpu", "--json"]).current_dir(&desk.directory).output().unwrap()
    };

    let count = expected.greedy_ids.len();
    let output = online(&format!("run {SMOLLM2} --messages messages.json --temperature 0 --max-tokens {count}"));
    let message = text(&output.stderr);
    if ["could not be downloaded", "HF_HUB_OFFLINE", "HTTP 403"].iter().any(|cause| message.contains(cause)) {
        return skip(Missing::Setup, message.trim());
    }
    let reply = document(&output);
    assert_eq!(reply["usage"]["prompt_tokens"], expected.prompt_ids.len());
    expected.assert_greedy(SMOLLM2, &from_value::<Vec<_>>(reply["token_ids"].clone()).unwrap(), Tolerance::FLOAT);
    if reply["token_ids"] == json!(expected.greedy_ids) {
        assert_eq!(reply["text"], json!(expected.greedy_text));
    }

    let recorded = expected.perplexity.unwrap();
    let scored = document(&online(&format!("perplexity {SMOLLM2} prose.txt --window {}", recorded.window)));
    assert_eq!(scored["scored_tokens"], recorded.scored_tokens);
    assert!((scored["perplexity"].as_f64().unwrap() / recorded.value - 1.0).abs() < 0.005, "{scored}");
}

#[test]
fn a_pipeline_cache_is_kept_and_one_that_is_damaged_or_cannot_be_written_is_ignored() {
    let desk = Desk::new("llama");
    let run = |caches: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_blueshift"));
        command.args(["logits", "folder", "--prompt-ids=1,2,3", "--device=gpu", "--json"]).current_dir(desk.path(""));
        command.env("XDG_CACHE_HOME", desk.path(caches)).env("MESA_SHADER_CACHE_DIR", desk.path("mesa"));
        command.output().unwrap()
    };
    let first = run("caches");
    if text(&first.stderr).contains("no GPU was found") {
        return skip(Missing::Setup, "no GPU adapter");
    }
    let expected = document(&first);
    let Ok(mut files) = fs::read_dir(desk.path("caches/blueshift/pipelines-v1")) else {
        assert_ne!(std::env::consts::OS, "linux", "nothing was kept");
        return skip(Missing::Hardware, "only Vulkan has a pipeline cache");
    };
    let file = files.next().unwrap().unwrap().path();
    assert_eq!(document(&run("caches")), expected);

    let mut damaged = fs::read(&file).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(&file, &damaged).unwrap();
    assert_eq!(document(&run("caches")), expected);
    assert_ne!(fs::read(&file).unwrap(), damaged);
    // No folder can be made within a file, not even by root.
    assert_eq!(document(&run("model.gguf")), expected);
}

//! Adapters, drafts, snapshots and batches.

use std::fs;

use blueshift_testkit::{Lora, Tolerance, case, lora};
use serde_json::{Value, from_value, json};

use crate::{Desk, commands::listed, document, text};

const GREEDY: &str = "--temperature 0 --ignore-eos --max-tokens 12 --logprobs 0 --deterministic";

impl Desk {
    /// Writes the model's adapter as `peft` and as `lora.gguf`.
    fn lora(&self) -> Lora {
        let lora = lora(self.case.name);
        fs::create_dir(self.path("peft")).unwrap();
        lora.peft().iter().for_each(|(name, bytes)| self.write(&format!("peft/{name}"), &**bytes));
        self.write("lora.gguf", lora.gguf().bytes());
        lora
    }

    /// Each token with its log-probability, and the length of the prompt. Also how much of that was cached.
    #[track_caller]
    fn reply(&self, arguments: &str) -> (Value, Value) {
        let reply = self.json(&format!("run {arguments} {GREEDY}"));
        (json!([reply["logprobs"], reply["usage"]["prompt_tokens"]]), reply["usage"]["cached_tokens"].clone())
    }
}

#[test]
fn an_adapter_gives_the_logits_and_tokens_of_peft() {
    let desk = Desk::new("lfm2");
    let Lora { mut expected, scale, scaled_logits, .. } = desk.lora();
    let (prompt, count) = (listed(&expected.prompt_ids), expected.greedy_ids.len());
    let logits = |arguments: &str| {
        from_value::<Vec<f32>>(desk.json(&format!("logits {arguments} --prompt-ids {prompt}"))["logits"].take())
            .unwrap()
    };
    expected.assert_logits("logits", &logits("model.gguf --lora peft"), Tolerance::FLOAT);
    let line =
        format!("run folder --lora lora.gguf --prompt-ids {prompt} --temperature 0 --ignore-eos --max-tokens {count}");
    expected.assert_greedy(
        "run",
        &from_value::<Vec<_>>(desk.json(&line)["token_ids"].take()).unwrap(),
        Tolerance::FLOAT,
    );
    expected.last_logits = scaled_logits;
    expected.assert_logits("scaled", &logits(&format!("folder --lora lora.gguf:{scale}")), Tolerance::FLOAT);
    desk.case.expected.assert_logits("at 0", &logits("folder --lora peft:0"), Tolerance::FLOAT);

    // The text is tokens 69 and 70.
    desk.write("text", "AB");
    let logits: Vec<f64> =
        from_value(desk.json("logits folder --lora peft:2 --prompt-ids 69")["logits"].take()).unwrap();
    let surprise = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[70];
    let perplexity = desk.json("perplexity folder text --lora peft:2")["perplexity"].as_f64().unwrap();
    assert!((perplexity.ln() - surprise).abs() < 1e-3);
}

#[test]
fn an_adapter_that_cannot_be_applied_is_refused() {
    let desk = Desk::new("llama");
    let mut settings = desk.lora().settings;
    desk.write("other.gguf", lora("lfm2").gguf().bytes());
    desk.assert_fails("run folder Hi --lora other.gguf", &["other.gguf", "for another model"]);
    desk.assert_fails("bench folder --lora absent:0.5", &["absent"]);
    desk.assert_fails("logits folder Hi --lora model.gguf", &["not an adapter"]);
    desk.assert_fails("run peft Hi", &["a LoRA adapter, not a model"]);
    settings["use_dora"] = true.into();
    desk.write("peft/adapter_config.json", settings.to_string());
    desk.assert_fails("run folder Hi --lora peft", &["DoRA", "merge"]);
}

#[test]
fn drafts_change_no_token_and_are_counted() {
    let desk = Desk::new("llama");
    case("gemma3").write_folder(&desk.path("other")).unwrap();
    let usage = |arguments: &str, draft: &str| {
        let [plain, drafted] = [String::new(), format!(" --draft {draft}")]
            .map(|draft| desk.json(&format!("run folder {arguments} {GREEDY}{draft}")));
        assert_eq!(drafted["logprobs"], plain["logprobs"], "{draft}");
        assert_eq!(plain["usage"]["drafted_tokens"], 0);
        ["drafted_tokens", "accepted_tokens"].map(|key| drafted["usage"][key].as_u64().unwrap())
    };
    let repeats = "--prompt-ids 9,9,9,9,9,9,9,9,9,9 --logit-bias 9=1000";
    for [drafted, accepted] in [usage("Hi", "folder"), usage(repeats, "lookup")] {
        assert!(drafted > 0 && accepted == drafted, "{accepted} of {drafted}");
    }
    let [drafted, accepted] = usage("Hi", "other");
    assert!(accepted < drafted);
    let output = desk.run(&format!("run folder {repeats} {GREEDY} --draft lookup"), "");
    assert!(text(&output.stderr).contains(" drafted accepted)"), "{output:?}");
}

#[test]
fn a_draft_with_another_vocabulary_is_refused() {
    let desk = Desk::new("llama");
    let tokenizer = fs::read_to_string(desk.path("folder/tokenizer.json")).unwrap();
    desk.write("folder/tokenizer.json", tokenizer.replace("<|role|>", "<|turn|>"));
    desk.assert_fails("run model.gguf Hi --draft folder", &["another vocabulary", "<|turn|>", "<|role|>"]);
    desk.assert_fails("run model.gguf Hi --draft absent.gguf", &["absent.gguf"]);
}

#[test]
fn a_prompt_after_a_snapshot_is_answered_like_the_whole() {
    // Capitals do not merge, so the tokens are the same wherever the text is cut.
    for name in ["llama", "lfm2"] {
        let desk = Desk::new(name);
        desk.lora();
        let turns = |turns: &[(&str, &str)]| {
            Value::from_iter(turns.iter().map(|(role, content)| json!({"role": role, "content": content}))).to_string()
        };
        desk.write("past.json", turns(&[("user", "AB"), ("assistant", "CD")]));
        desk.write("all.json", turns(&[("user", "AB"), ("assistant", "CD"), ("user", "EF")]));
        for (saved, rest, whole) in [
            ("--raw ABC", "--raw DE", "--raw ABCDE"),
            ("--prompt-ids 1,9", "--raw=", "--prompt-ids 1,9"),
            ("ABC --system Be", "DE", "ABCDE --system Be"),
            ("--messages past.json", "EF", "--messages all.json"),
            ("ABC --lora peft:0.5", "DE --lora lora.gguf:0.5", "ABCDE --lora peft:0.5"),
        ] {
            desk.json(&format!("run folder {saved} --save-snapshot state --max-tokens 0 --deterministic"));
            let (reply, cached) = desk.reply(&format!("folder {rest} --snapshot state --prefix-cache 0"));
            assert_eq!(reply, desk.reply(&format!("folder {whole}")).0, "{name}: {saved}");
            assert_ne!(cached, 0, "{name}: {saved}");
        }
    }
}

#[test]
fn saving_changes_no_reply_and_a_snapshot_can_grow() {
    let desk = Desk::new("lfm2");
    let (reply, cached) = desk.reply("folder ABC --save-snapshot state");
    assert!(reply == desk.reply("folder ABC").0 && cached != 0);
    assert_eq!(desk.reply("folder DE --snapshot state --save-snapshot state").0, desk.reply("folder ABCDE").0);
    let (reply, cached) = desk.reply("folder FG --snapshot state");
    // The start, the role, `user: ` in five tokens, and five capitals.
    assert_eq!((reply, cached), (desk.reply("folder ABCDEFG").0, json!(12)));
}

#[test]
fn a_snapshot_that_does_not_belong_is_refused() {
    let desk = Desk::new("llama");
    desk.lora();
    case("qwen3").write_folder(&desk.path("other")).unwrap();
    desk.json("run folder Hi --save-snapshot state --max-tokens 0");
    desk.json("run folder Hi --save-snapshot adapted --max-tokens 0 --lora peft");
    desk.assert_fails("run other Hi --snapshot state", &["state", "another model"]);
    desk.assert_fails("run folder Hi --snapshot adapted", &["adapter that is not loaded"]);
    desk.assert_fails("run folder Hi --snapshot model.gguf", &["not a Blueshift snapshot"]);
    desk.assert_fails("run folder Hi --save-snapshot absent/state", &["absent/state", "cannot write"]);
    desk.write("messages.json", r#"[{"role": "system", "content": "Be"}]"#);
    desk.assert_fails("run folder --messages messages.json --snapshot state", &["the first message"]);
    desk.write("state", &fs::read(desk.path("state")).unwrap()[..500]);
    desk.assert_fails("run folder Hi --snapshot state", &["damaged"]);
}

#[test]
fn bench_times_sequences_only_while_they_run_together() {
    for name in ["gemma3", "lfm2"] {
        let desk = Desk::new(name);
        desk.lora();
        let line =
            "bench folder --prompt-tokens 9 --new-tokens 100 --depth 70 --repeats 1 --lora peft --prefix-cache 0";
        let output = desk.run(&format!("{line} --parallel 3 --json"), "");
        let speeds = document(&output);
        assert!(["prefill_tokens_per_s", "decode_tokens_per_s"].iter().all(|key| speeds[key].as_f64() > Some(0.0)));
        assert_eq!((&speeds["parallel"], text(&output.stderr)), (&json!(3), ""));
    }
    let line = "bench folder --prompt-tokens 0 --new-tokens 1 --repeats 1 --parallel 600";
    Desk::new("llama").assert_fails(line, &["not all sequences decoded at once", "--parallel"]);
}

#[test]
fn tools_that_the_template_passes_over_get_a_warning() {
    let desk = Desk::new("llama");
    desk.write("tools.json", r#"[{"name": "clock"}]"#);
    desk.write("own.jinja", "{{ tools | tojson }}");
    desk.write("deaf.jinja", "{{ messages[0].content }}");
    for command in ["tokenize folder", "logits folder", "run folder --max-tokens 1"] {
        for (template, warns) in
            [("", false), (" --chat-template own.jinja", false), (" --chat-template deaf.jinja", true)]
        {
            let output = desk.run(&format!("{command} Hi --tools tools.json{template}"), "");
            assert!(
                output.status.success() && text(&output.stderr).contains("no use of --tools") == warns,
                "{output:?}"
            );
        }
    }
}

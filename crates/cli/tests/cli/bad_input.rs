//! Each kind of bad input gives one message and status 1; each kind of wrong usage gives status 2.

use std::fs;

use serde_json::json;

use crate::{Desk, text};

impl Desk {
    #[track_caller]
    pub fn assert_fails(&self, line: &str, words: &[&str]) {
        let output = self.run(line, "");
        let message = text(&output.stderr);
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), ""), "{line}: {message}");
        assert!(message.starts_with("error: ") && !message.trim_end().contains(char::is_control), "{message:?}");
        assert!(words.iter().all(|word| message.contains(word)), "{line}: {message}");
    }
}

#[test]
fn missing_files() {
    let desk = Desk::new("llama");
    desk.assert_fails("run models/absent.gguf Hi", &["no file or folder models/absent.gguf", "Hub id"]);
    desk.assert_fails("run owner/name Hi", &["not on this machine", "HF_HUB_OFFLINE"]);
    desk.assert_fails("run . Hi", &["config.json"]);
    desk.assert_fails("perplexity folder absent.txt", &["absent.txt"]);
    fs::remove_file(desk.path("folder/model.safetensors")).unwrap();
    desk.assert_fails("run folder Hi --json", &["model.safetensors"]);
}

#[cfg(unix)]
#[test]
fn a_broken_link_is_not_an_absent_file() {
    let desk = Desk::new("llama");
    std::os::unix::fs::symlink("../../blobs/gone", desk.path("folder/chat_template.jinja")).unwrap();
    desk.assert_fails("run folder Hi", &["chat_template.jinja", "link", "cp -L"]);
}

#[test]
fn truncated_foreign_and_pointer_files() {
    let desk = Desk::new("llama");
    for (model, file) in [("folder", "folder/model.safetensors"), ("model.gguf", "model.gguf")] {
        let (whole, run) = (fs::read(desk.path(file)).unwrap(), format!("run {model} Hi"));
        for kept in [100, whole.len() - 100] {
            desk.write(file, &whole[..kept]);
            desk.assert_fails(&run, &[model, "truncated", "again"]);
        }
        desk.write(file, "<!DOCTYPE html><html>Please sign in</html>");
        desk.assert_fails(&run, &[model, "not"]);
        desk.write(file, format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 9\n", 0));
        desk.assert_fails(&run, &["LFS pointer", "git lfs pull"]);
    }
    desk.assert_fails("run folder/config.json Hi", &["not a GGUF file", "give the folder"]);
}

#[test]
fn configs_that_cannot_be_run() {
    let desk = Desk::new("llama");
    for (key, value, words) in [
        ("model_type", json!("comet\x1b[2J"), &["comet", "not supported", "llama"][..]),
        ("hidden_act", json!("softsign"), &["softsign", "not supported"]),
        ("rope_parameters", json!({"rope_type": "spiral", "rope_theta": 1e4}), &["spiral", "not supported"]),
        ("intermediate_size", json!(777), &["mlp", "777"]),
    ] {
        let mut config = desk.case.config.clone();
        config[key] = value;
        desk.write("folder/config.json", config.to_string());
        desk.assert_fails("run folder Hi", words);
    }
}

#[test]
fn an_unknown_tensor_type() {
    let desk = Desk::new("llama");
    let mut bytes = desk.case.gguf().bytes();
    // After a tensor's name come its rank, its two axes and its type.
    let name = b"token_embd.weight";
    let at = bytes.windows(name.len()).position(|window| window == name).unwrap() + name.len() + 4 + 2 * 8;
    bytes[at] = 99;
    desk.write("model.gguf", bytes);
    desk.assert_fails("run model.gguf Hi", &["token_embd.weight", "99", "Q4_K"]);
}

#[test]
fn prompts_that_cannot_be_read() {
    let desk = Desk::new("llama");
    for command in ["run", "logits", "tokenize"] {
        desk.assert_fails(&format!("{command} folder --prompt-ids 1,99999"), &["99999", "vocabulary"]);
    }
    desk.assert_fails("run folder --context 4 --prompt-ids 1,5,6,7,8", &["5 tokens", "holds 4", "shorten"]);
    desk.assert_fails("run folder", &["standard input is empty"]);
    desk.write("messages.json", r#"{"role": "user"}"#);
    desk.assert_fails("run folder --messages messages.json", &["messages.json is not a JSON array"]);
    desk.write("refuses.jinja", "{{ raise_exception('No \x1b]0;title\x07 here') }}");
    desk.assert_fails("run folder Hi --chat-template refuses.jinja", &["refuses this conversation: No "]);
}

#[test]
fn a_model_too_large_for_the_device() {
    Desk::new("llama").assert_fails("run folder Hi --memory 10KiB", &["too large", "10.0 KiB", "larger budget"]);
}

#[test]
fn wrong_usage() {
    let desk = Desk::new("llama");
    for line in [
        "walk folder",
        "run",
        "run folder Hi --temperature -1",
        "run folder Hi --top-p 2",
        "run folder Hi --memory much",
        "run folder Hi --logit-bias 5",
        "run folder Hi --prompt-ids 1",
        "run folder Hi --no-special",
        "run folder --prompt-ids 1 --no-special",
        "run folder --raw two words",
        "run folder --raw Hi --system Be",
        "run folder --prompt-ids 1,x",
        "run folder Hi --lora peft:nan",
        "run folder Hi --prefix-cache -1",
        "run folder Hi --snapshot state --system Be",
        "bench folder --repeats 0",
        "bench folder --parallel 0",
        "perplexity folder text --window 1",
    ] {
        let output = desk.run(line, "");
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(2), ""), "{line}");
    }
}

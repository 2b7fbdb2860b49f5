//! `--image`, and where a GGUF model finds its tower.

use std::fs;

use blueshift_testkit::{Seer, Tolerance, picture, seer};
use serde_json::{from_value, json};

use crate::{Desk, text};

const PICTURES: &str = "--image exact.png --image large.png --image grey.png";

/// With `qwen3-vl`, `qwen3-vl.gguf` and its `mmproj` file beside a model that cannot see.
fn desk() -> (Desk, Seer) {
    let (desk, seer) = (Desk::new("llama"), seer("qwen3-vl"));
    seer.write(&desk.path("")).unwrap();
    seer.scenes[0].pictures.iter().for_each(|name| desk.write(name, picture(name)));
    (desk, seer)
}

#[test]
fn logits_and_replies_are_those_of_transformers() {
    let (desk, seer) = desk();
    let expected = &seer.scenes[0].expected;
    let ids = expected.prompt_ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let check = |model: &str| {
        let found = desk.json(&format!("logits {model} {PICTURES} --prompt-ids {ids}"));
        expected.assert_logits(model, &from_value::<Vec<_>>(found["logits"].clone()).unwrap(), Tolerance::FLOAT);
    };
    check("qwen3-vl");
    check("qwen3-vl.gguf");
    fs::rename(desk.path("mmproj-qwen3-vl.gguf"), desk.path("tower.gguf")).unwrap();
    check("qwen3-vl.gguf --mmproj tower.gguf");
    assert_eq!(
        ["qwen3-vl", "qwen3-vl.gguf"].map(|model| desk.json(&format!("inspect {model}"))["sees"].take()),
        [true, false]
    );

    let reply = desk.json(&format!("run qwen3-vl {PICTURES} --prompt-ids {ids} --temperature 0 --max-tokens 8"));
    expected.assert_greedy("run", &from_value::<Vec<_>>(reply["token_ids"].clone()).unwrap(), Tolerance::FLOAT);
}

#[test]
fn a_picture_goes_before_the_users_words_however_those_are_given() {
    let (desk, _) = desk();
    desk.write("chat.json", json!([{"role": "user", "content": "Where?"}]).to_string());
    let reply = |rest: &str| desk.json(&format!("run qwen3-vl --temperature 0 --max-tokens 6 --ignore-eos {rest}"));
    let whole = reply("Where? --image large.png");
    assert_eq!(whole["usage"]["prompt_tokens"], reply("Where?")["usage"]["prompt_tokens"].as_u64().unwrap() + 93);
    assert_eq!(reply("--messages chat.json --image large.png")["token_ids"], whole["token_ids"]);

    reply("Where --image large.png --save-snapshot state");
    let after = reply("? --snapshot state");
    assert_eq!(
        [&after["token_ids"], &after["usage"]["prompt_tokens"]],
        [&whole["token_ids"], &whole["usage"]["prompt_tokens"]]
    );
    let more = reply("? --snapshot state --image exact.png");
    assert_eq!(more["usage"]["prompt_tokens"], whole["usage"]["prompt_tokens"].as_u64().unwrap() + 8);
}

#[test]
fn refusals_name_the_cause() {
    let (desk, _) = desk();
    desk.write("cut.png", &picture("large.png")[..900]);
    for (line, words) in [
        ("run folder Hi --image exact.png", "a llama model cannot see pictures"),
        ("run qwen3-vl Hi --image absent.png", "cannot read absent.png"),
        ("run qwen3-vl Hi --image model.gguf", "model.gguf: the picture is not a PNG, JPEG or WebP file"),
        ("run qwen3-vl Hi --image exact.png --image cut.png", "cut.png: the picture is damaged"),
        ("run qwen3-vl.gguf Hi --image exact.png --mmproj absent.gguf", "absent.gguf"),
    ] {
        let output = desk.run(line, "");
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains(words), "{line}: {output:?}");
    }
}

#[test]
fn converting_says_that_it_leaves_the_tower_out() {
    let (desk, _) = desk();
    for (model, warns) in [("qwen3-vl", true), ("folder", false)] {
        let output = desk.run(&format!("convert {model} {model}-out.gguf"), "");
        assert!(output.status.success());
        assert_eq!(text(&output.stderr).contains("warning: the vision tower is not converted"), warns);
    }
}

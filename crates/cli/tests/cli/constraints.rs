//! `--schema`, `--regex` and `--grammar`.

use serde_json::{Value, json};

use crate::{Desk, text};

#[test]
fn a_reply_has_the_form_that_is_asked_for() {
    let desk = Desk::new("llama");
    desk.write("schema.json", "\u{feff}{\r\n\"const\": {\"é\": [1]}\r\n}");
    desk.write("word.lark", "\u{feff}start: WORD \"!\"\r\nWORD: \"yes\"\r\n");
    let reply = |options: &str| {
        let reply = desk.json(&format!("run model.gguf Hi --seed 1 {options}"));
        assert_eq!(reply["finish_reason"], "eos");
        reply["text"].as_str().unwrap().to_owned()
    };
    assert_eq!(serde_json::from_str::<Value>(&reply("--schema schema.json")).unwrap(), json!({"é": [1]}));
    assert_eq!([reply("--grammar word.lark"), reply("--regex -1{2}")], ["yes!", "-11"]);
}

#[test]
fn a_form_that_cannot_be_had_is_an_error_before_any_text() {
    let desk = Desk::new("llama");
    desk.write("set.json", r#"{"uniqueItems": true}"#);
    desk.write("cut.json", "{");
    for (options, status, words) in [
        ("--schema set.json", 1, "`uniqueItems` is not supported"),
        ("--schema cut.json", 1, "cannot read cut.json as JSON"),
        ("--grammar absent.lark", 1, "cannot read absent.lark"),
        ("--regex a --schema set.json", 2, "cannot be used with"),
        ("--regex a --stop b", 2, "cannot be used with"),
    ] {
        let output = desk.run(&format!("run folder Hi {options}"), "");
        assert!(output.stdout.is_empty() && text(&output.stderr).contains(words), "{}", text(&output.stderr));
        assert_eq!(output.status.code(), Some(status));
    }
}

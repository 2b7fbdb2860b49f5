//! Lookup, merging, encodings and limits.

use blueshift_preset::{Given, MOST_BYTES};
use serde_json::{Value, json};

use crate::{EXAMPLE, assert_refused, extending, load, parse, watch};

fn child_of(parents: impl Into<Value>) -> String {
    json!({ "extends": parents.into() }).to_string()
}

#[test]
fn parents_merge_from_the_left_and_each_value_knows_its_file() {
    let [k, p, t, stops] = ["sampling.topK", "sampling.topP", "sampling.temperature", "generation.stopSequences"]
        .map(|key| format!("inference.{key}"));
    let files = [
        ("a.json", extending(json!("default"), json!({ &k: 1, &p: 0.5, &t: 2, &stops: ["a", "b"] }))),
        ("b.json", extending(Value::Null, json!({ &k: 2, &stops: ["c"], "inference.kvcache": null }))),
        ("c.json", extending(json!(["a", "b"]), json!({ &t: null }))),
    ];
    let preset = load("c", &files).unwrap();
    let own = &preset.settings;
    assert_eq!((own.top_k, own.top_p, own.temperature, own.context), (Some(2), Some(0.5), None, None));
    assert_eq!(own.stop_strings, ["c"]);
    let source = |key: &str| &preset.values.iter().find(|value| value.key == format!("runtime.{key}")).unwrap().source;
    assert_eq!([&k, &p, &t, "inference.batching.maxTokens"].map(source), ["b.json", "a.json", "c.json", "default"]);
}

#[test]
fn a_later_parent_brings_its_own_parents_along() {
    let preset = parse(&child_of(["bench", "debug"])).unwrap();
    assert_eq!((preset.settings.max_tokens, preset.settings.temperature), (Some(128), Some(0.0)));
    assert_eq!(preset.values.iter().find(|value| value.key.ends_with("maxTokens")).unwrap().source, "default");
}

#[test]
fn names_are_looked_up_from_their_file() {
    let cases = [
        ("p/q/a.json", "b", "p/q/b.json"),
        ("p/q/a.json", "./debug", "p/q/debug.json"),
        ("p/q/a.json", "../r/b.json", "p/r/b.json"),
        ("../a.json", "../b", "../../b.json"),
        ("/p/a.json", "../../b", "/b.json"),
        ("p/a.json", "/q/b", "/q/b.json"),
        ("p/a.json", "C:/q/b", "C:/q/b.json"),
        ("p/a.json", "https://example.test/b?v=/1", "https://example.test/b.json?v=/1"),
        ("https://example.test/p/a.json?v=/1", "b", "https://example.test/p/b.json"),
        ("https://example.test/p/a.json", "../../../b", "https://example.test/b.json"),
    ];
    for (child, name, parent) in cases {
        let (result, asked) = watch(Given::Name(child), &[(child, child_of(name)), (parent, "{}".into())]);
        assert_eq!((result.is_ok(), asked), (true, vec![child.to_string(), parent.into()]));
    }
}

#[test]
fn built_ins_come_first_unless_a_file_is_asked_for() {
    let files = [("bench.json", extending(json!("bench"), json!({ "inference.sampling.topK": 7 })))];
    let settings = |name| load(name, &files).map(|it| (it.settings.top_k, it.settings.max_tokens)).unwrap();
    assert_eq!(["bench", "bench.json"].map(settings), [(Some(32), Some(64)), (Some(7), Some(64))]);
}

#[test]
fn what_is_missing_is_named() {
    let files = [("a.json", "{\n \"extends\": [\"default\", \"./gone\"] }")];
    assert_refused(load("debgu", &files), &["debgu.json does not exist", "did you mean \"debug\""]);
    assert_refused(load("a", &files), &["a.json:2:25: extends.1: gone.json does not exist"]);
    assert_refused(load("locked", &files), &["cannot read the preset locked.json"]);
}

#[test]
fn a_cycle_shows_its_chain() {
    let files = [("p/a.json", child_of("b")), ("p/b.json", child_of("../p/./a"))];
    assert_refused(load("./p/a", &files), &["p/b.json:1:2: extends:", "p/a.json -> p/b.json -> p/a.json"]);
}

#[test]
fn a_url_cannot_name_local_files() {
    const URL: &str = "https://example.test/a.json";
    for name in ["/p/b", "\\\\p\\b", "C:\\b", "file:///p/b", "//p/b"] {
        let (result, asked) = watch(Given::Name(URL), &[(URL, child_of(name))]);
        assert_refused(result, &["local file"]);
        assert_eq!(asked, [URL]);
    }
    let trace = |file| json!({ "shared.debug.trace": { "enabled": true, "file": file } });
    let files = [
        (URL, extending(Value::Null, trace("theirs"))),
        ("keeps.json", child_of(URL)),
        ("replaces.json", extending(URL.into(), trace("mine"))),
    ];
    assert_refused(load("keeps", &files), &[URL, "trace.file", "local file"]);
    assert_eq!(load("replaces", &files).unwrap().settings.trace.unwrap().file.unwrap(), "mine");
}

#[test]
fn diamonds_are_read_once_and_chains_end() {
    let ladder = |len: usize| {
        let step = |i: usize| child_of(Vec::from_iter((i + 1..len).take(3).map(|next| next.to_string())));
        let files = Vec::from_iter((0..len).map(|i| (format!("{i}.json"), step(i))));
        watch(Given::Name("0"), &Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text))))
    };
    let (result, asked) = ladder(32);
    assert_eq!((result.is_ok(), asked.len()), (true, 32));
    assert_refused(ladder(33).0, &["at most 32 files"]);
    assert_refused(parse(&child_of(vec!["default"; 33])), &["at most 32 names"]);
    assert_refused(parse(&format!("{{}}{}", " ".repeat(MOST_BYTES))), &["own", "too large"]);
    assert_refused(parse(&"[".repeat(100_000)), &["not JSON"]);
}

#[test]
fn every_encoding_gives_the_same_settings_and_places() {
    let encodings = |text: &str| {
        let texts = [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))];
        let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        texts.map(|text| [wide(&text, u16::to_le_bytes), wide(&text, u16::to_be_bytes), text.into_bytes()]).concat()
    };
    let text = EXAMPLE.replace("Hi", "Grüße 🌍");
    for bytes in encodings(&text) {
        assert_eq!(load("a", &[("a.json", bytes)]).unwrap().settings, parse(&text).unwrap().settings);
    }
    for bytes in encodings("{\n\"id\": \"ü🌍\", \"nam\": 1 }") {
        assert_refused(load("a", &[("a.json", bytes)]), &["a.json:2:13: nam:"]);
    }
    assert_refused(load("a", &[("a.json", b"{\n\"id\": \"\xfc\" }")]), &["a.json:2:8:", "UTF-8"]);
}

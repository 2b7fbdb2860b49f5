//! Tokenizers and templates against what transformers gave for them; `record.py` writes `recorded.json`.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use blueshift_formats::gguf::{self, Metadata};
use blueshift_text::{Chat, DecodeOptions, Error, Result, Tokenizer};
use serde_json::{Value, json};

static RECORDED: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("recorded.json")).unwrap());

fn recorded(name: &str, part: &str) -> Value {
    RECORDED["tokenizers"][name][part].clone()
}

/// A string is a file's text; anything else is written as JSON.
fn from_files(files: &Value) -> Result<Option<Tokenizer>> {
    let bytes = |file: &Value| file.as_str().map_or_else(|| file.to_string(), String::from).into_bytes();
    let folder: BTreeMap<_, _> =
        files.as_object().unwrap().iter().map(|(name, file)| (name.clone(), Arc::new(bytes(file)))).collect();
    pollster::block_on(Tokenizer::from_folder(&folder))
}

fn from_keys(keys: &Value) -> Result<Option<Tokenizer>> {
    fn convert(value: &Value) -> gguf::Value {
        match value {
            Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
            Value::String(text) => text.as_str().into(),
            Value::Bool(flag) => (*flag).into(),
            number => number.as_i64().map_or_else(|| (number.as_f64().unwrap() as f32).into(), Into::into),
        }
    }
    let mut metadata = Metadata::default();
    for (key, value) in keys.as_object().unwrap().iter().filter(|(_, value)| !value.is_null()) {
        let prefix = if key.starts_with("chat_template") { "tokenizer" } else { "tokenizer.ggml" };
        metadata.insert(format!("{prefix}.{key}"), convert(value));
    }
    Tokenizer::from_gguf(&metadata)
}

fn both_formats(name: &str) -> [Tokenizer; 2] {
    [from_files(&recorded(name, "files")), from_keys(&recorded(name, "gguf"))].map(|built| built.unwrap().unwrap())
}

fn hello() -> [Value; 1] {
    [json!({"role": "user", "content": "the star"})]
}

#[test]
fn both_formats_encode_and_decode_as_transformers_does() {
    for (name, entry) in RECORDED["tokenizers"].as_object().unwrap() {
        for tokenizer in both_formats(name) {
            for case in entry["cases"].as_array().unwrap() {
                let text = case["text"].as_str().unwrap();
                let ids = tokenizer.encode(text, true).unwrap();
                let ours = json!({
                    "text": text,
                    "ids": ids,
                    "bare_ids": tokenizer.encode(text, false).unwrap(),
                    "decoded": tokenizer.decode(&ids, DecodeOptions::default()),
                    "decoded_plain": tokenizer.decode(&ids, DecodeOptions { skip_special: true, continuation: false }),
                });
                assert_eq!(&ours, case, "{name}");
            }
        }
    }
}

#[test]
fn a_stream_holds_bytes_until_the_character_is_whole() {
    for name in ["gpt-2", "gemma"] {
        let [tokenizer, _] = both_formats(name);
        let ids = tokenizer.encode("🌌", false).unwrap();
        let stream = |ids: &[u32]| {
            let mut stream = tokenizer.detokenizer(DecodeOptions::default());
            let chunks: Vec<_> = ids.iter().map(|&id| stream.push(id)).collect();
            chunks.join("|") + "|" + &stream.finish()
        };
        assert_eq!(stream(&ids), "|||🌌|");
        assert_eq!(stream(&ids[..2]), "||\u{fffd}");
        assert_eq!(stream(&[ids[3], ids[0], ids[0], ids[1], u32::MAX, ids[2], ids[3]]), "\u{fffd}||\u{fffd}||||🌌|");
    }
}

#[test]
fn a_continuation_keeps_its_first_space() {
    for tokenizer in both_formats("llama-2") {
        let ids = tokenizer.encode("the star", false).unwrap();
        assert_eq!(tokenizer.decode(&ids, DecodeOptions { continuation: true, skip_special: false }), " the star");
    }
}

#[test]
fn stored_truncation_and_old_style_merges_change_nothing() {
    let mut files = recorded("gpt-2", "files");
    let json = &mut files["tokenizer.json"];
    json["truncation"] = json!({"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"});
    json["model"]["merges"] = recorded("gpt-2", "gguf")["merges"].clone();
    *json = format!("\u{feff}{json:#}\n").replace('\n', "\r\n").into();
    let case = &recorded("gpt-2", "cases")[0];
    let ids = from_files(&files).unwrap().unwrap().encode(case["text"].as_str().unwrap(), true).unwrap();
    assert_eq!(json!(ids), case["ids"]);
}

#[test]
fn a_gguf_vocabulary_whose_scores_are_all_alike_keeps_its_order() {
    let pairs = recorded("llama-2", "files")["tokenizer.json"]["model"]["merges"].clone();
    let pairs: Vec<[String; 2]> = serde_json::from_value(pairs).unwrap();
    for merges in [json!(pairs.iter().map(|pair| pair.join(" ")).collect::<Vec<_>>()), Value::Null] {
        let mut keys = recorded("llama-2", "gguf");
        keys["scores"].as_array_mut().unwrap().fill(json!(-1000.0));
        keys["merges"] = merges;
        let tokenizer = from_keys(&keys).unwrap().unwrap();
        for case in recorded("llama-2", "cases").as_array().unwrap() {
            assert_eq!(json!(tokenizer.encode(case["text"].as_str().unwrap(), true).unwrap()), case["ids"]);
        }
    }
}

#[test]
fn turn_markers_stay_whole_where_a_gguf_file_calls_them_normal() {
    let mut keys = recorded("gemma", "gguf");
    let id = keys["tokens"].as_array().unwrap().len() as u32;
    for marker in ["<start_of_turn>", "<end_of_turn>"] {
        for (key, value) in [("tokens", json!(marker)), ("token_type", json!(1)), ("scores", json!(0.0))] {
            keys[key].as_array_mut().unwrap().push(value);
        }
    }
    let tokenizer = from_keys(&keys).unwrap().unwrap();
    assert_eq!(tokenizer.encode("<start_of_turn><end_of_turn>", false).unwrap(), [id, id + 1]);
}

#[test]
fn content_in_parts_reaches_the_model_as_text() {
    let [tokenizer, _] = both_formats("gpt-2");
    let render = |source, role: &str, content: &Value| {
        let messages = [json!({"role": role, "content": content})];
        tokenizer.render(&Chat { template: Some(source), ..Chat::new(&messages) }).unwrap_or_else(|e| e.to_string())
    };
    let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
    let plain = "{{ messages[0].content | trim }}";
    assert_eq!(render(plain, "user", &parts), "a\nb");
    assert_eq!(render("{{ '>' + messages[0].content }}", "user", &parts), ">a\nb");
    let reads_parts = "{% set c = messages[0].content %}{{ c if c is string else c | map(attribute='text') | join }}";
    assert_eq!(render(reads_parts, "user", &parts), "ab");
    assert_eq!(render(plain, "tool", &json!([{"type": "star"}])), "[{'type': 'star'}]");
    assert!(render(plain, "user", &json!([{"type": "image_url"}])).contains("part of the type \"image_url\""));
    assert!(render(plain, "user", &Value::Null).contains("message 1 has no content"));
}

#[test]
fn templates_render_as_in_transformers() {
    for tokenizer in both_formats("gpt-2") {
        for case in RECORDED["templates"].as_array().unwrap() {
            let rendered = tokenizer.render(&Chat {
                tools: Some(RECORDED["tools"].as_array().unwrap()),
                template: case["source"].as_str(),
                enable_thinking: Some(false),
                ..Chat::new(RECORDED["messages"].as_array().unwrap())
            });
            assert_eq!(rendered.as_deref().ok(), case["text"].as_str(), "{}: {rendered:?}", case["source"]);
        }
    }
}

#[test]
fn a_templated_prompt_has_one_start_token() {
    let messages = hello();
    let chat = Chat { template: Some("{{ bos_token }}{{ messages[0].content }}"), ..Chat::new(&messages) };
    for tokenizer in both_formats("llama-bpe") {
        assert_eq!(tokenizer.encode_chat(&chat).unwrap(), tokenizer.encode("the star", true).unwrap());
    }
}

#[test]
fn the_host_supplies_the_time_and_work_is_bounded() {
    let ([tokenizer, _], messages) = (both_formats("gpt-2"), hello());
    let render = |source, now_s| tokenizer.render(&Chat { template: Some(source), now_s, ..Chat::new(&messages) });
    assert_eq!(render("{{ strftime_now('%d %b %Y, %-H:%M') }}", Some(1_000_000_000)).unwrap(), "09 Sep 2001, 1:46");
    assert_eq!(render("{{ strftime_now is defined }}", None).unwrap(), "False");
    assert!(
        matches!(render("{{ raise_exception('No.') }}", None), Err(Error::Conversation(m)) if m.ends_with(": No."))
    );
    for runaway in [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{{ strftime_now('%') }}",
    ] {
        assert!(matches!(render(runaway, Some(0)), Err(Error::Template(_))), "{runaway}");
    }
}

#[test]
fn the_template_is_found_wherever_it_is_kept() {
    let messages = hello();
    let render = |tokenizer: Result<Option<Tokenizer>>| {
        let tokenizer = tokenizer.unwrap().unwrap();
        [None, Some(&[][..])].map(|tools| tokenizer.render(&Chat { tools, ..Chat::new(&messages) }).unwrap_or_default())
    };
    let mut files = recorded("gpt-2", "files");
    assert_eq!(render(from_files(&files)), ["", ""]);
    files["chat_template.json"] = json!({"chat_template": "processor"});
    assert_eq!(render(from_files(&files)), ["processor", "processor"]);
    files["tokenizer_config.json"]["chat_template"] =
        json!([{"name": "default", "template": "listed"}, {"name": "tool_use", "template": "tools"}]);
    assert_eq!(render(from_files(&files)), ["listed", "tools"]);
    files["chat_template.jinja"] = "file".into();
    assert_eq!(render(from_files(&files)), ["file", "file"]);

    let mut keys = recorded("gpt-2", "gguf");
    (keys["chat_template"], keys["chat_template.tool_use"]) = ("key".into(), "tools".into());
    assert_eq!(render(from_keys(&keys)), ["key", "tools"]);
}

#[test]
fn every_end_token_is_found() {
    let mut files = recorded("gemma", "files");
    files["special_tokens_map.json"] = json!({"eot_token": {"content": "<unk>"}});
    assert_eq!(from_files(&files).unwrap().unwrap().end_tokens(), [0, 2]);

    let mut keys = recorded("gemma", "gguf");
    (keys["eot_token_id"], keys["eom_token_id"]) = (7.into(), 5.into());
    assert_eq!(from_keys(&keys).unwrap().unwrap().end_tokens(), [2, 5, 7]);
}

#[test]
fn absent_and_bad_vocabularies_are_reported() {
    assert!(from_files(&json!({})).unwrap().is_none());
    assert!(from_keys(&json!({"model": "none"})).unwrap().is_none());
    for (key, value, cause) in [
        ("pre", json!("comet"), "unknown splitting rule \"comet\""),
        ("pre", Value::Null, "no splitting rule"),
        ("model", json!("rwkv"), "\"rwkv\""),
        ("token_type", json!([1]), "1 types"),
        ("merges", json!(["lonely"]), "not two tokens"),
        ("eos_token_id", json!(9999), "eos token is 9999"),
    ] {
        let mut keys = recorded("gpt-2", "gguf");
        keys[key] = value;
        let message = from_keys(&keys).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    for (place, value, cause) in [
        ("", json!("{\"model\": {"), "tokenizer.json is damaged"),
        ("/model", json!({"type": "Unigram", "vocab": [["a", 0.0]]}), "a Unigram model"),
        ("/model/vocab/a", json!(4_000_000_000u32), "the limit is"),
        ("/model/merges/0", json!(["no", "such"]), "absent token"),
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "?"}), "Precompiled"),
    ] {
        let mut files = recorded("gpt-2", "files");
        *files["tokenizer.json"].pointer_mut(place).unwrap() = value;
        let message = from_files(&files).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

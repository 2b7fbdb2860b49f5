//! Chat templates.

use blueshift_text::{Chat, Error, Result, Tokenizer};
use serde_json::{Value, json};

use crate::{RECORDED, both_formats, from_files, from_keys, recorded};

fn hello() -> [Value; 1] {
    [json!({"role": "user", "content": "the star"})]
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
fn the_host_supplies_the_time() {
    let ([tokenizer, _], messages) = (both_formats("gpt-2"), hello());
    let render = |source, now_s| tokenizer.render(&Chat { template: Some(source), now_s, ..Chat::new(&messages) });
    assert_eq!(render("{{ strftime_now('%d %b %Y, %-H:%M') }}", Some(1_000_000_000)).unwrap(), "09 Sep 2001, 1:46");
    assert_eq!(render("{{ strftime_now is defined }}", None).unwrap(), "False");
    assert!(
        matches!(render("{{ raise_exception('No.') }}", None), Err(Error::Conversation(m)) if m.ends_with(": No."))
    );
    assert!(matches!(render("{{ strftime_now('%') }}", Some(0)), Err(Error::Template(_))));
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

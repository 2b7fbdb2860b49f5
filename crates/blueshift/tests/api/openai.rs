//! OpenAI's shapes, against the plain calls that they stand for. The official clients test them through the server.

use blueshift::{Message, Model, Options, Prompt, openai::Request};
use serde_json::{Value, json};

use crate::support::{spelled, tiny};

fn body(fields: Value) -> Value {
    let mut body = json!({"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "ignore_eos": true});
    body["max_tokens"] = 24.into();
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

fn chat(model: &Model, fields: Value) -> Value {
    Request::chat(body(fields)).unwrap().start(model, &Options::new(), "tiny").unwrap().finish().unwrap()
}

#[test]
fn each_sampling_field_is_its_option() {
    let model = tiny("llama").deterministic(true).load().unwrap();
    let plain = || Options::new().seed(1).ignore_eos(true).max_tokens(24);
    let text = |options| model.generate("Hi", &options).unwrap().text;
    let (letter, third) = (spelled(b"x")[0], model.generate("Hi", &plain()).unwrap().token_ids[2]);
    for (fields, options) in [
        (json!({"temperature": 0.3}), plain().temperature(0.3)),
        (json!({"top_k": 2}), plain().top_k(2)),
        (json!({"top_k": -1, "temperature": 2}), plain().top_k(0).temperature(2.0)),
        (json!({"top_p": 0.2}), plain().top_p(0.2)),
        (json!({"min_p": 0.9}), plain().min_p(0.9)),
        (json!({"repetition_penalty": 0.2}), plain().repetition_penalty(0.2)),
        (
            json!({"repetition_penalty": 0.2, "repetition_penalty_window": 1}),
            plain().repetition_penalty(0.2).repetition_penalty_window(1),
        ),
        (json!({"stop_token_ids": [third]}), plain().stop_token(third)),
        (json!({"presence_penalty": -2}), plain().presence_penalty(-2.0)),
        (json!({"frequency_penalty": -2}), plain().frequency_penalty(-2.0)),
        (json!({"seed": -1}), plain().seed(u64::MAX)),
        (json!({"max_completion_tokens": 3}), plain().max_tokens(3)),
        (json!({"max_tokens": 3, "max_completion_tokens": 9}), plain().max_tokens(3)),
        (json!({"logit_bias": {letter.to_string(): 100}}), plain().logit_bias(letter, 100.0)),
    ] {
        let expected = text(options);
        assert_ne!(expected, text(plain()), "{fields} must make a difference");
        assert_eq!(chat(&model, fields.clone())["choices"][0]["message"]["content"], expected, "{fields}");
    }
}

#[test]
fn chunks_join_to_the_whole_response() {
    let model = tiny("llama").deterministic(true).load().unwrap();
    let fields = json!({"n": 3, "logprobs": true, "stream_options": {"include_usage": true}});
    let mut completion = Request::chat(body(fields)).unwrap().start(&model, &Options::new(), "tiny").unwrap();
    let chunks: Vec<_> = completion.by_ref().map(Result::unwrap).collect();
    let whole = completion.finish().unwrap();
    for (index, choice) in whole["choices"].as_array().unwrap().iter().enumerate() {
        let own: Vec<_> = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|own| own["index"] == index).collect();
        let text: String = own.iter().filter_map(|own| own["delta"]["content"].as_str()).collect();
        let tokens: Value = own.iter().filter_map(|own| own["logprobs"]["content"].get(0)).cloned().collect();
        assert_eq!((&text.into(), &tokens), (&choice["message"]["content"], &choice["logprobs"]["content"]));
        assert_eq!([&own[0]["delta"]["role"], &own[own.len() - 1]["finish_reason"]], ["assistant", "length"]);
    }
    assert_eq!([&chunks[chunks.len() - 1], &whole].map(|last| &last["usage"]["completion_tokens"]), [72, 72]);
}

#[test]
fn instructions_in_a_row_are_one_system_message() {
    let model = tiny("llama").deterministic(true).load().unwrap();
    let parts = json!([{"type": "text", "text": "Be"}, {"type": "text", "text": "kind."}]);
    let turns = [("developer", json!("One.")), ("system", json!("Two.")), ("developer", parts), ("user", json!("Hi"))];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let prompt = Prompt::messages([Message::system("One.\n\nTwo.\n\nBe\nkind."), Message::user("Hi")]);
    let reply = model.generate(prompt, &Options::new().seed(1).ignore_eos(true).max_tokens(24)).unwrap();
    let response = chat(&model, json!({"messages": messages}));
    assert_eq!(response["usage"]["prompt_tokens"], reply.usage.prompt_tokens);
    assert_eq!(response["choices"][0]["message"]["content"], reply.text);
}

#[test]
fn a_bad_field_is_refused_by_its_path() {
    let said = |content| json!({"messages": [{"role": "user", "content": content}]});
    for (fields, code, param) in [
        (json!({"messages": null}), "missing_required_parameter", "messages"),
        (json!({"messages": []}), "invalid_value", "messages"),
        (json!({"messages": [{"role": "robot", "content": ""}]}), "invalid_value", "messages[0].role"),
        (
            json!({"messages": [{"role": "tool", "content": ""}]}),
            "missing_required_parameter",
            "messages[0].tool_call_id",
        ),
        (said(json!(7)), "invalid_value", "messages[0].content"),
        (said(json!([{"type": "input_audio"}])), "invalid_value", "messages[0].content[0].type"),
        (json!({"n": 65}), "invalid_value", "n"),
        (json!({"max_tokens": -1}), "invalid_value", "max_tokens"),
        (json!({"temperature": "1"}), "invalid_value", "temperature"),
        (json!({"stop": ["a", ""]}), "invalid_value", "stop[1]"),
        (json!({"top_logprobs": 2}), "invalid_value", "top_logprobs"),
        (json!({"logit_bias": {"5": 101}}), "invalid_value", "logit_bias.5"),
        (json!({"tool_choice": "required"}), "invalid_value", "tool_choice"),
        (json!({"tool_choice": {"function": {"name": "f"}}}), "invalid_value", "tool_choice.function.name"),
        (json!({"reasoning_effort": "some"}), "invalid_value", "reasoning_effort"),
        (json!({"chat_template_kwargs": {"messages": []}}), "unsupported_parameter", "chat_template_kwargs.messages"),
        (json!({"typical_p": 0.5}), "unsupported_parameter", "typical_p"),
    ] {
        let error = Request::chat(body(fields)).unwrap_err();
        assert_eq!((error.status(), error.code(), &error.to_json()["error"]["param"]), (400, code, &param.into()));
    }
}

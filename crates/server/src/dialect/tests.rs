//! What a small model cannot be made to do: reason, talk and make two calls in one reply, or fail midway. The expected
//! shapes are those of the official clients' types.

use blueshift::openai::{ApiError, Fields};
use serde_json::{Value, json};

use super::{Dialect, Event, Messages, Responses, anthropic, responses};

fn response(kind: &str, content: Value, finish_reason: Option<&str>) -> Value {
    let usage = json!({
        "prompt_tokens": 10, "completion_tokens": 7, "total_tokens": 17,
        "prompt_tokens_details": { "cached_tokens": 4 }, "completion_tokens_details": { "reasoning_tokens": 2 },
    });
    let choice = json!({ "index": 0, kind: content, "finish_reason": finish_reason });
    json!({ "id": "chatcmpl-1", "created": 5, "model": "m", "choices": [choice], "usage": usage })
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn chunks() -> Vec<Value> {
    let deltas = [
        json!({ "role": "assistant", "content": "" }),
        json!({ "reasoning_content": "Let me " }),
        json!({ "reasoning_content": "see.", "content": "Looking." }),
        json!({ "tool_calls": [call("a", "find", "{\"n\":")] }),
        json!({ "tool_calls": [{ "function": { "arguments": " 1}" } }, call("b", "patch", "{\"input\": \"+x\"}")] }),
    ];
    let last = response("delta", json!({}), Some("tool_calls"));
    deltas.into_iter().map(|delta| response("delta", delta, None)).chain([last]).collect()
}

fn whole() -> Value {
    let calls = [call("a", "find", "{\"n\": 1}"), call("b", "patch", "{\"input\": \"+x\"}")];
    let message = json!({ "reasoning_content": "Let me see.", "content": "Looking.", "tool_calls": calls });
    response("message", message, Some("tool_calls"))
}

fn data(events: Vec<Event>) -> Vec<Value> {
    let read = |Event { name, data }| {
        let data: Value = serde_json::from_str(&data).unwrap();
        assert_eq!(data["type"].as_str(), name);
        data
    };
    events.into_iter().map(read).collect()
}

fn stream(mut dialect: impl Dialect) -> Vec<Value> {
    let events: Vec<_> = chunks().into_iter().flat_map(|chunk| dialect.events(chunk)).collect();
    data([events, dialect.end()].concat())
}

fn messages() -> Messages {
    Messages::read(json!({ "max_tokens": 7, "messages": [{ "role": "user", "content": "Hi" }] })).unwrap().0
}

fn responses() -> Responses {
    Responses::read(json!({ "input": "Hi", "tools": [{ "type": "custom", "name": "patch" }] })).unwrap().0
}

/// The reply as it comes back, with a result and the user's next words. `find` has its arguments spelt so.
fn next_turns(arguments: &str) -> Value {
    let calls = [call("a", "find", arguments), call("b", "patch", "{\"input\":\"+x\"}")];
    json!([
        { "role": "assistant", "content": "Looking.", "reasoning_content": "Let me see.", "tool_calls": calls },
        { "role": "tool", "tool_call_id": "a", "content": "Found." },
        { "role": "user", "content": "Go on." },
    ])
}

#[test]
fn a_message_has_a_block_for_each_part() {
    let message = messages().whole(whole());
    let content = json!([
        { "type": "thinking", "thinking": "Let me see.", "signature": "" },
        { "type": "text", "text": "Looking." },
        { "type": "tool_use", "id": "a", "name": "find", "input": { "n": 1 } },
        { "type": "tool_use", "id": "b", "name": "patch", "input": { "input": "+x" } },
    ]);
    assert_eq!((&message["content"], &message["stop_reason"]), (&content, &json!("tool_use")));
    assert_eq!(["input_tokens", "cache_read_input_tokens"].map(|name| &message["usage"][name]), [6, 4]);

    let events = stream(messages());
    let brief = |event: &Value| {
        let kind = [&event["delta"], &event["content_block"], event].into_iter().find_map(|own| own["type"].as_str());
        format!("{}{}", kind.unwrap(), event["index"].as_u64().map(|index| format!(" {index}")).unwrap_or_default())
    };
    assert_eq!(
        events.iter().map(brief).collect::<Vec<_>>().join(", "),
        "message_start, thinking 0, thinking_delta 0, thinking_delta 0, signature_delta 0, content_block_stop 0, \
         text 1, text_delta 1, content_block_stop 1, tool_use 2, input_json_delta 2, input_json_delta 2, \
         content_block_stop 2, tool_use 3, input_json_delta 3, content_block_stop 3, message_delta, message_stop"
    );

    let answer = json!([
        { "type": "tool_result", "tool_use_id": "a", "content": "Found." }, { "type": "text", "text": "Go on." },
    ]);
    let turns = json!([{ "role": "assistant", "content": content }, { "role": "user", "content": answer }]);
    let chat = anthropic::request::translate(Fields::of(json!({ "messages": turns })).unwrap()).unwrap();
    assert_eq!(chat["messages"], next_turns("{\"n\":1}"));
}

#[test]
fn a_response_has_an_item_for_each_part_whole_or_streamed() {
    let response = responses().whole(whole());
    let output = response["output"].as_array().unwrap();
    let kinds: Vec<_> = output.iter().map(|item| &item["type"]).collect();
    assert_eq!(kinds, ["reasoning", "message", "function_call", "custom_tool_call"]);
    let [thought, said] = [0, 1].map(|index| &output[index]["content"][0]["text"]);
    assert_eq!(
        [thought, said, &output[2]["arguments"], &output[3]["input"]],
        ["Let me see.", "Looking.", "{\"n\": 1}", "+x"]
    );

    let events = stream(responses());
    let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
    assert!(done.map(|event| &event["item"]).eq(output));
    let last = events.last().unwrap();
    assert_eq!((&last["type"], &last["response"]), (&json!("response.completed"), &response));

    let result = json!({ "type": "function_call_output", "call_id": "a", "output": "Found." });
    let input = [&output[..], &[result, json!({ "role": "developer", "content": "Go on." })]].concat();
    let chat = responses::request::translate(json!({ "input": input }), &mut Default::default()).unwrap();
    assert_eq!(chat["messages"], next_turns("{\"n\": 1}"));
}

#[test]
fn a_failure_is_the_last_event() {
    fn fail(mut dialect: impl Dialect) -> Value {
        chunks().into_iter().take(3).for_each(|chunk| drop(dialect.events(chunk)));
        data(dialect.failure(&ApiError::new(503, "device_error", None, "lost"))).pop().unwrap()
    }
    let error = fail(messages());
    assert_eq!(error, json!({ "type": "error", "error": { "type": "overloaded_error", "message": "lost" } }));
    let failed = fail(responses());
    let Value::Object(response) = &failed["response"] else { panic!("{failed}") };
    assert_eq!(
        [&failed["type"], &response["status"], &response["error"]["message"]],
        ["response.failed", "failed", "lost"]
    );
}

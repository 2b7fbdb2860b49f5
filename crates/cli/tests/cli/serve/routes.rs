//! What each route answers, and the limits on what it takes.

use std::time::Duration;

use blueshift::Options;
use blueshift_server::{Catalog, Recipe, Settings};
use blueshift_testkit::case;
use serde_json::{Value, json};

use super::{
    CHAT, ENDLESS, TEXT, chat, eventually,
    running::{Running, Tiny},
    streamed,
};

fn anthropic(more: Value) -> Value {
    let mut body = chat(5, more);
    body.as_object_mut().unwrap().remove("ignore_eos");
    body
}

#[test]
fn every_dialect_gives_the_librarys_reply_whole_and_streamed() {
    let ((server, tiny), messages, tokens) =
        (Running::tiny(Settings::default()), chat(1, json!({}))["messages"].take(), 8);
    let model = tiny.loader().unwrap().load().unwrap();
    let reply = model.generate("Hello", &Options::new().temperature(0.0).max_tokens(tokens)).unwrap();
    let text = json!(reply.text);
    let body = |limit: &str, turns: &str, stream: bool| json!({"model": "any", turns: messages, limit: tokens, "temperature": 0, "stream": stream});
    let dialects = [
        (CHAT, "max_tokens", "messages", "/choices/0/message/content", "data: [DONE]"),
        ("/v1/messages", "max_tokens", "messages", "/content/0/text", "event: message_stop\n"),
        ("/v1/responses", "max_output_tokens", "input", "/output/0/content/0/text", "event: response.incomplete\n"),
    ];
    for (path, limit, turns, pointer, last) in dialects {
        let whole = server.post(path, &body(limit, turns, false)).ok();
        assert_eq!((whole.pointer(pointer), &whole["model"]), (Some(&text), &json!("tiny")), "{whole}");
        let events = server.post(path, &body(limit, turns, true)).events();
        assert!(events.last().unwrap().starts_with(last), "{events:?}");
    }
    assert_eq!(server.post(CHAT, &body("max_tokens", "messages", true)).content(), text);
    let counted = server.post("/v1/messages/count_tokens", &json!({"messages": messages})).ok();
    assert_eq!(counted, json!({"input_tokens": reply.usage.prompt_tokens}));

    let turns: Vec<blueshift::Message> = serde_json::from_value(json!(messages)).unwrap();
    for (body, prompt) in [
        (json!({"messages": messages}), blueshift::Prompt::messages(turns)),
        (json!({"prompt": "Hi"}), blueshift::Prompt::raw("Hi")),
        (json!({"prompt": "Hi", "verbatim": true}), blueshift::Prompt::verbatim("Hi")),
        (json!({"prompt": [70, 71]}), blueshift::Prompt::ids([70, 71])),
    ] {
        let own = model.tokenize(prompt).unwrap();
        assert_eq!(server.post("/v1/tokenize", &body).ok(), json!({"text": own.text, "ids": own.ids}));
    }
    server.post("/v1/tokenize", &json!({"prompt": ["a", "b"]})).refused(400, "invalid_value");

    let expected = case("llama").expected;
    let ids = json!({"prompt": expected.prompt_ids, "max_tokens": tokens, "temperature": 0});
    assert_eq!(
        server.post(TEXT, &ids).ok()["choices"][0]["text"],
        model.decode(&expected.greedy_ids[..tokens]).unwrap()
    );
}

#[test]
fn mistakes_get_json_errors_in_the_dialect_of_their_route() {
    let tiny = Tiny { context: 64, ..Tiny::new() };
    let server = Running::start(Catalog::Named(vec![tiny.offer("tiny")]), Settings::default());
    assert!(server.get("/v1/nothing").refused(404, "not_found").contains("/v1/nothing"));
    let wrong_method = server.get(CHAT);
    assert_eq!(wrong_method.header("allow"), Some("POST"));
    wrong_method.refused(405, "method_not_allowed");
    server.get("/v1/models/%ff").refused(400, "invalid_value");
    for body in ["", "{", "{} {}"] {
        assert!(server.call("POST", CHAT, body).response().refused(400, "invalid_json").contains("line 1"));
    }
    let head = format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\n");
    for body in [b"\xff\xfe{\0", b"\xfe\xff\0{", b"{\0}\0", b"\0{\0}"] {
        let response = server.raw([head.as_bytes(), body].concat()).response();
        assert!(response.refused(400, "invalid_json").contains("UTF-16"));
    }
    server.with("content-encoding", "gzip").post(CHAT, &chat(1, json!({}))).refused(415, "unsupported_encoding");
    server.call("POST", CHAT, &format!("\u{feff}{}\r\n", chat(1, json!({})))).response().ok();

    let long = json!({"stream": true, "messages": [{"role": "user", "content": "x".repeat(100)}]});
    assert!(server.post(CHAT, &chat(1, long.clone())).refused(400, "context_length_exceeded").contains("64"));
    // It has a token for each byte, of which only the first few are encoded.
    let huge = server.post(TEXT, &json!({"prompt": "é".repeat(2_000_000)})).refused(400, "context_length_exceeded");
    assert!(huge.contains("about 4000000 tokens, and the context holds 64"), "{huge}");
    for (response, status, kind) in [
        (server.post("/v1/messages", &anthropic(long)), 400, "invalid_request_error"),
        (server.call("POST", "/v1/messages/count_tokens", "{").response(), 400, "invalid_request_error"),
        (server.with("anthropic-version", "2023-06-01").get("/v1/models/other"), 404, "not_found_error"),
    ] {
        let body = response.json(status);
        assert_eq!((&body["type"], &body["error"]["type"]), (&json!("error"), &json!(kind)));
    }
}

#[test]
fn bodies_are_held_to_their_limits() {
    const LIMIT: usize = 16 << 20;
    let (server, _) = Running::tiny(Settings::default());
    let padded = |bytes: usize| {
        let body = chat(1, json!({})).to_string();
        " ".repeat(bytes - body.len()) + &body
    };
    server.call("POST", CHAT, &padded(LIMIT)).response().ok();
    let chunked = format!("{:x}\r\n{}\r\n0\r\n\r\n", 2 * LIMIT, padded(2 * LIMIT));
    for call in [
        server.with("content-length", LIMIT + 1).call("POST", CHAT, ""),
        server.call("POST", CHAT, &padded(LIMIT + 1)),
        server.with("transfer-encoding", "chunked").call("POST", CHAT, &chunked),
    ] {
        assert!(call.response().refused(413, "request_too_large").contains("16 MiB"));
    }

    assert_eq!(
        [60_000, 70_000].map(|bytes| server.with("x-long", "x".repeat(bytes)).get("/health").status),
        [200, 431]
    );

    let nested = |levels: usize| {
        let variables = json!({"chat_template_kwargs": {"deep": "HERE"}});
        let lists = "[".repeat(levels - 2) + &"]".repeat(levels - 2);
        server.call("POST", CHAT, &chat(1, variables).to_string().replace("\"HERE\"", &lists)).response()
    };
    nested(127).ok();
    for levels in [128, 1_000_000] {
        assert!(nested(levels).refused(400, "invalid_json").contains("127 levels"));
    }
    let schema = json!({"type": "json_schema", "json_schema": {"schema": {"const": "x".repeat(4 << 20)}}});
    let large = server.post(CHAT, &chat(1, json!({"stream": true, "response_format": schema})));
    assert!(large.refused(400, "invalid_value").contains("more than 1048576 bytes"));
}

#[test]
fn a_full_queue_refuses_at_once_and_counts_each_choice() {
    let (server, tiny) = Running::tiny(Settings { queue: 3, ..Settings::default() });
    server.post(CHAT, &chat(1, json!({"n": 4}))).refused(400, "too_many_choices");
    tiny.steps.allow(0);
    let pair = server.send(CHAT, &chat(2, json!({"n": 2})));
    server.await_metric("requests_running", 2);
    server.post(CHAT, &chat(1, json!({"n": 2}))).refused(429, "queue_full");
    let third = server.post(CHAT, &streamed(2));
    let full = server.post(CHAT, &streamed(2));
    assert_eq!(full.header("retry-after"), Some("1"));
    assert!(full.refused(429, "queue_full").contains('3'));
    assert_eq!(["open", "running", "queued"].map(|name| server.metric(&format!("requests_{name}"))), [3.0, 2.0, 1.0]);
    server.get("/health").ok();

    tiny.steps.open();
    assert_eq!((&pair.response().ok()["usage"]["completion_tokens"], &*third.content()), (&json!(4), "aa"));
    server.await_metric("requests_open", 0);
    server.post(CHAT, &chat(1, json!({"n": 3}))).ok();
}

#[test]
fn a_client_that_has_the_end_of_its_reply_finds_its_place_free() {
    let (server, _) = Running::tiny(Settings { queue: 1, ..Settings::default() });
    for _ in 0..50 {
        let mut stream = server.post(CHAT, &streamed(1));
        while stream.event().unwrap() != "data: [DONE]" {}
        server.post(CHAT, &chat(1, json!({}))).ok();
    }
}

#[test]
fn many_clients_share_their_steps() {
    let (server, tiny) = Running::tiny(Settings::default());
    tiny.steps.allow(0);
    let streams: Vec<_> = (0..32).map(|_| server.post(CHAT, &streamed(50))).collect();
    tiny.steps.open();
    streams.into_iter().for_each(|stream| assert_eq!(stream.content(), "a".repeat(50)));
    assert!(tiny.steps.arrived() < 2 * 50, "{} steps", tiny.steps.arrived());
}

#[test]
fn a_silent_stream_is_kept_alive() {
    assert_eq!(Settings::default().keep_alive, Duration::from_secs(10));
    let (server, tiny) = Running::tiny(Settings { keep_alive: Duration::from_millis(20), ..Settings::default() });
    tiny.steps.allow(0);
    let mut chat = server.post(CHAT, &streamed(2));
    let mut messages = server.post("/v1/messages", &anthropic(json!({"stream": true})));
    for _ in 0..3 {
        assert_eq!(chat.event().unwrap(), ": keep-alive");
        assert!(messages.event().unwrap().starts_with("event: ping\n"));
    }
    tiny.steps.open();
    assert_eq!(chat.content(), "aa");
}

#[test]
fn metrics_count_what_clients_were_told_under_labels_of_the_servers_own() {
    let name = "a\"b\n";
    let server = Running::start(Catalog::Named(vec![Tiny::new().offer(name)]), Settings::default());
    let more = json!({"model": "stranger", "messages": [{"role": "user", "content": "x".repeat(80)}]});
    let usages = [4, 6].map(|tokens| server.post(CHAT, &chat(tokens, more.clone())).ok()["usage"].take());
    server.get("/stranger").refused(404, "not_found");
    server.get("/v1/models/stranger").refused(404, "model_not_found");

    let prompt = usages[0]["prompt_tokens"].as_f64().unwrap();
    assert_eq!(usages[1]["prompt_tokens_details"]["cached_tokens"], prompt as u64 - 1);
    for (metric, value) in [
        (r#"prompt_tokens_total{model="a\"b\n"}"#, 2.0 * prompt),
        ("cached_tokens_total", prompt - 1.0),
        ("cache_hit_ratio", (prompt - 1.0) / (2.0 * prompt)),
        ("completion_tokens_total", 10.0),
        (r#"replies_total{model="a\"b\n",reason="length"}"#, 2.0),
        ("time_to_first_token_seconds_count", 2.0),
        ("time_per_token_seconds_count", 2.0),
        // Two pages: 64 tokens, 3 layers, keys and values, 2 heads of 32 halves.
        ("cache_used_bytes", f64::from(2 * 64 * 3 * 2 * 2 * 32 * 2)),
        (r#"http_responses_total{route="/v1/chat/completions",status="200"}"#, 2.0),
        (r#"http_responses_total{route="other",status="404"}"#, 1.0),
    ] {
        assert_eq!(server.metric(metric), value, "{metric}");
    }
    assert!(server.metric("cache_budget_bytes") > server.metric("cache_used_bytes"));
    let report = server.get("/metrics").text();
    assert!(!report.contains("stranger") && report.ends_with("# EOF\n"), "{report}");
}

#[test]
fn a_server_is_ready_from_its_load_until_it_is_stopped_and_then_finishes_its_replies() {
    let tiny = Tiny::new();
    tiny.loads.allow(0);
    let mut server = Running::spawn(Catalog::Named(vec![tiny.offer("tiny")]), Settings::default());
    server.get("/health").refused(503, "loading");
    tiny.steps.allow(0);
    let early = server.send(CHAT, &chat(3, json!({})));
    tiny.loads.open();
    let (stream, leaver, _idle) =
        (server.post(CHAT, &streamed(3)), server.post(CHAT, &streamed(ENDLESS)), server.raw(""));
    assert_eq!(server.get("/health").ok()["status"], "ok");
    server.await_metric("requests_open", 3);

    server.stop();
    eventually(|| server.get("/health").status == 503);
    server.post(CHAT, &streamed(1)).refused(503, "shutting_down");
    drop(leaver);
    tiny.steps.open();
    assert_eq!((&early.response().ok()["usage"]["completion_tokens"], &*stream.content()), (&json!(3), "aaa"));
    assert_eq!(tiny.loads.arrived(), 1);
    drop(server);
}

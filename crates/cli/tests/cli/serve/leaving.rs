//! Clients that leave, stall or dawdle.

use std::{io::Read, time::Duration};

use blueshift_server::Settings;
use serde_json::{Value, json};

use super::{
    CHAT, ENDLESS, TEXT, chat, eventually,
    running::{Running, Tiny},
    streamed,
};

const CANCELLED: &str = r#"replies_total{model="tiny",reason="cancelled"}"#;

/// An endless stream of large chunks, since each has the model's name.
fn flood(settings: Settings) -> (Running, Tiny, Value) {
    let (tiny, name) = (Tiny::new(), "n".repeat(100_000));
    (Running::start(blueshift_server::Catalog::Named(vec![tiny.offer(&name)]), settings), tiny, streamed(ENDLESS))
}

#[test]
fn a_client_that_leaves_stops_its_reply() {
    let (server, tiny) = Running::tiny(Settings::default());
    for (count, stream) in [(2, false), (4, true)] {
        let before = tiny.steps.arrived();
        let call = server.send(CHAT, &chat(ENDLESS, json!({"stream": stream, "n": 2})));
        eventually(|| tiny.steps.arrived() > before + 5);
        drop(call);
        server.await_metric("requests_open", 0);
        assert_eq!((server.metric(CANCELLED), server.metric("requests_running")), (f64::from(count), 0.0));
    }
}

#[test]
fn a_client_that_leaves_in_prefill_or_in_the_queue_gets_no_further_step() {
    for stream in [false, true] {
        let (server, tiny) = Running::tiny(Settings::default());
        let long = |id: u32| json!({"prompt": vec![id; 20_000], "stream": stream});
        tiny.steps.allow(1);
        let reading = server.send(TEXT, &long(5));
        eventually(|| tiny.steps.arrived() == 2);
        let queued = server.send(TEXT, &long(6));
        server.await_metric("requests_queued", 1);

        drop(queued);
        server.await_metric("requests_open", 1);
        assert_eq!((server.metric("requests_queued"), server.metric("requests_running")), (0.0, 1.0));
        drop(reading);
        server.await_metric("requests_running", 0);
        tiny.steps.open();
        server.await_metric("requests_open", 0);
        assert_eq!((server.metric(CANCELLED), tiny.steps.arrived()), (2.0, 2));
    }
}

#[test]
fn a_client_that_leaves_during_a_load_gets_no_reply_and_starts_no_other_load() {
    let tiny = Tiny::new();
    let server = Running::start(tiny.listed(&["a", "b"]), Settings::default());
    tiny.loads.allow(0);
    let loading = server.send(CHAT, &chat(ENDLESS, json!({"model": "a"})));
    eventually(|| tiny.loads.arrived() == 1);
    let waiting = ["a", "b"].map(|model| server.send(CHAT, &chat(ENDLESS, json!({"model": model, "stream": true}))));
    server.await_metric("requests_queued", 3);
    drop((loading, waiting));
    server.await_metric("requests_open", 0);
    assert_eq!(server.metric("requests_queued"), 0.0);

    tiny.loads.open();
    server.post(CHAT, &chat(1, json!({"model": "a"}))).ok();
    assert_eq!((tiny.loads.arrived(), tiny.steps.arrived()), (1, 1));
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_and_is_told_when_it_is_too_far_behind() {
    // It is more than the sockets hold.
    let patient = Settings { patience: 10 * super::PATIENCE, unread_bytes: 24 << 20, ..Settings::default() };
    let (server, _, endless) = flood(patient);
    let stalled = server.post(CHAT, &endless);
    server.await_metric("replies_total", 1);
    assert_eq!((server.metric("requests_running"), server.metric("requests_open")), (0.0, 1.0));
    assert_eq!(server.post(CHAT, &streamed(3)).content(), "aaa");
    let events = stalled.events();
    assert!(events.len() < 1000 && events.last().unwrap().contains("client_too_slow"));
}

#[test]
fn slow_and_idle_connections_time_out() {
    let (server, tiny, endless) =
        flood(Settings { patience: Duration::from_millis(500), unread_bytes: usize::MAX, ..Settings::default() });
    tiny.steps.allow(300);
    let stalled = server.post(CHAT, &endless);
    let unsent = server.with("content-length", 100).call("POST", CHAT, "{");
    for mut call in [server.raw(""), server.raw("POST /v1/chat"), server.call("GET", "/health", "")] {
        call.0.read_to_end(&mut Vec::new()).expect("the server hangs up");
    }
    unsent.response().refused(408, "request_timeout");
    tiny.steps.open();
    server.await_metric("requests_open", 0);
    assert!(server.get("/metrics").text().contains(r#"reason="cancelled"} 1"#));
    drop(stalled);

    // Waiting for a reply is no idleness.
    tiny.steps.allow(0);
    let waiting = server.send(CHAT, &chat(1, json!({})));
    server.await_metric("requests_open", 1);
    server.raw("").0.read_to_end(&mut Vec::new()).unwrap();
    tiny.steps.open();
    waiting.response().ok();
}

//! Which model answers, and when it is loaded and unloaded.

use std::{sync::Arc, time::Duration};

use blueshift_server::{Catalog, Recipe, Settings};
use serde_json::{Value, json};

use super::{
    CHAT, chat,
    client::Client,
    eventually,
    running::{Running, Tiny},
};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn ask(server: &Client, model: &str) -> Value {
    server.post(CHAT, &chat(1, json!({"model": model}))).ok()["model"].take()
}

fn loaded(server: &Client) -> String {
    NAMES.into_iter().filter(|name| server.metric(&format!("model_loaded{{model=\"{name}\"}}")) == 1.0).collect()
}

/// A server with room for so many models and a half.
fn cramped(room: u64) -> (Running, Tiny) {
    let tiny = Tiny { context: 512, ..Tiny::new() };
    let each = tiny.loader().unwrap().plan().unwrap().cpu.total;
    let settings = Settings { memory_bytes: Some(room * each + each / 2), ..Settings::default() };
    (Running::start(tiny.listed(&NAMES), settings), tiny)
}

#[test]
fn among_several_models_a_name_must_be_one_of_theirs() {
    let (names, tiny) = (["first", "owner/name:Q8_0"], Tiny::new());
    let server = Running::start(Catalog::Named(names.map(|name| tiny.offer(name)).into()), Settings::default());
    assert_eq!((server.models(), tiny.loads.arrived()), (json!(names), 2));
    assert_eq!(names.map(|name| ask(&server, name)), names);
    assert_eq!(server.post(CHAT, &chat(1, json!({}))).ok()["model"], "first");
    for path in ["/v1/models/owner/name:Q8_0", "/v1/models/owner%2Fname%3AQ8_0"] {
        assert_eq!(server.get(path).ok()["id"], names[1]);
    }
    let unknown = server.post(CHAT, &chat(1, json!({"model": "x".repeat(10_000), "stream": true})));
    assert!(unknown.refused(404, "model_not_found").len() < 300);
}

#[test]
fn a_model_loads_once_however_many_ask_and_holds_up_no_other() {
    let tiny = Tiny::new();
    let server = Running::start(tiny.listed(&NAMES), Settings::default());
    assert_eq!((server.models(), &*loaded(&server)), (json!(NAMES), ""));
    server.post(CHAT, &chat(1, json!({}))).refused(400, "model_required");
    ask(&server, "a");
    tiny.loads.allow(0);
    let calls: Vec<_> = (0..8).map(|_| server.send(CHAT, &chat(2, json!({"model": "b"})))).collect();
    server.await_metric("requests_queued", 8);
    assert_eq!((ask(&server, "a"), server.get("/health").status), (json!("a"), 200));
    tiny.loads.open();
    calls.into_iter().for_each(|call| assert_eq!(call.response().ok()["model"], "b"));
    assert_eq!((tiny.loads.arrived(), &*loaded(&server)), (2, "ab"));
}

#[test]
fn the_least_recently_used_idle_model_makes_way() {
    let (server, tiny) = cramped(2);
    for (model, then) in [("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")] {
        assert_eq!((ask(&server, model), &*loaded(&server)), (json!(model), then));
    }
    // Each is held to a cache of its 512 tokens: 3 layers, keys and values, 2 heads of 32 halves.
    assert_eq!(server.metric("cache_budget_bytes"), f64::from(2 * 512 * 3 * 2 * 2 * 32 * 2));

    tiny.steps.allow(0);
    let busy = server.send(CHAT, &chat(1, json!({"model": "c"})));
    server.await_metric("requests_running", 1);
    let next = server.send(CHAT, &chat(1, json!({"model": "a"})));
    eventually(|| loaded(&server) == "ac");
    tiny.steps.open();
    assert_eq!([busy, next].map(|call| call.response().status), [200; 2]);
}

#[test]
fn an_ample_budget_is_divided_equally_and_none_of_it_is_left_unused() {
    let (server, tiny) = cramped(30);
    NAMES.into_iter().for_each(|model| assert_eq!(ask(&server, model), model));
    let planned = tiny.loader().unwrap().plan().unwrap().cpu;
    let share = (30 * planned.total + planned.total / 2) / 3;
    assert_eq!(
        (&*loaded(&server), server.metric("cache_budget_bytes")),
        ("abc", 3.0 * (share - planned.weights) as f64)
    );
}

#[test]
fn no_model_makes_way_for_one_that_can_never_fit() {
    let (small, large) = (Tiny { context: 512, ..Tiny::new() }, Tiny::new());
    let memory_bytes = Some(2 * small.loader().unwrap().plan().unwrap().cpu.total);
    let catalog = Catalog::Listed(Arc::new(move || Ok(vec![small.offer("a"), large.offer("b")])));
    let server = Running::start(catalog, Settings { memory_bytes, ..Settings::default() });
    ask(&server, "a");
    let refusal = server.post(CHAT, &chat(1, json!({"model": "b"}))).refused(503, "model_not_loaded");
    assert!(refusal.contains("too large") && loaded(&server) == "a", "{refusal}");
}

#[test]
fn a_busy_model_finishes_its_replies_before_it_makes_way() {
    let (server, tiny) = cramped(1);
    tiny.steps.allow(0);
    let send = |model: &str| server.send(CHAT, &chat(5, json!({"model": model})));
    let first = send("a");
    server.await_metric("requests_running", 1);
    let (leaver, mut calls) = (send("c"), vec![first, send("b"), send("b")]);
    server.await_metric("requests_queued", 3);
    drop(leaver);
    server.await_metric("requests_queued", 2);
    assert_eq!((&*loaded(&server), tiny.loads.arrived()), ("a", 1));

    calls.extend(["a", "c", "b", "a", "c"].map(send));
    tiny.steps.open();
    calls.into_iter().for_each(|call| assert_eq!(call.response().ok()["usage"]["completion_tokens"], 5));
    assert_eq!(loaded(&server).len(), 1);
}

#[test]
fn an_idle_model_is_unloaded_and_a_busy_one_is_not() {
    let tiny = Tiny::new();
    let settings = Settings { idle: Some(Duration::from_millis(50)), ..Settings::default() };
    let server = Running::start(tiny.listed(&NAMES), settings);
    tiny.steps.allow(0);
    let busy = server.send(CHAT, &chat(1, json!({"model": "a"})));
    server.await_metric("requests_running", 1);
    server.post("/v1/messages/count_tokens", &json!({"model": "b", "messages": chat(1, json!({}))["messages"]})).ok();
    eventually(|| loaded(&server) == "a");
    tiny.steps.open();
    busy.response().ok();
    server.await_metric("model_loaded", 0);
    assert_eq!((server.get("/health").status, ask(&server, "a"), tiny.loads.arrived()), (200, json!("a"), 3));
}

#[cfg(feature = "gpu")]
#[test]
fn after_a_lost_device_the_model_is_loaded_again_with_no_request() {
    use blueshift::{Device, wgpu};
    use blueshift_testkit::{Missing, skip};

    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let Ok(adapter) = pollster::block_on(instance.request_adapter(&Default::default())) else {
        return skip(Missing::Setup, "there is no GPU adapter; install a Vulkan driver, such as mesa-vulkan-drivers");
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let tiny = Tiny { context: 512, ..Tiny::new() };
    *tiny.device.lock().unwrap() = Device::Wgpu(device.clone(), queue);
    let server = Running::start(Catalog::Named(vec![tiny.offer("tiny")]), Settings::default());
    let reply = || server.post(CHAT, &chat(8, json!({}))).ok()["choices"].take();
    let before = reply();

    tiny.steps.allow(5);
    let (mut stream, whole) = (server.post(CHAT, &super::streamed(400)), server.send(CHAT, &chat(400, json!({}))));
    stream.event().unwrap();
    eventually(|| server.metric("requests_running") + server.metric("requests_queued") == 2.0);
    device.destroy();
    tiny.steps.open();
    assert!(stream.events().last().unwrap().contains("device_error"));
    assert!(whole.response().refused(503, "device_error").contains("GPU"));

    // The same device is offered at first, as while a driver resets.
    eventually(|| tiny.loads.arrived() >= 3);
    server.get("/health").refused(503, "loading");
    *tiny.device.lock().unwrap() = Device::Gpu;
    eventually(|| server.get("/health").status == 200);
    assert_eq!((reply(), server.metric("model_loads_total")), (before, 2.0));
}

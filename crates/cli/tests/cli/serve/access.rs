//! The key, and other sites' pages.

use blueshift_server::{Access, Settings};
use serde_json::json;

use super::{CHAT, chat, running::Running};

fn guarded(access: Access) -> Running {
    Running::tiny(Settings { access, ..Settings::default() }).0
}

#[test]
fn a_key_guards_all_but_the_health_check_and_the_page() {
    let server = guarded(Access { key: Some("secret".into()), ..Access::default() });
    for (name, value) in
        [("authorization", "Bearer secret"), ("authorization", "bearer secret"), ("x-api-key", "secret")]
    {
        server.with(name, value).post(CHAT, &chat(1, json!({}))).ok();
    }
    server.with("authorization", "Bearer other").with("x-api-key", "secret").get("/v1/models").ok();
    for wrong in ["Bearer secre", "Bearer secrets", "Bearer Secret", "Bearer ", "Basic secret", "secret"] {
        server.with("authorization", wrong).get("/v1/models").refused(401, "invalid_api_key");
    }
    for path in ["/v1/models", "/v1/models/tiny", "/metrics"] {
        assert_eq!(server.get(path).header("www-authenticate"), Some("Bearer"));
    }
    for path in [CHAT, "/v1/completions", "/v1/responses"] {
        server.post(path, &json!({})).refused(401, "invalid_api_key");
    }
    for path in ["/v1/messages", "/v1/messages/count_tokens"] {
        assert_eq!(server.post(path, &json!({})).json(401)["error"]["type"], "authentication_error");
    }
    assert_eq!(["/health", "/"].map(|path| server.get(path).status), [200; 2]);
}

#[test]
fn other_sites_and_other_names_are_refused() {
    let (server, body) = (guarded(Access::default()), chat(1, json!({})));
    let port = server.address.port();
    for host in [format!("localhost:{port}"), "[::1]:80".into(), "LocalHost".into(), "192.0.2.1:8080".into()] {
        server.with("origin", format!("http://{host}")).with("host", host).post(CHAT, &body).ok();
    }
    for origin in ["https://other.test", "null", "http://127.0.0.1:1", "http://localhost.other.test"] {
        for method in ["POST", "OPTIONS"] {
            let response = server.with("origin", origin).call(method, CHAT, &body.to_string()).response();
            assert_eq!(response.header("access-control-allow-origin"), None);
            assert!(response.refused(403, "origin_not_allowed").contains("--allow-origin"));
        }
    }
    for host in ["other.test", "localhost.other.test:80", "127.0.0.1.other.test"] {
        let rebound = server.with("host", host).with("origin", format!("http://{host}"));
        assert!(rebound.post(CHAT, &body).refused(403, "host_not_allowed").contains("--allow-host"));
        server.with("host", host).get("/v1/models").refused(403, "host_not_allowed");
    }
}

#[test]
fn an_allowed_site_passes_its_preflight_and_can_read_errors() {
    const SITE: &str = "https://app.test";
    let server = guarded(Access { key: Some("k".into()), origins: vec![SITE.into()], hosts: vec!["llm.test".into()] });
    let page = server.with("origin", SITE).with("host", "llm.test:8080");
    let preflight = page.with("access-control-request-method", "POST");
    let preflight = preflight.with("access-control-request-headers", "x-api-key").call("OPTIONS", CHAT, "").response();
    assert_eq!(preflight.header("access-control-allow-headers"), Some("x-api-key"));
    let (keyed, body) = (page.with("x-api-key", "k"), chat(1, json!({})));
    for (response, status) in [(preflight, 200), (page.post(CHAT, &body), 401), (keyed.post(CHAT, &body), 200)] {
        assert_eq!((response.status, response.header("access-control-allow-origin")), (status, Some(SITE)));
    }
    keyed.with("origin", "http://app.test").post(CHAT, &body).refused(403, "origin_not_allowed");

    let open = guarded(Access { key: None, origins: vec!["*".into()], hosts: vec!["*".into()] });
    let response = open.with("origin", SITE).with("host", "any.test").get("/v1/models");
    assert_eq!((response.status, response.header("access-control-allow-origin")), (200, Some(SITE)));
}

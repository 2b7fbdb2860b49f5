//! Two replicas behind the configuration that `docs/serving.md` gives, with only its addresses changed.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    process::{Child, Command},
};

use blueshift_server::Settings;
use blueshift_testkit::{Missing, skip};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CHAT, ENDLESS, chat, client::Client, eventually, running::Running, streamed};

struct Nginx {
    child: Child,
    client: Client,
    prefix: TempDir,
}

impl Nginx {
    fn start(replicas: [SocketAddr; 2]) -> Option<Self> {
        let doc = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/serving.md")).unwrap();
        let mut site = doc.split("```nginx").nth(1).unwrap().split("```").next().unwrap().to_owned();
        let own = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        for (written, real) in [("8080;", own), ("8081 ", replicas[0]), ("8082 ", replicas[1])] {
            assert_eq!(site.matches(&format!("127.0.0.1:{written}")).count(), 1, "{site}");
            site = site.replace(&format!("127.0.0.1:{written}"), &format!("{real}{}", &written[4..]));
        }
        let prefix = tempfile::tempdir().unwrap();
        let spills =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        let process = "daemon off; master_process off; pid pid; error_log log; events {}";
        let whole = format!("{process} http {{ access_log off; {} {site} }}", spills.concat());
        fs::write(prefix.path().join("nginx.conf"), whole).unwrap();

        let mut command = Command::new("nginx");
        let child = command.arg("-p").arg(prefix.path()).args(["-c", "nginx.conf", "-e", "log"]).spawn().ok()?;
        let mut nginx = Self { child, client: Client::new(own), prefix };
        // It writes this once it is listening.
        eventually(|| nginx.prefix.path().join("pid").exists() || nginx.child.try_wait().unwrap().is_some());
        assert!(nginx.prefix.path().join("pid").exists(), "{:?}", fs::read_to_string(nginx.prefix.path().join("log")));
        Some(nginx)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

/// The conversation with that number, up to some turn. They differ in how they are written.
fn conversation(number: usize, turns: usize) -> String {
    let say = |role: &str, text: String| match number % 3 {
        0 => json!({"role": role, "content": text}),
        1 => json!({"content": text, "role": role}),
        _ => json!({"role": role, "content": [{"type": "text", "text": text}]}),
    };
    let mut messages = vec![say("system", "Be brief.".into()), say("user", format!("What is \"topic\" {number}?"))];
    (1..turns)
        .for_each(|turn| messages.extend([say("assistant", "This.".into()), say("user", format!("And {turn}?"))]));
    let body = chat(1, json!({"messages": messages}));
    if number.is_multiple_of(2) { body.to_string() } else { format!("{body:#}") }
}

#[test]
fn nginx_keeps_conversations_on_their_replicas_streams_and_outlives_one() {
    let [(mut first, steps), (second, other_steps)] =
        [(); 2].map(|()| Running::tiny(Settings::default())).map(|(server, tiny)| (server, tiny.steps));
    let Some(nginx) = Nginx::start([first.address, second.address]) else {
        return skip(Missing::Setup, "nginx is not on the PATH");
    };
    let front = &nginx.client;
    // Whether the first replica answered, and how.
    let ask = |client: &Client, body: &str| -> (bool, Value) {
        let before = steps.arrived();
        let usage = client.call("POST", CHAT, body).response().ok()["usage"].take();
        (steps.arrived() > before, usage)
    };

    let openings: Vec<_> = (0..60).map(|number| ask(front, &conversation(number, 1))).collect();
    for style in 0..3 {
        let homes = || openings.iter().skip(style).step_by(3).map(|(home, _)| *home);
        assert!(homes().any(|home| home) && homes().any(|home| !home), "all of style {style} went to one replica");
    }
    for (number, (home, opening)) in openings.iter().enumerate() {
        let (replica, usage) = ask(front, &conversation(number, 3));
        assert!(replica == *home, "conversation {number} has moved");
        assert!(usage["prompt_tokens_details"]["cached_tokens"].as_u64() >= opening["prompt_tokens"].as_u64());
    }
    let named = front.with("x-conversation-id", "7");
    assert!((0..20).all(|number| ask(&named, &conversation(number, 1)).0 == ask(&named, &conversation(0, 1)).0));
    let keyed = |number: usize| {
        let messages = json!([{"role": "user", "content": number.to_string()}]);
        ask(front, &chat(1, json!({"messages": messages, "prompt_cache_key": "k"})).to_string()).0
    };
    assert!((1..20).all(|number| keyed(number) == keyed(0)));
    let (at_first, stranded) = (openings.iter().position(|(home, _)| *home).unwrap(), |number| conversation(number, 2));

    // A token arrives though no other can be made.
    let before = steps.arrived();
    steps.allow(1);
    other_steps.allow(0);
    let mut body = streamed(ENDLESS);
    body["messages"] = stranded(at_first).parse::<Value>().unwrap()["messages"].take();
    let mut stream =
        front.call("POST", CHAT, &if at_first % 2 == 0 { body.to_string() } else { format!("{body:#}") }).response();
    while !stream.event().unwrap().contains(r#""content":"a""#) {}
    other_steps.open();
    // The step that is held up must not be taken for an answer below.
    eventually(|| steps.arrived() == before + 2);

    first.stop();
    eventually(|| first.get("/health").status == 503);
    assert!((0..12).all(|number| !ask(front, &stranded(number)).0) && !ask(front, &stranded(at_first)).0);
    steps.open();
    assert!((0..50).all(|_| stream.event().unwrap().contains(r#""content":"a""#)));
    // The replica ends only if nginx passes on that the client has left.
    drop((stream, first));
    assert!((0..12).all(|number| !ask(front, &stranded(number)).0) && !ask(front, &stranded(at_first)).0);
    assert_eq!(front.post(CHAT, &streamed(5)).content(), "aaaaa");
}

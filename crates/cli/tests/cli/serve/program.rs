//! `blueshift serve`: its options, its store and its signals.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    ops::Deref,
    process::{Child, Command},
};

use blueshift_testkit::lora;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{CHAT, ENDLESS, TEXT, chat, client::Client, eventually, streamed};
use crate::{Desk, store::Online, text};

struct Program {
    child: Child,
    client: Client,
}

impl Program {
    fn start(mut command: Command) -> Self {
        let (mut child, mut line) = (command.arg("--port=0").spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line
            .parse::<Value>()
            .map_or(line.replace("listening on ", ""), |said| said["url"].as_str().unwrap().into());
        let Some(address) = url.trim().strip_prefix("http://") else {
            panic!("{}", text(&child.wait_with_output().unwrap().stderr))
        };
        Self { client: Client::new(address.parse().unwrap()), child }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its exit status, and what it wrote to standard error after the line about its one model.
    fn end(mut self) -> (Option<i32>, String) {
        eventually(|| self.child.try_wait().unwrap().is_some());
        let mut notes = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut notes).unwrap();
        let (first, rest) = notes.split_once('\n').unwrap();
        assert!(first.starts_with("loaded folder on "), "{notes}");
        (self.child.wait().unwrap().code(), rest.into())
    }

    /// How often its threads have been woken.
    #[cfg(target_os = "linux")]
    fn wakings(&self) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let statuses: String =
            threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok()).collect();
        statuses
            .lines()
            .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"))
            .map(String::from)
            .collect()
    }
}

impl Deref for Program {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn names_choose_models_and_adapters_and_never_paths() {
    let (desk, lora) = (Desk::new("llama"), lora("llama"));
    desk.write("pirate.gguf", lora.gguf().bytes());
    let adapters = "--lora pirate=pirate.gguf --lora nothing@model.gguf=pirate.gguf:0";
    let server =
        Program::start(desk.command(&format!("serve a=folder model.gguf {adapters} --draft model.gguf --json")));
    assert!(server.address.ip().is_loopback());
    assert_eq!(server.models(), json!(["a", "pirate", "model.gguf", "nothing"]));
    assert_eq!(server.get("/v1/models/nothing").ok()["parent"], "model.gguf");

    let (plain, adapted) = (&desk.case.expected, &lora.expected);
    for (model, expected) in [("a", plain), ("pirate", adapted), ("model.gguf", plain), ("nothing", plain)] {
        let body = json!({"model": model, "prompt": expected.prompt_ids, "max_tokens": 1, "logprobs": 1});
        let reply = server.post(TEXT, &body).ok();
        let top = reply["choices"][0]["logprobs"]["top_logprobs"][0].as_object().unwrap().values();
        let top = top.map(|logprob| logprob.as_f64().unwrap()).fold(f64::MIN, f64::max);
        let most = expected.last_logits.iter().copied().fold(f32::MIN, f32::max);
        let wanted = -expected.last_logits.iter().map(|logit| (logit - most).exp()).sum::<f32>().ln();
        assert!(reply["model"] == model && (top - f64::from(wanted)).abs() < 0.05, "{model}: {top}, {wanted}");
    }
    assert_eq!(server.post(CHAT, &streamed(40)).content(), "a".repeat(40));
    assert!(server.metric("accepted_tokens_total") > 0.0);
    for model in [json!("folder"), json!("./model.gguf"), json!(desk.path("folder"))] {
        server.post(CHAT, &chat(1, json!({"model": model}))).refused(404, "model_not_found");
    }
}

#[test]
fn a_chat_template_replaces_that_of_the_first_model() {
    let desk = Desk::new("llama");
    desk.write("own.jinja", "Q: {{ messages[0].content }} A:");
    let server = Program::start(desk.command("serve folder model.gguf --chat-template own.jinja"));
    let text = |model: &str| {
        let body = json!({"model": model, "messages": [{"role": "user", "content": "Hi"}]});
        server.post("/v1/tokenize", &body).ok()["text"].take()
    };
    assert_eq!(text("folder"), "Q: Hi A:");
    assert!(text("model.gguf").as_str().unwrap().contains("user: "));
}

#[test]
fn with_no_model_the_store_is_offered_and_nothing_is_downloaded() {
    let online = Online::new();
    let mut files = online.files("folder");
    files.insert("m-F32.gguf".into(), online.desk.case.gguf().bytes());
    files.insert("pirate-F16.gguf".into(), lora("llama").gguf().bytes());
    online.mock.commit("main", files.clone());
    let url = online.mock.publish("m", files);
    let server = Program::start(online.command("serve --idle 100ms"));
    assert_eq!(server.models(), json!([]));

    for model in ["a/b", "a/b:F16", &url] {
        assert!(online.run(&format!("pull {model}")).status.success());
    }
    // A folder of the same name is not the stored model.
    fs::create_dir_all(online.desk.path("a/b")).unwrap();
    assert!(!online.mock.requests().is_empty());
    let ask = |model: &str| server.post(CHAT, &chat(1, json!({"model": model})));
    for model in ["a/b", &url] {
        assert_eq!(ask(model).ok()["model"], model);
    }
    assert_eq!(server.models(), json!(["a/b", url]));
    for model in ["a/b:F32", "a/b:F16", "folder", &format!("{url}/m-F32.gguf")] {
        ask(model).refused(404, "model_not_found");
    }
    assert_eq!(online.mock.requests(), [""; 0]);

    server.await_metric("model_loaded", 0);
    assert!(online.run(&format!("remove {url}")).status.success());
    ask(&url).refused(404, "model_not_found");
}

#[test]
fn a_signal_lets_replies_finish_and_a_second_one_does_not() {
    const FINISHING: &str =
        "warning: stopping once the replies in progress are finished; a second signal stops at once\n";
    let desk = Desk::new("llama");
    for is_hurried in [false, true] {
        let server = Program::start(desk.command(&format!("serve folder --context {}", ENDLESS + 100)));
        let (endless, stream) = (server.post(CHAT, &streamed(ENDLESS)), server.post(CHAT, &streamed(300)));
        server.signal(Signal::TERM);
        eventually(|| server.get("/health").status == 503);
        assert_eq!(stream.content(), "a".repeat(300));
        if is_hurried {
            server.signal(Signal::INT);
            assert_eq!(server.end(), (Some(1), format!("{FINISHING}warning: stopping with replies unfinished\n")));
        } else {
            drop(endless);
            assert_eq!(server.end(), (Some(0), FINISHING.into()));
        }
    }
}

#[test]
fn the_key_can_come_from_the_environment_and_an_idle_server_sleeps() {
    let desk = Desk::new("llama");
    let mut command = desk.command("serve folder --idle 1h --allow-host llm.test --allow-origin https://app.test/");
    command.env("BLUESHIFT_API_KEY", "secret\r\n");
    let server = Program::start(command);
    let page = server.with("host", "llm.test").with("origin", "https://app.test");
    page.post(CHAT, &streamed(2)).refused(401, "invalid_api_key");
    assert_eq!(page.with("x-api-key", "secret").post(CHAT, &streamed(2)).content(), "aa");

    #[cfg(target_os = "linux")]
    eventually(|| {
        let before = server.wakings();
        std::thread::sleep(std::time::Duration::from_secs(1));
        before == server.wakings() && !before.concat().contains("running")
    });
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let (desk, taken) = (Desk::new("llama"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let in_use = format!("folder --port {}", taken.local_addr().unwrap().port());
    for (line, status, words) in [
        (&*in_use, 1, "cannot listen on port"),
        ("absent.gguf --port 0", 1, "absent.gguf"),
        ("folder --lora x=folder --port 0", 1, "not an adapter"),
        ("a=folder a=model.gguf --port 0", 1, "two models"),
        ("folder --lora pirate.gguf", 2, "NAME=PATH"),
        ("folder --lora x@other=pirate.gguf", 2, "not given"),
        ("--draft folder", 2, "not given"),
        ("folder --api-key=", 2, "empty"),
        ("folder --allow-origin app.test", 2, "https://"),
    ] {
        let output = desk.run(&format!("serve {line}"), "");
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(status) && output.stdout.is_empty() && said.contains(words), "{said}");
    }
}

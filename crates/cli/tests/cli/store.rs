//! `pull`, `list` and `remove`, and models at URLs, against local servers.

#[path = "../../../store/tests/store/mock.rs"]
mod mock;

use std::{
    fs,
    process::{Command, Output},
};

use blueshift_testkit::lora;
use mock::{Fault, Files, Mock, Quirk};
use serde_json::{Value, json};

use crate::{Desk, document, text};

/// A desk whose commands reach a mock's servers.
pub struct Online {
    pub desk: Desk,
    pub mock: Mock,
}

impl Online {
    pub fn new() -> Self {
        Self { desk: Desk::new("llama"), mock: Mock::start() }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.desk.command(line);
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.mock.hub).env("HF_TOKEN", "secret");
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    pub fn files(&self, folder: &str) -> Files {
        let entries = fs::read_dir(self.desk.path(folder)).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
    }

    /// Each name, and whether it is complete.
    fn list(&self) -> Value {
        let listed = self.desk.json("list");
        listed["models"].as_array().unwrap().iter().map(|model| json!([model["name"], model["complete"]])).collect()
    }

    #[track_caller]
    fn failure(&self, line: &str) -> String {
        let output = self.run(line);
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), ""), "{}", text(&output.stderr));
        text(&output.stderr).into()
    }
}

#[test]
fn what_is_pulled_is_what_loading_needs_and_then_loads_offline() {
    let online = Online::new();
    let (desk, needed, gguf) = (&online.desk, online.files("folder"), online.desk.case.gguf().bytes());
    let unneeded = ["README.md", "pytorch_model.bin", "onnx/model.onnx", "m-Q4_K_M.gguf"];
    let mut files = needed.clone();
    files.extend(unneeded.map(|name| (name.into(), name.into())));
    files.insert("m-F32.gguf".into(), gguf.clone());
    let commit = online.mock.commit("main", files.clone());
    let url = online.mock.publish("m", files);

    let (folder_bytes, file_url) = (needed.values().map(Vec::len).sum::<usize>(), format!("{url}/m-F32.gguf"));
    let models = [("a/b", "folder"), ("a/b:F32", "model.gguf"), (&url, "folder"), (&file_url, "model.gguf")];
    for (model, local) in models {
        let pulled = document(&online.run(&format!("pull {model} --json")));
        let bytes = if local == "folder" { folder_bytes } else { gguf.len() };
        assert_eq!((&pulled["name"], &pulled["bytes"]), (&json!(model), &json!(bytes)));
        assert_eq!(pulled["commit"], json!(model.starts_with("a/b").then_some(&commit)));
        let requests = online.mock.requests().concat();
        assert!(!unneeded.iter().any(|name| requests.contains(name)), "{requests}");
        assert_eq!(desk.json(&format!("logits {model} Hello")), desk.json(&format!("logits {local} Hello")));
    }
    assert_eq!(online.list(), json!(models.map(|(model, _)| json!([model, true]))));

    for (model, local) in models {
        let bytes = if local == "folder" { folder_bytes } else { gguf.len() };
        assert_eq!(desk.json(&format!("remove {model}")), json!({"removed": [model], "freed_bytes": bytes}));
    }
    assert_eq!(online.list(), json!([]));
    assert!(online.failure("remove a/b").contains("not among the downloaded models"));
    assert!(online.failure("remove folder").contains("local") && desk.path("folder/config.json").exists());
    assert_eq!(desk.json("pull folder")["local"], true);
}

#[test]
fn adapters_are_pulled_listed_and_removed_like_models() {
    let (online, lora) = (Online::new(), lora("llama"));
    let mut files: Files = lora.peft().into_iter().map(|(name, bytes)| (name, bytes.to_vec())).collect();
    files.insert("pirate-F32.gguf".into(), lora.gguf().bytes());
    files.insert("pirate.json".into(), lora.inline_manifest().to_string().into_bytes());
    online.mock.commit("main", files.clone());
    let url = online.mock.publish("m", files);
    let (desk, names) = (&online.desk, ["a/b", "a/b:F32", &url, &format!("{url}/pirate.json")]);
    desk.write("pirate.gguf", lora.gguf().bytes());
    let local = desk.json("logits folder Hello --lora pirate.gguf:0.5");
    for name in names {
        document(&online.run(&format!("pull {name} --json")));
        assert_eq!(desk.json(&format!("logits folder Hello --lora {name}:0.5")), local, "{name}");
    }
    let listed = desk.json("list");
    assert!(listed["models"].as_array().unwrap().iter().all(|model| model["problem"].is_null()), "{listed}");
    assert_eq!(online.list(), json!(names.map(|name| json!([name, true]))));
    names.iter().for_each(|name| _ = desk.json(&format!("remove {name}")));
    assert_eq!(online.list(), json!([]));
}

#[test]
fn a_killed_pull_is_listed_as_incomplete_and_two_more_share_the_rest() {
    let online = Online::new();
    online.mock.commit("main", [("m-Q4_K_M.gguf".into(), online.desk.case.gguf().bytes())].into());
    online.mock.state().gather = usize::MAX;
    let mut pull = online.command("pull a/b").spawn().unwrap();
    online.mock.await_waiting(1);
    assert!(online.failure("remove a/b").contains("is being downloaded"));
    pull.kill().and_then(|()| pull.wait()).unwrap();
    assert_eq!(online.list(), json!([["a/b:Q4_K_M", false]]));
    assert!(text(&online.run("list").stdout).ends_with("incomplete\n"));

    online.mock.release();
    online.mock.requests();
    for pull in [(); 2].map(|()| online.command("pull a/b --json").spawn().unwrap()) {
        assert_eq!(document(&pull.wait_with_output().unwrap())["name"], "a/b:Q4_K_M");
    }
    assert_eq!((online.mock.fetches(".gguf"), online.list()), (1, json!([["a/b:Q4_K_M", true]])));
}

#[test]
fn messages_keep_the_secrets_of_a_url() {
    let online = Online::new();
    let mut files = online.files("folder");
    files.insert("config.json".into(), b"{".into());
    let url = online.mock.publish("m", files).replace("//", "//me:s3cret@");
    for line in ["inspect URL", "pull URL", "tokenize URL/absent Hi", "remove URL/absent", "pull sURL"] {
        let message = online.failure(
            &line
                .replace("URL/absent", &format!("{url}/absent?token=s3cret"))
                .replace("URL", &format!("{url}?token=s3cret")),
        );
        assert!(!message.contains("s3cret"), "{message}");
    }
    assert!(!online.mock.requests().concat().contains("+token"));
}

#[test]
fn a_damaged_shard_is_fetched_again_and_refused_by_name_if_it_stays_so() {
    const SHARD: &str = "shard_00001.bin";
    for (fault, quirks) in [(Fault::FlipBit, &[][..]), (Fault::Short, &[Quirk::NoHead, Quirk::NoValidator])] {
        let online = Online::new();
        online.desk.json("convert folder rdrr --shard-size 64KiB");
        let expected = online.desk.json("logits rdrr Hello");
        online.mock.commit("main", online.files("rdrr"));
        let url = online.mock.publish("m", online.files("rdrr")) + "/manifest.json";

        for (model, quirks) in [(&*url, quirks), ("a/b", &[])] {
            online.mock.state().quirks = quirks.into();
            let logits = format!("logits {model} Hello --json");
            online.mock.state().faults = vec![(SHARD, fault, usize::MAX)];
            for line in [&logits, &format!("pull {model}")] {
                let message = online.failure(line);
                assert!(message.contains(SHARD), "{message}");
                assert_eq!(online.list()[0][1], false);
            }
            online.mock.state().faults = vec![(SHARD, fault, 1)];
            online.mock.requests();
            assert_eq!(document(&online.run(&logits)), expected);
            let requests = online.mock.requests();
            let fetches =
                Vec::from_iter(requests.iter().filter(|r| r.starts_with("storage GET") && r.contains("shard_")));
            // The failures above may have cut other downloads short, which are now finished.
            let (again, mut others): (Vec<&String>, Vec<_>) = fetches.iter().partition(|r| r.contains(SHARD));
            others.sort();
            assert!(again.len() >= 2 && others.windows(2).all(|pair| pair[0] != pair[1]), "{fetches:?}");
            assert_eq!(online.desk.json(&format!("logits {model} Hello")), expected);
            online.desk.json(&format!("remove {model}"));
        }
    }
}

#[test]
fn a_conversion_never_replaces_the_download_that_it_reads() {
    let online = Online::new();
    let gguf = online.desk.case.gguf().bytes();
    let commit = online.mock.commit("main", Files::from([("m-F32.gguf".into(), gguf.clone())]));
    document(&online.run("pull a/b:F32 --json"));
    let stored = format!("cache/models--a--b/snapshots/{commit}/m-F32.gguf");
    assert!(online.failure(&format!("convert a/b:F32 {stored} --type q8_0 --force")).contains("among the downloads"));
    assert!(fs::read(online.desk.path(&stored)).unwrap() == gguf);
}

//! Local paths, and the Hub's protocol and cache against a local server.

mod mock;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
};

use blueshift_formats::gguf::Parts;
use blueshift_store::{Hub, Location, open};
use mock::{COMMIT, LARGE, LARGE_HASH, Mock, SMALL_HASH};

const FOLDER: [&str; 3] = ["config.json", "model.safetensors", "onnx/model.onnx"];

/// A file of a folder or a later part of a GGUF model, or with no name the GGUF file itself.
fn read(model: impl AsRef<Path>, hub: &Hub, name: &str) -> Result<Option<Vec<u8>>, String> {
    let file = match open(model, hub).map_err(|error| error.to_string())? {
        Location::Gguf(parts) if name.is_empty() => Some(parts.first),
        Location::Folder(folder) | Location::Gguf(Parts { later: Some(folder), .. }) => {
            pollster::block_on(folder.open(name)).map_err(|error| error.to_string())?
        }
        Location::Gguf(_) => None,
    };
    Ok(file.map(|file| file.mapped().unwrap().to_vec()))
}

fn weights(hub: &Hub) -> Result<Vec<u8>, String> {
    read("a/b", hub, "model.safetensors").map(Option::unwrap)
}

fn cached(hub: &Hub, path: &str) -> PathBuf {
    hub.cache.join("models--a--b").join(path.replace("COMMIT", COMMIT))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    let message = result.unwrap_err();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn local_paths_need_no_hub() {
    let (mock, folder) = (Mock::new(&[]), tempfile::tempdir().unwrap());
    let (hub, root) = (&mock.hub, folder.path());
    fs::write(root.join("weights.bin"), LARGE).unwrap();
    fs::write(root.join("empty"), "").unwrap();

    assert_eq!(read(root.join("weights.bin"), hub, ""), Ok(Some(LARGE.into())));
    assert_eq!(read(root, hub, "empty"), Ok(Some(vec![])));
    assert_eq!(read(root, hub, "absent/file"), Ok(None));
    assert_fails(read(root.join("empty"), hub, ""), "is not a GGUF file");
    for mistyped in ["models/tiny.gguf", "./a/b", "tiny"] {
        assert_fails(read(mistyped, hub, ""), "there is no file or folder");
    }
    for name in ["../empty", "/empty", "a/../../empty", "..\\empty", "C:empty"] {
        assert_fails(read(root, hub, name), "leaves the model's folder");
    }
    assert_eq!(mock.requests(), [""; 0]);
}

#[test]
fn only_what_is_opened_is_fetched_and_the_token_stays_on_the_hub() {
    let mut mock = Mock::new(&FOLDER);
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    mock.hub.on_progress =
        Some(Arc::new(move |p| log.lock().unwrap().push((p.file.to_owned(), p.done_bytes, p.total_bytes))));

    assert_eq!(read("a/b", &mock.hub, "config.json"), Ok(Some(b"{}".into())));
    assert_eq!(read("a/b", &mock.hub, "chat_template.jinja"), Ok(None));
    assert_eq!(weights(&mock.hub), Ok(LARGE.into()));
    let expected = [
        "hub GET /api/models/a/b/revision/main +token",
        "hub HEAD /a/b/resolve/COMMIT/config.json +token",
        "hub HEAD /small +token",
        "hub GET /a/b/resolve/COMMIT/config.json +token",
        "hub GET /small +token",
        "hub HEAD /a/b/resolve/COMMIT/model.safetensors +token",
        "hub GET /a/b/resolve/COMMIT/model.safetensors +token",
        "storage GET /large",
    ];
    assert_eq!(mock.requests(), expected);
    let size = LARGE.len() as u64;
    assert_eq!(reports.lock().unwrap().last(), Some(&("model.safetensors".into(), size, size)));
}

#[test]
fn the_cache_has_the_usual_layout_and_then_needs_no_request() {
    let mock = Mock::new(&FOLDER);
    let hub = &mock.hub;
    for name in FOLDER {
        read("a/b", hub, name).unwrap();
    }
    assert_eq!(fs::read_to_string(cached(hub, "refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read(cached(hub, "blobs").join(SMALL_HASH)).unwrap(), b"{}");
    if cfg!(unix) {
        let link = fs::read_link(cached(hub, "snapshots/COMMIT/onnx/model.onnx")).unwrap();
        assert_eq!(link, Path::new("../../../blobs").join(LARGE_HASH));
    }

    mock.requests();
    assert_eq!(weights(hub), Ok(LARGE.into()));
    assert_eq!(read(format!("a/b@{COMMIT}"), hub, "chat_template.jinja"), Ok(None));
    assert_eq!(mock.requests(), [""; 0]);
}

#[test]
fn a_cache_with_no_list_of_files_works_offline_and_is_completed_online() {
    let mock = Mock::new(&FOLDER);
    let offline = Hub { offline: true, ..mock.hub.clone() };
    assert_fails(weights(&offline), "HF_HUB_OFFLINE");
    for (path, content) in [("refs/main", COMMIT), ("snapshots/COMMIT/config.json", "old")] {
        fs::create_dir_all(cached(&offline, path).parent().unwrap()).unwrap();
        fs::write(cached(&offline, path), content).unwrap();
    }
    assert_eq!(read("a/b", &mock.hub, "config.json"), Ok(Some(b"old".into())));
    assert_eq!(read("a/b", &offline, "chat_template.jinja"), Ok(None));
    assert_eq!(mock.requests(), [""; 0]);
    assert_eq!(weights(&mock.hub), Ok(LARGE.into()));
}

#[test]
fn an_interrupted_download_is_no_model_and_resumes() {
    for ignore_ranges in [false, true] {
        let mock = Mock::new(&FOLDER);
        read("a/b", &mock.hub, "config.json").unwrap();
        mock.state().break_at = Some(10);
        assert_fails(weights(&mock.hub), "after 10 of");
        assert_fails(weights(&Hub { offline: true, ..mock.hub.clone() }), "model.safetensors is not on this machine");

        mock.state().break_at = None;
        mock.state().ignore_ranges = ignore_ranges;
        assert_eq!(weights(&mock.hub), Ok(LARGE.into()));
        assert_eq!(mock.requests().last().unwrap(), "storage GET /large from 10");
    }
}

#[test]
fn wrong_bytes_are_never_kept() {
    let mock = Mock::new(&FOLDER);
    mock.state().corrupt = true;
    assert_fails(weights(&mock.hub), "hash");
    assert_fails(read("a/b", &mock.hub, "config.json"), "hash");
    assert_eq!(fs::read_dir(cached(&mock.hub, "blobs")).unwrap().count(), 0);

    mock.state().corrupt = false;
    for stale in [3, 300] {
        fs::write(cached(&mock.hub, &format!("blobs/{LARGE_HASH}.incomplete")), vec![0; stale]).unwrap();
        assert_eq!(weights(&mock.hub), Ok(LARGE.into()));
        fs::remove_file(cached(&mock.hub, "snapshots/COMMIT/model.safetensors").canonicalize().unwrap()).unwrap();
    }
}

#[test]
fn loads_at_the_same_time_download_once() {
    let mock = Mock::new(&FOLDER);
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(weights(&mock.hub), Ok(LARGE.into())))));
    assert_eq!(mock.requests().iter().filter(|request| request.starts_with("storage")).count(), 1);
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    let mut mock = Mock::new(&FOLDER);
    mock.hub.cache.push("a file");
    fs::write(&mock.hub.cache, "").unwrap();
    assert_eq!(weights(&mock.hub), Ok(LARGE.into()));
}

#[test]
fn a_tag_picks_one_gguf() {
    let files =
        ["m-BF16.gguf", "m.f16.gguf", "mmproj-F16.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "sub/m #1-Q8_0.gguf"];
    for (model, path) in [
        ("a/b", "m-Q4_K_M.gguf"),
        ("a/b:F16", "m.f16.gguf"),
        ("a/b@refs/pr/1:q8_0", "sub/m%20%231-Q8_0.gguf"),
        ("a/b:m-BF16.gguf", "m-BF16.gguf"),
    ] {
        let mock = Mock::new(&files);
        assert_eq!(read(model, &mock.hub, ""), Ok(Some(LARGE.into())));
        assert_eq!(mock.requests()[1], format!("hub HEAD /a/b/resolve/COMMIT/{path} +token"));
        assert_eq!(read(model, &Hub { offline: true, ..mock.hub.clone() }, ""), Ok(Some(LARGE.into())));
    }
    assert_fails(read("a/b:Q4_K", &Mock::new(&files).hub, ""), "It has: m-BF16.gguf, ");
}

#[test]
fn a_split_gguf_is_found_by_its_first_part_and_fetched_as_needed() {
    let files = ["Q8_0/m-Q8_0-00001-of-00003.gguf", "Q8_0/m-Q8_0-00002-of-00003.gguf"];
    for model in ["a/b", "a/b:q8_0", "a/b:m-Q8_0-00001-of-00003.gguf"] {
        let mock = Mock::new(&files);
        assert_eq!(read(model, &mock.hub, ""), Ok(Some(LARGE.into())));
        assert!(!mock.requests().concat().contains(files[1]));
        assert_eq!(read(model, &mock.hub, "-00002-of-00003.gguf"), Ok(Some(LARGE.into())));
        assert_eq!(mock.requests()[0], format!("hub HEAD /a/b/resolve/COMMIT/{} +token", files[1]));
        assert_eq!(read(model, &mock.hub, "-00003-of-00003.gguf"), Ok(None));
        let offline = Hub { offline: true, ..mock.hub.clone() };
        assert_eq!(read(model, &offline, "-00002-of-00003.gguf"), Ok(Some(LARGE.into())));
    }
    assert_fails(read(format!("a/b:{}", files[1]), &Mock::new(&files).hub, ""), &format!("It has: {}", files[0]));
}

#[test]
fn names_that_leave_the_cache_are_refused() {
    let mock = Mock::new(&["../../up-Q8_0.gguf"]);
    assert_fails(read("a/b:Q8_0", &mock.hub, ""), "leaves the model's folder");
    assert_fails(read("a/b@../../up", &mock.hub, ""), "leaves the model's folder");
}

#[test]
fn refusals_name_cause_and_remedy() {
    let mut mock = Mock::new(&FOLDER);
    mock.hub.token = None;
    for (refusal, cause) in [
        ("401 No\r\nX-Error-Code: GatedRepo", "accept the terms on the model's page on the Hub, and set HF_TOKEN"),
        ("401 No", "neither a local path nor available on the Hub (HTTP 401); check the spelling"),
        ("404 No\r\nX-Error-Code: RevisionNotFound", "name a branch"),
        ("503 No", "HTTP 503"),
        ("200 OK", "not a Hub's"),
        ("302 Found\r\nLocation: /again", "too many redirects"),
    ] {
        mock.state().refusal = Some(refusal);
        assert_fails(weights(&mock.hub), cause);
    }
}

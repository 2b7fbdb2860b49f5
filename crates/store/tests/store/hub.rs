//! The Hub's protocol and cache.

use std::{fs, path::Path};

use blueshift_store::Settings;

use crate::{
    Bench, COMMIT, FOLDER, assert_fails, file, files, folder,
    mock::{Fault, LARGE, LARGE_HASH, SMALL_HASH},
    read, weights,
};

#[test]
fn only_what_is_opened_is_fetched_and_the_token_stays_on_the_hub() {
    let bench = Bench::new(&FOLDER);
    assert_eq!(read("a/b", &bench.settings, "config.json"), Ok(Some(b"{}".into())));
    assert_eq!(read("a/b", &bench.settings, "chat_template.jinja"), Ok(None));
    assert_eq!(weights(&bench.settings), Ok(LARGE.into()));
    let expected = [
        "hub GET /api/models/a/b/revision/main +token",
        "hub HEAD /a/b/resolve/COMMIT/config.json +token",
        "hub HEAD /commits/COMMIT/config.json +token",
        "hub GET /a/b/resolve/COMMIT/config.json +token",
        "hub GET /commits/COMMIT/config.json +token",
        "hub HEAD /a/b/resolve/COMMIT/model.safetensors +token",
        "hub GET /a/b/resolve/COMMIT/model.safetensors +token",
        "storage GET /commits/COMMIT/model.safetensors",
    ];
    assert_eq!(bench.requests(), expected);
}

#[test]
fn the_cache_has_the_usual_layout_and_then_needs_no_request() {
    let bench = Bench::new(&FOLDER);
    for name in FOLDER {
        read("a/b", &bench.settings, name).unwrap();
    }
    assert_eq!(fs::read_to_string(bench.cached("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read(bench.cached("blobs").join(SMALL_HASH)).unwrap(), b"{}");
    if cfg!(unix) {
        let link = fs::read_link(bench.cached("snapshots/COMMIT/onnx/model.onnx")).unwrap();
        assert_eq!(link, Path::new("../../../blobs").join(LARGE_HASH));
    }

    bench.requests();
    assert_eq!(weights(&bench.settings), Ok(LARGE.into()));
    assert_eq!(read(format!("a/b@{COMMIT}"), &bench.settings, "chat_template.jinja"), Ok(None));
    assert_eq!(bench.requests(), [""; 0]);
}

#[test]
fn a_cache_with_no_list_of_files_works_offline_and_is_completed_online() {
    let bench = Bench::new(&FOLDER);
    assert_fails(weights(&bench.offline()), "HF_HUB_OFFLINE");
    for (path, content) in [("refs/main", COMMIT), ("snapshots/COMMIT/config.json", "old")] {
        fs::create_dir_all(bench.cached(path).parent().unwrap()).unwrap();
        fs::write(bench.cached(path), content).unwrap();
    }
    assert_eq!(read("a/b", &bench.settings, "config.json"), Ok(Some(b"old".into())));
    assert_eq!(read("a/b", &bench.offline(), "chat_template.jinja"), Ok(None));
    assert_eq!(bench.requests(), [""; 0]);
    assert_eq!(weights(&bench.settings), Ok(LARGE.into()));
}

#[test]
fn a_branch_that_moves_is_followed_only_by_a_refresh_that_succeeds() {
    let bench = Bench::new(&FOLDER);
    let first = folder("a/b", &bench.settings);
    file(&*first, "config.json").unwrap();
    bench.mock.commit("main", files([("config.json", b"new"), ("model.safetensors", b"newer")]));
    assert_eq!(file(&*first, "model.safetensors"), Ok(Some(LARGE.into())));
    drop(first);
    assert_eq!(weights(&bench.settings), Ok(LARGE.into()));

    bench.mock.state().faults = vec![("model.safetensors", Fault::Answer("404 No"), 1)];
    let second = folder("a/b", &bench.refreshing());
    assert_eq!(file(&*second, "config.json"), Ok(Some(b"new".into())));
    assert_fails(file(&*second, "model.safetensors"), "404");
    drop(second);
    assert_eq!(weights(&bench.offline()), Ok(LARGE.into()));

    assert_eq!(weights(&bench.refreshing()), Ok(b"newer".into()));
    assert_eq!(weights(&bench.offline()), Ok(b"newer".into()));
    bench.mock.state().refusal = Some("503 No");
    assert_eq!(weights(&bench.refreshing()), Ok(b"newer".into()));
}

#[test]
#[cfg(unix)]
fn a_refresh_replaces_a_damaged_blob() {
    let bench = Bench::new(&FOLDER);
    weights(&bench.settings).unwrap();
    fs::write(bench.cached("blobs").join(LARGE_HASH), LARGE.to_ascii_lowercase()).unwrap();
    assert_eq!(weights(&bench.refreshing()), Ok(LARGE.into()));
}

#[test]
fn with_no_links_a_model_is_stored_checked_mended_and_removed() {
    let names = ["config.json", "model.safetensors", "copy/model.safetensors"];
    let mut bench = Bench::new(&names);
    bench.settings.makes_links = false;
    // The two large files have one content, and so one blob.
    pollster::block_on(folder("a/b", &bench.settings).prefetch(&names)).unwrap();
    let (stored, bytes) = (bench.cached("snapshots/COMMIT/model.safetensors"), 2 + 2 * LARGE.len() as u64);
    assert!(stored.is_file() && !stored.is_symlink());
    assert_eq!(fs::read_dir(bench.cached("blobs")).unwrap().count(), 0);
    assert_eq!(bench.list(), [("a/b".into(), bytes)]);
    assert_eq!(read("a/b", &bench.offline(), names[2]), Ok(Some(LARGE.into())));

    let check = || blueshift_store::check_hashes("a/b".as_ref(), &bench.settings).map_err(|error| error.to_string());
    assert_eq!(check(), Ok(3));
    fs::write(&stored, LARGE.to_ascii_lowercase()).unwrap();
    assert_fails(check(), "model.safetensors");
    assert_eq!(weights(&bench.refreshing()), Ok(LARGE.into()));

    assert_eq!(blueshift_store::remove("a/b".as_ref(), false, &bench.settings).unwrap().freed_bytes, bytes);
    assert!(!bench.cached("").exists());
}

#[test]
fn a_tag_picks_one_gguf() {
    let files = [
        "m-BF16.gguf",
        "m.f16.gguf",
        "mmproj-F16.gguf",
        "m-Q4_K_M.gguf",
        "m-UD-Q4_K_M.gguf",
        "sub/m #1-Q8_0.gguf",
        "m.bin",
    ];
    for (model, path, listed) in [
        ("a/b", "m-Q4_K_M.gguf", "a/b:Q4_K_M"),
        ("a/b:F16", "m.f16.gguf", "a/b:f16"),
        ("a/b:ud-q4_k_m", "m-UD-Q4_K_M.gguf", "a/b:UD-Q4_K_M"),
        ("a/b@refs/pr/1:q8_0", "sub/m%20%231-Q8_0.gguf", "a/b@refs/pr/1:Q8_0"),
        ("a/b:m-BF16.gguf", "m-BF16.gguf", "a/b:BF16"),
        ("a/b:m.bin", "m.bin", "a/b:m.bin"),
    ] {
        let bench = Bench::new(&files);
        bench.mock.state().refs.insert("refs/pr/1".into(), COMMIT.into());
        assert_eq!(read(model, &bench.settings, ""), Ok(Some(LARGE.into())));
        assert_eq!(bench.requests()[1], format!("hub HEAD /a/b/resolve/COMMIT/{path} +token"));
        assert_eq!(bench.list(), [(listed.into(), LARGE.len() as u64)]);
        for name in [model, listed] {
            assert_eq!(read(name, &bench.offline(), ""), Ok(Some(LARGE.into())));
        }
    }
    let bench = Bench::new(&files);
    assert_fails(read("a/b:Q4_K", &bench.settings, ""), "It has: m-BF16.gguf, ");
    assert_eq!(bench.list(), []);
}

#[test]
fn an_mmproj_file_is_found_and_downloaded_only_when_it_is_opened() {
    let bench = Bench::new(&["m-Q4_K_M.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf"]);
    read("a/b", &bench.settings, "").unwrap();
    let found = blueshift_store::find_mmproj("a/b".as_ref(), &bench.offline()).unwrap().unwrap();
    assert_eq!(found.to_str(), Some("a/b:mmproj-F16.gguf"));
    assert!(!bench.requests().iter().any(|request| request.contains("mmproj")));
    for settings in [&bench.settings, &bench.offline()] {
        assert_eq!(read("a/b:mmproj-F16.gguf", settings, ""), Ok(Some(LARGE.into())));
    }
}

#[test]
fn rdrr_goes_before_a_gguf_file_beside_it() {
    let bench = Bench::new(&["manifest.json", "shard_00000.bin", "m-Q4_K_M.gguf"]);
    assert_eq!(read("a/b", &bench.settings, "shard_00000.bin"), Ok(Some(LARGE.into())));
}

#[test]
fn a_split_gguf_is_found_by_its_first_part_which_is_enough_for_a_tokenizer() {
    let files = ["Q8_0/m-Q8_0-00001-of-00003.gguf", "Q8_0/m-Q8_0-00002-of-00003.gguf"];
    for model in ["a/b", "a/b:q8_0", "a/b:m-Q8_0-00001-of-00003.gguf"] {
        let bench = Bench::new(&files);
        assert_eq!(
            read(model, &Settings { needs_weights: false, ..bench.settings.clone() }, ""),
            Ok(Some(LARGE.into()))
        );
        assert!(!bench.requests().concat().contains(files[1]));
        assert_eq!(read(model, &bench.settings, "-00003-of-00003.gguf"), Ok(None));
        assert_eq!(read(model, &bench.offline(), "-00002-of-00003.gguf"), Ok(Some(LARGE.into())));
    }
    let later = read(format!("a/b:{}", files[1]), &Bench::new(&files).settings, "");
    assert_fails(later, &format!("It has: {}", files[0]));
}

#[test]
fn names_that_leave_the_cache_are_refused() {
    let bench = Bench::new(&["../../up-Q8_0.gguf"]);
    assert_fails(read("a/b:Q8_0", &bench.settings, ""), "leaves the model's folder");
    assert_fails(read("a/b@../../up", &bench.settings, ""), "leaves the model's folder");
}

#[test]
fn refusals_name_cause_and_remedy() {
    let mut bench = Bench::new(&FOLDER);
    bench.settings.token = None;
    for (refusal, cause) in [
        ("401 No\r\nX-Error-Code: GatedRepo", "accept the terms on the model's page on the Hub, and set HF_TOKEN"),
        ("401 No", "neither a local path nor available on the Hub (HTTP 401); check the spelling"),
        ("404 No\r\nX-Error-Code: RevisionNotFound", "name a branch"),
        ("503 No", "HTTP 503"),
        ("429 No\r\nRetry-After: 3600", "too many requests (HTTP 429), and asks for a pause of 3600 s"),
        ("429 No\r\nRateLimit: \"api\";r=0;t=900", "a pause of 900 s"),
        ("503 No\r\nRetry-After: Thu, 31 Dec 2099 23:59:59 GMT", "asks for a pause"),
        ("200 OK", "not a Hub's"),
        ("302 Found\r\nLocation: /again", "too many redirects"),
    ] {
        bench.mock.state().refusal = Some(refusal);
        assert_fails(weights(&bench.settings), cause);
    }
}

//! What a conversion does to the disk, also when it fails.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use blueshift::{Converter, ErrorKind, Phase, WeightType};
use blueshift_testkit::case;
use tempfile::tempdir;

use crate::{
    converting::spoilt,
    support::{assert_fails, on_cpu, source},
};

const OUTS: [&str; 2] = ["out.gguf", "out"];

fn converter() -> Converter {
    Converter::new(source(case("llama").files())).threads(2)
}

/// Every file below a folder with its bytes, and every folder with none.
fn content(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        all.extend(if path.is_dir() { content(&path) } else { BTreeMap::new() });
        all.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    all
}

fn names(folder: &Path) -> Vec<String> {
    let mut names =
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|e| e.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn nothing_looks_like_a_model_until_the_end() {
    for name in OUTS {
        let (folder, reports) = (tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (root, seen) = (folder.path().to_owned(), reports.clone());
        let watched = converter().weight_type(WeightType::F32).progress(move |progress| {
            let is_mark =
                |(path, bytes): (PathBuf, Vec<u8>)| path.ends_with("manifest.json") || bytes.starts_with(b"GGUF");
            assert!(!root.join(name).exists() && !content(&root).into_iter().any(is_mark));
            seen.lock().unwrap().push((progress.phase, progress.done, progress.total.unwrap()));
        });
        let written = watched.write(folder.path().join(name)).unwrap();
        let reports = reports.lock().unwrap();
        let &(phase, done, total) = reports.last().unwrap();
        assert!(
            reports.is_sorted_by_key(|report| report.1)
                && reports[0].1 == 0
                && (phase, done) == (Phase::Convert, total)
        );
        assert_eq!(names(folder.path()), [name]);
        assert_eq!(written.bytes, content(folder.path()).values().map(|bytes| bytes.len() as u64).sum::<u64>());
    }
}

#[test]
fn a_model_is_replaced_only_on_request_and_only_by_a_whole_one() {
    for name in OUTS {
        let folder = tempdir().unwrap();
        let out = folder.path().join(name);
        converter().write(&out).unwrap();
        let before = content(folder.path());
        assert_fails(converter().write(&out), ErrorKind::Input, "exists already");

        let failing = Converter::new(source(spoilt(f32::NAN))).weight_type(WeightType::Q8_0).force(true);
        assert_fails(failing.write(&out), ErrorKind::Model, "not finite");
        let root = folder.path().to_owned();
        let cancelled = converter().force(true).cancel_when(move || names(&root).len() > 1);
        assert_fails(cancelled.write(&out), ErrorKind::Cancelled, "cancelled");
        assert!(content(folder.path()) == before);

        converter().weight_type(WeightType::Q8_0).force(true).write(&out).unwrap();
        assert!(on_cpu(out).load().unwrap().info().tensors.iter().any(|tensor| tensor.dtype == "Q8_0"));
        assert_eq!(names(folder.path()), [name]);
    }
}

#[test]
fn the_input_and_what_is_no_model_are_never_replaced() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    case("llama").write_folder(&path("all/hf")).unwrap();
    for name in ["all/out", "all/out.gguf", "noted"] {
        converter().write(path(name)).unwrap();
    }
    for name in ["noted/notes.txt", "plain", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"] {
        fs::write(path(name), "mine").unwrap();
    }
    fs::create_dir(path("thin")).unwrap();
    fs::write(path("thin/manifest.json"), r#"{"weightsRef": {"artifactRoot": "../noted"}}"#).unwrap();
    let before = content(folder.path());
    for (input, out, words) in [
        ("all/out.gguf", "all/hf/../out.gguf", "being converted"),
        ("all/out", "all/out/", "being converted"),
        ("all/out", "all/out/manifest.json", "being converted"),
        ("all/hf", "all", "being converted"),
        ("m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "being converted"),
        ("thin", "noted", "being converted"),
        ("all/out", "all/hf", "no RDRR model"),
        ("all/out", "noted", "notes.txt"),
        ("all/out", "plain", "not a folder"),
    ] {
        assert_fails(Converter::new(path(input)).force(true).write(path(out)), ErrorKind::Input, words);
    }
    assert_fails(converter().write(path("plain/out.gguf")), ErrorKind::Io, "cannot write");
    assert_fails(converter().shard_size(1).write(path("new")), ErrorKind::Input, "shard size of at least");
    assert_fails(converter().shard_size(1 << 20).write(path("new.gguf")), ErrorKind::Input, "no shards");
    assert!(content(folder.path()) == before);
}

#[test]
fn an_empty_folder_is_filled_and_a_missing_one_is_made() {
    let folder = tempdir().unwrap();
    let written = converter().shard_size(100_001).write(&folder).unwrap();
    let shards =
        Vec::from_iter(content(folder.path()).into_iter().filter(|(path, _)| path.extension().unwrap() == "bin"));
    assert!(written.shards > 1 && shards.len() == written.shards);
    assert!(shards[..shards.len() - 1].iter().all(|(_, bytes)| bytes.len() == 100_001));
    Converter::new(folder.path()).write(folder.path().join("new/er/out.gguf")).unwrap();

    let shard = &shards[1].0;
    fs::write(shard, [0; 100_001]).unwrap();
    assert_fails(
        Converter::new(folder.path()).write(folder.path().join("b.gguf")),
        ErrorKind::Model,
        "shard_00001.bin",
    );
}

#[test]
fn a_swap_that_was_cut_short_is_undone_and_a_running_conversion_is_left_alone() {
    let folder = tempdir().unwrap();
    let (out, stale) = (folder.path().join("out"), folder.path().join(".blueshift-partial-1"));
    converter().write(&out).unwrap();
    let before = content(folder.path());
    ["old", "new"].iter().for_each(|name| fs::create_dir_all(stale.join(name)).unwrap());
    fs::write(stale.join("lock"), "").unwrap();
    fs::rename(&out, stale.join("old/out")).unwrap();
    assert_fails(converter().write(&out), ErrorKind::Input, "exists already");
    assert!(content(folder.path()) == before);

    let other = folder.path().join("other.gguf");
    let outer = converter().progress(move |progress| {
        if Some(progress.done) == progress.total {
            converter().write(&other).unwrap();
        }
    });
    outer.write(folder.path().join("outer.gguf")).unwrap();
    assert_eq!(names(folder.path()), ["other.gguf", "out", "outer.gguf"]);
}

#[test]
fn an_unpacking_that_was_cut_short_is_undone_and_one_that_was_whole_is_kept() {
    let folder = tempdir().unwrap();
    let (out, stale) = (folder.path(), folder.path().join(".blueshift-partial-1"));
    converter().write(out).unwrap();
    let (before, files) = (content(out), names(out));
    let killed = || {
        ["names", "new"].iter().for_each(|name| fs::create_dir_all(stale.join(name)).unwrap());
        files.iter().for_each(|name| fs::write(stale.join("names").join(name), "").unwrap());
        fs::write(stale.join("lock"), "").unwrap();
    };
    killed();
    assert_fails(converter().write(out), ErrorKind::Input, "exists already");
    assert!(content(out) == before);

    killed();
    fs::rename(out.join("manifest.json"), stale.join("new/manifest.json")).unwrap();
    converter().write(out).unwrap();
    assert_eq!(names(out), files);
}

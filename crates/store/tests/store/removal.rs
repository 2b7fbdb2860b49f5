//! What the caches hold, and what removing a part of it leaves.

use std::{fs, path::Path, thread};

use blueshift_store::Removed;
#[cfg(unix)]
use pollster::block_on;

use crate::{
    Bench, FOLDER, assert_fails, files, long,
    mock::{Fault, LARGE, LARGE_HASH},
    read, weights,
};
#[cfg(unix)]
use crate::{COMMIT, folder};

const LONG_BYTES: u64 = 100_004;

impl Bench {
    fn remove(&self, model: impl AsRef<Path>) -> Result<(Vec<String>, u64), String> {
        let removed = blueshift_store::remove(model.as_ref(), false, &self.settings);
        removed.map(|Removed { names, freed_bytes }| (names, freed_bytes)).map_err(|error| error.to_string())
    }
}

#[test]
#[cfg(unix)]
fn a_revision_takes_only_what_no_other_uses() {
    let bench = Bench::new(&[]);
    let old = bench.mock.commit("v1", files([("config.json", b"1"), ("model.safetensors", &long(0))]));
    bench.mock.commit("main", files([("config.json", b"22"), ("model.safetensors", &long(0))]));
    bench.mock.state().refs.insert("v1.0".into(), old.clone());
    let pinned = format!("a/b@{old}");
    for model in ["a/b", "a/b@v1", "a/b@v1.0", &pinned] {
        block_on(folder(model, &bench.refreshing()).prefetch(&FOLDER)).unwrap();
    }
    let sizes = [("a/b", 2), (&pinned, 1), ("a/b@v1", 1), ("a/b@v1.0", 1)];
    assert_eq!(bench.list(), sizes.map(|(name, bytes)| (name.into(), bytes + LONG_BYTES)));

    for (model, freed_bytes) in [("a/b@v1", 0), (&pinned, 0), ("a/b", 2)] {
        assert_eq!(bench.remove(model), Ok((vec![model.into()], freed_bytes)));
        assert_eq!(read("a/b@v1.0", &bench.offline(), "model.safetensors"), Ok(Some(long(0))));
    }
    assert_fails(bench.remove("a/b"), "not among the downloaded models; there is a/b@v1.0");
    assert_eq!(bench.remove(&pinned), Ok((vec!["a/b@v1.0".into()], 1 + LONG_BYTES)));
    assert!(!bench.cached("").exists());
}

#[test]
fn one_gguf_goes_with_its_parts_and_with_what_was_left_of_it() {
    let bench = Bench::new(&[]);
    let split = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"];
    let model = [("m-Q4_K_M.gguf", &long(0)), ("m-F16.gguf", &long(1)), (split[0], &long(2)), (split[1], &long(3))];
    let commit = bench.mock.commit("main", files(model.map(|(name, content)| (name, &content[..]))));
    bench.mock.state().faults = vec![("m-F16.gguf", Fault::BreakAt(77), usize::MAX)];
    let is_read = ["a/b", "a/b:q8_0", "a/b:F16"].map(|model| read(model, &bench.settings, "").is_ok());
    assert_eq!(is_read, [true, true, false]);
    let listed = [("a/b:F16", 77), ("a/b:Q4_K_M", LONG_BYTES), ("a/b:Q8_0", 2 * LONG_BYTES)];
    assert_eq!(bench.list(), listed.map(|(name, bytes)| (name.into(), bytes)));

    assert_eq!(bench.remove("a/b:f16"), Ok((vec!["a/b:F16".into()], 77)));
    assert_fails(bench.remove("a/b:F16"), "there is a/b:Q4_K_M, a/b:Q8_0");
    bench.mock.state().refs.insert("v1".into(), commit);
    read("a/b@v1", &bench.settings, "").unwrap();
    assert_fails(bench.remove("a/b@v1:Q8_0"), "the same commit as the revision main");
    assert_eq!(bench.remove("a/b@v1").unwrap().1, 0);
    assert_eq!(bench.remove("a/b:Q8_0"), Ok((vec!["a/b:Q8_0".into()], 2 * LONG_BYTES)));
    assert_eq!(read("a/b", &bench.offline(), ""), Ok(Some(long(0))));
    assert_eq!(bench.remove("a/b"), Ok((vec!["a/b:Q4_K_M".into()], LONG_BYTES)));
}

#[test]
#[cfg(unix)]
fn a_loaded_model_runs_on_and_a_users_files_stay() {
    let (bench, own) = (Bench::new(&FOLDER), tempfile::tempdir().unwrap());
    let url = bench.mock.publish("m", files([("config.json", b"{}"), ("model.safetensors", LARGE)]));
    let loaded = ["a/b", &url].map(|model| block_on(folder(model, &bench.settings).open(FOLDER[1])).unwrap().unwrap());
    let file = own.path().join("m.gguf");
    fs::write(&file, LARGE).unwrap();
    std::os::unix::fs::symlink(own.path(), bench.cached("snapshots/COMMIT/linked")).unwrap();
    std::os::unix::fs::symlink(&file, bench.cached("snapshots/COMMIT/linked.bin")).unwrap();

    assert_fails(bench.remove(&file), "is a local file or folder");
    assert_fails(bench.remove(own.path()), "is a local file or folder");
    assert_eq!(bench.remove(format!("{url}/config.json")), Ok((vec![url.clone()], 2 + LARGE.len() as u64)));
    assert_fails(bench.remove(&url), "not among the downloaded models");
    let removed = blueshift_store::remove(format!("a/b@{COMMIT}").as_ref(), true, &bench.settings).unwrap();
    assert_eq!((removed.freed_bytes, bench.list()), (LARGE.len() as u64, vec![]));
    assert!(file.exists() && loaded.iter().all(|file| file.mapped() == Some(LARGE)));
}

#[test]
fn a_model_that_is_being_downloaded_is_not_removed() {
    let bench = Bench::new(&FOLDER);
    bench.mock.state().gather = usize::MAX;
    thread::scope(|scope| {
        let download = scope.spawn(|| weights(&bench.settings));
        bench.mock.await_waiting(1);
        let removed = bench.remove("a/b");
        bench.mock.release();
        assert_fails(removed, "is being downloaded");
        assert_eq!(download.join().unwrap(), Ok(LARGE.into()));
    });

    // This is all that Python holds.
    let lock = fs::File::open(bench.settings.hub_cache.join(format!(".locks/models--a--b/{LARGE_HASH}.lock"))).unwrap();
    lock.lock().unwrap();
    assert_fails(bench.remove("a/b"), "is being downloaded");
    drop(lock);
    assert_eq!(bench.remove("a/b"), Ok((vec!["a/b".into()], LARGE.len() as u64)));
}

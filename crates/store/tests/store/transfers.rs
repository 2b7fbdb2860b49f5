//! How bytes arrive, from the Hub or from a plain URL.

use std::{
    fs,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use blueshift_store::{Settings, open};
use pollster::block_on;

use crate::{
    Bench, FOLDER, assert_fails, file, files, folder, long,
    mock::{Fault, LARGE, LARGE_HASH, Quirk},
    read, weights,
};

const ALWAYS: usize = usize::MAX;
const WEIGHTS: &str = "model.safetensors";
const SHARDS: [&str; 3] = ["a.safetensors", "b.safetensors", "c.safetensors"];

/// The same model on the Hub and at a URL, each with a machine of its own.
fn both() -> [(Bench, String); 2] {
    [true, false].map(|is_hub| {
        let bench = Bench::new(&[]);
        let model =
            files([("config.json", b"{}"), (SHARDS[0], &long(0)), (SHARDS[1], &long(1)), (SHARDS[2], &long(2))]);
        bench.mock.commit("main", model.clone());
        let url = bench.mock.publish("m", model);
        (bench, if is_hub { "a/b".into() } else { url })
    })
}

#[test]
fn files_arrive_side_by_side_under_one_count() {
    for (mut bench, model) in both() {
        let reports = Arc::new(Mutex::new(Vec::new()));
        let log = reports.clone();
        bench.settings.on_progress = Some(Arc::new(move |p| log.lock().unwrap().push((p.done_bytes, p.total_bytes))));
        let folder = folder(&model, &bench.settings);
        file(&*folder, "config.json").unwrap();
        reports.lock().unwrap().clear();

        bench.mock.state().gather = SHARDS.len();
        block_on(folder.prefetch(&[SHARDS[0], SHARDS[1], "absent", SHARDS[2], SHARDS[0]])).unwrap();
        assert!(bench.mock.has_gathered());
        assert_eq!(bench.mock.fetches(".safetensors"), SHARDS.len());
        assert_eq!(file(&*folder, SHARDS[1]), Ok(Some(long(1))));
        assert_eq!(bench.requests(), [""; 0]);

        let (reports, total) = (reports.lock().unwrap(), 2 + 3 * long(0).len() as u64);
        assert!(reports.is_sorted() && reports.iter().all(|report| report.1 == Some(total)), "{reports:?}");
        assert_eq!(reports.last().unwrap().0, total);
    }
}

#[test]
fn passing_faults_are_outlasted_from_where_they_struck() {
    for (mut bench, model) in both() {
        bench.settings.timeout = Duration::from_secs(3);
        let busy = |head| (SHARDS[0], Fault::Answer(head), 2);
        bench.mock.state().faults = vec![
            busy("503 No"),
            busy("429 No"),
            (SHARDS[0], Fault::BreakAt(100), 1),
            busy("500 No"),
            (SHARDS[0], Fault::StallAt(200), 1),
        ];
        assert_eq!(read(&model, &bench.settings, SHARDS[0]), Ok(Some(long(0))));
        let fetches = bench.requests().into_iter().filter(|r| r.starts_with("storage GET") && r.contains(SHARDS[0]));
        let offsets: Vec<_> = fetches.map(|r| r.split_once(" from ").map_or(0, |(_, n)| n.parse().unwrap())).collect();
        assert_eq!(offsets, [0, 0, 0, 0, 0, 100, 100, 100, 200]);
    }
}

#[test]
fn a_pause_that_the_server_asks_for_is_kept() {
    let bench = Bench::new(&FOLDER);
    bench.mock.state().faults = vec![(WEIGHTS, Fault::Answer("429 No\r\nRetry-After: 1"), 1)];
    let started = Instant::now();
    assert_eq!(weights(&bench.settings), Ok(LARGE.into()));
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[test]
fn an_interrupted_download_is_no_model_and_resumes() {
    for quirks in [&[][..], &[Quirk::IgnoresRanges]] {
        for (bench, model) in both() {
            bench.mock.state().quirks = quirks.into();
            read(&model, &bench.settings, "config.json").unwrap();
            bench.mock.state().faults = vec![(SHARDS[0], Fault::BreakAt(10), ALWAYS)];
            assert_fails(read(&model, &bench.settings, SHARDS[0]), "after 10 of");
            assert_fails(read(&model, &bench.offline(), SHARDS[0]), "a.safetensors is not on this machine");
            assert_eq!(bench.list(), [(model.clone(), 2 + 10)]);

            bench.mock.state().faults.clear();
            bench.requests();
            assert_eq!(read(&model, &bench.settings, SHARDS[0]), Ok(Some(long(0))));
            assert!(bench.requests().iter().any(|request| request.ends_with("a.safetensors from 10")));
        }
    }
}

#[test]
fn wrong_bytes_are_fetched_again_and_never_kept() {
    for (fault, cause) in [(Fault::FlipBit, "hash"), (Fault::Short, "bytes, where the server had declared")] {
        for name in ["config.json", WEIGHTS] {
            let bench = Bench::new(&FOLDER);
            bench.mock.state().faults = vec![(name, fault, ALWAYS)];
            assert_fails(read("a/b", &bench.settings, name), cause);
            assert_eq!(fs::read_dir(bench.cached("blobs")).unwrap().count(), 0);
        }
        let bench = Bench::new(&FOLDER);
        bench.mock.state().faults = vec![(WEIGHTS, fault, 1)];
        assert_eq!((weights(&bench.settings), bench.mock.fetches(WEIGHTS)), (Ok(LARGE.into()), 2));
    }

    let bench = Bench::new(&FOLDER);
    fs::create_dir_all(bench.cached("blobs")).unwrap();
    for stale in [3, 300] {
        fs::write(bench.cached(&format!("blobs/{LARGE_HASH}.incomplete")), vec![0; stale]).unwrap();
        assert_eq!(weights(&bench.settings), Ok(LARGE.into()));
        fs::remove_file(bench.cached("snapshots/COMMIT/model.safetensors").canonicalize().unwrap()).unwrap();
    }
}

#[test]
#[cfg(unix)]
fn a_discarded_file_is_fetched_anew_and_its_mapping_does_not_change() {
    for (bench, model) in both() {
        bench.mock.state().faults = vec![(SHARDS[0], Fault::FlipBit, 1)];
        let damaged = block_on(folder(&model, &bench.settings).open(SHARDS[0])).unwrap().unwrap();
        let before = damaged.mapped().unwrap().to_vec();
        assert!(!block_on(folder(&model, &bench.offline()).discard(SHARDS[0])).unwrap());

        let folder = folder(&model, &bench.settings);
        assert!(block_on(folder.discard(SHARDS[0])).unwrap());
        assert_eq!(file(&*folder, SHARDS[0]), Ok(Some(long(0))));
        assert!(before != long(0) && damaged.mapped() == Some(&before));
    }
}

#[test]
fn loads_at_the_same_time_download_once() {
    for (bench, model) in both() {
        let load = || {
            let folder = folder(&model, &bench.settings);
            block_on(folder.prefetch(&SHARDS)).unwrap();
            assert_eq!(file(&*folder, SHARDS[2]), Ok(Some(long(2))));
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(load)));
        assert_eq!(bench.mock.fetches(".safetensors"), SHARDS.len());
        assert_eq!(read(&model, &bench.offline(), SHARDS[1]), Ok(Some(long(1))));
    }
}

#[test]
fn room_for_all_files_is_checked_before_any_is_fetched() {
    let bench = Bench::new(&[]);
    let url = bench.mock.publish("m", files([("config.json", b"{}"), ("w.fits", &long(0)), ("w.huge", &long(1))]));
    bench.mock.state().quirks = vec![Quirk::Boasts];
    let folder = folder(url, &Settings { spare_memory_bytes: || 1 << 30, ..bench.settings.clone() });
    let fetched = block_on(folder.prefetch(&["w.fits", "w.huge"]));
    assert_fails(fetched.map_err(|error| error.to_string()), "not enough free space");
    assert_eq!(bench.mock.fetches("/w."), 0);
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without_if_memory_allows() {
    for (bench, model) in both() {
        fs::write(&bench.settings.hub_cache, "").unwrap();
        fs::write(&bench.settings.url_cache, "").unwrap();
        let settings = |spare_memory_bytes| Settings { spare_memory_bytes, ..bench.settings.clone() };
        assert_eq!(read(&model, &settings(|| 1 << 20), SHARDS[0]), Ok(Some(long(0))));
        assert_fails(read(&model, &settings(|| 1 << 10), SHARDS[0]), "cannot use");
    }
}

#[test]
fn the_parts_of_a_split_gguf_arrive_side_by_side() {
    let bench = Bench::new(&[]);
    bench.mock.commit("main", files([("m-00001-of-00002.gguf", &long(0)), ("m-00002-of-00002.gguf", &long(1))]));
    bench.mock.state().gather = 2;
    open("a/b", &bench.settings).unwrap();
    assert!(bench.mock.has_gathered());
}

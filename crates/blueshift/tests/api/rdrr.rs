//! Loading RDRR: its hashes are checked first, and a host that downloads gets to fetch a damaged shard again.

use std::{
    io,
    sync::{Arc, Mutex},
};

use blueshift::{ErrorKind, Phase, Prompt, Source, internal};
use blueshift_formats::{self as formats, Folder, Pending};
use blueshift_testkit::{Files, Tolerance, case};

use crate::{
    reference::assert_matches,
    support::{assert_fails, on_cpu, source},
};

const SHARD: &str = "shard_00002.bin";

/// A folder whose next copies of one shard are bad.
struct Remote {
    files: Files,
    bad_copies: Mutex<Vec<Vec<u8>>>,
}

impl Folder for Remote {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn formats::Source>>>> {
        match self.bad_copies.lock().unwrap().last().cloned().filter(|_| name == SHARD) {
            Some(copy) => Box::pin(async { Ok(Some(Arc::new(copy) as Arc<dyn formats::Source>)) }),
            None => self.files.open(name),
        }
    }

    fn discard<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<bool>> {
        assert_eq!(name, SHARD);
        self.bad_copies.lock().unwrap().pop();
        Box::pin(async { Ok(true) })
    }
}

fn flipped(files: &Files) -> Vec<u8> {
    let mut shard = files[SHARD].to_vec();
    shard[500] ^= 1;
    shard
}

#[test]
fn a_model_is_checked_and_then_loaded() {
    let case = case("qwen35");
    let phases = Arc::new(Mutex::new(Vec::new()));
    let seen = phases.clone();
    let loader = on_cpu(source(case.rdrr().files())).threads(2);
    let loader = loader.progress(move |it| seen.lock().unwrap().push((it.phase, Some(it.done) == it.total)));
    // A family of the caller's does not stand in the way.
    let model = loader.family("other", |_, _: &()| unreachable!()).load().unwrap();
    assert_matches("qwen35", &model, &case.expected, Tolerance::FLOAT);
    assert_eq!((&*model.info().format, &*model.info().family), ("rdrr", "qwen3_5"));
    assert!(model.tokenize(Prompt::raw("Hi")).is_ok());

    let mut phases = phases.lock().unwrap().clone();
    phases.dedup();
    assert_eq!(phases, [(Phase::Verify, false), (Phase::Verify, true), (Phase::Load, false), (Phase::Load, true)]);
}

#[test]
fn only_loading_reads_the_hashes() {
    let mut files = case("qwen3").rdrr().files();
    files.insert(SHARD.into(), flipped(&files).into());
    for threads in [1, 3] {
        assert_fails(on_cpu(source(files.clone())).threads(threads).load(), ErrorKind::Model, SHARD);
    }
    let loader = on_cpu(source(files));
    assert!(loader.inspect().is_ok() && loader.tokenizer().is_ok() && loader.verify_hashes(false).load().is_ok());
}

#[test]
fn a_damaged_shard_is_fetched_again_but_not_for_ever() {
    let case = case("qwen3");
    let files = case.rdrr().files();
    let load = |bad_copies: Vec<Vec<u8>>| {
        let remote = Arc::new(Remote { files: files.clone(), bad_copies: bad_copies.into() });
        let model = on_cpu(Source::from(internal::Files::Folder(remote.clone()))).load();
        (model, remote.bad_copies.lock().unwrap().len())
    };
    let (model, _) = load(vec![flipped(&files), vec![0; 9], flipped(&files)]);
    assert_matches("healed", &model.unwrap(), &case.expected, Tolerance::FLOAT);

    let (model, left) = load(vec![flipped(&files); 10]);
    assert_fails(model, ErrorKind::Model, SHARD);
    assert_eq!(left, 7);
}

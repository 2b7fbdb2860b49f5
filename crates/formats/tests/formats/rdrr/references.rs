//! `weightsRef`, and what a reader asks of its host.

use std::{
    io,
    sync::{Arc, Mutex},
};

use blueshift_formats::{Checkpoint, Folder, Pending, Result, Source};
use blueshift_testkit::{Files, case, ready, sha256};
use serde_json::{Value, json};

use super::{MANIFEST, assert_same, edited, open};
use crate::assert_refused;

/// A folder that may have the sibling `base`, and notes what it is asked to prefetch and discard.
#[derive(Default)]
struct Host {
    files: Files,
    base: Option<Arc<Host>>,
    notes: Mutex<Vec<String>>,
}

impl Folder for Host {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        self.files.open(name)
    }

    fn prefetch<'a>(&'a self, names: &'a [&'a str]) -> Pending<'a, io::Result<()>> {
        self.notes.lock().unwrap().push(names.join(" "));
        Box::pin(async { Ok(()) })
    }

    fn discard<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<bool>> {
        self.notes.lock().unwrap().push(format!("discard {name}"));
        Box::pin(async { Ok(true) })
    }

    fn sibling<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        Box::pin(async move { Ok(self.base.clone().filter(|_| name == "base").map(|base| base as Arc<dyn Folder>)) })
    }
}

fn variant(edit: impl FnOnce(&mut Value)) -> (Host, Result<Checkpoint>) {
    let identity = json!({ "weightPackId": "pack", "shardSetHash": "sha256:set" });
    let base = edited(&case("qwen3").rdrr().files(), |json| json["artifactIdentity"] = identity);
    let mut files = edited(&base, |json| {
        let digest = format!("sha256:{}", sha256(&base[MANIFEST]));
        json["weightsRef"] = json!({
            "artifactRoot": "../base", "weightPackId": "pack", "manifestDigest": digest, "shardSetHash": "sha256:set",
        });
        edit(json);
    });
    files.retain(|name, _| name == MANIFEST);
    let host = Host { files, base: Some(Arc::new(Host { files: base, ..Host::default() })), ..Host::default() };
    let checkpoint = ready(Checkpoint::from_folder(&host));
    (host, checkpoint)
}

#[test]
fn a_variant_has_its_own_settings_and_the_shards_of_its_sibling() {
    let (host, checkpoint) = variant(|_| {});
    let (checkpoint, base) = (checkpoint.unwrap(), host.base.clone().unwrap());
    ready(checkpoint.verify()).unwrap();
    assert_same("variant", &checkpoint, &open(&base.files).unwrap());
    assert!(ready(checkpoint.checks()[1].discard(&host)).unwrap());
    assert_eq!(base.notes.lock().unwrap()[1], "discard shard_00001.bin");
    assert!(host.notes.lock().unwrap().is_empty());

    assert_eq!(variant(|json| json["architecture"]["maxSeqLen"] = 77.into()).1.unwrap().config().context, 77);
}

#[test]
fn a_reference_must_describe_a_sibling() {
    for key in ["manifestDigest", "weightPackId", "shardSetHash"] {
        assert_refused(variant(|json| json["weightsRef"][key] = sha256(&[]).into()).1, &[key, "../base/manifest.json"]);
    }
    for root in ["../../base", "../base/..", "../..", "/base", "base", "https://example.com/base"] {
        assert_refused(variant(|json| json["weightsRef"]["artifactRoot"] = root.into()).1, &["artifactRoot", root]);
    }
    assert_refused(variant(|json| json["weightsRef"]["artifactRoot"] = "../gone".into()).1, &["../gone", "weightsRef"]);
}

#[test]
fn all_shards_are_named_to_the_host_at_once() {
    for (files, ending) in [(case("qwen3").rdrr().files(), ".bin"), (case("llama-odd").files(), ".safetensors")] {
        let host = Host { files, ..Host::default() };
        ready(Checkpoint::from_folder(&host)).unwrap();
        let shards = Vec::from_iter(host.files.keys().filter(|name| name.ends_with(ending)).cloned());
        assert_eq!(*host.notes.lock().unwrap(), [shards.join(" ")]);
    }
}

#[test]
fn a_shard_that_stays_short_is_asked_for_three_times() {
    let mut host = Host { files: case("qwen3").rdrr().files(), ..Host::default() };
    host.files.insert("shard_00002.bin".into(), vec![0; 9].into());
    assert_refused(ready(Checkpoint::from_folder(&host)), &["shard_00002.bin", "truncated"]);
    assert_eq!(host.notes.lock().unwrap()[1..], ["discard shard_00002.bin"; 3]);
}

//! RDRR folders: those that the test kit writes as Doppler would, and our own.

mod faults;
mod hashes;
mod layouts;
mod references;
mod settings;
mod writing;

use blueshift_formats::{Checkpoint, Result};
use blueshift_testkit::{Files, case, ready};
use serde_json::Value;

const MANIFEST: &str = "manifest.json";

fn open(files: &Files) -> Result<Checkpoint> {
    ready(Checkpoint::from_folder(files))
}

fn verified(files: &Files) -> Result<Checkpoint> {
    open(files).and_then(|checkpoint| ready(checkpoint.verify()).map(|()| checkpoint))
}

fn manifest(files: &Files) -> Value {
    serde_json::from_slice(&files[MANIFEST]).unwrap()
}

fn edited(files: &Files, edit: impl FnOnce(&mut Value)) -> Files {
    let (mut files, mut json) = (files.clone(), manifest(files));
    edit(&mut json);
    files.insert(MANIFEST.into(), json.to_string().into_bytes().into());
    files
}

/// A case with one value of its manifest set. The path has `/` between its keys.
fn with(name: &str, path: &str, value: impl Into<Value>) -> Files {
    crate::with_value(&case(name).rdrr().files(), MANIFEST, path, value)
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    ready(checkpoint.tensor(name).unwrap_or_else(|| panic!("{name} is missing")).to_f32()).unwrap()
}

#[track_caller]
fn assert_same(what: &str, found: &Checkpoint, expected: &Checkpoint) {
    assert_eq!(found.config(), expected.config(), "{what}");
    assert_eq!(found.tensors().count(), expected.tensors().count(), "{what}");
    for (name, _) in expected.tensors() {
        assert!(values(found, name) == values(expected, name), "{what}: {name}");
    }
}

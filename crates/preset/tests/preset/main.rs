//! Presets, from files and URLs that are only a table.

mod built_in;
mod faults;
mod files;
mod keys;
mod mangled;
mod schema;

use std::{cell::RefCell, io};

use blueshift_formats::Pending;
use blueshift_preset::{Error, Given, Preset, Settings, resolve};
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../example.json");

/// The result, and the locations that the host was asked for. It cannot read `locked.json`.
fn watch(given: Given, files: &[(&str, impl AsRef<[u8]>)]) -> (Result<Preset, Error>, Vec<String>) {
    let asked = RefCell::new(Vec::new());
    let read = |location: String| -> Pending<_> {
        let bytes = files.iter().find(|(name, _)| *name == location).map(|(_, bytes)| bytes.as_ref().to_vec());
        let result = if location == "locked.json" { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(bytes) };
        asked.borrow_mut().push(location);
        Box::pin(async { result })
    };
    let result = pollster::block_on(resolve(given, &read));
    (result, asked.take())
}

fn load(name: &str, files: &[(&str, impl AsRef<[u8]>)]) -> Result<Preset, Error> {
    watch(Given::Name(name), files).0
}

fn parse(json: &str) -> Result<Preset, Error> {
    watch(Given::Text { label: "own", json }, &[("", ""); 0]).0
}

/// A preset with these values, by their dotted keys under `runtime`.
fn with(values: Value) -> Value {
    let mut preset = json!({});
    for (key, value) in values.as_object().unwrap() {
        *key.split('.').fold(&mut preset["runtime"], |json, key| &mut json[key]) = value.clone();
    }
    preset
}

fn extending(parents: Value, values: Value) -> String {
    let mut preset = with(values);
    preset["extends"] = parents;
    preset.to_string()
}

fn settings(values: Value) -> Settings {
    parse(&with(values).to_string()).unwrap().settings
}

#[track_caller]
fn assert_refused(result: Result<Preset, Error>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, where an error with {words:?} was due") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
    assert!(message.len() < 4000 && !message.contains(char::is_control), "{message:?}");
}

//! The files that a model's own files name.

use std::{io, sync::Arc};

use blueshift_formats::{Checkpoint, Folder, Pending, Result, Source, adapter::Lora, is_inside, require_inside};
use blueshift_testkit::{Files, case, embedder, lora, ready};
use serde_json::json;

use crate::{assert_refused, with_value};

const MANIFEST: &str = "manifest.json";
const INDEX: &str = "model.safetensors.index.json";

#[rustfmt::skip]
const OUTSIDE: [&str; 20] = [
    "../a", "a/../../b", "/a", "//host/a", ".. /a", ".../a", "..\\a", "\\a", "C:a", "C:/a", "a:stream", "a\0",
    "NUL", "con.json", "a/Aux.tar.gz", "prn .bin", "COM1", "lpt9.bin", "COM¹", "CONIN$",
];

/// Fails if it is asked for a name that its files did not have before they were edited.
struct Guarded(Files);

impl Folder for Guarded {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        assert!(!OUTSIDE.iter().any(|outside| name.starts_with(outside)), "{name:?} was asked for");
        self.0.open(name)
    }
}

fn open(files: Files) -> Result<()> {
    let folder = Guarded(files);
    match ready(Lora::from_folder(&folder))? {
        Some(_) => Ok(()),
        None => ready(Checkpoint::from_folder(&folder)).map(drop),
    }
}

#[test]
fn a_name_is_inside_only_if_it_is_on_every_system() {
    for name in OUTSIDE.into_iter().chain(["", ".", "a/", "a//b"]) {
        assert!(!is_inside(name) && require_inside("a list", name).is_err(), "{name:?}");
    }
    for name in ["a", "..a", "a..b/c", "1_Pooling/config.json", "模型 (1).bin", "console.bin", "COM10", "a.nul", "com"]
    {
        assert!(is_inside(name) && require_inside("a list", name).is_ok(), "{name:?}");
    }
}

#[test]
fn no_list_can_name_a_file_outside_the_folder() {
    let (rdrr, adapter) = (case("qwen3").rdrr().files(), lora("lfm2").manifest_and_file());
    let listed = with_value(&adapter, MANIFEST, "tensors", json!([{ "name": "a", "shape": [1] }]));
    let places = [
        (&case("llama-odd").files(), INDEX, "weight_map/model.norm.weight"),
        (&embedder("embedding-gemma").files(), "modules.json", "1/path"),
        (&embedder("embedding-gemma").files(), "modules.json", "2/path"),
        (&rdrr, MANIFEST, "shards/1/filename"),
        (&rdrr, MANIFEST, "tensorsFile"),
        (&lora("lfm2").rdrr().files(), MANIFEST, "shards/0/filename"),
        (&adapter, MANIFEST, "weightsPath"),
        (&listed, MANIFEST, "tensors/0/url"),
        (&listed, MANIFEST, "tensors/0/opfsPath"),
    ];
    for (files, list, path) in places {
        // The last three mean something else in a URL or on a terminal.
        for name in OUTSIDE.into_iter().chain(["%2e%2e/a", "a?b", "a\nb"]) {
            assert_refused(open(with_value(files, list, path, name)), &[list, "no name for a file"]);
        }
    }
    for name in OUTSIDE {
        let reference = json!({ "artifactRoot": format!("../{name}") });
        assert_refused(open(with_value(&rdrr, MANIFEST, "weightsRef", reference)), &["artifactRoot"]);
    }
}

#[test]
fn a_file_of_weights_counts_once() {
    let rdrr = case("qwen3").rdrr().files();
    for name in ["shard_00000.bin", "SHARD_00000.bin", "shard_00000.bin."] {
        assert_refused(open(with_value(&rdrr, MANIFEST, "shards/1/filename", name)), &[name, "twice"]);
    }
    let modules = with_value(&embedder("embedding-gemma").files(), "modules.json", "3/path", "2_Dense");
    assert_refused(open(modules), &["2_Dense", "twice"]);

    let mut adapter = lora("lfm2").manifest_and_file();
    adapter.insert("values".into(), vec![0; 4].into());
    let tensors = ["a", "b"].map(|name| json!({ "name": name, "shape": [1], "url": "values" }));
    assert_refused(open(with_value(&adapter, MANIFEST, "tensors", tensors)), &["values", "twice"]);
}

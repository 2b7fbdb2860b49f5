//! The ways to name an adapter. The files are stand-ins, since the store does not look inside them.

use std::{fs, path::Path};

use blueshift_store::{Location, Settings, open_adapter};

use crate::{Bench, LARGE, assert_fails, file, files};

const SETTINGS: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

fn read(adapter: impl AsRef<Path>, settings: &Settings, name: &str) -> Result<Option<Vec<u8>>, String> {
    match open_adapter(adapter, settings).map_err(|error| error.to_string())? {
        Location::Folder(folder) => file(&*folder, name),
        Location::Gguf(parts) => Ok(parts.first.mapped().map(Into::into)),
    }
}

#[test]
fn the_hub_gives_a_peft_folder_or_a_gguf_file() {
    let bench = Bench::new(&[SETTINGS, WEIGHTS, "adapter_model.bin", "b-F16.gguf"]);
    for settings in [&bench.settings, &bench.offline()] {
        assert_eq!(read("a/b", settings, SETTINGS), Ok(Some(b"{}".into())));
        assert_eq!(read("a/b", settings, WEIGHTS), Ok(Some(LARGE.into())));
        assert_eq!(read("a/b:F16", settings, ""), Ok(Some(LARGE.into())));
    }
    assert!(!bench.requests().iter().any(|request| request.contains(".bin")));
}

#[test]
fn a_folder_goes_by_its_files_too_and_a_named_manifest_comes_first() {
    let (bench, local) = (Bench::new(&[]), tempfile::tempdir().unwrap());
    let all = files([(SETTINGS, b"peft"), (WEIGHTS, LARGE), ("pirate.json", b"pirate"), ("pirate.f32", b"values")]);
    all.iter().for_each(|(name, content)| fs::write(local.path().join(name), content).unwrap());
    for root in [bench.mock.publish("m", all), local.path().display().to_string()] {
        for settings in [&bench.settings, &bench.offline()] {
            for name in [root.clone(), format!("{root}/{SETTINGS}"), format!("{root}/{WEIGHTS}")] {
                assert_eq!(read(&name, settings, SETTINGS), Ok(Some(b"peft".into())), "{name}");
                assert_eq!(read(&name, settings, WEIGHTS), Ok(Some(LARGE.into())), "{name}");
            }
            let manifest = format!("{root}/pirate.json");
            assert_eq!(read(&manifest, settings, SETTINGS), Ok(None));
            assert_eq!(read(&manifest, settings, "manifest.json"), Ok(Some(b"pirate".into())));
            assert_eq!(read(&manifest, settings, "pirate.f32"), Ok(Some(b"values".into())));
            assert_fails(read(&manifest, settings, "../pirate.f32"), "leaves the model's folder");
        }
        assert_fails(read(format!("{root}/absent.json"), &bench.settings, "manifest.json"), "absent.json");
    }
}

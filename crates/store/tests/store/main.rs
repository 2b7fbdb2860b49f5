//! Local paths, and the downloads and caches of the Hub and of plain URLs, against local servers.

mod adapters;
mod hub;
mod local;
mod mock;
mod removal;
mod site;
mod transfers;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use blueshift_formats::{Folder, gguf::Parts};
use blueshift_store::{Location, Settings, open};
use mock::{Files, LARGE, Mock};
use tempfile::TempDir;

/// The first commit of a mock's repository.
const COMMIT: &str = "1111111111111111111111111111111111111111";
const FOLDER: [&str; 3] = ["config.json", "model.safetensors", "onnx/model.onnx"];

/// A machine with empty caches, and its servers.
struct Bench {
    mock: Mock,
    settings: Settings,
    _home: TempDir,
}

impl Bench {
    /// The Hub has `a/b` with these files. Those named `*.json` are small, and the rest large.
    fn new(names: &[&str]) -> Self {
        let (mock, home) = (Mock::start(), tempfile::tempdir().unwrap());
        let content = |name: &str| if name.ends_with(".json") { b"{}".into() } else { LARGE.into() };
        mock.commit("main", names.iter().map(|&name| (name.into(), content(name))).collect());
        let settings = Settings {
            endpoint: mock.hub.clone(),
            hub_cache: home.path().join("hub"),
            url_cache: home.path().join("urls"),
            pipeline_cache: home.path().join("pipelines"),
            token: Some("secret".into()),
            offline: false,
            makes_links: true,
            timeout: Duration::from_secs(60),
            first_pause: Duration::from_millis(1),
            refresh: false,
            needs_weights: true,
            spare_memory_bytes: || 0,
            on_progress: None,
        };
        Self { mock, settings, _home: home }
    }

    fn offline(&self) -> Settings {
        Settings { offline: true, ..self.settings.clone() }
    }

    fn refreshing(&self) -> Settings {
        Settings { refresh: true, ..self.settings.clone() }
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.settings.hub_cache.join("models--a--b").join(path.replace("COMMIT", COMMIT))
    }

    fn requests(&self) -> Vec<String> {
        self.mock.requests().iter().map(|request| request.replace(COMMIT, "COMMIT")).collect()
    }

    /// The names and sizes in the caches.
    fn list(&self) -> Vec<(String, u64)> {
        blueshift_store::list(&self.settings).unwrap().into_iter().map(|entry| (entry.name, entry.bytes)).collect()
    }
}

fn files<const N: usize>(files: [(&str, &[u8]); N]) -> Files {
    files.into_iter().map(|(name, content)| (name.into(), content.into())).collect()
}

/// A GGUF file that no sample of a server's holds whole.
fn long(seed: u8) -> Vec<u8> {
    b"GGUF".iter().copied().chain((0..100_000u32).map(|n| (n % 251) as u8 ^ seed)).collect()
}

fn folder(model: impl AsRef<Path>, settings: &Settings) -> Arc<dyn Folder> {
    match open(model, settings).unwrap() {
        Location::Folder(folder) => folder,
        Location::Gguf(_) => panic!("it is a GGUF file"),
    }
}

fn file(folder: &dyn Folder, name: &str) -> Result<Option<Vec<u8>>, String> {
    let file = pollster::block_on(folder.open(name)).map_err(|error| error.to_string())?;
    Ok(file.map(|file| file.mapped().unwrap().to_vec()))
}

/// A file of a folder or a later part of a GGUF model, or with no name the GGUF file itself.
fn read(model: impl AsRef<Path>, settings: &Settings, name: &str) -> Result<Option<Vec<u8>>, String> {
    match open(model, settings).map_err(|error| error.to_string())? {
        Location::Gguf(parts) if name.is_empty() => Ok(parts.first.mapped().map(Into::into)),
        Location::Folder(folder) | Location::Gguf(Parts { later: Some(folder), .. }) => file(&*folder, name),
        Location::Gguf(_) => Ok(None),
    }
}

fn weights(settings: &Settings) -> Result<Vec<u8>, String> {
    read("a/b", settings, "model.safetensors").map(Option::unwrap)
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T, String>, cause: &str) {
    let message = result.map(drop).unwrap_err();
    assert!(message.contains(cause), "{message}");
}

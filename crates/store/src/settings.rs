//! Where the Hub and the caches are, by the same environment variables as for Python's `huggingface_hub`.

use std::{env, ffi::OsString, fs, path::PathBuf, sync::Arc, time::Duration};

/// How far the downloads of a model have come, over all the files that have been asked for so far.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The file that has just advanced.
    pub file: &'a str,
    /// Includes what an earlier, interrupted run left.
    pub done_bytes: u64,
    /// `None` while a server has not said how long a file is.
    pub total_bytes: Option<u64>,
}

/// Called from any thread, but from one at a time.
pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// How to reach servers, and where to keep what they send. Not `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Settings {
    /// The Hub's address, with no `/` at its end.
    pub endpoint: String,
    /// The folder that holds `models--owner--name`.
    pub hub_cache: PathBuf,
    /// The folder that holds the models from plain URLs.
    pub url_cache: PathBuf,
    /// The folder that holds what GPU drivers have compiled.
    pub pipeline_cache: PathBuf,
    /// Sent to `endpoint` and nowhere else.
    pub token: Option<String>,
    /// Make no request.
    pub offline: bool,
    /// Whether to try symbolic links in the Hub's cache. Without them, each snapshot holds its files itself.
    pub makes_links: bool,
    /// How long the server may be silent.
    pub timeout: Duration,
    /// The pause before the first retry. Each later one is twice as long.
    pub first_pause: Duration,
    /// Ask for the newest commit of a revision that is in the cache, check the hashes of its files, and give a URL's
    /// server all the time it needs to say whether the model has changed.
    pub refresh: bool,
    /// Fetch all parts of a split GGUF model at once, and not only the first.
    pub needs_weights: bool,
    /// How much memory may stand in for a cache that is full or cannot be written.
    pub spare_memory_bytes: fn() -> u64,
    /// Told of downloads.
    pub on_progress: Option<OnProgress>,
}

impl Settings {
    /// The settings that this process's environment gives.
    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var_os(name))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().trim().to_owned());
        let user = env::home_dir().unwrap_or_default();
        let path = |name| {
            let path = PathBuf::from(variable(name)?);
            Some(path.strip_prefix("~").map(|rest| user.join(rest)).unwrap_or(path))
        };

        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_ascii_lowercase());
        let timeout_s = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            url_cache: path("HF_ASSETS_CACHE").unwrap_or_else(|| home.join("assets")).join("blueshift").join("urls-v1"),
            hub_cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            pipeline_cache: caches.join("blueshift").join("pipelines-v1"),
            token: token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned()).filter(|t| !t.is_empty()),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_true),
            makes_links: !text("HF_HUB_DISABLE_SYMLINKS").is_some_and(is_true),
            timeout: Duration::from_secs(timeout_s.filter(|&seconds| seconds > 0).unwrap_or(30).into()),
            first_pause: Duration::from_millis(250),
            refresh: false,
            needs_weights: true,
            spare_memory_bytes: || 0,
            on_progress: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_more_specific_variable_wins() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("token"), "\u{feff}saved\r\n").unwrap();
        let settings = |more: &[(&str, &str)]| {
            Settings::from_variables(|name| match name {
                "HF_HOME" => Some(home.path().into()),
                _ => more.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()),
            })
        };

        let hub = settings(&[("HF_TOKEN", ""), ("HF_HUB_OFFLINE", "0")]);
        assert_eq!((hub.hub_cache, hub.token.as_deref(), hub.offline), (home.path().join("hub"), Some("saved"), false));
        let hub = settings(&[("HF_TOKEN", "set"), ("HF_HUB_OFFLINE", "True"), ("HF_HUB_CACHE", "elsewhere")]);
        assert_eq!((hub.hub_cache, hub.token.as_deref(), hub.offline), ("elsewhere".into(), Some("set"), true));
        assert!(hub.makes_links && !settings(&[("HF_HUB_DISABLE_SYMLINKS", "1")]).makes_links);
        assert_eq!(settings(&[("HF_ENDPOINT", "http://mirror.test/")]).endpoint, "http://mirror.test");
    }
}

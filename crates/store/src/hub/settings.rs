//! Where the Hub and its cache are, by the same environment variables as for Python's `huggingface_hub`.

use std::{env, ffi::OsString, fs, path::PathBuf, sync::Arc, time::Duration};

/// How far a download has come. A file's last report has `done_bytes == total_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// Includes what an earlier, interrupted run left.
    pub done_bytes: u64,
    /// The size of the file.
    pub total_bytes: u64,
}

/// Called from the thread that opens a file.
pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// How to reach the Hub. Not `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Hub {
    /// The address, with no `/` at its end.
    pub endpoint: String,
    /// The folder that holds `models--owner--name`.
    pub cache: PathBuf,
    /// Sent to `endpoint` and nowhere else.
    pub token: Option<String>,
    /// Make no request.
    pub offline: bool,
    /// How long the server may be silent.
    pub timeout: Duration,
    /// Told of downloads.
    pub on_progress: Option<OnProgress>,
}

impl Hub {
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
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub")),
            token: token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned()).filter(|t| !t.is_empty()),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_true),
            timeout: Duration::from_secs(timeout_s.filter(|&seconds| seconds > 0).unwrap_or(30).into()),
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
            Hub::from_variables(|name| match name {
                "HF_HOME" => Some(home.path().into()),
                _ => more.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()),
            })
        };

        let hub = settings(&[("HF_TOKEN", ""), ("HF_HUB_OFFLINE", "0")]);
        assert_eq!((hub.cache, hub.token.as_deref(), hub.offline), (home.path().join("hub"), Some("saved"), false));
        let hub = settings(&[("HF_TOKEN", "set"), ("HF_HUB_OFFLINE", "True"), ("HF_HUB_CACHE", "elsewhere")]);
        assert_eq!((hub.cache, hub.token.as_deref(), hub.offline), ("elsewhere".into(), Some("set"), true));
        assert_eq!(settings(&[("HF_ENDPOINT", "http://mirror.test/")]).endpoint, "http://mirror.test");
    }
}

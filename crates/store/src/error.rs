//! Why a model's files cannot be had. No message holds a URL's login or query.

use std::{io, path::Path};

/// The result of this crate's fallible functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model's files cannot be had. From a [`Folder`](blueshift_formats::Folder) it comes inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// Nothing is at a local path.
    #[error(
        "there is no file or folder {path}; give a model's folder, a GGUF file, a URL, or a Hub id such as owner/name"
    )]
    NoSuchPath { path: String },

    /// A file is of another kind.
    #[error(
        "{path} is not a GGUF file; for another format give the folder that holds config.json, manifest.json or \
        adapter_config.json"
    )]
    NotGguf { path: String },

    /// A model's file is a symbolic link to nothing, as in a folder that was copied out of the cache.
    #[error("{path} is a link to a file that is not there; copy the model again, following links as `cp -L` does")]
    BrokenLink { path: String },

    /// The file system failed.
    #[error("cannot use {path}: {cause}")]
    Io { path: String, cause: io::Error },

    /// The cache's disk is too full.
    #[error(
        "not enough free space in {path}: the download needs {}, and the disk has {}; make room, or set HF_HOME to \
         a folder on another disk",
        megabytes(*needed_bytes),
        megabytes(*free_bytes)
    )]
    NoRoom { path: String, needed_bytes: u64, free_bytes: u64 },

    /// A model names a file outside its folder.
    #[error("the file name {name:?} leaves the model's folder; do not trust this model")]
    UnsafeName { name: String },

    /// An address cannot be understood. It is not shown, since its secrets cannot be told from the rest.
    #[error("{what} is not valid; write http:// or https://, a host and a path, with special characters as %XX")]
    BadUrl { what: &'static str },

    /// A download is needed and not allowed.
    #[error("{what} is not on this machine, and HF_HUB_OFFLINE is set; unset it to download")]
    Offline { what: String },

    /// The server answered, and said no.
    #[error("{what} {reason}")]
    Refused { what: String, reason: String },

    /// The server did not answer, or not to the end, or not as it should.
    #[error(
        "{what} could not be downloaded: {cause}; check the name and the connection (HF_ENDPOINT, HTTPS_PROXY, \
         SSL_CERT_FILE), then run again to resume"
    )]
    Transfer { what: String, cause: String },

    /// A file in the cache is not what was downloaded.
    #[error("{path} does not match its hash; delete the model with `remove`, and download it again")]
    Damaged { path: String },

    /// What arrived is not what the server had described.
    #[error("{what} {problem}; run again, and if that stays so, tell whoever serves the model")]
    Mismatch { what: String, problem: String },

    /// No GGUF file of the repository has the tag.
    #[error("{repository} has no GGUF file for {tag:?}; add `:` and a type or file name. It has: {files}")]
    NoSuchGguf { repository: String, tag: String, files: String },

    /// What should be removed is the user's own.
    #[error("{path} is a local file or folder, and only downloaded models are removed; delete it yourself")]
    Local { path: String },

    /// What should be removed is in no cache.
    #[error("{name} is not among the downloaded models; {}", instead(others))]
    NotStored { name: String, others: Vec<String> },

    /// What should be removed is just as much another revision's.
    #[error("{name} is the same commit as the revision {other}, which would lose it too; remove that one first")]
    Shared { name: String, other: String },

    /// What should be removed is being written or opened.
    #[error("{name} is being downloaded or opened just now; try again when that has ended")]
    Busy { name: String },
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.display().to_string(), cause }
    }

    pub(crate) fn transfer(what: &str, cause: impl ToString) -> Self {
        Self::Transfer { what: what.into(), cause: cause.to_string() }
    }

    pub(crate) fn refused(what: &str, reason: impl ToString) -> Self {
        Self::Refused { what: what.into(), reason: reason.to_string() }
    }

    pub(crate) fn mismatch(what: &str, problem: impl ToString) -> Self {
        Self::Mismatch { what: what.into(), problem: problem.to_string() }
    }

    /// What happened, with no remedy: for a warning, where the work goes on.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Transfer { cause, .. } => cause.clone(),
            _ => self.to_string().split("; ").next().unwrap_or_default().into(),
        }
    }
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

fn instead(others: &[String]) -> String {
    if others.is_empty() { "`list` shows their names".into() } else { format!("there is {}", others.join(", ")) }
}

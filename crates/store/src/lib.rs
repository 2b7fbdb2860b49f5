//! Internal to Blueshift: model folders, Hub downloads and the cache.
//!
//! [`open`] turns what a user typed into memory-mapped files. A Hub repository's files are downloaded as they are
//! opened, so a caller that never asks for the weights never pays for them. Knows nothing of inference.

mod hub;
mod local;
mod parts;

use std::{io, path::Path, sync::Arc};

use blueshift_formats::{Folder, gguf::Parts};
pub use hub::{Hub, OnProgress, Progress};

/// A model's files.
#[derive(Clone)]
pub enum Location {
    /// A Hugging Face folder. Opening one of its files may block on a download.
    Folder(Arc<dyn Folder>),
    /// A GGUF model. Opening a later part may block on a download.
    Gguf(Parts),
}

/// Opens a folder, a GGUF file or a Hub id: `owner/name`, then optionally `@revision`, then optionally `:Q4_K_M` for
/// one GGUF file of the repository. A path that exists wins over a Hub id.
pub fn open(model: impl AsRef<Path>, hub: &Hub) -> Result<Location> {
    let path = model.as_ref();
    match path.to_str().and_then(hub::Id::parse) {
        Some(id) if !path.exists() => hub::open(id, hub),
        _ => local::open(path),
    }
}

/// The result of this crate's fallible functions.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a model's files cannot be had. From [`Folder::open`] it comes inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// Nothing is at a local path.
    #[error("there is no file or folder {path}; give a model's folder, a GGUF file or a Hub id such as owner/name")]
    NoSuchPath { path: String },

    /// A local file is of another kind.
    #[error("{path} is not a GGUF file; for a Hugging Face model give the folder that holds config.json")]
    NotGguf { path: String },

    /// A model's file is a symbolic link to nothing, as in a folder that was copied out of the cache.
    #[error("{path} is a link to a file that is not there; copy the model again, following links as `cp -L` does")]
    BrokenLink { path: String },

    /// The file system failed.
    #[error("cannot use {path}: {cause}")]
    Io { path: String, cause: io::Error },

    /// A model names a file outside its folder.
    #[error("the file name {name:?} leaves the model's folder; do not trust this model")]
    UnsafeName { name: String },

    /// A download is needed and not allowed.
    #[error("{what} is not on this machine, and HF_HUB_OFFLINE is set; unset it to download")]
    Offline { what: String },

    /// The Hub answered, and said no.
    #[error("{what} {reason}")]
    Refused { what: String, reason: String },

    /// The Hub did not answer, or not to the end, or not as a Hub does.
    #[error(
        "{what} is not on this machine and could not be downloaded: {cause}; check the name and the connection \
         (HF_ENDPOINT, HTTPS_PROXY, SSL_CERT_FILE), then run again to resume"
    )]
    Transfer { what: String, cause: String },

    /// No GGUF file of the repository has the tag.
    #[error("{repository} has no GGUF file for {tag:?}; add `:` and a type or file name. It has: {files}")]
    NoSuchGguf { repository: String, tag: String, files: String },
}

impl Error {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.display().to_string(), cause }
    }

    fn transfer(what: &str, cause: impl ToString) -> Self {
        Self::Transfer { what: what.into(), cause: cause.to_string() }
    }
}

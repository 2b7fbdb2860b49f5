//! Where a model's bytes come from.

use std::{collections::BTreeMap, fmt, io, sync::Arc};

use blueshift_formats::{self as formats, Folder, Pending, gguf::Parts};

use crate::{Result, progress::Report};

/// A model or an adapter to load.
///
/// A string or a path converts to one. It names a Hugging Face folder, an RDRR folder, a GGUF file, the `http` or
/// `https` URL of one of those, or a repository of the Hugging Face Hub: `owner/name`, `owner/name@revision`, or
/// `owner/name:Q4_K_M` for one GGUF file of it. A path that exists wins over a Hub id. Downloads are cached, and honour
/// `HF_HOME`, `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE`.
///
/// A split GGUF model is named by its first part, `…-00001-of-00003.gguf`, or by its type in a Hub id.
#[derive(Clone)]
pub struct Source {
    origin: Origin,
    /// Of the file with its vision tower, if the caller has named that.
    mmproj: Option<Origin>,
}

#[derive(Clone)]
enum Origin {
    #[cfg(feature = "native")]
    Named(std::path::PathBuf),
    Given(Files),
}

/// A model's files, ready to be read.
#[derive(Clone)]
pub enum Files {
    /// A Hugging Face folder.
    Folder(Arc<dyn Folder>),
    /// A GGUF file, or several.
    Gguf(Parts),
}

/// The bytes of one file, wherever the caller keeps them. They must not change while a model uses them.
pub trait ByteSource: Send + Sync + 'static {
    /// The length in bytes.
    fn size(&self) -> u64;

    /// Fills `into` with the bytes from `offset` on. The range lies within [`size`](Self::size).
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    /// All the bytes, if they are in memory or mapped. The CPU then computes on them in place, with no copy.
    fn as_slice(&self) -> Option<&[u8]> {
        None
    }
}

macro_rules! in_memory {
    ($($bytes:ty),*) => {$(
        impl ByteSource for $bytes {
            fn size(&self) -> u64 {
                self.len() as u64
            }

            fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
                let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
                io::Read::read_exact(&mut rest.unwrap_or_default(), into)
            }

            fn as_slice(&self) -> Option<&[u8]> {
                Some(self)
            }
        }
    )*};
}
in_memory!(Vec<u8>, Arc<[u8]>, &'static [u8]);

struct Supplied<B>(B);

impl<B: ByteSource> formats::Source for Supplied<B> {
    fn size(&self) -> u64 {
        self.mapped().map_or_else(|| self.0.size(), |bytes| bytes.len() as u64)
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        Box::pin(async move { self.0.read_at(offset, into) })
    }

    fn mapped(&self) -> Option<&[u8]> {
        self.0.as_slice()
    }
}

impl Source {
    fn new(origin: Origin) -> Self {
        Self { origin, mmproj: None }
    }

    /// A GGUF file of the caller's.
    pub fn gguf(bytes: impl ByteSource) -> Self {
        Files::Gguf(Parts::single(Arc::new(Supplied(bytes)))).into()
    }

    /// The files of a Hugging Face folder, by names such as `config.json` and `model.safetensors`.
    pub fn files(files: impl IntoIterator<Item = (impl Into<String>, impl ByteSource)>) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.into(), Arc::new(Supplied(bytes))));
        Files::Folder(Arc::new(files.collect::<BTreeMap<String, _>>())).into()
    }

    /// Takes the model's vision tower from this `mmproj` file. By default a GGUF model has the one that is in its folder
    /// or its repository.
    #[must_use]
    pub fn mmproj(self, mmproj: impl Into<Self>) -> Self {
        Self { mmproj: Some(mmproj.into().origin), ..self }
    }

    /// The one that was given, or else the one beside the model, whose `files` these are.
    pub(crate) fn find_mmproj(&self, files: &Files) -> Option<Self> {
        match (&self.mmproj, &self.origin, files) {
            (Some(given), ..) => Some(Self::new(given.clone())),
            #[cfg(feature = "native")]
            (None, Origin::Named(path), Files::Gguf(_)) => crate::store::find_mmproj(path).map(Self::from),
            _ => None,
        }
    }

    /// Whether it has a name, by which it is found when it is opened.
    pub(super) fn is_named(&self) -> bool {
        !matches!(self.origin, Origin::Given(_))
    }

    /// What the caller named, which may be a path.
    #[cfg(feature = "native")]
    pub(crate) fn path(&self) -> Option<&std::path::Path> {
        if let Origin::Named(path) = &self.origin { Some(path) } else { None }
    }

    /// What errors call this model; empty if it has no name.
    #[doc(hidden)]
    pub fn name(&self) -> String {
        match &self.origin {
            #[cfg(feature = "native")]
            Origin::Named(path) => blueshift_store::name(path),
            Origin::Given(_) => String::new(),
        }
    }

    pub(crate) fn open(&self, report: &Report) -> Result<Files> {
        self.open_for(true, report)
    }

    /// Compares the files that the Hub's cache has of it with their hashes, and counts those.
    pub(super) fn check_hashes(&self) -> Result<usize> {
        match &self.origin {
            #[cfg(feature = "native")]
            Origin::Named(path) => crate::store::check_hashes(path),
            Origin::Given(_) => Ok(0),
        }
    }

    pub(crate) fn open_adapter(&self) -> Result<Files> {
        match &self.origin {
            #[cfg(feature = "native")]
            Origin::Named(path) => crate::store::open_adapter(path, &crate::store::to_use(Arc::new(|_| {}))),
            Origin::Given(files) => Ok(files.clone()),
        }
    }

    /// Without `needs_weights`, only the first part of a split GGUF model is downloaded.
    #[cfg_attr(not(feature = "native"), expect(unused_variables, reason = "only a download needs them"))]
    pub(super) fn open_for(&self, needs_weights: bool, report: &Report) -> Result<Files> {
        match &self.origin {
            #[cfg(feature = "native")]
            Origin::Named(path) => crate::store::open_to_use(path, report.clone(), needs_weights),
            Origin::Given(files) => Ok(files.clone()),
        }
    }
}

#[doc(hidden)]
impl From<Files> for Source {
    fn from(files: Files) -> Self {
        Self::new(Origin::Given(files))
    }
}

impl From<&Self> for Source {
    fn from(source: &Self) -> Self {
        source.clone()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.name()).finish()
    }
}

#[cfg(feature = "native")]
mod native {
    use std::path::{Path, PathBuf};

    use super::{Origin, Source};

    macro_rules! named {
        ($($name:ty),*) => {$(
            impl From<$name> for Source {
                fn from(name: $name) -> Self {
                    Self::new(Origin::Named(name.into()))
                }
            }
        )*};
    }
    named!(&str, String, &String, &Path, PathBuf, &PathBuf);
}

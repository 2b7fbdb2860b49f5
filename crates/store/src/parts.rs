//! Finds the later parts of a split GGUF model by the name of the first.

use std::{io, sync::Arc};

use blueshift_formats::{Folder, Pending, Source, gguf::Parts};

use crate::Result;

/// Opens a file by a name like that of the first part, or gives `None` if there is none.
pub(crate) trait Open: Fn(&str) -> Result<Option<Arc<dyn Source>>> + Send + Sync + 'static {}

impl<F: Fn(&str) -> Result<Option<Arc<dyn Source>>> + Send + Sync + 'static> Open for F {}

/// The model whose only or first file is `first`. Later parts are opened when they are needed.
pub(crate) fn beside(first: Arc<dyn Source>, name: &str, open: impl Open) -> Parts {
    let later = Parts::parse_name(name).map(|(stem, _)| Arc::new(Later { stem: stem.into(), open }) as _);
    Parts { first, later }
}

/// What precedes the ending in the name of a part, its number from one, and the number of parts.
pub(crate) fn parse(name: &str) -> Option<(&str, u32, u32)> {
    let (stem, number) = Parts::parse_name(name)?;
    Some((stem, number, name.strip_suffix(".gguf")?.rsplit('-').next()?.parse().ok()?))
}

struct Later<F> {
    stem: String,
    open: F,
}

impl<F: Open> Folder for Later<F> {
    fn open<'a>(&'a self, ending: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { (self.open)(&format!("{}{ending}", self.stem)).map_err(io::Error::other) })
    }
}

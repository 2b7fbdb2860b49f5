//! A sequence's state at one moment, to come back to, to generate after, or to store.

mod file;
mod fingerprint;

use std::{fmt, sync::Arc};

pub(crate) use fingerprint::Samples;

use crate::{Error, ErrorKind, Model, Result, sequence::State};

/// What a [`Sequence`](crate::Sequence) held at one moment: its tokens and pictures, its adapter and all its state.
///
/// It shares its state with the sequence, and can be used any number of times. It keeps its model and its adapter
/// loaded. When memory runs out its state is the last to make way, and is computed again when it is needed.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<State>);

impl Snapshot {
    /// All that its sequence had read.
    pub fn tokens(&self) -> &[u32] {
        &self.0.text.tokens
    }

    /// [`to_bytes`](Self::to_bytes), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn to_bytes_async(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file::write(&self.0, &mut bytes).await.map(|()| bytes)
    }

    pub(crate) fn state_for(&self, model: &Model) -> Result<&State> {
        let message = "the snapshot is of another model; to carry one between two loads of a model, save and load it";
        Arc::ptr_eq(&self.0.model.0, &model.0).then_some(&*self.0).ok_or_else(|| Error::new(ErrorKind::Input, message))
    }
}

impl Model {
    /// [`snapshot_from_bytes`](Self::snapshot_from_bytes), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn snapshot_from_bytes_async(&self, mut bytes: &[u8]) -> Result<Snapshot> {
        Ok(Snapshot(file::read(self, &mut bytes).await?.into()))
    }
}

#[cfg(feature = "native")]
mod native {
    use std::{
        fs::{self, File},
        io::{BufReader, BufWriter},
        path::Path,
    };

    use super::{Snapshot, file};
    use crate::{Error, Model, Result};

    impl Snapshot {
        /// What [`save`](Self::save) writes.
        pub fn to_bytes(&self) -> Result<Vec<u8>> {
            pollster::block_on(self.to_bytes_async())
        }

        /// Writes it to a file, which is replaced only once all is written. Other requests wait meanwhile.
        pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
            let (path, random) = (path.as_ref(), self.0.model.0.host.random);
            let partial = path.with_file_name(format!(".blueshift-{:016x}.partial", random()));
            let save = || {
                let mut out = BufWriter::new(File::create_new(&partial).map_err(file::unwritable)?);
                pollster::block_on(file::write(&self.0, &mut out))?;
                let out = out.into_inner().map_err(|error| error.into_error());
                out.and_then(|out| out.sync_all()).and_then(|()| fs::rename(&partial, path)).map_err(file::unwritable)
            };
            save().inspect_err(|_| _ = fs::remove_file(&partial)).map_err(|error| about(error, path))
        }
    }

    impl Model {
        /// Opens a saved snapshot, on any device and with any type of cache. One of another model is refused, and so
        /// is one whose adapter is not loaded.
        pub fn load_snapshot(&self, path: impl AsRef<Path>) -> Result<Snapshot> {
            let load = || {
                let mut from = BufReader::new(File::open(&path).map_err(file::unreadable)?);
                pollster::block_on(file::read(self, &mut from))
            };
            load().map(|state| Snapshot(state.into())).map_err(|error| about(error, path.as_ref()))
        }

        /// The same, from what [`Snapshot::to_bytes`] gave.
        pub fn snapshot_from_bytes(&self, bytes: &[u8]) -> Result<Snapshot> {
            pollster::block_on(self.snapshot_from_bytes_async(bytes))
        }
    }

    fn about(error: Error, path: &Path) -> Error {
        error.about(&path.display().to_string())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.tokens().len()).finish_non_exhaustive()
    }
}

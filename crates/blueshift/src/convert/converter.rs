//! The options of a conversion, and its steps in their order.

use std::{fmt, path::Path, sync::Arc};

use blueshift_formats::Tower;

use super::{
    Conversion, WeightType,
    disk::{Format, Place, Writer},
};
use crate::{
    Error, ErrorKind, Phase, Progress, Result, Source,
    host::Host,
    load::{Files, verified},
    progress::{Report, shared},
};

/// Doppler's default.
const SHARD_BYTES: u64 = 64 << 20;

/// Writes a model as a GGUF file or an RDRR folder, and quantises it on the way.
///
/// ```no_run
/// use blueshift::{Converter, WeightType};
///
/// Converter::new("HuggingFaceTB/SmolLM2-135M-Instruct").weight_type(WeightType::Q4_K_M).write("smollm2.gguf")?;
/// # Ok::<(), blueshift::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Converter {
    source: Source,
    weight_type: Option<WeightType>,
    keep: Vec<String>,
    shard_bytes: Option<u64>,
    threads: Option<usize>,
    force: bool,
    report: Report,
    is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// What a [`Converter`] has written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Converted {
    /// The size of all its files.
    pub bytes: u64,
    /// The files that hold weights: one for GGUF.
    pub shards: usize,
    /// What Doppler itself would refuse of an RDRR folder, or compute otherwise, such as "its family".
    pub beyond_doppler: Vec<&'static str>,
}

impl Converter {
    /// The default options for `source`. Nothing is read yet.
    pub fn new(source: impl Into<Source>) -> Self {
        Self {
            source: source.into(),
            weight_type: None,
            keep: Vec::new(),
            shard_bytes: None,
            threads: None,
            force: false,
            report: Arc::new(|_| {}),
            is_cancelled: Arc::new(|| false),
        }
    }

    /// The type of the matrices. By default each tensor keeps its own, where the format can hold it.
    pub fn weight_type(self, weight_type: WeightType) -> Self {
        Self { weight_type: Some(weight_type), ..self }
    }

    /// Adds a module whose tensors keep their types: whole words of a name in [`ModelInfo`](crate::ModelInfo), such as
    /// `lm_head`, `layers.0` or `layers.*.self_attn`. One that the model lacks is an error.
    pub fn keep(mut self, module: impl Into<String>) -> Self {
        self.keep.push(module.into());
        self
    }

    /// The size of an RDRR folder's shards. The default is 64 MiB.
    pub fn shard_size(self, bytes: u64) -> Self {
        Self { shard_bytes: Some(bytes), ..self }
    }

    /// The threads that encode. The default is one for each physical core. The output does not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Whether a model that is at the output's place is replaced, once the new one is whole. The default is to refuse.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Calls `report` as files are downloaded, checked and written.
    pub fn progress(self, report: impl FnMut(Progress<'_>) + Send + 'static) -> Self {
        Self { report: shared(report), ..self }
    }

    /// Asks `is_cancelled` after each report of [`Phase::Convert`], and fails with [`ErrorKind::Cancelled`] once it
    /// says so. Nothing is written before the first.
    pub fn cancel_when(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_cancelled: Arc::new(is_cancelled), ..self }
    }

    /// Writes a GGUF file if `out` ends in `.gguf`, and else an RDRR folder.
    ///
    /// The model appears at `out` only when it is whole and on the disk. After an error, all is as it was.
    pub fn write(&self, out: impl AsRef<Path>) -> Result<Converted> {
        let place = Place::new(out.as_ref(), self.source.path(), self.force)?;
        self.check(place.format)?;
        let threads = self.threads.unwrap_or_else(|| (Host::NATIVE.machine)().cores);
        let about = |error: Error| error.about(&self.source.name());

        let files = self.source.open(&self.report)?;
        let checkpoint = pollster::block_on(verified(&files, threads, &*self.report)).map_err(about)?;
        if let (Some(_), Files::Folder(folder)) = (checkpoint.config().sight, &files)
            && matches!(pollster::block_on(Tower::from_folder(&**folder)), Ok(Some(_)))
        {
            tracing::warn!("the vision tower is not converted; for pictures, give the result an mmproj file");
        }
        let conversion =
            Conversion { files: &files, checkpoint: &checkpoint, weight_type: self.weight_type, keep: &self.keep };
        let advance = |done, total| {
            (self.report)(Progress::new(Phase::Convert, done, total));
            let cancelled = || Error::new(ErrorKind::Cancelled, "the conversion was cancelled, and has left nothing");
            if (self.is_cancelled)() { Err(cancelled()) } else { Ok(()) }
        };
        let writer = Writer { place: &place, threads, advance: &advance };
        match place.format {
            Format::Gguf => writer.gguf(&pollster::block_on(conversion.gguf()).map_err(about)?),
            Format::Rdrr => {
                let folder = pollster::block_on(conversion.rdrr(&place.name())).map_err(about)?;
                writer.rdrr(&folder, self.shard_bytes.unwrap_or(SHARD_BYTES))
            }
        }
    }

    fn check(&self, format: Format) -> Result<()> {
        let problem = match self.shard_bytes {
            Some(_) if format == Format::Gguf => "a GGUF file has no shards; leave out the shard size, or write RDRR",
            Some(0) => "the shard size must be at least 1",
            _ if self.threads == Some(0) => "the number of threads must be at least 1",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Input, problem))
    }
}

impl fmt::Debug for Converter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, weight_type, .. } = self;
        f.debug_struct("Converter").field("source", source).field("weight_type", weight_type).finish_non_exhaustive()
    }
}

//! The models that have been downloaded to this machine.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use blueshift_formats::{self as formats, Tower, adapter::PEFT_SETTINGS};
use blueshift_store::{self as store, Entry, Location, Settings};

use crate::{
    Error, ErrorKind, Phase, Progress, Result, Source, Tokenizer, adapter,
    host::Host,
    load::{Files, checkpoint, verified},
    progress::{Report, shared},
};

/// Downloads models and adapters without loading them, lists them and removes them.
///
/// It uses the caches that loading does, by the same environment variables. Any number of processes may share them.
///
/// ```no_run
/// let store = blueshift::Store::new();
/// store.pull("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// for model in store.list()? {
///     println!("{}: {} bytes", model.name, model.bytes);
/// }
/// # Ok::<(), blueshift::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Store {
    report: Report,
}

/// A model in the [`Store`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredModel {
    /// A Hub id or a URL that loading and [`Store::remove`] take. A URL has no login and no query in it.
    pub name: String,
    /// The size of its files, with those that it shares with another revision.
    pub bytes: u64,
    /// The commit, of a model from the Hub.
    pub commit: Option<String>,
    /// Why it cannot be opened with no network. [`ErrorKind::Io`] means that files are missing.
    pub problem: Option<Error>,
    /// Known of those that [`Store::list`] gives.
    #[doc(hidden)]
    pub is_adapter: bool,
}

/// What was deleted from the [`Store`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// The models that are no longer listed.
    pub names: Vec<String>,
    /// The size of the files that no other revision uses. The space of a loaded model returns when it is unloaded.
    pub freed_bytes: u64,
}

impl Store {
    /// The store that this process's environment names. Nothing is read yet.
    pub fn new() -> Self {
        Self { report: Arc::new(|_| {}) }
    }

    /// Calls `report` as [`pull`](Self::pull) downloads files and checks them.
    pub fn progress(self, report: impl FnMut(Progress<'_>) + Send + 'static) -> Self {
        Self { report: shared(report) }
    }

    /// Downloads all that loading needs of a Hub id or a URL, so that it then loads with no network. A model that is
    /// here already is brought up to date, and its damaged files are replaced.
    ///
    /// A local path is only checked, and gives `None`.
    pub fn pull(&self, model: impl AsRef<Path>) -> Result<Option<StoredModel>> {
        let model = model.as_ref();
        let settings = Settings { refresh: true, ..settings(self.report.clone()) };
        let files = open_adapter(model, &settings)?;
        let fetched = pollster::block_on(async {
            match verified(&files, (Host::NATIVE.machine)().cores, &*self.report).await {
                Ok(checkpoint) => {
                    fetch_tokenizer(&files).await?;
                    if checkpoint.config().sight.is_some() {
                        fetch_tower(model, &files, &settings).await
                    } else {
                        Ok(())
                    }
                }
                Err(error) => fetch_adapter(&files, error).await,
            }
        });
        fetched.map_err(|error| error.about(&store::name(model)))?;
        // Closing the files is what makes a newer version the current one.
        drop(files);
        Ok(store::find(model, &settings).map_err(Error::store)?.map(|entry| StoredModel::new(entry, None)))
    }

    /// The models in the caches, by name, with those that other programs have put in the Hub's. It makes no request.
    pub fn list(&self) -> Result<Vec<StoredModel>> {
        let settings = offline();
        let describe = |entry: Entry| {
            let is_adapter = store::open_entry(&entry, &settings).map_err(Error::store).and_then(|location| {
                let files = files(location);
                match pollster::block_on(checkpoint(&files)) {
                    Ok(_) => pollster::block_on(has_tokenizer_files(&files)).map(|()| false),
                    Err(error) => pollster::block_on(fetch_adapter(&files, error)).map(|()| true),
                }
            });
            StoredModel { is_adapter: matches!(is_adapter, Ok(true)), ..StoredModel::new(entry, is_adapter.err()) }
        };
        Ok(store::list(&settings).map_err(Error::store)?.into_iter().map(describe).collect())
    }

    /// Deletes a model: a URL's, one revision of a repository (`main`, unless the id names another), or one GGUF file
    /// of it. What another revision uses stays, and a model that is loaded runs on. A local path is refused, and so is
    /// a model that is being downloaded.
    pub fn remove(&self, model: impl AsRef<Path>) -> Result<Removed> {
        remove(model.as_ref(), false)
    }

    /// Like [`remove`](Self::remove), but a Hub id stands for every revision and file of its repository.
    pub fn remove_all(&self, model: impl AsRef<Path>) -> Result<Removed> {
        remove(model.as_ref(), true)
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl StoredModel {
    fn new(Entry { name, bytes, commit }: Entry, problem: Option<Error>) -> Self {
        Self { name, bytes, commit, problem, is_adapter: false }
    }

    /// Its files as they are stored: no request is made, and no path of the same name is read.
    #[doc(hidden)]
    pub fn open(&self) -> Result<Source> {
        let entry = Entry { name: self.name.clone(), bytes: self.bytes, commit: self.commit.clone() };
        let files = files(store::open_entry(&entry, &offline()).map_err(Error::store)?);
        let mmproj = matches!(files, Files::Gguf(_)).then(|| store::find_mmproj(self.name.as_ref(), &offline()));
        Ok(mmproj.and_then(|found| found.ok()?).into_iter().fold(files.into(), Source::mmproj))
    }

    /// Whether every file that loading would ask for is here.
    pub fn is_complete(&self) -> bool {
        self.problem.as_ref().is_none_or(|problem| problem.kind() != ErrorKind::Io)
    }
}

fn remove(model: &Path, whole_repository: bool) -> Result<Removed> {
    let removed = store::remove(model, whole_repository, &Settings::from_env()).map_err(Error::store)?;
    Ok(Removed { names: removed.names, freed_bytes: removed.freed_bytes })
}

/// For files that were refused as a model. Opening an adapter opens all its files.
async fn fetch_adapter(files: &Files, refusal: Error) -> Result<()> {
    if refusal.kind() == ErrorKind::Io {
        return Err(refusal);
    }
    match adapter::open(files).await {
        Ok(Some(_)) => Ok(()),
        Ok(None) => Err(refusal),
        // With no network, a site cannot say that it has no such file.
        Err(formats::Error::Io { file, .. }) if file == PEFT_SETTINGS => Err(refusal),
        Err(error) => Err(Error::formats(error)),
    }
}

/// Builds it, since only that shows which files it needs.
async fn fetch_tokenizer(files: &Files) -> Result<()> {
    let Files::Folder(folder) = files else { return Ok(()) };
    Tokenizer::from_folder(&**folder, Host::NATIVE).await.map(drop)
}

/// A tower that is faulty does not keep a model from text.
async fn fetch_tower(model: &Path, files: &Files, settings: &Settings) -> Result<()> {
    let Files::Folder(folder) = files else {
        let mmproj = find_mmproj(model).map(|mmproj| store::open(mmproj, settings));
        return mmproj.transpose().map(drop).map_err(Error::store);
    };
    match Tower::from_folder(&**folder).await {
        Err(error @ formats::Error::Io { .. }) => Err(Error::formats(error)),
        _ => Ok(()),
    }
}

/// The name of the `mmproj` file beside a GGUF model that has just been opened.
pub(crate) fn find_mmproj(model: &Path) -> Option<PathBuf> {
    store::find_mmproj(model, &Settings::from_env()).ok()?
}

/// Spares building the tokenizer if all that it could need is here.
async fn has_tokenizer_files(files: &Files) -> Result<()> {
    match files {
        Files::Folder(folder) if blueshift_text::open_files(&**folder).await.is_err() => fetch_tokenizer(files).await,
        _ => Ok(()),
    }
}

pub(crate) fn open_to_use(model: &Path, report: Report, needs_weights: bool) -> Result<Files> {
    store::open(model, &Settings { needs_weights, ..to_use(report) }).map(files).map_err(Error::store)
}

pub(crate) fn check_hashes(model: &Path) -> Result<usize> {
    store::check_hashes(model, &Settings::from_env()).map_err(Error::store)
}

/// It opens a model too.
pub(crate) fn open_adapter(adapter: &Path, settings: &Settings) -> Result<Files> {
    store::open_adapter(adapter, settings).map(files).map_err(Error::store)
}

/// For files that are to be used at once, memory may stand in for a cache that is full.
pub(crate) fn to_use(report: Report) -> Settings {
    let spare_memory_bytes = || (Host::NATIVE.machine)().available_bytes.map_or(0, |bytes| bytes / 2);
    Settings { spare_memory_bytes, ..settings(report) }
}

fn files(location: Location) -> Files {
    match location {
        Location::Folder(folder) => Files::Folder(folder),
        Location::Gguf(parts) => Files::Gguf(parts),
    }
}

fn offline() -> Settings {
    Settings { offline: true, ..Settings::from_env() }
}

fn settings(report: Report) -> Settings {
    let on_progress = move |store::Progress { file, done_bytes, total_bytes }: store::Progress| {
        report(Progress { phase: Phase::Download, done: done_bytes, total: total_bytes, file: Some(file) });
    };
    Settings { on_progress: Some(Arc::new(on_progress)), ..Settings::from_env() }
}

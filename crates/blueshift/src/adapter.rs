//! LoRA adapters: from their files to a model's device, and the ones that it has loaded.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use blueshift_formats::{self as formats, Config, adapter::Lora};
use blueshift_graph::{Graph, Targets};

use crate::{
    Error, ErrorKind, Model, Result, Source,
    engine::{Adaptation, Resident},
    load::Files,
};

/// A LoRA adapter that a model has loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// What requests call it.
    pub name: String,
    /// `peft`, `gguf`, `doppler` or `rdrr`.
    pub format: String,
    /// What its files call the model that it was trained on.
    pub base_model: Option<String>,
    /// The highest rank of its pairs.
    pub rank: usize,
    /// How many of the model's matrices it changes.
    pub matrices: usize,
    /// What it takes of the model's memory budget.
    pub bytes: u64,
    /// Its tensors that have no effect on text, such as those of a vision tower.
    pub unused: Vec<String>,
}

impl Model {
    /// Loads a LoRA adapter for the requests that ask for it by `name`: a PEFT folder, a GGUF file or a Doppler
    /// manifest, named as a model is. The model's own weights stay as they are.
    ///
    /// ```no_run
    /// # let model = blueshift::Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// model.load_adapter("pirate", "adapters/pirate")?;
    /// let reply = model.generate("Why is the sky blue?", &blueshift::Options::new().adapter("pirate", 1.0))?;
    /// # Ok::<(), blueshift::Error>(())
    /// ```
    #[cfg(feature = "native")]
    pub fn load_adapter(&self, name: &str, source: impl Into<Source>) -> Result<AdapterInfo> {
        pollster::block_on(self.load_adapter_async(name, source))
    }

    /// [`load_adapter`](Self::load_adapter), for hosts that cannot block.
    #[doc(hidden)]
    pub async fn load_adapter_async(&self, name: &str, source: impl Into<Source>) -> Result<AdapterInfo> {
        let (source, adapters) = (source.into(), &self.0.adapters);
        require_free(&adapters.lock(), name)?;
        let entry = self.place(name, &source.open_adapter()?).await.map_err(|error| error.about(&source.name()))?;
        let (info, mut loaded) = (entry.info.clone(), adapters.lock());
        // Another call may have taken the name meanwhile.
        require_free(&loaded, name)?;
        loaded.insert(name.into(), entry);
        Ok(info)
    }

    /// The adapters that are loaded, by name.
    pub fn adapters(&self) -> Vec<AdapterInfo> {
        self.0.adapters.lock().values().map(|entry| entry.info.clone()).collect()
    }

    /// Frees an adapter's name at once, and its memory when the last request, sequence or snapshot with it has ended.
    pub fn unload_adapter(&self, name: &str) -> Result<()> {
        let entry = self.0.adapters.lock().remove(name);
        entry.map(drop).ok_or_else(|| absent(name))
    }

    async fn place(&self, name: &str, files: &Files) -> Result<Entry> {
        self.require(crate::Purpose::Generation)?;
        let message = "this is not an adapter; give a PEFT folder with adapter_config.json, a GGUF file of the type \
                       \"adapter\", or a Doppler manifest";
        let lora = open(files).await.map_err(Error::formats)?.ok_or_else(|| Error::new(ErrorKind::Model, message))?;
        let Adapters { config, targets, .. } = &self.0.adapters;
        let pairs = lora.pairs_for(config.as_ref()).map_err(Error::formats)?;
        let (adapter, fingerprint) = targets.fit(&pairs).await.map_err(Error::formats)?;
        let resident = self.0.engine.load_adapter(&adapter, fingerprint).await?;
        let info = AdapterInfo {
            name: name.into(),
            format: lora.format().into(),
            base_model: lora.base_model,
            rank: pairs.iter().map(|pair| pair.rank()).max().unwrap_or(0),
            matrices: pairs.len(),
            bytes: resident.bytes,
            unused: lora.unused,
        };
        Ok(Entry { info, resident })
    }
}

/// Opens every file that loading an adapter would, reads the headers, and says whether it is one.
pub async fn is_adapter(files: &Files) -> Result<bool> {
    Ok(open(files).await.map_err(Error::formats)?.is_some())
}

/// The adapter in `files`, if they hold one.
pub(crate) async fn open(files: &Files) -> formats::Result<Option<Lora>> {
    match files {
        Files::Folder(folder) => Lora::from_folder(&**folder).await,
        Files::Gguf(parts) => Lora::from_gguf_parts(parts).await,
    }
}

/// A model's adapters, and what it takes to fit another to it.
pub(crate) struct Adapters {
    /// A caller's family has none.
    config: Option<Config>,
    targets: Targets,
    loaded: Mutex<BTreeMap<String, Entry>>,
}

struct Entry {
    info: AdapterInfo,
    resident: Arc<Resident>,
}

impl Adapters {
    pub fn new(config: Option<Config>, graph: &Graph) -> Self {
        Self { config, targets: Targets::of(graph), loaded: Mutex::default() }
    }

    /// The one that a saved snapshot names.
    pub fn with_fingerprint(&self, fingerprint: &[u8; 32]) -> Option<Arc<Resident>> {
        self.lock().values().map(|entry| &entry.resident).find(|resident| resident.fingerprint == *fingerprint).cloned()
    }

    /// A caller's choice, checked.
    pub fn choose(&self, name: &str, scale: f32) -> Result<Adaptation> {
        if !scale.is_finite() {
            return Err(Error::new(ErrorKind::Input, format!("the adapter's scale is {scale}, and must be finite")));
        }
        Ok(Adaptation { resident: self.lock().get(name).ok_or_else(|| absent(name))?.resident.clone(), scale })
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn require_free(loaded: &BTreeMap<String, Entry>, name: &str) -> Result<()> {
    let message = || format!("an adapter is already loaded as {name:?}; unload it, or use another name");
    if loaded.contains_key(name) { Err(Error::new(ErrorKind::Input, message())) } else { Ok(()) }
}

fn absent(name: &str) -> Error {
    Error::new(ErrorKind::Input, format!("no adapter is loaded as {name:?}; load it first"))
}

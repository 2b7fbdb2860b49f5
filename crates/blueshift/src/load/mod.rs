//! From a source to a model: read the headers, plan its memory, then place the weights while the tokenizer is built.

mod device;
mod encoder;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod hashes;
mod info;
mod open;
mod plan;
mod source;
mod start;
mod tower;
mod verify;

use std::{fmt, sync::Arc};

use blueshift_cpu::Isa;
use blueshift_formats::gguf::Metadata;
use blueshift_graph::{Backend, Scope, Value};
#[cfg(feature = "native")]
pub use device::devices;
pub use device::{Device, DeviceInfo, DeviceKind, KvType};
pub use hashes::verified;
pub use info::{LayerKind, ModelInfo, TensorInfo};
#[cfg(feature = "native")]
pub(crate) use open::checkpoint;
use open::{Families, Opened};
use serde::de::DeserializeOwned;
pub use source::{ByteSource, Files, Source};
use start::{Start, Started};
pub(crate) use tower::TowerLoader;

use crate::{
    Error, ErrorKind, MemoryPlan, Model, Preset, Progress, Result, Tokenizer, WeightType,
    adapter::Adapters,
    family,
    host::{Host, alongside},
    model::Loaded,
    progress::{Report, shared},
    sequence::FinalNorm,
    vision::Vision,
};

/// Positions are 32 bits wide, and sums of two lengths must stay so.
const MOST_CONTEXT: usize = 1 << 30;
const MOST_THREADS: usize = 1024;
/// Wasm memory is small, and is never given back.
const PREFIX_CACHE_BYTES: u64 = if cfg!(target_family = "wasm") { 256 << 20 } else { 1 << 30 };
/// A larger model is planned before its hashes are checked, so that one that cannot fit is refused at once.
const QUICKLY_HASHED_BYTES: u64 = 1 << 30;

type Wrap = Arc<dyn Fn(Box<dyn Backend>) -> Box<dyn Backend> + Send + Sync>;

/// Loads a model with options.
///
/// ```no_run
/// use blueshift::{Device, Loader};
///
/// let model = Loader::new("models/gemma-3-1b-it-Q4_K_M.gguf").device(Device::Cpu).context(4096).load()?;
/// # Ok::<(), blueshift::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Loader {
    source: Source,
    device: Device,
    gpu_baseline: bool,
    threads: Option<usize>,
    context: Option<usize>,
    weight_type: Option<WeightType>,
    verify_hashes: bool,
    kv_type: KvType,
    memory_bytes: Option<u64>,
    prefix_cache_bytes: u64,
    deterministic: bool,
    image_tokens: Option<usize>,
    chat_template: Option<Arc<str>>,
    preset: Preset,
    keeps_files: bool,
    report: Report,
    families: Families,
    host: Host,
    isa: Option<Isa>,
    wrap: Wrap,
}

/// The calls that need an operating system.
#[cfg(feature = "native")]
impl Loader {
    /// The default options for `source`. Nothing is read yet.
    pub fn new(source: impl Into<Source>) -> Self {
        Self::with_host(source.into(), Host::NATIVE)
    }

    /// Loads the model, and first downloads what is not in the cache.
    pub fn load(&self) -> Result<Model> {
        pollster::block_on(self.load_async())
    }

    /// Describes the model from its headers. No device is touched and no weight read, but a Hub model is downloaded.
    pub fn inspect(&self) -> Result<ModelInfo> {
        pollster::block_on(self.inspect_async())
    }

    /// Says where [`load`](Self::load) would put the model's parts, or why it would not fit. The device is opened and
    /// asked for memory, and no weight is read.
    pub fn plan(&self) -> Result<MemoryPlan> {
        self.inspect_and_plan()?.1
    }

    /// Both of those, from one reading of the headers. A model that would not fit is still described.
    pub fn inspect_and_plan(&self) -> Result<(ModelInfo, Result<MemoryPlan>)> {
        pollster::block_on(self.rehearse())
    }

    /// Loads the tokenizer alone. Of a Hugging Face folder, no weights are downloaded.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        pollster::block_on(self.find_tokenizer())?.ok_or_else(|| Tokenizer::absent().about(&self.source.name()))
    }
}

impl Loader {
    /// Where the model runs. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Holds a GPU to WebGPU's default limits, with no optional feature.
    pub fn gpu_baseline(self, gpu_baseline: bool) -> Self {
        Self { gpu_baseline, ..self }
    }

    /// The threads that work on the CPU. The default is one for each physical core that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most tokens in a prompt and its reply. The default is the model's own context, or as much of it as fits in
    /// memory. Memory is taken only as a text grows. Past its own context, a model runs but seldom makes sense,
    /// and one with learned positions is refused.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Quantises the weights as they are loaded, to the types that a GGUF file of this kind would have. A tensor that
    /// is quantised already is never made larger. The files are not changed.
    pub fn quantize(self, weight_type: WeightType) -> Self {
        Self { weight_type: Some(weight_type), ..self }
    }

    /// Whether loading first compares the weights with the hashes that RDRR has for them. The default is to do so.
    pub fn verify_hashes(self, verify_hashes: bool) -> Self {
        Self { verify_hashes, ..self }
    }

    /// How attention's keys and values are stored. The default is [`KvType::F16`].
    pub fn kv_type(self, kv_type: KvType) -> Self {
        Self { kv_type, ..self }
    }

    /// The device's budget for weights and caches together. Beyond it, a GPU leaves the embedding, the head and then
    /// layers to the CPU, and experts are loaded as they are used. A model that cannot keep within it is refused before
    /// any weight is read.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory_bytes: Some(bytes), ..self }
    }

    /// How much state finished requests may leave for later ones, within the [`memory`](Self::memory) budget. The two
    /// newest may leave more. The default is 1 GiB. With 0, no request uses what another has computed.
    pub fn prefix_cache(self, bytes: u64) -> Self {
        Self { prefix_cache_bytes: bytes, ..self }
    }

    /// Gives logits the same bits whether a request is cold, cached, cut into chunks or batched with others, on one
    /// device and build. Prompts are read more slowly.
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic, ..self }
    }

    /// Scales each picture down to about so many tokens, of 32 by 32 pixels each. By default the model's processor alone
    /// decides. The work on a picture grows with the square of its tokens.
    pub fn image_tokens(self, most: usize) -> Self {
        Self { image_tokens: Some(most), ..self }
    }

    /// A Jinja template in place of the model's own, for each prompt that [brings none](crate::Prompt::chat_template).
    pub fn chat_template(self, source: impl Into<String>) -> Self {
        Self { chat_template: Some(source.into().into()), ..self }
    }

    /// Applies a preset to the model, and to each of its replies where their [`Options`](crate::Options) are silent.
    /// Calls on this loader that come later win over it.
    pub fn preset(self, preset: &Preset) -> Self {
        let settings = preset.settings();
        Self {
            kv_type: preset.kv_type().unwrap_or(self.kv_type),
            verify_hashes: settings.verify_hashes.unwrap_or(self.verify_hashes),
            keeps_files: self.keeps_files || !settings.probes.is_empty(),
            preset: preset.clone(),
            ..self
        }
    }

    /// Keeps the model's files open once it is loaded, which a GPU does not need. [`Stage::FfnGate`](crate::Stage::FfnGate)
    /// and [`Stage::FfnUp`](crate::Stage::FfnUp) can be probed only then, since they are worked out from the weights.
    pub fn keep_files(self, keep: bool) -> Self {
        Self { keeps_files: keep, ..self }
    }

    /// Calls `report` as files are downloaded and weights are loaded. A tokenizer's files are fetched by another
    /// thread while the weights load, so the phases can overlap. An `mmproj` file is downloaded with the first picture.
    pub fn progress(self, report: impl FnMut(Progress<'_>) + Send + 'static) -> Self {
        Self { report: shared(report), ..self }
    }

    /// Registers a [family](crate::family) for the files whose `model_type`, or GGUF's `general.architecture`, is
    /// `architecture`. It goes before a built-in family of that name.
    pub fn family<C: DeserializeOwned>(
        mut self,
        architecture: impl Into<String>,
        model: impl Fn(&mut Scope, &C) -> family::Result<Value> + Send + Sync + 'static,
    ) -> Self {
        self.families.add(architecture.into(), model);
        self
    }
}

/// For Blueshift's own fronts and tests. None of this is promised.
#[doc(hidden)]
impl Loader {
    pub fn with_host(source: Source, host: Host) -> Self {
        Self {
            source,
            device: Device::Auto,
            gpu_baseline: false,
            threads: None,
            context: None,
            weight_type: None,
            verify_hashes: true,
            kv_type: KvType::F16,
            memory_bytes: None,
            prefix_cache_bytes: PREFIX_CACHE_BYTES,
            deterministic: false,
            image_tokens: None,
            chat_template: None,
            preset: Preset::default(),
            keeps_files: false,
            report: Arc::new(|_| {}),
            families: Families::default(),
            host,
            isa: None,
            wrap: Arc::new(|backend| backend),
        }
    }

    /// Forces the CPU's kernels. [`Isa::Scalar`] is the oracle, whose cache is always f32.
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Puts something between the engine and its back end.
    pub fn wrap_backend(self, wrap: impl Fn(Box<dyn Backend>) -> Box<dyn Backend> + Send + Sync + 'static) -> Self {
        Self { wrap: Arc::new(wrap), ..self }
    }

    pub async fn load_async(&self) -> Result<Model> {
        self.check()?;
        let files = self.source.open(&self.report)?;
        self.build(files).await.map_err(|error| error.about(&self.source.name()))
    }

    pub async fn inspect_async(&self) -> Result<ModelInfo> {
        Ok(self.headers().await?.info)
    }

    /// Describes the model, and plans its memory. No weight is read.
    pub async fn rehearse(&self) -> Result<(ModelInfo, Result<MemoryPlan>)> {
        self.check()?;
        let Opened { graph, info, .. } = self.headers().await?;
        let plan = Start::new(self, &graph, &info, (self.host.now)()).plan().await;
        Ok((info, plan.map_err(|error| error.about(&self.source.name()))))
    }

    pub async fn find_tokenizer(&self) -> Result<Option<Tokenizer>> {
        let files = self.source.open_for(false, &self.report)?;
        let tokenizer = async {
            match files {
                Files::Folder(folder) => Tokenizer::from_folder(&*folder, self.host).await,
                Files::Gguf(parts) => {
                    Tokenizer::from_gguf(&Metadata::read(parts.first).await.map_err(Error::formats)?, self.host)
                }
            }
        };
        let tokenizer = tokenizer.await.map_err(|error| error.about(&self.source.name()))?;
        Ok(tokenizer.map(|tokenizer| tokenizer.under(&self.preset, self.chat_template.clone())))
    }
}

impl Loader {
    fn check(&self) -> Result<()> {
        let within = |name, value: Option<usize>, most| match value.filter(|value| !(1..=most).contains(value)) {
            Some(value) => {
                Err(Error::new(ErrorKind::Input, format!("{name} is {value}, and must be from 1 to {most}")))
            }
            None => Ok(()),
        };
        within("the context", self.context, MOST_CONTEXT)?;
        within("the number of a picture's tokens", self.image_tokens, MOST_CONTEXT)?;
        within("the number of threads", self.threads, MOST_THREADS)
    }

    fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| (self.host.machine)().cores)
    }

    fn cpu_options(&self) -> Result<blueshift_cpu::Options> {
        let isa = self.isa.map_or_else(device::default_isa, Ok)?;
        let kv_type = if isa == Isa::Scalar { KvType::F32 } else { self.kv_type }.internal();
        Ok(blueshift_cpu::Options { isa, threads: self.thread_count(), kv_type, deterministic: self.deterministic })
    }

    async fn open(&self, files: &Files) -> Result<Opened> {
        let quantize = self.weight_type.map(|weight_type| (weight_type.mix(), self.thread_count()));
        let mut opened = self.families.open(files, quantize, &self.preset.settings().overrides).await?;
        opened.info.pooling = self.preset.settings().pooling.unwrap_or(opened.info.pooling);
        opened.vision = self.vision(files, opened.config.as_ref()).await;
        opened.info.sees = opened.vision.as_ref().is_some_and(Vision::is_present);
        Ok(opened)
    }

    async fn headers(&self) -> Result<Opened> {
        self.open(&self.source.open(&self.report)?).await.map_err(|error| error.about(&self.source.name()))
    }

    async fn build(&self, files: Files) -> Result<Model> {
        let began = (self.host.now)();
        let mut opened = self.open(&files).await?;
        if self.verify_hashes && !opened.checks.is_empty() {
            if opened.info.weight_bytes > QUICKLY_HASHED_BYTES {
                Start::new(self, &opened.graph, &opened.info, began).plan().await?;
            }
            if hashes::mend(&files, &opened.checks, self.thread_count(), &*self.report).await?.is_some() {
                opened = self.open(&files).await?;
            }
        }
        let Opened { graph, config, info, readout, mut defaults, metadata, samples, vision, .. } = opened;
        let (metadata, host) = (Arc::new(metadata), self.host);
        let tokenizer = alongside(async move || match (&files, Option::as_ref(&metadata)) {
            (Files::Folder(folder), _) => Tokenizer::from_folder(&**folder, host).await,
            (Files::Gguf(_), metadata) => metadata.map_or(Ok(None), |metadata| Tokenizer::from_gguf(metadata, host)),
        });

        let started = Start::new(self, &graph, &info, began).start().await;
        // Awaited even after a failure, so that no thread goes on downloading and reporting once loading has returned.
        let tokenizer = tokenizer.await;
        let (Started { engine, encoding, plan, meters, timeline, fallback, caches_halves }, mut tokenizer) =
            (started?, tokenizer?.map(|tokenizer| tokenizer.under(&self.preset, self.chat_template.clone())));
        if let Some(tokenizer) = &mut tokenizer {
            tokenizer.vocab = tokenizer.vocab.max(info.vocab);
            defaults.end_tokens.extend(tokenizer.inner.end_tokens());
        }
        let (fingerprint, final_norm) = (
            samples.fingerprint(&info.tensors, &graph, &self.preset.settings().overrides).await?,
            FinalNorm::of(&graph).await?,
        );
        let adapters = Adapters::new(config, &graph);
        if let Some(mut vision) = vision {
            vision.loader.follow(&plan.device);
            _ = engine.vision.set(vision);
        }
        tracing::info!("loaded a {} model on {}: {plan}", info.family, plan.device);
        Ok(Model(
            Loaded {
                preset: self.preset.options(),
                engine,
                encoding,
                readout: readout.read().await?,
                tokenizer,
                defaults,
                info,
                plan,
                meters,
                timeline,
                fallback,
                host,
                adapters,
                guides: Default::default(),
                final_norm,
                fingerprint,
                caches_halves,
            }
            .into(),
        ))
    }

    /// An engine for a graph that comes from no file, with room for `rows` tokens.
    #[cfg(feature = "native")]
    pub(crate) async fn engine(self, graph: blueshift_graph::Graph, rows: usize) -> Result<Arc<crate::engine::Engine>> {
        let (loader, info) = (self.context(rows), ModelInfo::of_graph("", &graph, std::iter::empty(), false));
        loader.check()?;
        Ok(Start::new(&loader, &graph.optimized(), &info, (loader.host.now)()).start().await?.engine)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("source", &self.source).field("device", &self.device).finish_non_exhaustive()
    }
}

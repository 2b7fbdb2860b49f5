//! The only module that knows of the GPU back end.

use blueshift_gpu::{self as gpu, Adapter, Kind};
use blueshift_graph::{Graph, KvType, Limits, Part, Segment};

use super::plan::{Plan, TYPICAL_LIMITS};
use crate::{Device, DeviceInfo, DeviceKind, Error, Loader, Result, memory::Meters};

/// An open device.
pub struct Gpu(gpu::Device, PipelineCache);

impl Gpu {
    /// Opens the GPU that `choice` stands for, if there is one.
    pub async fn open(choice: &Device, baseline: bool) -> Result<Option<Self>> {
        let takes_software = match choice {
            Device::Cpu => return Ok(None),
            Device::Wgpu(device, queue) => {
                return Ok(Some(Self(
                    gpu::Device::adopt(device.clone(), queue.clone(), baseline),
                    PipelineCache::default(),
                )));
            }
            Device::Open(device) => return Ok(Some(Self(gpu::Device::clone(device), PipelineCache::default()))),
            Device::Auto => false,
            Device::Gpu => true,
        };
        let suits = |adapter: &Adapter| takes_software || !matches!(adapter.info().kind, Kind::Software);
        let Some(adapter) = Adapter::all().await.into_iter().find(suits) else { return Ok(None) };
        let mut device = adapter.open(baseline).await.map_err(Error::backend)?;
        let cache = PipelineCache::start(&mut device);
        Ok(Some(Self(device, cache)))
    }

    pub fn info(&self) -> DeviceInfo {
        describe(&self.0.info())
    }

    /// What is known before a graph is loaded.
    pub fn limits(&self, graph: &Graph, kv_type: KvType) -> Limits {
        let pages = gpu::max_pages(&self.0, graph, kv_type);
        Limits { pages, steps_in_flight: gpu::STEPS_IN_FLIGHT, ..TYPICAL_LIMITS }
    }

    /// What a segment takes.
    pub fn size(&self) -> fn(&Segment) -> u64 {
        gpu::device_bytes
    }

    /// How much of `wanted` bytes is there.
    pub async fn allocatable(&self, wanted: u64) -> Result<u64> {
        self.0.allocatable(wanted).await.map_err(Error::backend)
    }

    /// `progress` is told how many bytes of the weights are done.
    pub async fn load(
        &self,
        graph: &Graph,
        loader: &Loader,
        plan: &Plan,
        meters: &Meters,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Box<dyn Part>> {
        let (ample_pages, slots) = plan.layout.apportion(plan.cache_bytes, plan.shown.context, &plan.limits);
        let setup = gpu::Setup { ample_pages, ample_slots: Some(slots), ..setup(loader, meters) };
        self.compile(graph, setup, progress).await
    }

    /// The same for an encoder, whose steps should hold `rows` rows.
    pub async fn load_encoder(
        &self,
        graph: &Graph,
        loader: &Loader,
        rows: usize,
        meters: &Meters,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Box<dyn Part>> {
        self.compile(graph, gpu::Setup { encoder_rows: rows, ..setup(loader, meters) }, progress).await
    }

    async fn compile(&self, graph: &Graph, setup: gpu::Setup, progress: &mut dyn FnMut(u64)) -> Result<Box<dyn Part>> {
        let loaded = gpu::Gpu::load(&self.0, graph, setup, progress).await.map_err(Error::backend)?;
        self.1.save(&self.0);
        Ok(Box::new(loaded))
    }
}

fn setup(loader: &Loader, meters: &Meters) -> gpu::Setup {
    let (meter, host_meter) = (meters.gpu.clone(), meters.cpu.clone());
    gpu::Setup { deterministic: loader.deterministic, meter, host_meter, ..loader.kv_type.internal().into() }
}

/// The file in which a device's compiled kernels wait for the next process.
#[derive(Default)]
struct PipelineCache {
    #[cfg(feature = "native")]
    memo: Option<blueshift_store::Memo>,
}

#[cfg(feature = "native")]
impl PipelineCache {
    fn start(device: &mut gpu::Device) -> Self {
        let memo = device.pipeline_cache_name().map(|name| {
            let (memo, data) =
                blueshift_store::Memo::open(blueshift_store::Settings::from_env().pipeline_cache.join(name));
            // SAFETY: only `save` writes this file, and its hash shows that nothing has changed since.
            unsafe { device.start_pipeline_cache(data.as_deref()) };
            memo
        });
        Self { memo }
    }

    fn save(&self, device: &gpu::Device) {
        if let Some((memo, data)) = self.memo.as_ref().zip(device.pipeline_cache()) {
            memo.save(&data);
        }
    }
}

/// A browser keeps its own.
#[cfg(not(feature = "native"))]
impl PipelineCache {
    fn start(_: &mut gpu::Device) -> Self {
        Self {}
    }

    fn save(&self, _: &gpu::Device) {}
}

#[cfg(feature = "native")]
pub async fn adapters() -> Vec<DeviceInfo> {
    Adapter::all().await.iter().map(|adapter| describe(&adapter.info())).collect()
}

fn describe(info: &gpu::Info) -> DeviceInfo {
    DeviceInfo {
        name: info.name.clone(),
        kind: match info.kind {
            Kind::Discrete => DeviceKind::DiscreteGpu,
            Kind::Integrated => DeviceKind::IntegratedGpu,
            Kind::Software => DeviceKind::SoftwareGpu,
            Kind::Other => DeviceKind::OtherGpu,
        },
        backend: info.backend.clone(),
        driver: Some(info.driver.clone()),
        features: info.features.iter().map(|&feature| feature.into()).collect(),
        threads: None,
        max_binding_bytes: Some(info.max_binding_bytes),
    }
}

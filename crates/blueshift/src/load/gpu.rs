//! The only module that knows of the GPU back end.

use blueshift_gpu::{self as gpu, Adapter, Kind};
use blueshift_graph::{CacheType, Graph};

use super::device::Placed;
use crate::{Device, DeviceInfo, DeviceKind, Error, Result};

/// An open device.
pub struct Gpu(gpu::Device);

impl Gpu {
    /// Opens the GPU that `choice` stands for, if there is one.
    pub async fn open(choice: &Device, baseline: bool) -> Result<Option<Self>> {
        let takes_software = match choice {
            Device::Cpu => return Ok(None),
            Device::Wgpu(device, queue) => {
                return Ok(Some(Self(gpu::Device::adopt(device.clone(), queue.clone(), baseline))));
            }
            Device::Open(device) => return Ok(Some(Self(gpu::Device::clone(device)))),
            Device::Auto => false,
            Device::Gpu => true,
        };
        let suits = |adapter: &Adapter| takes_software || !matches!(adapter.info().kind, Kind::Software);
        let Some(adapter) = Adapter::all().await.into_iter().find(suits) else { return Ok(None) };
        Ok(Some(Self(adapter.open(baseline).await.map_err(Error::backend)?)))
    }

    pub fn info(&self) -> DeviceInfo {
        describe(&self.0.info())
    }

    /// Finds out whether the weights would fit, and gives the most pages of one kind.
    pub async fn rehearse(&self, graph: &Graph, cache_type: CacheType) -> Result<usize> {
        gpu::Gpu::rehearse(&self.0, graph, cache_type).await.map_err(Error::backend)
    }

    /// `progress` is told how many bytes of the weights are done.
    pub async fn load(&self, graph: &Graph, cache_type: CacheType, progress: &mut dyn FnMut(u64)) -> Result<Placed> {
        let backend = gpu::Gpu::load(&self.0, graph, cache_type, progress).await.map_err(Error::backend)?;
        Ok(Placed { backend: Box::new(backend), device: self.info() })
    }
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

//! Finding an adapter, and opening it.

use blueshift_graph::BackendError;

use crate::{Device, MatrixUnits, Result};

/// What kind of hardware an adapter is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual GPU, or one that a browser does not describe.
    Other,
    /// An emulation on the CPU.
    Software,
}

/// A description of an adapter, for people.
#[derive(Clone, Debug)]
pub struct Info {
    /// The product.
    pub name: String,
    /// The graphics API.
    pub backend: String,
    /// The driver and its version.
    pub driver: String,
    /// The kind of hardware.
    pub kind: Kind,
    /// The optional features on offer that matter to compute work.
    pub features: Vec<&'static str>,
    /// The largest buffer that a kernel can bind.
    pub max_binding_bytes: u64,
}

impl Info {
    pub(crate) fn new(info: wgpu::AdapterInfo, features: wgpu::Features, limits: &wgpu::Limits) -> Self {
        use wgpu::{DeviceType, Features};
        let named = [
            (Features::SUBGROUP, "subgroups"),
            (Features::SHADER_F16, "f16"),
            (Features::EXPERIMENTAL_COOPERATIVE_MATRIX, "matrix units"),
            (Features::TIMESTAMP_QUERY, "timestamps"),
        ];
        Self {
            name: info.name,
            backend: format!("{:?}", info.backend),
            driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
            kind: match info.device_type {
                DeviceType::DiscreteGpu => Kind::Discrete,
                DeviceType::IntegratedGpu => Kind::Integrated,
                DeviceType::VirtualGpu | DeviceType::Other => Kind::Other,
                DeviceType::Cpu => Kind::Software,
            },
            features: named.into_iter().filter(|(flag, _)| features.contains(*flag)).map(|(_, name)| name).collect(),
            max_binding_bytes: max_binding_bytes(limits),
        }
    }
}

/// Kernels index with 32-bit integers, and some drivers treat those as signed.
pub(crate) fn max_binding_bytes(limits: &wgpu::Limits) -> u64 {
    limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(i32::MAX as u64)
}

fn new_instance() -> wgpu::Instance {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    wgpu::Instance::new(descriptor.with_env())
}

#[cfg(target_family = "wasm")]
use new_instance as instance;

/// One serves the whole process, so that no thread unloads a driver while another is loading or using it.
#[cfg(not(target_family = "wasm"))]
fn instance() -> wgpu::Instance {
    static INSTANCE: std::sync::OnceLock<wgpu::Instance> = std::sync::OnceLock::new();
    INSTANCE.get_or_init(new_instance).clone()
}

/// A device that could be opened.
#[derive(Clone, Debug)]
pub struct Adapter(wgpu::Adapter);

impl Adapter {
    /// Every adapter that meets WebGPU's default limits, best first. In a browser, `navigator.gpu` is read at once.
    pub fn all() -> impl Future<Output = Vec<Self>> {
        Self::all_of(instance())
    }

    async fn all_of(instance: wgpu::Instance) -> Vec<Self> {
        let found = if cfg!(target_family = "wasm") {
            // A browser shows one adapter, and a laptop's weaker one unless it is asked for the other.
            let power_preference = wgpu::PowerPreference::HighPerformance;
            let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
            Vec::from_iter(instance.request_adapter(&options).await)
        } else {
            instance.enumerate_adapters(wgpu::Backends::all()).await
        };
        let mut adapters: Vec<_> = found.into_iter().filter(|a| meets_baseline(&a.limits())).map(Self).collect();
        adapters.sort_by_key(|adapter| adapter.info().kind);
        adapters
    }

    /// Describes the adapter.
    pub fn info(&self) -> Info {
        Info::new(self.0.get_info(), self.0.features(), &self.0.limits())
    }

    /// Opens the device: with all that it offers, or for `baseline` with WebGPU's default limits and no optional feature.
    pub async fn open(&self, baseline: bool) -> Result<Device> {
        let matrix_units = MatrixUnits::choose(&self.0).filter(|_| !baseline);
        let mut required_features = wgpu::Features::TIMESTAMP_QUERY
            | wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES
            | wgpu::Features::PIPELINE_CACHE;
        // A browser's compiler asks for more proof of uniform control flow than the kernels give.
        required_features.set(wgpu::Features::SUBGROUP, cfg!(not(target_family = "wasm")));
        required_features &= if baseline { wgpu::Features::empty() } else { self.0.features() };
        let mut experimental_features = wgpu::ExperimentalFeatures::disabled();
        if matrix_units.is_some() {
            required_features |= MatrixUnits::FEATURES;
            // SAFETY: this accepts that wgpu may validate cooperative matrices incompletely. Only our own shaders run on
            // this device, and their tiles lie within their arrays.
            experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("blueshift"),
            required_features,
            experimental_features,
            required_limits: if baseline { baseline_limits(&self.0.limits()) } else { self.0.limits() },
            ..Default::default()
        };
        let (device, queue) = self.0.request_device(&descriptor).await.map_err(|error| {
            let name = self.info().name;
            BackendError::Device(format!("cannot open {name}: {error}; update its driver, or use the CPU"))
        })?;
        let mut device = Device::adopt(device, queue, baseline);
        device.tuning.matrix_units = matrix_units;
        if required_features.contains(wgpu::Features::SUBGROUP) {
            device.tuning.lanes = (self.0.get_info().subgroup_min_size as usize).clamp(1, 32);
        }
        let lost = device.lost.clone();
        device.raw.set_device_lost_callback(move |reason, message| _ = lost.set(format!("{reason:?} {message}")));
        Ok(device)
    }
}

pub(crate) fn baseline_limits(offered: &wgpu::Limits) -> wgpu::Limits {
    wgpu::Limits::defaults().or_worse_values_from(offered)
}

pub(crate) fn meets_baseline(limits: &wgpu::Limits) -> bool {
    let needed = wgpu::Limits::defaults();
    limits.max_storage_buffers_per_shader_stage >= needed.max_storage_buffers_per_shader_stage
        && limits.max_compute_invocations_per_workgroup >= needed.max_compute_invocations_per_workgroup
        && limits.max_compute_workgroup_storage_size >= needed.max_compute_workgroup_storage_size
}

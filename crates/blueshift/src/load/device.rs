//! The devices that there are to choose from.

use std::fmt;

use blueshift_cpu::Isa;
use blueshift_graph as graph;

use crate::{Error, ErrorKind, Result, host::Machine};

/// Where a model should run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Device {
    /// A real GPU, else the CPU; never a software adapter. If the GPU cannot take the model, the CPU does, and
    /// [`Model::fallback`](crate::Model::fallback) says why.
    #[default]
    Auto,
    /// The best adapter, even one in software. Loading fails if there is none.
    Gpu,
    /// The CPU. No graphics driver is touched.
    Cpu,
    /// The caller's own device and its queue. It needs WebGPU's default limits, and higher ones are put to use.
    /// Matrix units are not, so prefill may be slower than on [`Device::Gpu`].
    #[cfg(feature = "gpu")]
    Wgpu(crate::wgpu::Device, crate::wgpu::Queue),
    /// For the web front, which opens and tunes the device itself.
    #[cfg(feature = "gpu")]
    #[doc(hidden)]
    Open(Box<blueshift_gpu::Device>),
}

/// How the keys and values of attention are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KvType {
    /// Half precision.
    #[default]
    F16,
    /// Single precision, at twice the memory.
    F32,
    /// Eight bits, with a scale for every 32 values: 56% of the memory of half precision, and a little less exact.
    Q8_0,
}

impl KvType {
    pub(super) fn internal(self) -> graph::KvType {
        match self {
            Self::F16 => graph::KvType::F16,
            Self::F32 => graph::KvType::F32,
            Self::Q8_0 => graph::KvType::Q8_0,
        }
    }
}

/// A CPU or a GPU. It displays as its name, with what drives it in brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that its maker gives it.
    pub name: String,
    /// What it is.
    pub kind: DeviceKind,
    /// A GPU's graphics API, or the instruction set of a CPU's kernels.
    pub backend: String,
    /// A GPU's driver.
    pub driver: Option<String>,
    /// The optional features of a GPU that the kernels can use, or the instruction sets that a CPU has kernels for.
    pub features: Vec<String>,
    /// The threads that work on a CPU.
    pub threads: Option<usize>,
    /// The largest buffer that a GPU's kernel can see at once. Larger weights are split.
    pub max_binding_bytes: Option<u64>,
}

/// A kind of device. It displays in words, such as `discrete GPU`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The processor.
    Cpu,
    /// A GPU with memory of its own.
    DiscreteGpu,
    /// A GPU that shares main memory.
    IntegratedGpu,
    /// A driver that imitates a GPU on the processor, far more slowly than [`Device::Cpu`] runs.
    SoftwareGpu,
    /// A GPU that is virtual, or does not say.
    OtherGpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "CPU",
            Self::DiscreteGpu => "discrete GPU",
            Self::IntegratedGpu => "integrated GPU",
            Self::SoftwareGpu => "software GPU",
            Self::OtherGpu => "GPU",
        })
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {}", self.name, self.kind, self.backend)?;
        match self.threads {
            Some(1) => write!(f, ", 1 thread)"),
            Some(threads) => write!(f, ", {threads} threads)"),
            None => write!(f, ")"),
        }
    }
}

/// Every device: the GPU adapters, best first, and then the CPU.
#[cfg(feature = "native")]
pub fn devices() -> Vec<DeviceInfo> {
    let machine = (crate::host::Host::NATIVE.machine)();
    let mut devices = pollster::block_on(super::gpu::adapters());
    devices.push(cpu_info(&machine, Isa::best(), machine.cores));
    devices
}

/// The best kernels, unless a benchmark names others in `BLUESHIFT_ISA`.
pub fn default_isa() -> Result<Isa> {
    let Some(wanted) = std::env::var_os("BLUESHIFT_ISA").filter(|name| !name.is_empty()) else {
        return Ok(Isa::best());
    };
    let name = |isa: &Isa| isa.to_string().to_lowercase().replace(['-', ' '], "");
    let available = Isa::available();
    available.iter().copied().find(|isa| wanted.eq_ignore_ascii_case(name(isa))).ok_or_else(|| {
        let names = available.iter().map(name).collect::<Vec<_>>().join(", ");
        Error::new(ErrorKind::Device, format!("BLUESHIFT_ISA is {wanted:?}; unset it, or use one of {names}"))
    })
}

pub fn cpu_info(machine: &Machine, isa: Isa, threads: usize) -> DeviceInfo {
    DeviceInfo {
        name: machine.processor.clone(),
        kind: DeviceKind::Cpu,
        backend: isa.to_string(),
        driver: None,
        features: Isa::available().iter().map(Isa::to_string).collect(),
        threads: Some(threads),
        max_binding_bytes: None,
    }
}

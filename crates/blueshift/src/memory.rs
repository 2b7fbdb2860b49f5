//! What a model is to hold and where, and what it does hold.

use std::{fmt, time::Duration};

use blueshift_graph::{Gauge, Held, Meter, Readings};

use crate::DeviceInfo;

/// Bytes on the GPU or on the CPU, by what they are for. Weights count as held even where they are mapped from a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Weights that stay.
    pub weights: u64,
    /// The cache of experts that come and go.
    pub experts: u64,
    /// Attention's keys and values, and recurrent state.
    pub cache: u64,
    /// Activations, and copies on their way to a GPU. A budget does not cover them, and a plan leaves them out.
    pub working: u64,
    /// All at one time. Among peaks it can be less than their sum.
    pub total: u64,
}

impl MemoryUse {
    fn of(Readings { kinds, total, .. }: Readings, figure: fn(Gauge) -> u64) -> Self {
        let [weights, experts, cache, working] = kinds.map(figure);
        Self { weights, experts, cache, working, total: figure(total) }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            weights: self.weights + other.weights,
            experts: self.experts + other.experts,
            cache: self.cache + other.cache,
            working: self.working + other.working,
            total: self.total + other.total,
        }
    }
}

/// Where a model's parts go. It displays as one sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The device that is asked to take the model. What a GPU cannot take stays on the CPU.
    pub device: DeviceInfo,
    /// What the device may hold in weights and caches, if a bound is known.
    pub budget_bytes: Option<u64>,
    /// The most tokens in a prompt and its reply.
    pub context: usize,
    /// How many layers run on the GPU. They are the last ones.
    pub gpu_layers: usize,
    /// How many run on the CPU.
    pub cpu_layers: usize,
    /// Whether the embedding is on the GPU.
    pub embedding_on_gpu: bool,
    /// Whether the head, which gives the logits, is.
    pub head_on_gpu: bool,
    /// How many experts of each layer the device holds at a time, if that is not all of them.
    pub cached_experts: Option<usize>,
    /// What the GPU holds when one sequence fills the context.
    pub gpu: MemoryUse,
    /// What the CPU holds then.
    pub cpu: MemoryUse,
}

impl MemoryPlan {
    /// Whether the device holds all of the model at once, and so runs it at full speed.
    pub fn is_whole(&self) -> bool {
        self.cached_experts.is_none() && (self.gpu.total == 0 || self.cpu.total == 0)
    }
}

impl fmt::Display for MemoryPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (on_cpu, all) = (self.cpu_layers, self.cpu_layers + self.gpu_layers);
        match (self.embedding_on_gpu, self.head_on_gpu) {
            _ if self.gpu.total == 0 => write!(f, "all on the CPU"),
            (true, _) => write!(f, "all on the GPU"),
            (false, true) => write!(f, "the embedding on the CPU, the rest on the GPU"),
            (false, false) if on_cpu == 0 => write!(f, "the embedding and the head on the CPU, the rest on the GPU"),
            (false, false) => {
                write!(f, "the embedding, the head and {on_cpu} of {all} layers on the CPU, the rest on the GPU")
            }
        }?;
        self.cached_experts.map_or(Ok(()), |seats| write!(f, ", with {seats} of each layer's experts at a time"))
    }
}

/// What a model holds, and how its cache of experts has fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReport {
    /// On the GPU, now.
    pub gpu: MemoryUse,
    /// The most since loading began.
    pub gpu_peak: MemoryUse,
    /// On the CPU, now.
    pub cpu: MemoryUse,
    /// The most since loading began.
    pub cpu_peak: MemoryUse,
    /// How often a step needed an expert that was in the cache.
    pub expert_hits: u64,
    /// How often one had to be loaded.
    pub expert_misses: u64,
    /// How often one made way for another.
    pub expert_evictions: u64,
}

impl MemoryReport {
    /// With that of a part that has no experts. Their peaks are taken to have come at one time.
    pub(crate) fn plus(self, part: Self) -> Self {
        Self {
            gpu: self.gpu.plus(part.gpu),
            gpu_peak: self.gpu_peak.plus(part.gpu_peak),
            cpu: self.cpu.plus(part.cpu),
            cpu_peak: self.cpu_peak.plus(part.cpu_peak),
            ..self
        }
    }
}

/// What a model held at one moment of its loading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemorySample {
    /// Since loading began.
    pub elapsed: Duration,
    /// `start`, `planned`, `weights` (any number of times) or `ready`.
    pub mark: &'static str,
    /// How much of the weights had been loaded.
    pub loaded_bytes: u64,
    /// What was held.
    pub report: MemoryReport,
}

/// The accounts of one model.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meters {
    pub gpu: Meter,
    pub cpu: Meter,
}

impl Meters {
    /// Their back end has gone.
    pub fn clear(&self) {
        for kind in [Held::Weights, Held::Cache, Held::Working] {
            self.gpu.set(kind, 0);
            self.cpu.set(kind, 0);
        }
    }

    pub fn report(&self) -> MemoryReport {
        let (gpu, cpu) = (self.gpu.read(), self.cpu.read());
        MemoryReport {
            gpu: MemoryUse::of(gpu, |gauge| gauge.current),
            gpu_peak: MemoryUse::of(gpu, |gauge| gauge.peak),
            cpu: MemoryUse::of(cpu, |gauge| gauge.current),
            cpu_peak: MemoryUse::of(cpu, |gauge| gauge.peak),
            expert_hits: gpu.hits + cpu.hits,
            expert_misses: gpu.misses + cpu.misses,
            expert_evictions: gpu.evictions + cpu.evictions,
        }
    }
}

//! From a graph to an engine: choose the device, plan its memory, and load each side's part.

use std::{borrow::Cow, sync::Arc, time::Duration};

use blueshift_cpu::Cpu;
use blueshift_graph::{self as graph, Backend, Graph, Limits, Part, Relay};

use super::{
    Loader, ModelInfo,
    device::cpu_info,
    gpu::Gpu,
    plan::{Bound, Plan, Planner, Side, Source, TYPICAL_LIMITS, stored_size},
};
use crate::{
    Device, DeviceInfo, DeviceKind, Error, ErrorKind, KvType, MemoryPlan, MemorySample, Phase, Progress, Result,
    cache::{Cache, Stock},
    embedding::{Encoding, STEP_ROWS},
    engine::Engine,
    host::Machine,
    memory::Meters,
    schedule::{Policy, Scheduler},
    watch::Anatomy,
};

/// The most samples in a timeline while the weights load.
const WEIGHT_SAMPLES: u64 = 32;

/// The part of a model that depends on its device.
pub struct Started {
    pub engine: Arc<Engine>,
    pub encoding: Option<Encoding>,
    pub plan: MemoryPlan,
    pub meters: Meters,
    pub timeline: Vec<MemorySample>,
    /// Why a GPU was passed over.
    pub fallback: Option<Error>,
    /// Whether all keys and values are stored as f16.
    pub caches_halves: bool,
}

/// One model on its way to a device.
pub struct Start<'a> {
    loader: Cow<'a, Loader>,
    graph: &'a Graph,
    info: &'a ModelInfo,
    machine: Machine,
    began: Duration,
}

impl<'a> Start<'a> {
    /// `began` is when loading did, by the host's clock.
    pub fn new(loader: &'a Loader, graph: &'a Graph, info: &'a ModelInfo, began: Duration) -> Self {
        // An encoder holds the keys of one layer only, so rounding them would save nothing worth the error.
        let loader =
            if graph.is_encoder { Cow::Owned(loader.clone().kv_type(KvType::F32)) } else { Cow::Borrowed(loader) };
        Self { machine: (loader.host.machine)(), loader, graph, info, began }
    }

    pub async fn plan(&self) -> Result<MemoryPlan> {
        Ok(self.anywhere(async |gpu| self.plan_on(gpu).await).await?.0.shown)
    }

    pub async fn start(&self) -> Result<Started> {
        let (started, fallback) = self.anywhere(async |gpu| self.start_on(gpu).await).await?;
        Ok(Started { fallback, ..started })
    }

    /// The back end alone, with its device and what a CPU would need to be like it. It never falls back to the CPU.
    pub async fn bare(&self) -> Result<(Box<dyn Backend>, DeviceInfo, blueshift_cpu::Options)> {
        let (loader, meters) = (&*self.loader, Meters::default());
        let load = async |gpu: Option<&Gpu>| {
            let plan = self.plan_on(gpu).await?;
            let mut progress = |done| (loader.report)(Progress::new(Phase::Load, done, self.info.weight_bytes));
            let backend: Box<dyn Backend> = match self.graph.is_encoder {
                true => loader.encoder_part(gpu, self.graph, STEP_ROWS, &meters, &mut progress).await?,
                false => self.load(gpu, &plan, &meters, &mut progress).await?,
            };
            Ok(((loader.wrap)(backend), plan.shown.device, loader.cpu_options()?))
        };
        let (loaded, fallback) = self.anywhere(load).await?;
        fallback.map_or(Ok(loaded), Err)
    }

    /// Does some work on the device that was asked for. Also gives the reason, if a GPU was passed over.
    async fn anywhere<T>(&self, work: impl AsyncFn(Option<&Gpu>) -> Result<T>) -> Result<(T, Option<Error>)> {
        let Loader { device, gpu_baseline, .. } = &*self.loader;
        let failure = match Gpu::open(device, *gpu_baseline).await {
            Ok(Some(gpu)) => match work(Some(&gpu)).await {
                Ok(done) => return Ok((done, None)),
                Err(error) => Some(error),
            },
            Ok(None) => matches!(device, Device::Gpu).then(|| {
                let message = "no GPU was found; install a Vulkan, Metal or DirectX 12 driver, or use the CPU";
                Error::new(ErrorKind::Device, message)
            }),
            Err(error) => Some(error),
        };
        match failure {
            Some(error) if !matches!(device, Device::Auto) => Err(error),
            fallback => Ok((work(None).await?, fallback)),
        }
    }

    /// Refuses a model that cannot fit, before any work is spent on it.
    async fn plan_on(&self, gpu: Option<&Gpu>) -> Result<Plan> {
        let (Self { loader, graph, info, machine, .. }, most) = (self, self.info.most_context());
        if let Some(wanted) = loader.context.filter(|&wanted| wanted > most) {
            let message = format!("the context is {wanted}, and the model has learned {most} positions; use no more");
            return Err(Error::new(ErrorKind::Input, message));
        }
        let (budget, cpu) = (Bound::new(loader.memory_bytes, Source::Budget, Side::Device), self.loader.cpu_options()?);
        let memory = |on| Bound::new(machine.memory_bytes, Source::Machine, on);
        let on_cpu = Planner {
            graph,
            kv_type: cpu.kv_type,
            wanted_context: loader.context,
            own_context: info.context.min(loader.preset.settings().context.unwrap_or(usize::MAX)),
            device: cpu_info(machine, cpu.isa, cpu.threads),
            limits: TYPICAL_LIMITS,
            size: stored_size,
            bounds: [budget, memory(Side::Device)].into_iter().flatten().collect(),
        };
        let Some(gpu) = gpu else {
            // Seats may hold copies, which the system cannot drop as it does mapped pages. So they leave it some room.
            let (plan, mut frugal) = (on_cpu.plan()?, on_cpu);
            let spare = machine.available_bytes.filter(|_| plan.shown.cached_experts.is_some()).map(|all| all / 8 * 7);
            frugal.bounds.extend(Bound::new(spare, Source::Available, Side::Device));
            return Ok(spare.and_then(|_| frugal.plan().ok()).unwrap_or(plan));
        };

        let (device, kv_type) = (gpu.info(), loader.kv_type.internal());
        let is_shared = matches!(device.kind, DeviceKind::IntegratedGpu | DeviceKind::SoftwareGpu);
        let shared = Bound::new(machine.available_bytes.filter(|_| is_shared), Source::Available, Side::Both);
        let (limits, bounds) = (gpu.limits(graph, kv_type), [budget, memory(Side::Host), shared]);
        let bounds = bounds.into_iter().flatten().collect();
        let mut planner = Planner { kv_type, device, limits, size: gpu.size(), bounds, ..on_cpu };
        let plan = planner.plan()?;
        if shared.is_some() {
            return Ok(plan);
        }
        let reserve = reserve_bytes(graph, plan.assured_bytes);
        let found = gpu.allocatable(plan.assured_bytes + reserve).await?;
        if found >= plan.assured_bytes + reserve {
            return Ok(plan);
        }
        let spare = found.saturating_sub(reserve_bytes(graph, found));
        planner.bounds.extend(Bound::new(Some(spare), Source::Allocation, Side::Device));
        planner.plan()
    }

    async fn start_on(&self, gpu: Option<&Gpu>) -> Result<Started> {
        let (meters, all_bytes) = (Meters::default(), self.info.weight_bytes);
        let sample = |mark, loaded_bytes| {
            let elapsed = (self.loader.host.now)().saturating_sub(self.began);
            MemorySample { elapsed, mark, loaded_bytes, report: meters.report() }
        };
        let mut timeline = vec![MemorySample { elapsed: Duration::ZERO, ..sample("start", 0) }];
        let mut plan = self.plan_on(gpu).await?;
        timeline.push(sample("planned", 0));

        let mut progress = |done: u64| {
            let (done, sampled) = (done.min(all_bytes), timeline[timeline.len() - 1].loaded_bytes);
            if done > sampled + all_bytes / WEIGHT_SAMPLES {
                timeline.push(sample("weights", done));
            }
            (self.loader.report)(Progress::new(Phase::Load, done, all_bytes));
        };
        progress(0);
        let (backend, encoding): (Box<dyn Backend>, _) = if self.graph.is_encoder {
            let idle = Cpu::oracle(&Graph::default()).await.map_err(Error::backend)?;
            (Box::new(idle), Some(self.load_encoder(gpu, &mut plan.shown, &meters, &mut progress).await?))
        } else {
            ((self.loader.wrap)(self.load(gpu, &plan, &meters, &mut progress).await?), None)
        };
        progress(all_bytes);
        timeline.push(sample("ready", all_bytes));
        let stock = Stock::new(plan.layout, plan.limits.pages, plan.cache_bytes);
        let (loader, kv_type) = (&*self.loader, self.loader.cpu_options()?.kv_type);
        let policy = Policy { is_cache_wide: kv_type == graph::KvType::F32, ..loader.preset.policy() };
        let scheduler = Scheduler::new(Cache::new(stock, loader.prefix_cache_bytes), policy);
        let anatomy =
            Anatomy::of(self.graph, kv_type, loader.keeps_files).await.map_err(|error| Error::read(&error))?;
        let engine = Engine::new(backend, scheduler, anatomy, loader.host.now).into();
        let caches_halves = kv_type == graph::KvType::F16;
        Ok(Started { engine, encoding, plan: plan.shown, meters, timeline, fallback: None, caches_halves })
    }

    /// A text is one step, so the context ends where a GPU could not bind its activations.
    async fn load_encoder(
        &self,
        gpu: Option<&Gpu>,
        plan: &mut MemoryPlan,
        meters: &Meters,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Encoding> {
        let encoder = self.loader.encoder(gpu, self.graph, plan.context.max(STEP_ROWS), meters, progress).await?;
        let rows = encoder.limits().rows;
        if let Some(wanted) = self.loader.context.filter(|&wanted| wanted > rows) {
            let message =
                format!("the context is {wanted}, and this GPU takes texts of {rows} tokens; use no more, or the CPU");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        plan.context = plan.context.min(rows);
        Ok(Encoding::new(encoder))
    }

    /// `progress` is told how many bytes of the weights are done.
    async fn load(
        &self,
        gpu: Option<&Gpu>,
        plan: &Plan,
        meters: &Meters,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Box<dyn Backend>> {
        let (division, options) = (self.graph.clone().divided(&plan.placement), self.loader.cpu_options()?);
        let on_cpu = async |graph: &Graph, progress: &mut dyn FnMut(u64)| {
            let cpu = Cpu::metered(graph, options, meters.cpu.clone(), progress).await.map_err(Error::backend)?;
            Ok::<Box<dyn Part>, Error>(Box::new(cpu))
        };
        let mut device_bytes = 0;
        let mut on_device = |done| {
            device_bytes = done;
            progress(done);
        };
        let device = match gpu {
            Some(gpu) => gpu.load(&division.device, &self.loader, plan, meters, &mut on_device).await?,
            None => on_cpu(&division.device, &mut on_device).await?,
        };
        let pause = self.loader.host.pause;
        let device_pause = pause.filter(|_| gpu.is_none());
        let host = match &division.host {
            Some(graph) => Some(on_cpu(graph, &mut |done| progress(device_bytes + done)).await?),
            None if division.banks.is_empty() && device_pause.is_none() => return Ok(device),
            None => None,
        };
        let relay = Relay::new(division, device, host, if gpu.is_some() { &meters.gpu } else { &meters.cpu });
        Ok(Box::new(relay.pausing(device_pause, pause)))
    }
}

/// What a GPU needs beside `held_bytes` of weights and caches: the activations, as much again in scratch space, and
/// what its allocator wastes.
fn reserve_bytes(graph: &Graph, held_bytes: u64) -> u64 {
    const OUTPUTS: usize = 64;
    let Limits { rows, .. } = TYPICAL_LIMITS;
    let values = |&(set, width): &_| width as u64 * if set == graph::Rows::All { rows } else { OUTPUTS } as u64;
    2 * 4 * graph.buffers().shapes.iter().map(values).sum::<u64>() + held_bytes / 8
}

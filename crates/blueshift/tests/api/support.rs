//! Tiny models, and a back end that watches and bends another.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
};

use blueshift::{Device, DeviceKind, ErrorKind, Loader, Model, Options, Result, Source};
use blueshift_graph::{self as graph, Backend, BackendError, Limits, Step, Ticket, Token};
use blueshift_testkit::{Files, Meddler, Missing, Outcomes, Rng, case, full, skip};

/// A dense model, two with sliding windows shorter and longer than a page, and one for each kind of recurrent state.
pub const KINDS: [&str; 6] = ["llama", "gemma3", "gemma3-overflow", "lfm2", "qwen35", "mamba"];

/// The end token of the tiny models.
pub const END: u32 = 2;

pub fn source(files: Files) -> Source {
    Source::files(files.into_iter().map(|(name, bytes)| (name, Arc::unwrap_or_clone(bytes))))
}

/// Tests run side by side, so each takes one thread.
pub fn on_cpu(source: impl Into<Source>) -> Loader {
    Loader::new(source).device(Device::Cpu).threads(1)
}

pub fn tiny(name: &str) -> Loader {
    on_cpu(source(case(name).files()))
}

pub fn greedy(tokens: usize) -> Options {
    Options::new().temperature(0.0).repetition_penalty(1.0).ignore_eos(true).max_tokens(tokens)
}

/// Draws under every rule that looks at earlier tokens. The log-probabilities show any difference in state.
pub fn sampled(tokens: usize) -> Options {
    let penalised = Options::new().repetition_penalty(1.3).presence_penalty(0.4).frequency_penalty(0.3);
    penalised.seed(3).ignore_eos(true).logprobs(3).max_tokens(tokens)
}

/// Random ordinary tokens of the tiny models.
pub fn ids(seed: u64, len: usize) -> Vec<u32> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| 4 + rng.below(300) as u32).collect()
}

/// One token of the tiny models for each byte.
pub fn spelled(bytes: &[u8]) -> Vec<u32> {
    bytes.iter().map(|&byte| 4 + u32::from(byte)).collect()
}

/// The kind of the best adapter. If there is none, the test is reported as skipped.
pub fn gpu_kind() -> Option<DeviceKind> {
    static BEST: LazyLock<DeviceKind> = LazyLock::new(|| blueshift::devices()[0].kind);
    let kind = Some(*BEST).filter(|&kind| kind != DeviceKind::Cpu);
    if kind.is_none() {
        skip(Missing::Setup, "there is no GPU adapter; install a Vulkan driver, such as mesa-vulkan-drivers");
    }
    kind
}

/// The CPU, and the GPU if there is one.
pub fn devices() -> Vec<Device> {
    devices_for(true)
}

/// A software GPU takes some six seconds to compile a model that its driver has not seen. So unless the slow tests are
/// on, it gets only chosen cases, and those share their models where they can.
pub fn gpu_takes(is_chosen: bool) -> bool {
    gpu_kind().is_some_and(|kind| is_chosen || full() || kind != DeviceKind::SoftwareGpu)
}

/// The CPU, and the GPU if it [takes](gpu_takes) the case.
pub fn devices_for(is_chosen: bool) -> Vec<Device> {
    [Device::Cpu].into_iter().chain(gpu_takes(is_chosen).then_some(Device::Gpu)).collect()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("no error, where one about {words:?} is due") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?} is not {kind:?} with {words:?}");
}

/// How a spied back end behaves, and what it has seen.
#[derive(Default)]
pub struct Watch {
    pub rows: Option<usize>,
    pub steps_in_flight: Option<usize>,
    /// Replaces the sampled tokens, as long as it lasts.
    pub script: VecDeque<u32>,
    /// A step that names this page, or a higher one, runs out of memory.
    pub page_limit: Option<u32>,
    pub lost: bool,
    pub steps: Vec<Step>,
    /// Tickets that are not finished.
    pub open: usize,
    pub most_open: usize,
    /// Steps that were stopped to be looked into.
    pub watched: usize,
}

impl Watch {
    pub fn rows_computed(&self) -> usize {
        self.steps.iter().map(|step| step.rows.len()).sum()
    }

    pub fn ran_ahead(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.rows[0].token, Token::Cell(_)))
    }
}

#[derive(Clone, Default)]
pub struct Spy(Arc<Mutex<Watch>>);

impl Spy {
    pub fn on(loader: Loader, watch: Watch) -> Result<(Model, Self)> {
        let spy = Self(Arc::new(watch.into()));
        let copy = spy.clone();
        Ok((loader.wrap_backend(move |inner| copy.clone().around(inner)).load()?, spy))
    }

    pub fn watch(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap()
    }
}

/// A tiny model on the CPU that takes chunks of one page, and claims to want so many steps in flight.
pub fn spied(name: &str, steps_in_flight: usize) -> (Model, Spy) {
    Spy::on(tiny(name), Watch { rows: Some(64), steps_in_flight: Some(steps_in_flight), ..Watch::default() }).unwrap()
}

impl Meddler for Spy {
    fn limits(&self, inner: &dyn Backend) -> Limits {
        let (limits, watch) = (inner.limits(), Spy::watch(self));
        let steps_in_flight = watch.steps_in_flight.unwrap_or(limits.steps_in_flight);
        Limits { rows: watch.rows.unwrap_or(limits.rows), steps_in_flight, ..limits }
    }

    fn submit(&mut self, inner: &mut dyn Backend, step: &Step) -> Result<Ticket, BackendError> {
        let mut watch = Spy::watch(self);
        let mut pages = step.sequences.iter().flat_map(|sequence| &sequence.pages).flat_map(|table| &table.pages);
        if watch.page_limit.is_some_and(|limit| pages.any(|&page| page >= limit)) {
            return Err(BackendError::OutOfMemory("the cache".into()));
        }
        watch.steps.push(step.clone());
        watch.open += 1;
        watch.most_open = watch.most_open.max(watch.open);
        inner.submit(step)
    }

    fn finish<'a>(&'a mut self, inner: &'a mut dyn Backend, ticket: Ticket) -> Outcomes<'a> {
        Box::pin(async move {
            let mut outcomes = inner.finish(ticket).await?;
            let mut watch = Spy::watch(self);
            watch.open -= 1;
            for token in outcomes.iter_mut().filter_map(|outcome| outcome.token.as_mut()) {
                *token = watch.script.pop_front().unwrap_or(*token);
            }
            if watch.lost { Err(BackendError::Device("the device was lost".into())) } else { Ok(outcomes) }
        })
    }

    fn watch<'a>(
        &'a mut self,
        inner: &'a mut dyn Backend,
        step: &'a Step,
        watch: &'a mut graph::Watch<'_>,
    ) -> Outcomes<'a> {
        Spy::watch(self).watched += 1;
        inner.watch(step, watch)
    }
}

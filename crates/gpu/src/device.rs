//! An open device, and turning what goes wrong on it into errors.
//!
//! wgpu panics on an error that no scope catches, so all work on a device happens within [`Device::watch`].

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker},
};

use blueshift_graph::{BackendError, MaybeSend};

use crate::{
    Info, Kind, Result, Tuning,
    adapter::{baseline_limits, max_binding_bytes, meets_baseline},
};

/// An open device. Clones share it, and any number of models may.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) raw: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    /// How kernels are chosen. It is public for the tests and for tuning runs.
    pub tuning: Tuning,
    /// Is shown each shader before it is compiled. It is for the tests.
    pub on_shader: Option<fn(&Self, &str)>,
    pub(crate) lost: Arc<OnceLock<String>>,
    pub(crate) pipeline_cache: Option<wgpu::PipelineCache>,
    created: Arc<AtomicU64>,
}

impl Device {
    /// Uses a device that the caller opened, leaving its error and loss handlers alone.
    pub fn adopt(device: wgpu::Device, queue: wgpu::Queue, baseline: bool) -> Self {
        let (info, features) = (device.adapter_info(), device.features());
        let limits = if baseline { baseline_limits(&device.limits()) } else { device.limits() };
        // Apple's GPUs have no instruction for integer dot products, and a browser may lack the function.
        let integer_dots = !baseline && matches!(info.backend, wgpu::Backend::Vulkan | wgpu::Backend::Dx12);
        let kind = Info::new(info, features, &limits).kind;
        let tuning = Tuning::choose(kind, integer_dots, &limits, max_binding_bytes(&limits));
        Self {
            raw: device,
            queue,
            tuning,
            on_shader: None,
            lost: Arc::default(),
            pipeline_cache: None,
            created: Arc::default(),
        }
    }

    /// Chooses kernels anew, for a host that knows more of the hardware than wgpu passes on from a browser.
    pub fn retune(&mut self, kind: Kind, integer_dots: bool) {
        self.tuning = Tuning::choose(kind, integer_dots, &self.raw.limits(), self.tuning.binding_bytes);
    }

    /// The device as wgpu has it.
    pub fn raw(&self) -> &wgpu::Device {
        &self.raw
    }

    /// Describes the device as it was opened.
    pub fn info(&self) -> Info {
        Info::new(self.raw.adapter_info(), self.raw.features(), &self.raw.limits())
    }

    /// How many buffers, bind groups and pipelines Blueshift has created on this device.
    pub fn objects_created(&self) -> u64 {
        self.created.load(Ordering::Relaxed)
    }

    /// The device, for creating one buffer, bind group or pipeline.
    pub(crate) fn creator(&self) -> &wgpu::Device {
        self.created.fetch_add(1, Ordering::Relaxed);
        &self.raw
    }

    pub(crate) fn check_baseline(&self) -> Result<()> {
        meets_baseline(&self.raw.limits()).then_some(()).ok_or_else(|| {
            BackendError::Device("the GPU device has less than WebGPU's default limits; request at least those".into())
        })
    }

    pub(crate) fn buffer(&self, label: &str, bytes: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let size = bytes.next_multiple_of(16).max(16);
        self.creator().create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    /// A zeroed buffer that kernels can bind.
    pub(crate) fn storage(&self, label: &str, bytes: u64) -> Result<wgpu::Buffer> {
        use wgpu::BufferUsages as Usage;
        let limit = self.tuning.binding_bytes;
        if bytes > limit {
            return Err(BackendError::OutOfMemory(format!("{label}: {bytes} bytes, where a buffer may have {limit}")));
        }
        Ok(self.buffer(label, bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST))
    }

    /// How much of `wanted` bytes can be allocated, to within a hundredth: no API tells how much memory a GPU has.
    pub async fn allocatable(&self, wanted: u64) -> Result<u64> {
        self.check_baseline()?;
        let (mut held, mut found, mut size) = (Vec::new(), 0, self.tuning.binding_bytes.min(256 << 20));
        let mut failure = Ok(());
        while found < wanted && size > wanted.min(1 << 30) / 100 && failure.is_ok() {
            size = size.min(wanted - found);
            match self.checked("a trial", || self.storage("a trial", size)).await {
                Ok(buffer) => {
                    held.push(buffer);
                    found += size;
                }
                Err(BackendError::OutOfMemory(_)) => size /= 2,
                Err(error) => failure = Err(error),
            }
        }
        held.iter().for_each(wgpu::Buffer::destroy);
        failure.and_then(|()| self.drive(None)).map(|()| found)
    }

    /// Does some work, and catches wgpu's errors. `what` completes "too little memory for".
    pub(crate) fn watch<T>(&self, what: &'static str, work: impl FnOnce() -> T) -> (T, Verdict) {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let [validation, internal, memory] = [Validation, Internal, OutOfMemory].map(|f| self.raw.push_error_scope(f));
        let value = work();
        // Memory comes first: a buffer that could not be allocated causes validation errors wherever it is used.
        let scopes = [memory.pop(), internal.pop(), validation.pop()];
        let device = self.clone();
        let verdict = async move {
            for scope in scopes {
                match scope.await {
                    Some(wgpu::Error::OutOfMemory { .. }) => return Err(BackendError::OutOfMemory(what.into())),
                    Some(error) => return Err(device.failure(error)),
                    None => {}
                }
            }
            device.lost.get().map_or(Ok(()), |cause| Err(device.failure(cause)))
        };
        (value, Verdict(Some(Box::pin(verdict))))
    }

    /// [`watch`](Self::watch), for callers that can wait for the verdict.
    pub(crate) async fn checked<T>(&self, what: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (value, verdict) = self.watch(what, work);
        verdict.wait().await?;
        value
    }

    /// [`watch`](Self::watch), for callers that cannot wait. A browser would answer too late, and does not panic, so there
    /// an error is left to the scope around this, or to the next work that it spoils.
    pub(crate) fn unawaited<T>(&self, what: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if cfg!(target_family = "wasm") {
            return work();
        }
        let (value, mut verdict) = self.watch(what, work);
        verdict.so_far().and(value)
    }

    /// Blocks until a submission, or else the latest, is done and its callbacks have run. In a browser, which runs them by
    /// itself, this returns at once.
    pub(crate) fn drive(&self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        if cfg!(target_family = "wasm") {
            return Ok(());
        }
        let wait = wgpu::PollType::Wait { submission_index: submission, timeout: None };
        // wgpu 31 panics here, outside any error scope, if the driver reports the loss of the device during the wait.
        match catch_unwind(AssertUnwindSafe(|| self.raw.poll(wait))) {
            Ok(status) => status.map(drop).map_err(|error| self.failure(error)),
            Err(_) => Err(self.failure("the driver gave up on it")),
        }
    }

    pub(crate) fn failure(&self, cause: impl std::fmt::Display) -> BackendError {
        BackendError::Device(match self.lost.get() {
            Some(cause) => format!("the GPU was lost ({}); load the model again", cause.trim()),
            None => format!("the GPU failed: {}; load the model again, or use the CPU", cause.to_string().trim()),
        })
    }
}

trait Check: Future<Output = Result<()>> + MaybeSend {}
impl<T: Future<Output = Result<()>> + MaybeSend> Check for T {}

/// Whether some work on the device was accepted. That is known at once natively, and later in a browser.
#[derive(Default)]
pub(crate) struct Verdict(Option<Pin<Box<dyn Check>>>);

impl Verdict {
    /// The error, if it is known by now.
    pub fn so_far(&mut self) -> Result<()> {
        let Some(check) = &mut self.0 else { return Ok(()) };
        let Poll::Ready(result) = check.as_mut().poll(&mut Context::from_waker(Waker::noop())) else { return Ok(()) };
        self.0 = None;
        result
    }

    pub async fn wait(self) -> Result<()> {
        match self.0 {
            Some(check) => check.await,
            None => Ok(()),
        }
    }
}

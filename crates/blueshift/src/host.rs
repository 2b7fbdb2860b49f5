//! What the core needs from its surroundings. On the web the standard library's clock and threads only panic.

use std::{sync::Arc, time::Duration};

use blueshift_text::{self as text, GuideMaker};

/// Takes what [`text::Tokenizer::token_bytes`] gives.
type NewGuideMaker = fn(Vec<Vec<u8>>) -> text::Result<Arc<dyn GuideMaker>>;

/// The clock, the entropy and the facts of a machine.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The time since any fixed moment.
    pub now: fn() -> Duration,
    /// Seconds since 1970 on the local clock, for chat templates that mention the date.
    pub local_time_s: fn() -> i64,
    /// The same in UTC.
    pub unix_time_s: fn() -> i64,
    /// A fresh seed.
    pub random: fn() -> u64,
    /// Asked once for each model that is loaded.
    pub machine: fn() -> Machine,
    /// Awaited between the ops of a step on the CPU, if cancellations come on the thread that runs it.
    pub pause: Option<blueshift_graph::Pause>,
    /// Called for each model when a reply of it is first constrained, and again after an error.
    pub guide_maker: Option<NewGuideMaker>,
}

/// What a process may use of its machine.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The name of the processor.
    pub processor: String,
    /// Physical cores, or 1 where there are no threads.
    pub cores: usize,
    /// Main memory, if its size is known.
    pub memory_bytes: Option<u64>,
    /// How much of it can be had without swapping.
    pub available_bytes: Option<u64>,
}

#[cfg(feature = "native")]
pub use native::alongside;

/// With no threads, the work is done when it is awaited.
#[cfg(not(feature = "native"))]
pub async fn alongside<T>(work: impl AsyncFn() -> T) -> T {
    work().await
}

#[cfg(feature = "native")]
mod native {
    use std::{
        hash::{BuildHasher, RandomState},
        panic,
        sync::LazyLock,
        thread,
        time::Instant,
    };

    use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

    use super::{Host, Machine};

    impl Host {
        /// The operating system.
        pub const NATIVE: Self = Self {
            now: || {
                static START: LazyLock<Instant> = LazyLock::new(Instant::now);
                START.elapsed()
            },
            local_time_s: || chrono::Local::now().naive_local().and_utc().timestamp(),
            unix_time_s: || chrono::Utc::now().timestamp(),
            // Its keys come from the operating system, and differ for each instance.
            random: || RandomState::new().hash_one(()),
            machine,
            pause: None,
            #[cfg(feature = "grammar")]
            guide_maker: Some(blueshift_text::guide_maker),
            #[cfg(not(feature = "grammar"))]
            guide_maker: None,
        };
    }

    fn machine() -> Machine {
        let (cpu, memory) = (CpuRefreshKind::nothing(), MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(cpu).with_memory(memory)).ok();
        let brand = system.as_ref().and_then(|system| system.cpus().first()).map(|cpu| cpu.brand().trim());
        let memory_bytes = system.as_ref().map(|system| {
            system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
        });
        // A container's count of its use takes in the files that it has cached, which would make way.
        let available_bytes = system.as_ref().map(|system| {
            let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
            in_container.unwrap_or(u64::MAX).min(system.available_memory())
        });
        // This counts hardware threads, but honours an affinity mask and a container's quota.
        let allowed = thread::available_parallelism().map_or(1, usize::from);
        Machine {
            processor: brand.filter(|brand| !brand.is_empty()).unwrap_or("CPU").into(),
            cores: System::physical_core_count().ok().filter(|&cores| cores > 0).unwrap_or(allowed).min(allowed),
            memory_bytes: memory_bytes.filter(|&bytes| bytes > 0),
            available_bytes: available_bytes.filter(|&bytes| bytes > 0),
        }
    }

    /// Starts `work` on a thread of its own. If none can be spawned, it is done when it is awaited.
    pub fn alongside<T: Send + 'static>(work: impl AsyncFn() -> T + Clone + Send + 'static) -> impl Future<Output = T> {
        let copy = work.clone();
        let spawned = thread::Builder::new().spawn(move || pollster::block_on(copy()));
        async move {
            match spawned {
                Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
                Err(_) => work().await,
            }
        }
    }
}

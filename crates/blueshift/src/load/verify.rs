//! Puts a graph on a device and on the oracle, to try one against the other.

use blueshift_cpu::{Cpu, Isa};
use blueshift_graph::{Adapter, Backend, Graph};

use super::{Loader, ModelInfo, hashes, open::Opened, start::Start};
use crate::{
    DeviceKind, Error, Result, Verification,
    verify::{Pass, Trial, every_kernel},
};

/// The oracle is slow, so a large model gets fewer rows.
const ORACLE_PRODUCTS: u64 = 30_000_000_000;

#[cfg(feature = "native")]
impl Loader {
    /// Compares the model's files with their hashes, and then each op of it on the device with the scalar oracle. A damaged
    /// file is an error, and a wrong result is in the report. It takes as much memory as the model does on a CPU, too.
    pub fn verify(&self) -> Result<Verification> {
        pollster::block_on(self.verify_async())
    }

    /// The same for every kernel of the device, on seeded weights. The loader's source is not opened.
    pub fn self_check(&self) -> Result<Verification> {
        pollster::block_on(self.self_check_async())
    }
}

/// For hosts that cannot block.
#[doc(hidden)]
impl Loader {
    pub async fn verify_async(&self) -> Result<Verification> {
        self.check()?;
        let files = self.source.open(&self.report)?;
        let verified = async {
            let (checks, stored) = (self.open(&files).await?.checks, self.source.check_hashes()?);
            hashes::mend(&files, &checks, self.thread_count(), &*self.report).await?;
            let Opened { graph, info, .. } = self.open(&files).await?;
            let longest = (ORACLE_PRODUCTS / info.parameters.max(1)).clamp(10, 70) as usize;
            let rows = [longest, 5, 1].into_iter().filter(|&rows| rows == 1 || longest + 6 <= info.most_context());
            let passes = Vec::from_iter(rows.map(|rows| Pass { rows, ..Pass::default() }));
            let name = Some(self.source.name()).filter(|name| !name.is_empty()).map(|name| name + ": ");
            let model = format!("{}{} in {}", name.unwrap_or_default(), info.family, info.format);
            let verification = self.try_out(&graph, &info, None, &|_| passes.clone()).await?;
            Ok(Verification { model: Some(model), hashes: stored + checks.len(), ..verification })
        };
        verified.await.map_err(|error: Error| error.about(&self.source.name()))
    }

    pub async fn self_check_async(&self) -> Result<Verification> {
        self.check()?;
        let (graph, adapter, passes) = every_kernel();
        let info = ModelInfo::of_graph("", &graph, std::iter::empty(), false);
        // Compiling takes an emulator many seconds, and wide kernels are among those that a baseline GPU has anyway.
        let on =
            |kind| passes.iter().copied().filter(|pass| !pass.is_wide || kind != DeviceKind::SoftwareGpu).collect();
        Self { context: Some(1024), ..self.clone() }.try_out(&graph, &info, Some(&adapter), &on).await
    }
}

impl Loader {
    async fn try_out(
        &self,
        graph: &Graph,
        info: &ModelInfo,
        adapter: Option<&Adapter>,
        passes: &dyn Fn(DeviceKind) -> Vec<Pass>,
    ) -> Result<Verification> {
        let start = Start::new(self, graph, info, (self.host.now)());
        let (mut backend, device, options) = start.bare().await?;
        let checks = async {
            let options = blueshift_cpu::Options { isa: Isa::Scalar, ..options };
            let mut oracle = Cpu::load(graph, options, &mut |_| {}).await?;
            if let Some(adapter) = adapter {
                backend.load_adapter(0, adapter).await?;
                oracle.load_adapter(0, adapter).await?;
            }
            Trial { graph, device: &mut *backend, oracle: &mut oracle, now: self.host.now }
                .run(&passes(device.kind))
                .await
        };
        let checks = checks.await.map_err(Error::backend)?;
        Ok(Verification { device, model: None, hashes: 0, checks })
    }
}

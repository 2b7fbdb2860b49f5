//! Puts an encoder on a device. It is small beside a decoder, and is never divided between two.

use blueshift_cpu::Cpu;
use blueshift_graph::{Encoder, Graph, Part};

use super::{Loader, gpu::Gpu};
use crate::{Error, Result, memory::Meters};

impl Loader {
    /// Loads an optimised graph on `gpu`, or else on the CPU. Its steps should hold `rows` rows, and its limits say if they
    /// do. `progress` is told how many bytes of the weights are done.
    pub(super) async fn encoder(
        &self,
        gpu: Option<&Gpu>,
        graph: &Graph,
        rows: usize,
        meters: &Meters,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Encoder> {
        let part = self.encoder_part(gpu, graph, rows, meters, progress).await?;
        Ok(Encoder::new(graph, part, self.host.pause.filter(|_| gpu.is_none())))
    }

    /// Its back end.
    pub(super) async fn encoder_part(
        &self,
        gpu: Option<&Gpu>,
        graph: &Graph,
        rows: usize,
        meters: &Meters,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Box<dyn Part>> {
        if let Some(gpu) = gpu {
            return gpu.load_encoder(graph, self, rows, meters, progress).await;
        }
        let cpu = Cpu::metered(graph, self.cpu_options()?, meters.cpu.clone(), progress).await;
        Ok(Box::new(cpu.map_err(Error::backend)?))
    }
}

//! Takes the place of the GPU back end in a build without the `gpu` feature: there is never an adapter.

use blueshift_graph::{Graph, KvType, Limits, Part, Segment};

use super::plan::Plan;
use crate::{Device, DeviceInfo, Error, ErrorKind, Loader, Result, memory::Meters};

pub enum Gpu {}

impl Gpu {
    pub async fn open(choice: &Device, _baseline: bool) -> Result<Option<Self>> {
        let message = "this build has no GPU back end; enable the `gpu` feature of blueshift, or use the CPU";
        if matches!(choice, Device::Gpu) { Err(Error::new(ErrorKind::Device, message)) } else { Ok(None) }
    }

    pub fn info(&self) -> DeviceInfo {
        match *self {}
    }

    pub fn limits(&self, _: &Graph, _: KvType) -> Limits {
        match *self {}
    }

    pub fn size(&self) -> fn(&Segment) -> u64 {
        match *self {}
    }

    pub async fn allocatable(&self, _: u64) -> Result<u64> {
        match *self {}
    }

    pub async fn load_encoder(
        &self,
        _: &Graph,
        _: &Loader,
        _: usize,
        _: &Meters,
        _: &mut dyn FnMut(u64),
    ) -> Result<Box<dyn Part>> {
        match *self {}
    }

    pub async fn load(
        &self,
        _: &Graph,
        _: &Loader,
        _: &Plan,
        _: &Meters,
        _: &mut dyn FnMut(u64),
    ) -> Result<Box<dyn Part>> {
        match *self {}
    }
}

#[cfg(feature = "native")]
pub async fn adapters() -> Vec<DeviceInfo> {
    Vec::new()
}

//! Takes the place of the GPU back end in a build without the `gpu` feature: there is never an adapter.

use blueshift_graph::{CacheType, Graph};

use super::device::Placed;
use crate::{Device, DeviceInfo, Error, ErrorKind, Result};

pub enum Gpu {}

impl Gpu {
    pub async fn open(choice: &Device, _baseline: bool) -> Result<Option<Self>> {
        let message = "this build has no GPU back end; enable the `gpu` feature of blueshift, or use the CPU";
        if matches!(choice, Device::Gpu) { Err(Error::new(ErrorKind::Device, message)) } else { Ok(None) }
    }

    pub fn info(&self) -> DeviceInfo {
        match *self {}
    }

    pub async fn rehearse(&self, _: &Graph, _: CacheType) -> Result<usize> {
        match *self {}
    }

    pub async fn load(&self, _: &Graph, _: CacheType, _: &mut dyn FnMut(u64)) -> Result<Placed> {
        match *self {}
    }
}

#[cfg(feature = "native")]
pub async fn adapters() -> Vec<DeviceInfo> {
    Vec::new()
}

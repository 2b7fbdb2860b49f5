//! Opens the host's GPU.

use blueshift_gpu::{Adapter, Device, Kind};
use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

use crate::Failure;

#[wasm_bindgen]
pub struct Gpu(pub(crate) Device);

#[wasm_bindgen]
impl Gpu {
    /// wgpu does not pass on what a browser says of its adapter, so the host does.
    pub fn open(discrete: bool, integer_dots: bool, baseline: bool) -> Promise {
        // Not in the future: a host may lend its `navigator.gpu` for this call alone.
        let adapters = Adapter::all();
        future_to_promise(async move {
            let absent = |message: String| Failure::new("no-gpu", message);
            let adapter = adapters.await.into_iter().next();
            let adapter = adapter.ok_or_else(|| absent("the GPU has less than WebGPU's default limits".into()))?;
            let mut device = adapter.open(baseline).await.map_err(|error| absent(error.to_string()))?;
            device.retune(if discrete { Kind::Discrete } else { adapter.info().kind }, integer_dots);
            Ok(Self(device).into())
        })
    }

    /// The `GPUDevice`.
    #[wasm_bindgen(getter)]
    pub fn device(&self) -> JsValue {
        self.0.raw().as_webgpu().cloned().into()
    }
}

//! A model as a GGUF file of another type, for the host to store.

use blueshift_formats::Extent;
use wasm_bindgen::prelude::*;

use crate::{Failure, Result};

/// Its bytes are computed when they are read.
#[wasm_bindgen]
pub struct Quantized(pub(crate) Extent);

#[wasm_bindgen]
impl Quantized {
    #[wasm_bindgen(getter)]
    pub fn size(&self) -> f64 {
        self.0.size() as f64
    }

    pub async fn read(&self, offset: f64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        // The host's own failures to read replace this, which leaves the weights that the type cannot hold.
        let unfit = |error: std::io::Error| Failure::new("invalid-model", error.to_string());
        self.0.read(offset as u64, &mut bytes).await.map_err(unfit)?;
        Ok(bytes)
    }
}

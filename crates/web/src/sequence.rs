//! Sequences, and their snapshots.

use std::pin::pin;

use blueshift::{Pooling, internal::Reading};
use js_sys::Promise;
use wasm_bindgen::prelude::*;

use crate::{Failure, Result, abort::Abort, field::Field, host::let_messages_in, input::Input, model::Model, request};

#[wasm_bindgen]
pub struct Sequence(blueshift::Sequence);

#[wasm_bindgen]
pub struct Snapshot(pub(crate) blueshift::Snapshot);

/// Calls that were made together arrive one by one. This lets the others join a step before it begins.
pub async fn go_on() -> bool {
    let_messages_in().await;
    true
}

#[wasm_bindgen]
impl Model {
    pub fn sequence(&self) -> Sequence {
        Sequence(self.inner.sequence())
    }

    #[wasm_bindgen(js_name = snapshotFromBytes)]
    pub async fn snapshot_from_bytes(&self, bytes: &[u8]) -> Result<Snapshot> {
        Ok(Snapshot(self.inner.snapshot_from_bytes_async(bytes).await?))
    }
}

#[wasm_bindgen]
impl Sequence {
    /// Those from an index on.
    pub fn tokens(&self, start: usize) -> Vec<u32> {
        self.0.tokens()[start..].to_vec()
    }

    /// `gives` is `nothing`, `logits`, or how an embedding is pooled.
    pub async fn read(&mut self, request: Input, gives: &str, aborted: Promise) -> Result<Vec<f32>> {
        let reading = match gives {
            "logits" => Reading::Logits,
            "last" => Reading::Embedding(Pooling::Last),
            "mean" => Reading::Embedding(Pooling::Mean),
            _ => Reading::Nothing,
        };
        let prompt = request::prompt_with(&request, &mut |option| Err(option.unknown()))?;
        let values = pin!(self.0.read_async(&prompt, reading, go_on));
        Ok(Abort::new(aborted).or_fail(values).await??)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }

    #[wasm_bindgen(js_name = setAdapter)]
    pub fn set_adapter(&mut self, json: &str) -> Result<()> {
        match request::adapter(&Field::parse("the adapter", json)?)? {
            Some((name, scale)) => self.0.set_adapter(&name, scale)?,
            None => self.0.clear_adapter(),
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.0.snapshot())
    }

    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        Ok(self.0.restore(&snapshot.0)?)
    }
}

#[wasm_bindgen]
impl Snapshot {
    pub fn tokens(&self) -> Vec<u32> {
        self.0.tokens().to_vec()
    }

    /// The snapshot may be freed meanwhile.
    #[wasm_bindgen(js_name = toBytes)]
    pub fn to_bytes(&self) -> Promise {
        let snapshot = self.0.clone();
        wasm_bindgen_futures::future_to_promise(async move {
            let bytes = snapshot.to_bytes_async().await.map_err(Failure::from)?;
            Ok(js_sys::Uint8Array::from(&bytes[..]).into())
        })
    }
}

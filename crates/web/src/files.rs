//! A model's files, read from JavaScript a range at a time.

use std::{io, sync::Arc};

use blueshift::internal::Files;
use blueshift_formats::{Folder, Pending, Source, gguf::Parts};
use js_sys::Uint8Array;
use send_wrapper::SendWrapper;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    pub type HostFiles;
    /// The only or first file of a GGUF model. `open` gives the later parts.
    #[wasm_bindgen(method, getter)]
    fn gguf(this: &HostFiles) -> Option<Reader>;
    /// Those of a GGUF model's vision tower.
    #[wasm_bindgen(method, getter)]
    pub fn mmproj(this: &HostFiles) -> Option<HostFiles>;
    #[wasm_bindgen(method, catch)]
    async fn open(this: &HostFiles, name: &str) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(method, catch)]
    async fn discard(this: &HostFiles, name: &str) -> Result<JsValue, JsValue>;
    /// It has no files if there is no such folder.
    #[wasm_bindgen(method)]
    fn sibling(this: &HostFiles, name: &str) -> HostFiles;

    type Reader;
    #[wasm_bindgen(method, getter)]
    fn size(this: &Reader) -> f64;
    #[wasm_bindgen(method, catch)]
    async fn read(this: &Reader, offset: f64, length: usize) -> Result<JsValue, JsValue>;
}

/// Only the thread that loads a model reads its files.
struct Local<T>(SendWrapper<T>);

fn local<T>(value: T) -> Arc<Local<T>> {
    Arc::new(Local(SendWrapper::new(value)))
}

pub fn adopt(files: HostFiles) -> Files {
    match files.gguf() {
        Some(file) => Files::Gguf(Parts { first: local(file), later: Some(local(files)) }),
        None => Files::Folder(local(files)),
    }
}

/// The host remembers the cause, and reports it in place of whatever error this leads to.
fn failed(_: JsValue) -> io::Error {
    io::ErrorKind::Other.into()
}

impl Folder for Local<HostFiles> {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move {
            let file = self.0.open(name).await.map_err(failed)?;
            Ok((!file.is_undefined()).then(|| local(file.unchecked_into::<Reader>()) as _))
        })
    }

    fn discard<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<bool>> {
        Box::pin(async move { Ok(self.0.discard(name).await.map_err(failed)?.is_truthy()) })
    }

    fn sibling<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        Box::pin(async move { Ok(Some(local(self.0.sibling(name)) as _)) })
    }
}

impl Source for Local<Reader> {
    fn size(&self) -> u64 {
        self.0.size() as u64
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        Box::pin(async move {
            self.0.read(offset as f64, into.len()).await.map_err(failed)?.unchecked_into::<Uint8Array>().copy_to(into);
            Ok(())
        })
    }
}

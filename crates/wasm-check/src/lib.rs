//! The core as a WebAssembly module, so that `check.mjs` can prove that it needs no clock, thread or file of its own.
//!
//! It talks to its host through four plain imports, so building it takes no tool but cargo.

#![cfg(target_family = "wasm")]

use std::{
    error::Error,
    io, panic,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use blueshift::{
    Loader, Options, Prompt,
    internal::{Files, Host, Machine},
};
use blueshift_formats::{Folder, Pending, Source, read_text};
use serde_json::{Value, json};

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn now_ms() -> f64;
    /// Negative if there is no such file.
    fn file_size(name: *const u8, name_len: usize) -> f64;
    fn read(name: *const u8, name_len: usize, offset: f64, into: *mut u8, len: usize);
    fn respond(json: *const u8, len: usize);
}

const HOST: Host = Host {
    now: || Duration::from_secs_f64(now_ms() / 1e3),
    local_time_s: || 0,
    random: || now_ms().to_bits(),
    machine: || Machine { processor: "WebAssembly".into(), cores: 1, memory_bytes: None },
};

/// The host's files. They are read in ranges and never mapped, as in a browser.
struct HostFolder;

struct HostFile {
    name: String,
    size: u64,
}

impl Folder for HostFolder {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        // SAFETY: the host only reads the name's bytes.
        let size = unsafe { file_size(name.as_ptr(), name.len()) };
        let file = (size >= 0.0).then(|| Arc::new(HostFile { name: name.into(), size: size as u64 }) as _);
        Box::pin(async { Ok(file) })
    }
}

impl Source for HostFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        // SAFETY: the host only reads the name's bytes, and writes no more than `into` holds.
        unsafe { read(self.name.as_ptr(), self.name.len(), offset as f64, into.as_mut_ptr(), into.len()) };
        Box::pin(async { Ok(()) })
    }
}

/// Runs the model in the host's folder on the request in its `request.json`, and responds with the results or an error.
#[unsafe(no_mangle)]
pub extern "C" fn run() {
    panic::set_hook(Box::new(|panic| send(&json!({ "error": panic.to_string() }))));
    let Poll::Ready(result) = pin!(answer()).poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("nothing here has to wait")
    };
    send(&result.unwrap_or_else(|error| json!({ "error": error.to_string() })));
}

async fn answer() -> Result<Value, Box<dyn Error>> {
    let request: Value = serde_json::from_str(&read_text(&HostFolder, "request.json").await?.unwrap_or_default())?;
    let field = |name| request.get(name).cloned().unwrap_or_default();
    let files = match HostFolder.open("model.gguf").await? {
        Some(file) => Files::Gguf(file),
        None => Files::Folder(Arc::new(HostFolder)),
    };
    let model = Loader::with_host(files.into(), HOST).load_async().await?;

    let prompt = Prompt::ids(serde_json::from_value::<Vec<u32>>(field("prompt_ids"))?);
    let greedy = Options::new().temperature(0.0).ignore_eos(true).max_tokens(serde_json::from_value(field("steps"))?);
    let reply = model.stream(&prompt, &greedy)?.finish_async().await?;
    let turn = model.tokenize(serde_json::from_value::<String>(field("turn"))?)?;
    Ok(json!({
        "logits": model.logits_async(&prompt).await?,
        "greedy_ids": reply.token_ids,
        "turn": model.decode(&turn.ids)?,
    }))
}

fn send(response: &Value) {
    let json = response.to_string();
    // SAFETY: the host only reads these bytes.
    unsafe { respond(json.as_ptr(), json.len()) }
}

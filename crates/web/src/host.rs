//! The clock, the entropy and the threads of a JavaScript host.

use std::{cell::Cell, panic, time::Duration};

use blueshift::internal::{Host, Machine};
use js_sys::{Date, Math, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::guides;

/// How long a step on the CPU keeps messages waiting, but for the op that it is in.
const BUSY_MS: f64 = 10.0;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = performance)]
    fn now() -> f64;

    // The package wraps the bindings in a function that has these names in scope.
    #[wasm_bindgen(js_name = reportPanic)]
    fn report_panic(message: &str);
    #[wasm_bindgen(js_name = nextTask)]
    fn next_task() -> Promise;
}

thread_local! {
    /// The memory that a model may have. It depends on the device, so each loader sets it.
    pub static MEMORY_BYTES: Cell<Option<u64>> = const { Cell::new(None) };
    static RESUMED_MS: Cell<f64> = const { Cell::new(0.0) };
}

pub const HOST: Host = Host {
    now: || Duration::from_secs_f64(now() / 1e3),
    local_time_s: || (Date::now() / 1e3 - 60.0 * Date::new_0().get_timezone_offset()) as i64,
    unix_time_s: || (Date::now() / 1e3) as i64,
    // No wider than a JavaScript number, so that a reply's seed can be given back.
    random: || (Math::random() * js_sys::Number::MAX_SAFE_INTEGER) as u64,
    machine: || Machine {
        processor: "WebAssembly".into(),
        cores: 1,
        memory_bytes: MEMORY_BYTES.get(),
        available_bytes: None,
    },
    pause: Some(|| {
        Box::pin(async {
            if now() - RESUMED_MS.get() > BUSY_MS {
                let_messages_in().await;
            }
        })
    }),
    guide_maker: Some(guides::maker),
};

/// Waits for the next turn of the event loop.
pub async fn let_messages_in() {
    _ = JsFuture::from(next_task()).await;
    RESUMED_MS.set(now());
}

#[wasm_bindgen(js_name = reportPanics)]
pub fn report_panics() {
    _ = tracing::subscriber::set_global_default(crate::log::Console);
    panic::set_hook(Box::new(|panic| report_panic(panic.payload_as_str().unwrap_or("a panic"))));
}

/// Gives the calling worker to the CPU's kernels, for good.
#[cfg(target_feature = "atomics")]
#[wasm_bindgen(js_name = lendThread)]
pub fn lend_thread() {
    blueshift_cpu::lend_thread();
}

/// Ends the wait for a lent thread that has trapped.
#[cfg(target_feature = "atomics")]
#[wasm_bindgen(js_name = abandonThread)]
pub fn abandon_thread() {
    blueshift_cpu::abandon_thread();
}

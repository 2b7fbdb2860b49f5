//! Passes what the library logs on to the host's console.

use std::{cell::Cell, fmt};

use tracing::{
    Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span, subscriber::Interest,
};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn log(line: &str);
    #[wasm_bindgen(js_namespace = console)]
    fn warn(line: &str);
}

thread_local! {
    pub static LEVEL: Cell<LevelFilter> = const { Cell::new(LevelFilter::WARN) };
}

pub struct Console;

impl Subscriber for Console {
    /// The level may change.
    fn register_callsite(&self, _: &Metadata) -> Interest {
        Interest::sometimes()
    }

    /// The lines of probes and traces are only made on request.
    fn enabled(&self, metadata: &Metadata) -> bool {
        matches!(metadata.target(), "blueshift::probe" | "blueshift::trace") || *metadata.level() <= LEVEL.get()
    }

    fn event(&self, event: &Event) {
        let print = if *event.metadata().level() <= Level::WARN { warn } else { log };
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| print(&format!("{message:?}")));
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

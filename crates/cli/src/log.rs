//! Prints what the libraries log: warnings, the lines of probes and traces, and more if a preset asks.

use std::{
    fmt,
    fs::File,
    io::Write,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use blueshift::Preset;
use tracing::{
    Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span, subscriber::Interest,
};

use crate::output::{harmless, note};

struct Settings {
    level: LevelFilter,
    /// Takes the lines of probes and traces, in the place of standard error.
    file: Option<File>,
}

static SETTINGS: Mutex<Settings> = Mutex::new(Settings { level: LevelFilter::WARN, file: None });

fn settings() -> MutexGuard<'static, Settings> {
    SETTINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start() {
    _ = tracing::subscriber::set_global_default(Log);
}

/// Takes a preset's level, and its file for traces. That is added to, so nothing in it is lost.
pub fn follow(preset: &Preset) -> Result<()> {
    let open = |path| {
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write the trace to {path}"))
    };
    *settings() = Settings {
        level: preset.log_level().unwrap_or(LevelFilter::WARN),
        file: preset.trace_file().map(open).transpose()?,
    };
    Ok(())
}

/// These are only made on request.
fn is_asked_for(metadata: &Metadata) -> bool {
    matches!(metadata.target(), "blueshift::probe" | "blueshift::trace")
}

struct Log;

impl Subscriber for Log {
    /// The level may change.
    fn register_callsite(&self, _: &Metadata) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        let is_relevant = *metadata.level() <= Level::WARN || metadata.target().starts_with("blueshift");
        metadata.is_event() && is_relevant && (is_asked_for(metadata) || *metadata.level() <= settings().level)
    }

    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            let kind = if *event.metadata().level() <= Level::WARN { "warning: " } else { "" };
            let write = |file: &mut File| file.write_all(harmless(&format!("{message:?}\n")).as_bytes()).is_ok();
            if !(is_asked_for(event.metadata()) && settings().file.as_mut().is_some_and(write)) {
                note(format_args!("{kind}{message:?}"));
            }
        });
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

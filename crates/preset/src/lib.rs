//! Internal to Blueshift: runtime presets, in Doppler's JSON.
//!
//! Knows nothing of files or networks: bytes come from the host through [`Read`]. A preset's files are merged first and
//! checked afterwards, so a file may replace what would be refused in its parent.

mod builtin;
mod document;
mod error;
mod extends;
mod keys;
mod kind;
mod lookup;
mod schema;
mod settings;
mod survey;

use std::io;

use blueshift_formats::Pending;
use serde_json::Value;

pub use builtin::built_in_names;
pub use error::Error;
pub use kind::PAGE_TOKENS;
pub use schema::schema;
pub use settings::{LogLevel, Probe, Settings, Trace};

/// The most bytes in all the files of a preset. A host need not read more than one beyond it.
pub const MOST_BYTES: usize = 1 << 20;

/// The host's way to the bytes at a path or a URL. It gives `None` if there is nothing there.
pub type Read<'a> = &'a dyn Fn(String) -> Pending<'a, io::Result<Option<Vec<u8>>>>;

/// How a preset is given.
#[derive(Clone, Copy, Debug)]
pub enum Given<'a> {
    /// The name of a built-in one, a path or a URL.
    Name(&'a str),
    /// Its text. The relative names that it extends reach the host as relative paths.
    Text {
        /// What messages call it.
        label: &'a str,
        /// The preset.
        json: &'a str,
    },
}

/// A preset, merged with all that it extends, and checked.
#[derive(Clone, Debug, Default)]
pub struct Preset {
    /// What it asks for.
    pub settings: Settings,
    /// Every value that it ends up with, but for those that only describe it.
    pub values: Vec<Resolved>,
    /// Lists the keys that have no effect, if there are any.
    pub notice: Option<String>,
}

/// One value of a preset. Its key and its source are safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    /// Such as `runtime.inference.sampling.topK`.
    pub key: String,
    /// As it was written.
    pub value: Value,
    /// The path, URL, label or built-in name of the preset that gave it.
    pub source: String,
    /// What comes of it.
    pub effect: Effect,
}

/// What comes of a value that is not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The engine does as it says.
    Honoured,
    /// It only tunes Doppler's internals.
    Ignored,
}

/// Reads a preset and all that it extends.
pub async fn resolve(given: Given<'_>, read: Read<'_>) -> Result<Preset, Error> {
    let merged = extends::merge_all(given, read).await?;
    let preset = survey::Survey::of(&merged).and_then(|survey| {
        let (settings, notice) = (Settings::of(&survey)?, survey.notice());
        Ok(Preset { settings, values: survey.values(), notice })
    });
    preset.map_err(|fault| merged.source(&fault.path).blame(fault))
}

//! `preset`: what a preset comes to.

use std::path::PathBuf;

use anyhow::Result;
use blueshift::{Preset, Setting};
use clap::Args;
use serde_json::{Value, json};

use crate::output::{print_json, print_table};

#[derive(Args)]
pub struct ShowPreset {
    /// A built-in one such as modes/debug, a file or a URL
    #[arg(value_name = "NAME|FILE")]
    preset: PathBuf,
}

impl ShowPreset {
    pub fn execute(self, json: bool) -> Result<()> {
        let values = Preset::load(&self.preset)?.values();
        if json {
            let entry = |own: Setting| json!({"key": own.key, "value": own.value, "source": own.source, "honoured": own.is_honoured});
            return print_json(&json!({"settings": Value::from_iter(values.into_iter().map(entry))}));
        }
        let row = |own: Setting| {
            [own.key, own.source + if own.is_honoured { "" } else { " (no effect)" }, own.value.to_string()]
        };
        let header = ["key", "from", "value"].map(String::from);
        print_table(&Vec::from_iter([header].into_iter().chain(values.into_iter().map(row))))
    }
}

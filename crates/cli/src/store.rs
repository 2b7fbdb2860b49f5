//! The commands for downloaded models: `pull`, `list` and `remove`.

use std::path::PathBuf;

use anyhow::Result;
use blueshift::{ErrorKind, Store, StoredModel};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::{
    output::{note, print_json, print_line, print_table},
    progress::Bar,
};

#[derive(Args)]
pub struct Pull {
    /// A URL, or a Hub id: owner/name, owner/name@revision, owner/name:Q4_K_M
    model: PathBuf,
}

#[derive(Args)]
pub struct Remove {
    /// A name as `list` shows it
    model: PathBuf,
    /// Remove every revision and file of a Hub repository
    #[arg(long)]
    all: bool,
}

impl Pull {
    pub fn execute(self, json: bool) -> Result<()> {
        let mut bar = Bar::default();
        let pulled = Store::new().progress(move |progress| bar.report(progress)).pull(&self.model)?;
        let path = self.model.to_string_lossy();
        match pulled {
            Some(model) if json => print_json(&document(&model)),
            Some(model) => print_line(format_args!("{} is ready ({})", model.name, HumanBytes(model.bytes))),
            None if json => print_json(&json!({"name": path, "complete": true, "local": true})),
            None => print_line(format_args!("{path} is local, and needs no download")),
        }
    }
}

pub fn list(json: bool) -> Result<()> {
    let models = Store::new().list()?;
    if json {
        return print_json(&json!({"models": models.iter().map(document).collect::<Vec<_>>()}));
    }
    if models.is_empty() {
        note("no model has been downloaded; `blueshift pull owner/name` gets one");
    }
    let row = |model: &StoredModel| {
        let state = match model.problem.as_ref().map(|problem| problem.kind()) {
            None => "",
            Some(ErrorKind::Io) => "incomplete",
            Some(ErrorKind::Unsupported) => "not supported",
            Some(_) => "not valid",
        };
        let commit = model.commit.iter().flat_map(|commit| commit.chars().take(7)).collect();
        [model.name.clone(), format!("{:>10}", HumanBytes(model.bytes).to_string()), commit, state.into()]
    };
    print_table(&models.iter().map(row).collect::<Vec<_>>())
}

impl Remove {
    pub fn execute(self, json: bool) -> Result<()> {
        let store = Store::new();
        let removed = if self.all { store.remove_all(&self.model) } else { store.remove(&self.model) }?;
        if json {
            return print_json(&json!({"removed": removed.names, "freed_bytes": removed.freed_bytes}));
        }
        removed.names.iter().try_for_each(|name| print_line(format_args!("removed {name}")))?;
        print_line(format_args!("freed {}", HumanBytes(removed.freed_bytes)))
    }
}

fn document(model: &StoredModel) -> Value {
    json!({
        "name": model.name,
        "bytes": model.bytes,
        "commit": model.commit,
        "complete": model.is_complete(),
        "problem": model.problem.as_ref().map(ToString::to_string),
    })
}

//! A `RUSTC_WRAPPER` under which `--without=FEATURE`, among a crate's flags, turns that feature off.
//!
//! Cargo's features only add up, and `tokenizers` asks for all that its regular expressions have.

use std::{
    env,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};

fn main() -> Result<ExitCode> {
    let mut args = Vec::from_iter(env::args().skip(1));
    for flag in Vec::from_iter(args.extract_if(.., |arg| arg.starts_with("--without="))) {
        let feature = format!("feature={:?}", &flag["--without=".len()..]);
        if let Some(at) = args.windows(2).position(|pair| pair[0] == "--cfg" && pair[1] == feature) {
            args.drain(at..at + 2);
        }
    }
    let (rustc, args) = args.split_first().context("usage: without RUSTC ARGUMENT…")?;
    Ok(if Command::new(rustc).args(args).status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

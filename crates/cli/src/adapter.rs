//! `--lora`, for the commands that run a model.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use blueshift::Model;
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};

use crate::output::note;

/// What the one adapter is loaded as.
const NAME: &str = "lora";

#[derive(Args)]
pub struct AdapterArgs {
    /// Apply a LoRA adapter, times SCALE: a PEFT folder, a GGUF file or a Doppler manifest, named as a model is
    #[arg(long, value_name = "PATH[:SCALE]", help_heading = "Loading")]
    #[arg(value_parser = OsStringValueParser::new().try_map(parse))]
    lora: Option<(PathBuf, f32)>,
}

impl AdapterArgs {
    /// Loads the adapter, if one was given, and gives its name and its scale.
    pub fn load(&self, model: &Model) -> Result<Option<(&'static str, f32)>> {
        let Some((path, scale)) = &self.lora else { return Ok(None) };
        load(model, NAME, path)?;
        Ok(Some((NAME, *scale)))
    }
}

pub fn load(model: &Model, name: &str, path: &Path) -> Result<()> {
    let unused = model.load_adapter(name, path)?.unused;
    if let Some(first) = unused.first() {
        note(format_args!("warning: {} of the adapter's tensors are not applied, such as {first:?}", unused.len()));
    }
    Ok(())
}

/// A number after the last colon is the scale, unless it is a URL's port or the end of a path that exists.
pub fn parse(text: OsString) -> Result<(PathBuf, f32), &'static str> {
    let parts = text.to_str().filter(|text| !Path::new(text).exists()).and_then(|text| text.rsplit_once(':'));
    let parts = parts.filter(|&(path, number)| !is_port(path, number));
    match parts.and_then(|(path, number)| Some((path, number.parse::<f32>().ok()?))) {
        Some((_, scale)) if !scale.is_finite() => Err("expected a scale that is finite"),
        Some((path, scale)) if !path.is_empty() => Ok((path.into(), scale)),
        None if !text.is_empty() => Ok((text.into(), 1.0)),
        _ => Err("expected the path of an adapter"),
    }
}

fn is_port(before: &str, number: &str) -> bool {
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let Some((_, host)) = before.split_once("://") else { return false };
    is_port(number) && !host.contains(['/', '?', '#']) && !host.rsplit_once(':').is_some_and(|(_, port)| is_port(port))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn only_a_last_number_is_a_scale() {
        let urls = ["http://host:8080", "http://me:pw@host:8080", "http://[::1]:80", "https://host:1/a.gguf?at=1:2b"];
        for path in ["pirate", "owner/name:F16", "owner/name@v2", r"C:\adapters\1", "C:/a:b"].iter().chain(&urls) {
            assert_eq!(parse(path.into()), Ok((path.into(), 1.0)));
            for scale in [2.0, -0.5] {
                assert_eq!(parse(format!("{path}:{scale}").into()), Ok((path.into(), scale)));
            }
        }
        assert_eq!(parse("http://host:0.5".into()), Ok(("http://host".into(), 0.5)));
        assert!(["", ":1", "a:nan", "a:inf", "a:1e99"].iter().all(|text| parse(text.into()).is_err()));
    }
}

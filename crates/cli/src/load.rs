//! The options that every command with a model shares.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::Result;
use blueshift::{Device, Draft, KvType, Loader, Model, Preset, Source, WeightType};
use clap::{Args, ValueEnum};

use crate::{log, memory::parse_pins, output::note, progress::Bar};

/// The draft that is no model.
pub const LOOKUP: &str = "lookup";

#[derive(Args)]
pub struct ModelArgs {
    /// A Hugging Face or RDRR folder, a GGUF file, a URL of one, or a Hub id: owner/name, owner/name@revision, owner/name:Q4_K_M
    model: PathBuf,
    #[command(flatten)]
    pub loading: LoadArgs,
}

#[derive(Args, Clone)]
pub struct LoadArgs {
    /// Where the model runs
    #[arg(long, default_value = "auto", help_heading = "Loading")]
    device: DeviceChoice,
    /// Threads on the CPU [default: one for each physical core]
    #[arg(long, value_name = "N", help_heading = "Loading")]
    threads: Option<NonZeroUsize>,
    /// The most tokens in a prompt and its reply [default: the model's own, or what fits]
    #[arg(long, value_name = "N", help_heading = "Loading")]
    pub context: Option<NonZeroUsize>,
    /// Quantise the weights while loading: q8_0, q4_k_m, or any other type of `convert`
    #[arg(long, value_name = "TYPE", help_heading = "Loading")]
    quantize: Option<WeightType>,
    /// How attention's keys and values are stored [default: f16]
    #[arg(long, value_name = "TYPE", help_heading = "Loading")]
    kv_type: Option<KvChoice>,
    /// The device's budget for weights and caches, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Loading")]
    pub memory: Option<u64>,
    /// How much state finished replies may leave for later prompts; 0 for none [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size_or_zero, help_heading = "Loading")]
    prefix_cache: Option<u64>,
    /// Give logits the same bits whether a prompt is cold, cached, cut into chunks or batched; prefill is slower
    #[arg(long, help_heading = "Loading")]
    deterministic: bool,
    /// The file with a GGUF model's vision tower [default: the one beside the model]
    #[arg(long, value_name = "FILE", help_heading = "Loading")]
    mmproj: Option<PathBuf>,
    /// Scale each picture down to about so many tokens, of 32 by 32 pixels each [default: as the model's processor has it]
    #[arg(long, value_name = "N", help_heading = "Loading")]
    image_tokens: Option<NonZeroUsize>,
    /// Keep these experts of a layer in the cache, where not all fit. May be repeated
    #[arg(long, value_name = "LAYER:N,N", value_parser = parse_pins, help_heading = "Loading")]
    pin_experts: Vec<(usize, Vec<usize>)>,
    /// Use only WebGPU's default limits, and no optional feature
    #[arg(long, help_heading = "Loading")]
    gpu_baseline: bool,
    /// Settings in Doppler's JSON: a built-in preset such as modes/debug, a file or a URL. Options win over it
    #[arg(long, value_name = "NAME|FILE", help_heading = "Loading")]
    preset: Option<PathBuf>,
    #[arg(skip)]
    resolved: OnceLock<Preset>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeviceChoice {
    /// A real GPU, else the CPU
    Auto,
    /// Any adapter, even one in software
    Gpu,
    /// The processor
    Cpu,
}

#[derive(Clone, Copy, ValueEnum)]
enum KvChoice {
    F16,
    F32,
    #[value(name = "q8_0")]
    Q8_0,
}

impl ModelArgs {
    pub fn loader(&self) -> Result<Loader> {
        self.loading.loader(&self.model)
    }

    pub fn load(&self) -> Result<Model> {
        self.loading.load(&self.loader()?)
    }
}

impl LoadArgs {
    /// It is read once, and from then on logging follows it.
    pub fn preset(&self) -> Result<&Preset> {
        if let Some(name) = self.preset.as_ref().filter(|_| self.resolved.get().is_none()) {
            let preset = Preset::load(name)?;
            log::follow(&preset)?;
            return Ok(self.resolved.get_or_init(|| preset));
        }
        Ok(self.resolved.get_or_init(Preset::default))
    }

    pub fn loader(&self, model: impl Into<Source>) -> Result<Loader> {
        Ok(self.unquantized(model)?.set(Loader::quantize, self.quantize))
    }

    pub fn unquantized(&self, model: impl Into<Source>) -> Result<Loader> {
        let loader = Loader::new(model.into().set(Source::mmproj, &self.mmproj)).preset(self.preset()?);
        Ok(self
            .shared(loader)
            .set(Loader::image_tokens, self.image_tokens.map(usize::from))
            .set(Loader::context, self.context.map(usize::from)))
    }

    /// Adds the options that suit any model.
    fn shared(&self, loader: Loader) -> Loader {
        let device = match self.device {
            DeviceChoice::Auto => Device::Auto,
            DeviceChoice::Gpu => Device::Gpu,
            DeviceChoice::Cpu => Device::Cpu,
        };
        let mut bar = Bar::default();
        loader
            .device(device)
            .gpu_baseline(self.gpu_baseline)
            .kv_type(self.kv_type())
            .set(Loader::threads, self.threads.map(usize::from))
            .set(Loader::memory, self.memory)
            .set(Loader::prefix_cache, self.prefix_cache)
            .deterministic(self.deterministic)
            .progress(move |progress| bar.report(progress))
    }

    pub fn load(&self, loader: &Loader) -> Result<Model> {
        let model = load("model", loader)?;
        for (layer, _) in &self.pin_experts {
            let pins = self.pin_experts.iter().filter(|pins| pins.0 == *layer).flat_map(|pins| pins.1.clone());
            model.pin_experts(*layer, &pins.collect::<Vec<_>>())?;
        }
        Ok(model)
    }

    /// What `--draft` names: another model, which this loads, or `lookup`.
    pub fn load_draft(&self, draft: &Path) -> Result<Draft> {
        if draft.as_os_str() == LOOKUP {
            return Ok(Draft::Lookup);
        }
        Ok(Draft::Model(load("draft model", &self.shared(Loader::new(draft)))?))
    }

    pub fn kv_type(&self) -> KvType {
        match self.kv_type {
            None => self.resolved.get().and_then(Preset::kv_type).unwrap_or_default(),
            Some(KvChoice::F16) => KvType::F16,
            Some(KvChoice::F32) => KvType::F32,
            Some(KvChoice::Q8_0) => KvType::Q8_0,
        }
    }
}

/// Warns if the model runs otherwise than it was asked to.
fn load(what: &str, loader: &Loader) -> Result<Model> {
    let model = loader.load()?;
    if let Some(reason) = model.fallback() {
        note(format_args!("warning: running on the CPU, since the GPU cannot take the {what}: {reason}"));
    }
    if !model.plan().is_whole() {
        note(format_args!("warning: the {what} does not fit in one piece, so it runs more slowly: {}", model.plan()));
    }
    Ok(model)
}

/// Lets a builder take options that may not have been given.
pub trait Set: Sized {
    /// Calls `setter` with each of `values`: none or one for an `Option`.
    fn set<T>(self, setter: impl Fn(Self, T) -> Self, values: impl IntoIterator<Item = T>) -> Self {
        values.into_iter().fold(self, setter)
    }
}

impl<Builder> Set for Builder {}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse_size_or_zero(text).and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("expected a size above 0") })
}

/// `KB`, `MB`, `GB` and `TB` are powers of 1000; `KiB` and the like, and the bare letters, are powers of 1024.
fn parse_size_or_zero(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size such as 2GiB or 500MB";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit.as_bytes() {
        [] | [b'b'] => 1.0,
        [prefix, rest @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix).ok_or(EXPECTED)? as i32 + 1;
            match rest {
                b"b" => 1000f64.powi(power),
                b"" | b"i" | b"ib" => 1024f64.powi(power),
                _ => return Err(EXPECTED),
            }
        }
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| EXPECTED)? * scale;
    if (0.0..u64::MAX as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(EXPECTED) }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_have_binary_and_decimal_units() {
        for (text, bytes) in [("2GiB", 2 << 30), ("1.5 gb", 1_500_000_000), ("512M", 512 << 20), ("77", 77)] {
            assert_eq!(parse_size(text), Ok(bytes));
        }
        for text in ["", "GiB", "-1GiB", "0", "2 gigs", "inf", "1e9", "2é", "99999999999TB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}

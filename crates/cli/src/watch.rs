//! The options of `run` that look inside a reply.

use std::{fs, ops::RangeInclusive, path::PathBuf};

use anyhow::{Context, Result};
use blueshift::{Options, Probe, ProbeReading, Profile, ProfileLine, Reply, Stage, Trace, TraceCategory};
use clap::Args;
use serde_json::{Value, json};

use crate::{load::Set, output::note};

/// No vector is longer, and no model has as many layers.
const MOST_IN_RANGE: usize = 1 << 24;

#[derive(Args, Clone)]
#[command(next_help_heading = "Inspecting")]
pub struct WatchArgs {
    /// Print values of a stage, such as attn_out or layer_out. May be repeated
    #[arg(long, value_name = "STAGE", value_delimiter = ',')]
    probe: Vec<Stage>,
    /// Log these: loader, kernels, logits, embed, attn, ffn, kv, sample, buffers, perf, or all
    #[arg(long, value_name = "CATEGORY", value_delimiter = ',', value_parser = parse_categories)]
    trace: Vec<&'static [TraceCategory]>,
    /// The layers that are probed and traced, such as 0,4-7 [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range)]
    probe_layers: Option<Vec<RangeInclusive<usize>>>,
    /// The tokens of the prompt; negative ones count from its end [default: -1, or all for --probe-dump]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true, requires = "probe")]
    probe_tokens: Option<Vec<i64>>,
    /// The elements of each vector [default: 0-7, or all for --probe-dump]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range, requires = "probe")]
    probe_dims: Option<Vec<RangeInclusive<usize>>>,
    /// Write what the probes read to a safetensors file, instead of printing it
    #[arg(long, value_name = "FILE")]
    probe_dump: Option<PathBuf>,
    /// Time each kernel, show the tables, and write a trace in Chrome's JSON format
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

fn parse_categories(name: &str) -> Result<&'static [TraceCategory]> {
    if name == "all" {
        return Ok(TraceCategory::ALL);
    }
    let category: TraceCategory = name.parse()?;
    Ok(TraceCategory::ALL.chunks(1).find(|one| one[0] == category).unwrap_or_default())
}

fn parse_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range
        .filter(|range| !range.is_empty() && *range.end() < MOST_IN_RANGE)
        .ok_or("expected a number, or a range such as 0-7")
}

impl WatchArgs {
    pub fn has_probes(&self) -> bool {
        !self.probe.is_empty()
    }

    /// Whether it has a file for one reply.
    pub fn writes(&self) -> bool {
        self.probe_dump.is_some() || self.profile.is_some()
    }

    pub fn apply(&self, options: Options) -> Options {
        let list = |ranges: &Option<Vec<RangeInclusive<usize>>>| {
            ranges.clone().map(|all| Vec::from_iter(all.into_iter().flatten()))
        };
        let prints = self.probe_dump.is_none();
        let probes = self.probe.iter().map(|&stage| {
            let probe = if prints { Probe::new(stage).tokens([-1]).dims(0..8) } else { Probe::new(stage).quiet() };
            let probe =
                probe.set(Probe::layers, list(&self.probe_layers)).set(Probe::tokens, self.probe_tokens.clone());
            probe.set(Probe::dims, list(&self.probe_dims))
        });
        let trace = Trace::new(self.trace.concat()).set(Trace::layers, list(&self.probe_layers));
        let options =
            options.set(Options::probe, probes).set(Options::trace, (!self.trace.is_empty()).then_some(trace));
        options.set(Options::profile, self.profile.as_ref().map(|_| true))
    }

    /// Also for a reply that has failed, where they matter most.
    pub fn dump(&self, readings: &[ProbeReading]) -> Result<()> {
        write(&self.probe_dump, || ProbeReading::to_safetensors(readings))
    }

    pub fn show_profile(&self, reply: &Reply) -> Result<()> {
        let Some(profile) = &reply.profile else { return Ok(()) };
        note(profile);
        write(&self.profile, || profile.to_trace_json().into())
    }

    /// Adds what a reply has of this to its JSON.
    pub fn describe(&self, reply: &Reply, readings: &[ProbeReading], document: &mut Value) {
        document["warnings"] = json!(reply.warnings);
        if !readings.is_empty() && self.probe_dump.is_none() {
            document["probes"] = readings.iter().map(reading_json).collect();
        }
        reply.profile.iter().for_each(|profile| document["profile"] = profile_json(profile));
    }
}

fn write(path: &Option<PathBuf>, bytes: impl FnOnce() -> Vec<u8>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, bytes()).with_context(|| format!("cannot write {}", path.display()))
}

fn reading_json(reading: &ProbeReading) -> Value {
    let ProbeReading { id, stage, layer, step, token, position, dims, values, width, rms, peak, .. } = reading;
    json!({
        "id": id.as_deref(), "stage": stage.name(), "layer": layer, "step": step, "token": token, "position": position,
        "dims": dims.as_deref(), "values": values, "width": width, "rms": rms, "peak": peak,
    })
}

fn profile_json(profile: &Profile) -> Value {
    let line = |line: ProfileLine| {
        json!({
            "phase": if line.is_prefill { "prefill" } else { "decode" }, "name": line.name, "why": line.why, "count": line.count,
            "total_s": line.total.as_secs_f64(), "min_s": line.min.as_secs_f64(), "max_s": line.max.as_secs_f64(),
            "bytes": line.bytes, "bytes_per_s": line.bytes_per_s(),
        })
    };
    let [kernels, layers] =
        [profile.by_kernel(), profile.by_layer()].map(|lines| Value::from_iter(lines.into_iter().map(line)));
    json!({"timestamps": profile.has_timestamps, "kernels": kernels, "layers": layers})
}

//! `bench`: the speed of ordinary greedy replies to random ids.
//!
//! Prefill and decode are measured apart, each starting at `--depth`, and each after one run that warms up.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use blueshift::{Model, Options, Prompt, Reply, Snapshot, Stream};
use clap::Args;
use serde_json::json;

use crate::{
    adapter::AdapterArgs,
    load::ModelArgs,
    memory::report_json,
    output::{note, print_json, print_table},
    progress::Bar,
};

const FEWER: &str = "lower --parallel or --depth, or allow more memory";

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
    /// Tokens to read in each prefill; 0 skips that measurement
    #[arg(long, value_name = "N", default_value_t = 512)]
    prompt_tokens: usize,
    /// Tokens to make in each decode; 0 skips that measurement
    #[arg(long, value_name = "N", default_value_t = 128)]
    new_tokens: usize,
    /// Tokens that are in the cache already
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Sequences that run together, each with tokens of its own; their speeds are summed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
    /// Runs of which the median is taken
    #[arg(long, value_name = "N", default_value = "5")]
    repeats: NonZeroUsize,
}

impl Bench {
    pub fn execute(mut self, json: bool) -> Result<()> {
        // Decoding starts from a prompt of one token, and its first new token comes from reading that.
        let decoded = self.new_tokens.saturating_add(1);
        let needed = self.depth.saturating_add(self.prompt_tokens.max(decoded)).saturating_add(1);

        let (mut model, mut load_s) = self.load()?;
        if model.context() < needed && self.model.loading.context.is_none() {
            // Past its own context a model makes no sense, but it is no slower.
            drop(model);
            self.model.loading.context = NonZeroUsize::new(needed);
            (model, load_s) = self.load()?;
        }
        let context = model.context();
        ensure!(needed <= context, "the runs take {needed} tokens, and the context holds {context}; raise --context");
        let runs = self.prepare(&model)?;
        let prefill = (self.prompt_tokens > 0).then(|| runs.measure("prefill", self.prompt_tokens, 1, prefill_speed));
        let prefill = prefill.transpose()?;
        let decode = (self.new_tokens > 0).then(|| runs.measure("decode", 1, decoded, decode_speed)).transpose()?;

        if json {
            return print_json(&json!({
                "prefill_tokens_per_s": prefill.as_deref().map(median),
                "decode_tokens_per_s": decode.as_deref().map(median),
                "prefill_runs": prefill,
                "decode_runs": decode,
                "parallel": self.parallel,
                "load_s": load_s,
                "device": model.device().to_string(),
                "memory": report_json(&model),
            }));
        }
        let speed = |runs: Option<Vec<f64>>| match runs.as_deref() {
            Some(runs @ [slowest, .., fastest]) => {
                format!("{:.1} tokens/s ({slowest:.1} to {fastest:.1})", median(runs))
            }
            Some(runs) => format!("{:.1} tokens/s", median(runs)),
            None => "skipped".into(),
        };
        print_table(&[
            ["device".into(), model.device().to_string()],
            ["load".into(), format!("{load_s:.2} s")],
            ["prefill".into(), speed(prefill)],
            ["decode".into(), speed(decode)],
        ])
    }

    /// The model, and the seconds that loading it took.
    fn load(&self) -> Result<(Model, f64)> {
        let started = Instant::now();
        Ok((self.model.load()?, started.elapsed().as_secs_f64()))
    }

    /// Loads the adapter, and brings each sequence to the depth.
    fn prepare<'a>(&self, model: &'a Model) -> Result<Runs<'a>> {
        let (adapter, mut bar) = (self.adapter.load(model)?, Bar::default());
        let starts = (0..self.parallel).map(|index| {
            bar.show("filling the cache", index.into(), Some(self.parallel.into()), false);
            let mut sequence = model.sequence();
            adapter.map(|(name, scale)| sequence.set_adapter(name, scale)).transpose()?;
            if self.depth > 0 {
                sequence.prefill(Prompt::ids(random_ids(model, ("depth", index), self.depth)))?;
            }
            Ok(sequence.snapshot())
        });
        Ok(Runs { model, starts: starts.collect::<Result<_>>()?, repeats: self.repeats.get() })
    }
}

/// What the runs share.
struct Runs<'a> {
    model: &'a Model,
    /// The state and the adapter that each sequence starts with.
    starts: Vec<Snapshot>,
    repeats: usize,
}

impl Runs<'_> {
    /// The speeds of the runs, slowest first.
    fn measure(&self, name: &str, prompt_tokens: usize, new_tokens: usize, speed: Speed) -> Result<Vec<f64>> {
        let (mut speeds, mut bar) = (Vec::new(), Bar::default());
        let greedy = Options::new().temperature(0.0).repetition_penalty(1.0).ignore_eos(true).max_tokens(new_tokens);
        for run in 0..=self.repeats {
            bar.show(name, run as u64, Some((self.repeats as u64).saturating_add(1)), false);
            self.model.clear_cache();
            let streams = self.starts.iter().enumerate().map(|(index, start)| {
                let prompt = Prompt::ids(random_ids(self.model, (name, run, index), prompt_tokens));
                self.model.stream_after(start, prompt, &greedy)
            });
            let mut streams = streams.collect::<Result<Vec<_>, _>>()?;
            let started = Instant::now();
            // By turns, so that no stream waits for its reader.
            while streams.iter_mut().filter_map(Iterator::next).count() > 0 {}
            let elapsed = started.elapsed();
            let replies = streams.into_iter().map(Stream::finish).collect::<Result<Vec<_>, _>>()?;
            if run == 1 && replies.iter().any(|reply| reply.usage.cached_tokens < self.starts[0].tokens().len()) {
                note(format_args!("warning: each {name} run has to read the depth again; {FEWER}"));
            }
            speeds.push(speed(&replies, elapsed)?);
        }
        speeds.remove(0);
        speeds.sort_by(f64::total_cmp);
        Ok(speeds)
    }
}

/// Tokens a second, of the replies of a run that took so long.
type Speed = fn(&[Reply], Duration) -> Result<f64>;

fn prefill_speed(replies: &[Reply], elapsed: Duration) -> Result<f64> {
    rate(replies.iter().map(|reply| reply.usage.prompt_tokens - reply.usage.cached_tokens).sum(), elapsed)
}

/// Replies that share their first step and their last have the same timing, and the sum holds only for those.
fn decode_speed(replies: &[Reply], _: Duration) -> Result<f64> {
    let time = replies[0].timings.decode;
    ensure!(replies.iter().all(|reply| reply.timings.decode == time), "not all sequences decoded at once; {FEWER}");
    rate(replies.iter().map(|reply| reply.usage.completion_tokens - 1).sum(), time)
}

fn rate(tokens: usize, time: Duration) -> Result<f64> {
    ensure!(!time.is_zero(), "a run was too short to time; give it more tokens");
    Ok(tokens as f64 / time.as_secs_f64())
}

/// Each seed gives other ids, so that no run finds its prompt in the cache.
fn random_ids(model: &Model, seed: impl Hash, count: usize) -> Vec<u32> {
    let mut state = DefaultHasher::new();
    seed.hash(&mut state);
    let draw = |index| {
        state.write_usize(index);
        (state.finish() % model.info().vocab as u64) as u32
    };
    (0..count).map(draw).collect()
}

fn median(sorted: &[f64]) -> f64 {
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

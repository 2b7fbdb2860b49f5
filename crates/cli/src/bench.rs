//! `bench`: the speed of ordinary greedy replies to random ids.
//!
//! Prefill and decode are measured apart, each starting at `--depth`, and each after one run that warms up.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroUsize,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use blueshift::{Model, Options, Prompt, Reply};
use clap::Args;
use serde_json::json;

use crate::{
    load::ModelArgs,
    memory::report_json,
    output::{print_json, print_table},
    progress::Bar,
};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    model: ModelArgs,
    /// Tokens to read in each prefill; 0 skips that measurement
    #[arg(long, value_name = "N", default_value_t = 512)]
    prompt_tokens: usize,
    /// Tokens to make in each decode; 0 skips that measurement
    #[arg(long, value_name = "N", default_value_t = 128)]
    new_tokens: usize,
    /// Tokens that are in the cache already
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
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
        if model.context() < needed && self.model.context.is_none() {
            // Past its own context a model makes no sense, but it is no slower.
            drop(model);
            self.model.context = NonZeroUsize::new(needed);
            (model, load_s) = self.load()?;
        }
        let context = model.context();
        ensure!(needed <= context, "the runs take {needed} tokens, and the context holds {context}; raise --context");
        let prefill = (self.prompt_tokens > 0)
            .then(|| self.measure(&model, "prefill", self.prompt_tokens, 1, Reply::prefill_tokens_per_s));
        let prefill = prefill.transpose()?;
        let decode =
            (self.new_tokens > 0).then(|| self.measure(&model, "decode", 1, decoded, Reply::decode_tokens_per_s));
        let decode = decode.transpose()?;

        if json {
            return print_json(&json!({
                "prefill_tokens_per_s": prefill.as_deref().map(median),
                "decode_tokens_per_s": decode.as_deref().map(median),
                "prefill_runs": prefill,
                "decode_runs": decode,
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

    /// The speeds of the runs, slowest first.
    fn measure(
        &self,
        model: &Model,
        name: &str,
        prompt_tokens: usize,
        new_tokens: usize,
        speed: fn(&Reply) -> Option<f64>,
    ) -> Result<Vec<f64>> {
        let greedy = Options::new().temperature(0.0).repetition_penalty(1.0).ignore_eos(true);
        let reply =
            |ids: Vec<u32>, new_tokens| model.generate(Prompt::ids(ids), &greedy.clone().max_tokens(new_tokens));
        let cached = random_ids(model, "depth", self.depth);
        let (mut speeds, mut bar) = (Vec::new(), Bar::default());
        for run in 0..=self.repeats.get() {
            bar.show(name, run as u64, Some((self.repeats.get() as u64).saturating_add(1)), false);
            // Each time, because recurrent state cannot be wound back to the depth.
            if !cached.is_empty() {
                reply(cached.clone(), 1)?;
            }
            let ids = [cached.clone(), random_ids(model, (name, run), prompt_tokens)].concat();
            speeds.push(speed(&reply(ids, new_tokens)?).context("a run was too short to time; give it more tokens")?);
        }
        speeds.remove(0);
        speeds.sort_by(f64::total_cmp);
        Ok(speeds)
    }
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

//! `convert`: writes a model as GGUF or RDRR.

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    process,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Instant,
};

use anyhow::{Context, Result};
use blueshift::{Converter, ErrorKind, Loader, Phase, WeightType};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use crate::{
    describe::totals,
    load::{Set, parse_size},
    output::{note, print_json, print_line},
    progress::Bar,
};

/// What a shell reports of a process that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

static IS_WRITING: AtomicBool = AtomicBool::new(false);
static IS_CANCELLED: AtomicBool = AtomicBool::new(false);

#[derive(Args)]
pub struct Convert {
    /// A Hugging Face or RDRR folder, a GGUF file, a URL of one, or a Hub id
    model: PathBuf,
    /// A GGUF file if it ends in .gguf, else an RDRR folder
    out: PathBuf,
    /// The type of the matrices: f32, f16, bf16, q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k, q4_k_m or q5_k_m
    /// [default: each keeps its own]
    #[arg(long = "type", value_name = "TYPE")]
    weight_type: Option<WeightType>,
    /// Modules that keep their types, such as lm_head,layers.0,layers.*.self_attn
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    keep: Vec<String>,
    /// The size of RDRR's shards [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    shard_size: Option<u64>,
    /// Threads that encode [default: one for each physical core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Replace a model at OUT, once the new one is whole
    #[arg(long)]
    force: bool,
}

impl Convert {
    pub fn execute(self, json: bool) -> Result<()> {
        // Until writing begins there is nothing to clean up. A second Ctrl-C leaves that to the next run.
        let on_interrupt = || {
            if IS_CANCELLED.swap(true, SeqCst) || !IS_WRITING.load(SeqCst) {
                process::exit(INTERRUPTED);
            }
        };
        ctrlc::set_handler(on_interrupt).context("cannot handle Ctrl-C")?;

        let (start, mut bar) = (Instant::now(), Bar::default());
        let written = Converter::new(&self.model)
            .set(Converter::weight_type, self.weight_type)
            .set(Converter::keep, self.keep)
            .set(Converter::shard_size, self.shard_size)
            .set(Converter::threads, self.threads.map(usize::from))
            .force(self.force)
            .cancel_when(|| IS_CANCELLED.load(SeqCst))
            .progress(move |progress| {
                IS_WRITING.fetch_or(progress.phase == Phase::Convert, SeqCst);
                bar.report(progress);
            })
            .write(&self.out);
        if let Some(error) = written.as_ref().err().filter(|error| error.kind() == ErrorKind::Cancelled) {
            note(error);
            process::exit(INTERRUPTED);
        }
        let (written, seconds) = (written?, start.elapsed().as_secs_f64());

        if !written.beyond_doppler.is_empty() {
            let reasons = written.beyond_doppler.join(", ");
            note(format_args!("note: Doppler will not run this model as Blueshift does, because of {reasons}"));
        }
        // Shows where a row's length has ruled out the type that was asked for.
        let info = Loader::new(&self.out).inspect()?;
        let types = totals(info.tensors.iter().map(|tensor| (tensor.dtype.clone(), tensor.bytes)));
        if json {
            return print_json(&json!({
                "path": self.out.to_string_lossy(),
                "format": info.format,
                "type": self.weight_type.map(|weight_type| weight_type.to_string()),
                "bytes": written.bytes,
                "shards": written.shards,
                "type_bytes": types,
                "beyond_doppler": written.beyond_doppler,
                "seconds": seconds,
            }));
        }
        let types: Vec<_> = types.iter().map(|(dtype, &bytes)| format!("{dtype} {}", HumanBytes(bytes))).collect();
        print_line(format_args!("{}: {} ({})", self.out.display(), HumanBytes(written.bytes), types.join(", ")))
    }
}

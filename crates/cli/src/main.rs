//! The `blueshift` command: a thin front on the library's public API.
//!
//! Results go to standard output and all else to standard error. The exit status is 0 when done, 1 after one message
//! that names the cause, and 2 for wrong usage.

mod adapter;
mod bench;
mod chat;
mod constraint;
mod convert;
mod describe;
mod embed;
mod evaluate;
mod examples;
mod load;
mod log;
mod memory;
mod output;
mod preset;
mod progress;
mod prompt;
mod run;
mod serve;
mod snapshot;
mod store;
mod text;
mod verify;
mod watch;

use std::{env, io, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Runs language models on any GPU and on SIMD CPUs.
#[derive(Parser)]
#[command(name = "blueshift", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document and nothing else
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a prompt, or chat if there is none
    Run(Box<run::Run>),
    /// Answer over HTTP, with the APIs of OpenAI and Anthropic, and a chat page
    Serve(Box<serve::Serve>),
    /// Turn texts into vectors
    Embed(embed::Embed),
    /// Score how well each text answers a query
    Rerank(embed::Rerank),
    /// Show the logits for the token after a prompt
    Logits(evaluate::Logits),
    /// Show the text and the token ids that a prompt comes to; needs no weights
    Tokenize(evaluate::Tokenize),
    /// Measure how well a model predicts a text
    Perplexity(evaluate::Perplexity),
    /// Measure the speed of prefill and decode
    Bench(bench::Bench),
    /// Write a model as a GGUF file or an RDRR folder, and quantise it
    Convert(convert::Convert),
    /// Show a model's family, shapes, types and need for memory
    Inspect(describe::Inspect),
    /// Check that a device computes the right thing, or compare two versions of a model
    Verify(verify::Verify),
    /// Show the settings that a preset comes to, and where each is from
    Preset(preset::ShowPreset),
    /// Download a model, or bring it up to date, so that it loads with no network
    Pull(store::Pull),
    /// List the models that have been downloaded
    List,
    /// Delete a downloaded model
    Remove(store::Remove),
    /// List the GPUs and the CPU
    Devices,
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

/// Mesa's layer that orders the adapters looks for a display, and prints an error on a machine with no desktop.
fn is_mesa_layer_only_noise() -> bool {
    let has_session = env::var_os("XDG_RUNTIME_DIR").is_some_and(|path| Path::new(&path).is_absolute());
    let is_wanted = ["MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().any(|name| env::var_os(name).is_some());
    cfg!(target_os = "linux") && !has_session && !is_wanted
}

fn completions(shell: clap_complete::Shell, json: bool) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "blueshift", &mut script);
    let script = String::from_utf8(script)?;
    if json { output::print_json(&serde_json::json!({"script": script})) } else { output::print(&script) }
}

fn main() -> ExitCode {
    if is_mesa_layer_only_noise() {
        // SAFETY: no other thread has been started, so none reads the environment.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
    let matches = examples::with_examples(Cli::command()).get_matches();
    let Cli { command, json } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    log::start();
    let done = match command {
        Command::Run(command) => command.execute(json),
        Command::Serve(command) => command.execute(json),
        Command::Embed(command) => command.execute(json),
        Command::Rerank(command) => command.execute(json),
        Command::Logits(command) => command.execute(json),
        Command::Tokenize(command) => command.execute(json),
        Command::Perplexity(command) => command.execute(json),
        Command::Bench(command) => command.execute(json),
        Command::Convert(command) => command.execute(json),
        Command::Inspect(command) => command.execute(json),
        Command::Verify(command) => command.execute(json),
        Command::Preset(command) => command.execute(json),
        Command::Pull(command) => command.execute(json),
        Command::List => store::list(json),
        Command::Remove(command) => command.execute(json),
        Command::Devices => describe::devices(json),
        Command::Completions { shell } => completions(shell, json),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all it wants, as `head` does.
        Err(error) if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            if error.is::<WrongUsage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

/// A mistake in the command line that parsing alone cannot find.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(&'static str);

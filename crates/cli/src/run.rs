//! `run`: one reply, streamed or as JSON.

use std::{mem, ops::RangeInclusive, path::PathBuf};

use anyhow::Result;
use blueshift::{Draft, Loader, Model, Options, Reply, Snapshot, Stream, ToolCall, Usage};
use clap::Args;
use serde_json::{Value, json};

use crate::{
    WrongUsage,
    adapter::AdapterArgs,
    chat,
    constraint::ConstraintArgs,
    evaluate::token_text,
    load::{ModelArgs, Set},
    memory::{report_json, show_report},
    output::{aside, note, print, print_json, print_line, print_table},
    progress::Bar,
    prompt::{Input, PromptArgs},
    snapshot::{SnapshotArgs, following},
    watch::WatchArgs,
};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
    /// Guess tokens ahead, with a smaller model of the same vocabulary or by lookup in the text so far
    #[arg(long, value_name = "MODEL|lookup", help_heading = "Loading")]
    draft: Option<PathBuf>,
    #[command(flatten)]
    prompt: PromptArgs,
    #[command(flatten)]
    snapshots: SnapshotArgs,
    #[command(flatten)]
    reply: ReplyArgs,
    #[command(flatten)]
    constraint: ConstraintArgs,
    #[command(flatten)]
    watch: WatchArgs,
    /// Afterwards show the memory that the model took, over its load and at most, as --json always does
    #[arg(long, help_heading = "Loading")]
    memory_report: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Reply (a sampling value defaults to the model's own, and then to the one shown)")]
struct ReplyArgs {
    /// The most new tokens [default: until an end token or a full context]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Divides the logits; 0 always takes the likeliest token [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = within(0.0..=f32::MAX, "0 or more"))]
    temperature: Option<f32>,
    /// Draw from this many of the likeliest tokens; 0 for all [default: 50]
    #[arg(long, value_name = "N")]
    top_k: Option<u32>,
    /// Then keep the fewest that make up this share of the probability [default: 0.95]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = within(0.0..=1.0, "from 0 to 1"))]
    top_p: Option<f32>,
    /// Drop tokens less likely than this share of the likeliest [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = within(0.0..=1.0, "from 0 to 1"))]
    min_p: Option<f32>,
    /// Scales down the logits of recent tokens [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    #[arg(value_parser = within(f32::MIN_POSITIVE..=f32::MAX, "above 0"))]
    repetition_penalty: Option<f32>,
    /// How many of the last tokens are recent, the prompt's included [default: 100]
    #[arg(long, value_name = "N")]
    repetition_penalty_window: Option<usize>,
    /// Subtracted from the logit of each token that the reply has [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = within(f32::MIN..=f32::MAX, "finite"))]
    presence_penalty: Option<f32>,
    /// Subtracted from a token's logit for each time that the reply has it [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = within(f32::MIN..=f32::MAX, "finite"))]
    frequency_penalty: Option<f32>,
    /// Added to a token's logit; -inf bans the token. May be repeated
    #[arg(long, value_name = "ID=BIAS", value_delimiter = ',', value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Makes the draws repeatable, on one device and build
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// End the reply before this text. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// End the reply at this token. May be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    stop_token: Vec<u32>,
    /// Go on past the model's end tokens
    #[arg(long)]
    ignore_eos: bool,
    /// Report each new token's log-probability, and those of the N likeliest in its place
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,
}

fn within(range: RangeInclusive<f32>, words: &'static str) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        text.parse().ok().filter(|x| range.contains(x)).ok_or_else(|| format!("expected a number that is {words}"))
    }
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let pair = text.split_once(['=', ':']).and_then(|(id, bias)| id.trim().parse().ok().zip(bias.trim().parse().ok()));
    pair.filter(|(_, bias)| *bias < f32::INFINITY).ok_or("expected a token id and a number, such as 42=-1.5")
}

impl ReplyArgs {
    fn options(&self) -> Options {
        Options::new()
            .set(Options::max_tokens, self.max_tokens)
            .set(Options::temperature, self.temperature)
            .set(Options::top_k, self.top_k)
            .set(Options::top_p, self.top_p)
            .set(Options::min_p, self.min_p)
            .set(Options::repetition_penalty, self.repetition_penalty)
            .set(Options::repetition_penalty_window, self.repetition_penalty_window)
            .set(Options::presence_penalty, self.presence_penalty)
            .set(Options::frequency_penalty, self.frequency_penalty)
            .set(|options, &(id, bias)| options.logit_bias(id, bias), &self.logit_bias)
            .set(Options::seed, self.seed)
            .set(Options::stop, &self.stop)
            .set(Options::stop_token, self.stop_token.clone())
            .set(Options::logprobs, self.logprobs)
            .ignore_eos(self.ignore_eos)
    }
}

impl Run {
    pub fn execute(self, json: bool) -> Result<()> {
        let report = |model: &Model| _ = self.memory_report.then(|| show_report(model));
        let preset = self.model.loading.preset()?;
        if self.prompt.is_interactive(preset) {
            if json {
                return Err(WrongUsage("a chat has no JSON form; give a prompt, or leave out --json").into());
            }
            if self.snapshots.save_snapshot.is_some() {
                return Err(WrongUsage("a chat is not saved; give --save-snapshot a prompt").into());
            }
            if self.watch.writes() {
                return Err(WrongUsage("a chat has many replies; give --profile and --probe-dump a prompt").into());
            }
            let (setting, replier) = (self.prompt.setting()?, self.load()?);
            return chat::chat(&replier, &setting).inspect(|()| report(&replier.model));
        }
        let (input, replier) = (self.prompt.read(preset)?, self.load()?);
        let model = &replier.model;
        input.check_tools(model.tokenizer());
        self.snapshots.save(model, replier.adapter, replier.after.as_ref(), &input)?;
        let mut stream = replier.start(&input)?;
        if json {
            stream.by_ref().for_each(drop);
        } else {
            show_pieces(model, &mut stream)?;
        }
        let readings = stream.probes();
        self.watch.dump(&readings)?;
        let reply = stream.finish()?;
        self.watch.show_profile(&reply)?;
        if json {
            let mut document = to_json(model, &reply);
            self.watch.describe(&reply, &readings, &mut document);
            return print_json(&document);
        }
        show_rest(model, &reply)?;
        note(format_args!("[{}; {}]", statistics(&reply), model.device()));
        report(model);
        Ok(())
    }

    fn load(&self) -> Result<Replier> {
        let options = self.watch.apply(self.reply.options()).set(Options::constraint, self.constraint.read()?);
        // The smaller model comes first, so that a mistake in its name shows at once.
        let draft = self.draft.as_ref().map(|draft| self.model.loading.load_draft(draft)).transpose()?;
        let loader = self.model.loader()?.set(Loader::keep_files, self.watch.has_probes().then_some(true));
        let model = self.model.loading.load(&loader)?;
        model.require(blueshift::Purpose::Generation)?;
        if let Some(Draft::Model(draft)) = &draft {
            model.check_draft(draft)?;
        }
        let (options, adapter) = (options.set(Options::draft, draft), self.adapter.load(&model)?);
        let options = options.set(|options, (name, scale)| options.adapter(name, scale), adapter);
        Ok(Replier { after: self.snapshots.load(&model)?, model, options, adapter })
    }
}

/// A model, with all that goes into each of its replies.
pub struct Replier {
    pub model: Model,
    options: Options,
    adapter: Option<(&'static str, f32)>,
    after: Option<Snapshot>,
}

impl Replier {
    pub fn start(&self, input: &Input) -> Result<Stream> {
        let (Self { model, options, .. }, mut bar) = (self, Bar::default());
        let stream = match &self.after {
            Some(after) => model.stream_after(after, following(model, input)?, options),
            None => model.stream(input.prompt(), options),
        };
        Ok(stream?.progress(move |progress| bar.report(progress)))
    }
}

/// Prints a reply as it is made: its text, or its ids if the model has no tokenizer, and then a line of JSON for each
/// call. Reasoning is no result, and goes to standard error.
pub fn show(model: &Model, mut stream: Stream) -> Result<Reply> {
    show_pieces(model, &mut stream)?;
    let reply = stream.finish()?;
    show_rest(model, &reply).map(|()| reply)
}

fn show_pieces(model: &Model, stream: &mut Stream) -> Result<()> {
    let has_text = model.tokenizer().is_ok();
    let (mut pieces, mut is_thinking, mut has_shown, mut has_calls) = (0, false, false, false);
    // An error ends the pieces, and `finish` gives it.
    for piece in stream.by_ref().flatten() {
        aside(&piece.reasoning);
        is_thinking |= !piece.reasoning.is_empty();
        if !piece.text.is_empty() && mem::take(&mut is_thinking) {
            aside("\n\n");
        }
        (has_shown, has_calls) = (has_shown || !piece.text.is_empty(), has_calls || !piece.tool_calls.is_empty());
        print(&if has_text { piece.text } else { format!("{}{}", if pieces > 0 { "," } else { "" }, piece.id) })?;
        pieces += 1;
    }
    aside(if is_thinking { "\n" } else { "" });
    if pieces > 0 && (has_shown || !has_calls) { print_line("") } else { Ok(()) }
}

fn show_rest(model: &Model, reply: &Reply) -> Result<()> {
    reply.tool_calls.iter().try_for_each(|call| print_json(&call.to_json()))?;

    let describe = |id, logprob| format!("{id} {:?} {logprob:.4}", token_text(model, id));
    let rows = reply.token_ids.iter().zip(&reply.logprobs).map(|(&id, logprobs)| {
        let top: Vec<_> = logprobs.top.iter().map(|&(id, logprob)| describe(id, logprob)).collect();
        [describe(id, logprobs.chosen), top.join(", ")]
    });
    print_table(&rows.collect::<Vec<_>>())
}

pub fn statistics(reply: &Reply) -> String {
    let rate = |rate: Option<f64>| rate.map_or(String::new(), |rate| format!(" at {rate:.1}/s"));
    let cached = match reply.usage.cached_tokens {
        0 => String::new(),
        tokens => format!(" ({tokens} cached)"),
    };
    let drafted = match reply.usage {
        Usage { drafted_tokens: 0, .. } => String::new(),
        Usage { drafted_tokens, accepted_tokens, .. } => {
            format!(" ({accepted_tokens} of {drafted_tokens} drafted accepted)")
        }
    };
    format!(
        "{} prompt tokens{cached}{}; {} new{drafted}{}; {}",
        reply.usage.prompt_tokens,
        rate(reply.prefill_tokens_per_s()),
        reply.usage.completion_tokens,
        rate(reply.decode_tokens_per_s()),
        reply.finish_reason
    )
}

fn to_json(model: &Model, reply: &Reply) -> Value {
    let token = |id, logprob| json!({"id": id, "token": token_text(model, id), "logprob": logprob});
    let logprobs = reply.token_ids.iter().zip(&reply.logprobs).map(|(&id, logprobs)| {
        let mut entry = token(id, logprobs.chosen);
        entry["top"] = logprobs.top.iter().map(|&(id, logprob)| token(id, logprob)).collect();
        entry
    });
    let mut document = json!({
        "text": reply.text,
        "reasoning_content": reply.reasoning,
        "tool_calls": Vec::from_iter(reply.tool_calls.iter().map(ToolCall::to_json)),
        "token_ids": reply.token_ids,
        "finish_reason": reply.finish_reason.to_string(),
        "stop": reply.stop,
        "usage": {
            "prompt_tokens": reply.usage.prompt_tokens,
            "cached_tokens": reply.usage.cached_tokens,
            "completion_tokens": reply.usage.completion_tokens,
            "reasoning_tokens": reply.usage.reasoning_tokens,
            "drafted_tokens": reply.usage.drafted_tokens,
            "accepted_tokens": reply.usage.accepted_tokens,
        },
        "timings": {
            "first_token_s": reply.timings.first_token.as_secs_f64(),
            "prefill_s": reply.timings.prefill.as_secs_f64(),
            "decode_s": reply.timings.decode.as_secs_f64(),
            "prefill_tokens_per_s": reply.prefill_tokens_per_s(),
            "decode_tokens_per_s": reply.decode_tokens_per_s(),
        },
        "seed": reply.seed,
        "device": model.device().to_string(),
        "memory": report_json(model),
    });
    if !reply.logprobs.is_empty() {
        document["logprobs"] = logprobs.collect();
    }
    document
}

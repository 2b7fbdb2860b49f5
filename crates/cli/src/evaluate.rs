//! The commands that draw no token: `tokenize`, `logits` and `perplexity`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use blueshift::{Model, Tokenized};
use clap::Args;
use serde_json::json;

use crate::{
    adapter::AdapterArgs,
    load::ModelArgs,
    output::{print_json, print_line, print_table},
    progress::Bar,
    prompt::PromptArgs,
    text::read_text,
};

/// How many logits are shown to a person.
const SHOWN_LOGITS: usize = 10;

#[derive(Args)]
pub struct Tokenize {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    prompt: PromptArgs,
}

impl Tokenize {
    pub fn execute(self, json: bool) -> Result<()> {
        let (input, tokenizer) = (self.prompt.read(self.model.loading.preset()?)?, self.model.loader()?.tokenizer()?);
        input.check_tools(Ok(&tokenizer));
        let Tokenized { text, ids, .. } = tokenizer.tokenize(input.prompt())?;
        if json {
            return print_json(&json!({"text": text, "ids": ids}));
        }
        print_line(text)?;
        print_line(ids.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }
}

#[derive(Args)]
pub struct Logits {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
    #[command(flatten)]
    prompt: PromptArgs,
}

impl Logits {
    pub fn execute(self, json: bool) -> Result<()> {
        let (input, model) = (self.prompt.read(self.model.loading.preset()?)?, self.model.load()?);
        input.check_tools(model.tokenizer());
        let mut sequence = model.sequence();
        if let Some((name, scale)) = self.adapter.load(&model)? {
            sequence.set_adapter(name, scale)?;
        }
        let logits = sequence.prefill_with_logits(input.prompt())?;
        if json {
            let device = model.device().to_string();
            return print_json(&json!({"prompt_ids": sequence.tokens(), "logits": logits, "device": device}));
        }
        let mut ranked: Vec<_> = (0..).zip(logits).collect();
        ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let row = |&(id, logit): &(u32, f32)| {
            [id.to_string(), format!("{logit:.4}"), format!("{:?}", token_text(&model, id))]
        };
        let header = ["id", "logit", "token"].map(String::from);
        print_table(&[header].into_iter().chain(ranked.iter().take(SHOWN_LOGITS).map(row)).collect::<Vec<_>>())
    }
}

/// Empty if the model has no tokenizer.
pub fn token_text(model: &Model, id: u32) -> String {
    model.decode(&[id]).unwrap_or_default()
}

#[derive(Args)]
pub struct Perplexity {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
    /// The text, or - for standard input
    file: PathBuf,
    /// Tokens in each window. A window starts from an empty state, and its first token is not scored
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(2..))]
    window: u32,
}

impl Perplexity {
    pub fn execute(self, json: bool) -> Result<()> {
        let text = read_text(&self.file)?;
        let model = self.model.load()?;
        let adapter = self.adapter.load(&model)?;
        let ids = model.encode(&text)?;
        ensure!(
            ids.len() > 1,
            "{} has fewer than two tokens, so none can be scored; give a longer text",
            self.file.display()
        );
        let (window, context) = (ids.len().min(self.window as usize), model.context());
        ensure!(window <= context, "a window has {window} tokens, and the context holds {context}; lower --window");

        let (mut sum, mut scored_tokens, mut bar) = (0.0, 0, Bar::default());
        for (index, chunk) in ids.chunks(window).enumerate().filter(|(_, chunk)| chunk.len() > 1) {
            bar.show("scoring", (index * window) as u64, Some(ids.len() as u64), false);
            let scores = match adapter {
                Some((name, scale)) => model.score_with_adapter(chunk, name, scale),
                None => model.score(chunk),
            }?;
            scored_tokens += scores.len();
            sum += scores.into_iter().map(f64::from).sum::<f64>();
        }
        bar.clear();

        let perplexity = (-sum / scored_tokens as f64).exp();
        if json {
            let device = model.device().to_string();
            return print_json(&json!({"perplexity": perplexity, "scored_tokens": scored_tokens, "device": device}));
        }
        print_line(format_args!("perplexity {perplexity:.4} over {scored_tokens} tokens"))
    }
}

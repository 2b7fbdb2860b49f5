//! `embed` and `rerank`.

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use blueshift::{EmbedOptions, Model, Pooling, RerankOptions};
use clap::Args;
use serde_json::json;

use crate::{
    load::{ModelArgs, Set},
    output::{note, print, print_json, print_line, print_table},
    text::TextFile,
};

/// The lines of a file that are read, embedded and printed together. So memory does not grow with the file.
const BATCH_LINES: usize = 256;

#[derive(Args)]
pub struct Embed {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    texts: Texts,
    /// How the tokens become one vector: mean, last, cls, max or weighted_mean [default: as the model's files say]
    #[arg(long, value_name = "HOW")]
    pooling: Option<Pooling>,
    /// Put one of the model's own prompts before each text, such as query or document; `inspect` lists them
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    /// Put this before each text instead
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_name")]
    prompt: Option<String>,
    /// Keep only the first so many values of each vector
    #[arg(long, value_name = "N")]
    dimensions: Option<NonZeroUsize>,
    /// Whether each vector is scaled to length 1 [default: as the model's files say]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    normalize: Option<bool>,
}

#[derive(Args)]
pub struct Rerank {
    #[command(flatten)]
    model: ModelArgs,
    /// What the texts are scored against
    query: String,
    #[command(flatten)]
    texts: Texts,
}

#[derive(Args)]
struct Texts {
    /// The texts
    #[arg(value_name = "TEXT", required_unless_present = "lines")]
    given: Vec<String>,
    /// Take a text from each line of a file instead, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "given")]
    lines: Option<PathBuf>,
    /// Cut a text that is longer than the model takes, which is otherwise an error
    #[arg(long)]
    truncate: bool,
}

impl Embed {
    pub fn execute(self, json: bool) -> Result<()> {
        let options = (EmbedOptions::new().truncate(self.texts.truncate))
            .set(EmbedOptions::pooling, self.pooling)
            .set(EmbedOptions::prompt_name, self.prompt_name)
            .set(EmbedOptions::prompt, self.prompt)
            .set(EmbedOptions::dimensions, self.dimensions.map(usize::from))
            .set(EmbedOptions::normalize, self.normalize);
        let (batches, model) = (self.texts.open()?, self.model.load()?);
        // The document is written as the vectors come, and starts only once there is one.
        let mut opening = r#"{"embeddings":["#;
        let tally = batches.run(|texts| {
            let (embeddings, mut lines) = (model.embed_batch(texts, &options)?, String::new());
            for embedding in &embeddings {
                let list = serde_json::to_string(&embedding.vector)?;
                lines.extend(if json { [std::mem::replace(&mut opening, ","), &list] } else { [&list, "\n"] });
            }
            print(&lines).map(|()| embeddings.iter().map(|embedding| embedding.token_ids.len()).sum())
        })?;
        if !json {
            note(tally.line(&model));
            return Ok(());
        }
        let (seconds, device) = (tally.elapsed.as_secs_f64(), json!(model.device().to_string()));
        print_line(format_args!(r#"],"tokens":{},"seconds":{seconds},"device":{device}}}"#, tally.tokens))
    }
}

impl Rerank {
    pub fn execute(self, json: bool) -> Result<()> {
        let options = RerankOptions::new().truncate(self.texts.truncate);
        let (batches, model) = (self.texts.open()?, self.model.load()?);
        let (mut scores, mut beginnings) = (Vec::new(), Vec::new());
        let tally = batches.run(|texts| {
            let results = model.rerank(&self.query, texts, &options)?;
            scores.extend(results.iter().map(|result| result.score));
            beginnings.extend(
                texts.iter().filter(|_| !json).map(|text| format!("{:?}", &text[..text.floor_char_boundary(80)])),
            );
            Ok(results.iter().map(|result| result.tokens).sum())
        })?;
        if json {
            let (seconds, device) = (tally.elapsed.as_secs_f64(), model.device().to_string());
            return print_json(
                &json!({"scores": scores, "tokens": tally.tokens, "seconds": seconds, "device": device}),
            );
        }
        let mut ranked = Vec::from_iter(0..scores.len());
        ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let rows = ranked.into_iter().map(|at| [format!("{:.4}", scores[at]), at.to_string(), beginnings[at].clone()]);
        print_table(&Vec::from_iter([["score", "index", "text"].map(String::from)].into_iter().chain(rows)))?;
        note(tally.line(&model));
        Ok(())
    }
}

enum Batches {
    Given(Vec<String>),
    Lines(TextFile),
}

struct Tally {
    texts: usize,
    tokens: usize,
    elapsed: Duration,
}

impl Texts {
    fn open(self) -> Result<Batches> {
        let Some(path) = self.lines else { return Ok(Batches::Given(self.given)) };
        TextFile::open(&path).map(Batches::Lines)
    }
}

impl Batches {
    /// `work` says how many tokens a batch had.
    fn run(self, mut work: impl FnMut(&[String]) -> Result<usize>) -> Result<Tally> {
        let began = Instant::now();
        let mut file = match self {
            Self::Given(texts) => {
                return Ok(Tally { texts: texts.len(), tokens: work(&texts)?, elapsed: began.elapsed() });
            }
            Self::Lines(file) => file,
        };
        let (mut texts, mut tokens) = (0, 0);
        while let batch @ [_, ..] = &file.lines(BATCH_LINES)?[..] {
            tokens += work(batch).map_err(|error| match texts {
                0 => error,
                _ => error.context(format!("in {}, counting from line {}", file.name, texts + 1)),
            })?;
            texts += batch.len();
        }
        ensure!(texts > 0, "{} is empty; give a text on each line", file.name);
        Ok(Tally { texts, tokens, elapsed: began.elapsed() })
    }
}

impl Tally {
    fn line(&self, model: &Model) -> String {
        let Self { texts, tokens, elapsed } = self;
        let plural = if *texts == 1 { "" } else { "s" };
        format!("[{texts} text{plural}, {tokens} tokens in {:.2} s; {}]", elapsed.as_secs_f64(), model.device())
    }
}

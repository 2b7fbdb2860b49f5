//! A prompt as `/v1/completions` gives it back, with the log-probabilities of its own tokens if they are wanted.

use super::logprobs::{Entry, Record};
use crate::{
    Logprobs, Model, Options, Prompt, Result,
    engine::{Adaptation, Task},
    prompt::Body,
    schedule::{Goal, News, Request, Reuse, Text, Want},
};

#[derive(Default)]
pub struct Echo {
    pub text: String,
    record: Option<Record>,
    scoring: Option<Scoring>,
}

/// The cache has no logits, so the prompt is read for this alone.
struct Scoring {
    model: Model,
    adapter: Option<Adaptation>,
    ids: Vec<u32>,
    top: usize,
    /// It begins with the first step: a row is large, and those that nobody takes would pile up.
    task: Option<Task>,
}

/// A prompt's text as it was given.
pub fn text_of(prompt: &Prompt, model: &Model) -> Result<String> {
    match &prompt.body {
        Body::Raw { text, .. } => Ok(text.clone()),
        Body::Ids(ids) => model.decode(ids),
        _ => Ok(String::new()),
    }
}

impl Echo {
    pub fn new(prompt: &Prompt, model: &Model, options: &Options) -> Result<Self> {
        let text = text_of(prompt, model)?;
        let Some(top) = options.logprobs else { return Ok(Self { text, ..Self::default() }) };
        let adapter =
            options.adapter.as_ref().map(|(name, scale)| model.0.adapters.choose(name, *scale)).transpose()?;
        let (ids, mut record) =
            (model.extend(&Text::default(), prompt)?.0.tokens, Record::new(model.tokenizer()?, 0, false));
        record.push(ids[0], None);
        let scoring = Scoring { model: model.clone(), adapter, ids, top, task: None };
        Ok(Self { text, record: Some(record), scoring: Some(scoring) })
    }

    pub fn entries(&self) -> &[Entry] {
        self.record.as_ref().map_or(&[], |record| &record.entries)
    }

    pub fn is_running(&self) -> bool {
        self.scoring.is_some()
    }

    pub fn cancel(&mut self) {
        self.scoring = None;
    }

    pub async fn step(&mut self) -> Result<()> {
        let (Some(mut scoring), Some(record)) = (self.scoring.take(), &mut self.record) else { return Ok(()) };
        let Scoring { model, adapter, ids, top, task } = &mut scoring;
        let request = || Request::new(ids.clone(), Reuse::Never, Goal::Read { first: 0, want: Want::Logits });
        let task = task.get_or_insert_with(|| model.0.engine.submit(request(), adapter.take()));
        let News { rows, ending, .. } = task.advance().await;
        for (logits, &id) in rows.iter().zip(&ids[record.entries.len()..]) {
            record.push(id, Some(Logprobs::new(logits, id, *top)));
        }
        match ending.transpose()? {
            Some(_) => record.align(self.text.chars().count()),
            None => self.scoring = Some(scoring),
        }
        Ok(())
    }
}

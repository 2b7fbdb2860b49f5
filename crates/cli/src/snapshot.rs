//! `run --save-snapshot` and `--snapshot`.
//!
//! A snapshot ends where its prompt's words do, and the next prompt's words go on from there. So a conversation is cut
//! inside a user's turn: the snapshot has what the template writes before that, and the next prompt what it writes after.

use std::{
    hash::{BuildHasher, RandomState},
    path::PathBuf,
};

use anyhow::{Result, bail};
use blueshift::{Message, Model, Prompt, Snapshot};
use clap::Args;
use serde_json::{Value, json};

use crate::{
    output::note,
    prompt::{Input, user_turn},
};

#[derive(Args)]
pub struct SnapshotArgs {
    /// Start from a saved state: the prompt's words follow those that it was saved with
    #[arg(long, value_name = "FILE", conflicts_with = "system", help_heading = "Prompt")]
    snapshot: Option<PathBuf>,
    /// Save the state after the prompt's words; add --max-tokens 0 for no reply
    #[arg(long, value_name = "FILE", help_heading = "Prompt")]
    pub save_snapshot: Option<PathBuf>,
}

impl SnapshotArgs {
    pub fn load(&self, model: &Model) -> Result<Option<Snapshot>> {
        Ok(self.snapshot.as_ref().map(|path| model.load_snapshot(path)).transpose()?)
    }

    /// Reads the prompt and saves the state, if that was asked for. The reply finds it in the cache.
    pub fn save(
        &self,
        model: &Model,
        adapter: Option<(&str, f32)>,
        after: Option<&Snapshot>,
        input: &Input,
    ) -> Result<()> {
        let Some(path) = &self.save_snapshot else { return Ok(()) };
        let mut sequence = model.sequence();
        after.map(|snapshot| sequence.restore(snapshot)).transpose()?;
        adapter.map(|(name, scale)| sequence.set_adapter(name, scale)).transpose()?;
        sequence.prefill(cut(model, input, after.is_some(), true)?)?;
        sequence.snapshot().save(path)?;
        note(format_args!("saved {} tokens to {}", sequence.tokens().len(), path.display()));
        Ok(())
    }
}

/// What there is to read of a prompt that follows a snapshot.
pub fn following(model: &Model, input: &Input) -> Result<Prompt> {
    cut(model, input, true, false)
}

/// A prompt less what the template writes before its first words, or after its last, or both.
fn cut(model: &Model, input: &Input, before: bool, after: bool) -> Result<Prompt> {
    let Some((setting, mut turns)) = input.conversation(model) else { return Ok(input.prompt()) };
    // No text can have a mark that is drawn afresh.
    let [start, end] = [0, 1].map(|index| format!("{:016x}", RandomState::new().hash_one(index)));
    if before {
        let Some(marked) = turns.first().and_then(|turn| marked(turn, &start, "")) else {
            bail!("a snapshot ends in a user's turn, so the first message must be the rest of that");
        };
        turns[0] = marked;
    }
    if after {
        let marked = turns.last().and_then(|turn| marked(turn, "", &end));
        turns.truncate(turns.len() - usize::from(marked.is_some()));
        turns.push(marked.unwrap_or_else(|| Message::user(&end)));
    }
    Ok(setting.prompt(&turns).between(before.then_some(start), after.then_some(end)))
}

/// A user's turn with one text before all that it says and shows, and another after.
fn marked(turn: &Message, before: &str, after: &str) -> Option<Message> {
    let mut turn = serde_json::to_value(turn).ok().filter(|turn| turn["role"] == "user")?;
    let mut parts = match turn["content"].take() {
        Value::String(words) => return Some(Message::user([before, &words, after].concat())),
        Value::Array(parts) if !parts.is_empty() => parts,
        _ => return None,
    };
    let text = |text: &str| json!({"type": "text", "text": text});
    match parts[0].get_mut("text") {
        Some(Value::String(words)) => words.insert_str(0, before),
        _ => parts.insert(0, text(before)),
    }
    match parts.last_mut()?.get_mut("text") {
        Some(Value::String(words)) => words.push_str(after),
        _ => parts.push(text(after)),
    }
    Some(user_turn(parts.into()))
}

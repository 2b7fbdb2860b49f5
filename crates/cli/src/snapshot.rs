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

use crate::{output::note, prompt::Input};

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
        let Some(words) = turns.first().and_then(words) else {
            bail!("a snapshot ends in a user's turn, so the first message must be the rest of that, as plain text");
        };
        turns[0] = Message::user(format!("{start}{words}"));
    }
    if after {
        let words = turns.last().and_then(words).map(String::from);
        turns.truncate(turns.len() - usize::from(words.is_some()));
        turns.push(Message::user(words.unwrap_or_default() + &end));
    }
    Ok(setting.prompt(&turns).between(before.then_some(start), after.then_some(end)))
}

/// What is said in a user's turn.
fn words(turn: &Message) -> Option<&str> {
    turn.content().filter(|_| turn.role() == "user")
}

//! Log-probabilities, in the form of either route.

use blueshift_text::{DecodeOptions, Detokenizer};
use serde_json::{Map, Value};

use super::{Route, object};
use crate::{Logprobs, Tokenizer};

/// What the API gives for a token that is impossible, since JSON has no infinity.
const LEAST: f32 = -9999.0;

/// A token of a prompt or a reply.
#[derive(Clone)]
pub struct Entry {
    id: u32,
    /// A prompt's first token has none.
    logprobs: Option<Logprobs>,
    /// The characters before it, counted from the start of the prompt.
    offset: usize,
}

/// The tokens of one text.
pub struct Record {
    pub entries: Vec<Entry>,
    detokenizer: Detokenizer,
    characters: usize,
}

impl Record {
    /// For a text that follows so many characters.
    pub fn new(tokenizer: &Tokenizer, characters: usize, skip_special: bool) -> Self {
        let detokenizer = tokenizer.inner.detokenizer(DecodeOptions { skip_special, continuation: true });
        Self { entries: Vec::new(), detokenizer, characters }
    }

    pub fn push(&mut self, id: u32, logprobs: Option<Logprobs>) {
        self.entries.push(Entry { id, logprobs, offset: self.characters });
        self.characters += self.detokenizer.push(id).chars().count();
    }

    /// Leaves out of the offsets what a tokenizer has put before a text of so many characters.
    pub fn align(&mut self, characters: usize) {
        let added = self.characters.saturating_sub(characters);
        self.entries.iter_mut().for_each(|entry| entry.offset = entry.offset.saturating_sub(added));
    }

    /// The `logprobs` of a choice that has these entries.
    pub fn write(&self, route: Route, entries: &[Entry]) -> Value {
        let column = |cell: &dyn Fn(&Entry) -> Value| entries.iter().map(cell).collect();
        match route {
            Route::Chat => object([("content", column(&|entry| self.nested(entry))), ("refusal", Value::Null)]),
            Route::Text => object([
                ("tokens", column(&|entry| self.spell(entry.id).0.into())),
                ("token_logprobs", column(&|entry| entry.logprobs.as_ref().map(|own| own.chosen.max(LEAST)).into())),
                ("top_logprobs", column(&|entry| self.by_token(entry))),
                ("text_offset", column(&|entry| entry.offset.into())),
            ]),
        }
    }

    fn nested(&self, Entry { id, logprobs, .. }: &Entry) -> Value {
        let Some(Logprobs { chosen, top }) = logprobs else { return Value::Null };
        let token = |&(id, logprob): &(u32, f32)| {
            let (text, bytes) = self.spell(id);
            object([("token", text.into()), ("logprob", logprob.max(LEAST).into()), ("bytes", bytes.into())])
        };
        let mut own = token(&(*id, *chosen));
        own["top_logprobs"] = top.iter().map(token).collect();
        own
    }

    /// The likeliest tokens, and the one that is there.
    fn by_token(&self, Entry { id, logprobs, .. }: &Entry) -> Value {
        let Some(Logprobs { chosen, top }) = logprobs else { return Value::Null };
        let mut tokens = Map::new();
        for &(id, logprob) in top.iter().chain([&(*id, *chosen)]) {
            tokens.entry(self.spell(id).0).or_insert(logprob.max(LEAST).into());
        }
        tokens.into()
    }

    /// A token that is part of a character is written as `bytes:\xe6\xb5`.
    fn spell(&self, id: u32) -> (String, Vec<u8>) {
        let bytes = self.detokenizer.bytes(id);
        (str::from_utf8(&bytes).map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), String::from), bytes)
    }
}

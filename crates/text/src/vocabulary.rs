//! The table between ids and token texts.
//!
//! All texts share one allocation: a vocabulary of 262k entries is built before the first token of every run.

use std::{hash::BuildHasher, ops::Range};

use hashbrown::{DefaultHashBuilder, HashTable};

/// Four times the largest published vocabulary. An id sizes the table, so it is checked first.
const MAX_TOKENS: u32 = 1 << 22;

/// How a token takes part in encoding and decoding.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Kind {
    /// A gap in the numbering, or padding up to the embedding's size. It has no text.
    #[default]
    Unused,
    /// Made by merging, and written in the tokenizer's own alphabet.
    Learned,
    /// Matched as it is written, before any splitting.
    Added,
    /// Like `Added`, but a marker rather than text.
    Special,
}

impl Kind {
    /// From SentencePiece's numbering, which GGUF shares: 1 normal, 2 unknown, 3 control, 4 user-defined, 5 unused, 6 byte.
    pub fn of_piece(piece_type: i32) -> Self {
        match piece_type {
            2 | 3 => Self::Special,
            4 => Self::Added,
            5 => Self::Unused,
            _ => Self::Learned,
        }
    }
}

#[derive(Clone, Default)]
struct Entry {
    span: Range<u32>,
    kind: Kind,
}

#[derive(Default)]
pub(crate) struct Vocabulary {
    texts: String,
    entries: Vec<Entry>,
    ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Vocabulary {
    pub fn with_capacity(tokens: usize) -> Self {
        let tokens = tokens.min(MAX_TOKENS as usize);
        Self { entries: Vec::with_capacity(tokens), ids: HashTable::with_capacity(tokens), ..Self::default() }
    }

    /// Defines `id`. Where two ids have one text, the later one encodes it and both decode to it. An unused one
    /// is left out.
    pub fn insert(&mut self, id: u32, text: &str, kind: Kind) -> Result<(), String> {
        if kind == Kind::Unused {
            return Ok(());
        }
        if id >= MAX_TOKENS {
            return Err(format!("it has the token id {id}, and the limit is {MAX_TOKENS}"));
        }
        let end = u32::try_from(self.texts.len() + text.len()).map_err(|_| "its tokens exceed 4 GiB")?;
        self.texts.push_str(text);
        if self.entries.len() <= id as usize {
            self.entries.resize(id as usize + 1, Entry::default());
        }
        self.entries[id as usize] = Entry { span: end - text.len() as u32..end, kind };

        let Self { texts, entries, ids, hasher } = self;
        let text_of = |id: &u32| entries[*id as usize].text(texts);
        ids.entry(hasher.hash_one(text), |other| text_of(other) == text, |other| hasher.hash_one(text_of(other)))
            .insert(id);
        Ok(())
    }

    /// One more than the largest id.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(text), |&id| self.text(id) == text).copied()
    }

    /// A text in `<0xNN>` tokens, if there is one for each of its bytes.
    pub fn byte_tokens(&self, text: &str) -> Option<Vec<u32>> {
        text.bytes().map(|byte| self.id(&format!("<0x{byte:02X}>"))).collect()
    }

    /// The ids of the tokens that are matched as they are written.
    pub fn added(&self) -> impl Iterator<Item = u32> {
        (0..self.len() as u32).filter(|&id| matches!(self.kind(id), Kind::Added | Kind::Special))
    }

    /// Empty for an unused id.
    pub fn text(&self, id: u32) -> &str {
        self.entries.get(id as usize).map_or("", |entry| entry.text(&self.texts))
    }

    pub fn kind(&self, id: u32) -> Kind {
        self.entries.get(id as usize).map_or(Kind::Unused, |entry| entry.kind)
    }
}

impl Entry {
    fn text<'a>(&self, texts: &'a str) -> &'a str {
        &texts[self.span.start as usize..self.span.end as usize]
    }
}

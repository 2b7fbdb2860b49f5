//! Builds a grammar in Lark, out of patterns and rules.

use std::{collections::HashMap, fmt::Write};

use serde_json::Value;

use super::pattern::{is_gap, pieces};
use crate::{Error, Grammar, Result, Tokenizer, vocabulary::Kind};

/// It is bounded, or a model could write nothing else for ever.
const WHITESPACE: &str = r"WS: / |\n{1,2}[ \t]{0,40}/";

pub(super) const ANY_TEXT: &str = "/(?s:.*)/";

pub(super) struct Lark<'a> {
    tokenizer: &'a Tokenizer,
    source: String,
    /// The number of each rule, by its body or by another key.
    numbers: HashMap<String, usize>,
    schema_bytes: usize,
}

impl<'a> Lark<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, source: String::new(), numbers: HashMap::new(), schema_bytes: 0 }
    }

    pub fn finish(&self, start: &str) -> Grammar {
        Grammar::Lark(format!("start: {start}\n{WHITESPACE}\n{}", self.source))
    }

    /// Counts a schema. Each part of one that has references brings a copy of the whole, so they could add up to its square.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        const MOST_BYTES: usize = 2 << 20;
        self.schema_bytes += bytes;
        if self.schema_bytes > MOST_BYTES {
            return Err(Error::Grammar("the tools' schemas are too large; make them smaller".into()));
        }
        Ok(())
    }

    /// The number for a key, and whether the key is new, so that its rule has yet to be defined.
    pub fn number(&mut self, key: String) -> (usize, bool) {
        let next = self.numbers.len();
        let number = *self.numbers.entry(key).or_insert(next);
        (number, number == next)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        _ = writeln!(self.source, "{name}: {body}");
    }

    /// The name of a rule if `prefix` is a small letter, and of a terminal if it is a capital.
    pub fn name(&mut self, prefix: char, attributes: &str, body: &str) -> String {
        let (number, is_new) = self.number(format!("{prefix}{attributes}{body}"));
        if is_new {
            self.define(&format!("{prefix}{number}{attributes}"), body);
        }
        format!("{prefix}{number}")
    }

    /// A marker as its special token, if there is one, which no text could spell.
    fn special(&self, marker: &str) -> Option<String> {
        let id = self.tokenizer.token_id(marker).filter(|&id| self.tokenizer.vocabulary.kind(id) == Kind::Special)?;
        Some(format!("<[{id}]>"))
    }

    pub fn pattern(&self, pattern: &str) -> String {
        let mut items = Vec::from_iter(pieces(pattern).map(|piece| match piece {
            "#" => "/[0-9A-Za-z]{1,9}/".into(),
            _ if piece.starts_with(is_gap) => "WS?".into(),
            _ => self.special(piece).unwrap_or_else(|| text(piece)),
        }));
        // Or the word would run into the name before it.
        if pattern.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphabetic)) {
            items[0] = "WS".into();
        }
        items.dedup_by(|a, b| a == b && a == "WS?");
        if items.is_empty() { text("") } else { items.join(" ") }
    }

    pub fn patterns(&self, patterns: &[&str]) -> String {
        either(patterns.iter().map(|pattern| self.pattern(pattern)))
    }

    /// A match of a regular expression, up to and with the first `marker`.
    pub fn until(&mut self, regex: &str, marker: &str) -> String {
        match self.special(marker) {
            Some(token) => format!("{regex} {token}"),
            None => self.name('r', "[lazy]", &format!("{regex} {}", text(marker))),
        }
    }
}

pub(super) fn text(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

pub(super) fn either(items: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(items).join(" | "))
}

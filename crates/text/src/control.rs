//! Keeps control tokens that are spelt out in a conversation from becoming those tokens.
//!
//! A template makes one text of its own markers and a stranger's words. So beforehand a *guard* goes into each marker
//! among those words, where it keeps the token from being matched, and it is taken out again before the text is split.
//! A guard that the words had already is doubled. Text with neither is not touched.

use std::{cell::Cell, collections::BTreeSet};

use serde_json::Value;

use crate::{Tokenizer, reply::THINKINGS};

/// Unicode keeps this noncharacter for a program's own use.
pub(crate) const GUARD: char = '\u{fdd0}';

/// Markers that a model may know, and that may be written for it, though its template has none of them.
const COMMON_MARKERS: &str = "<tool_call></tool_call><tool_response></tool_response><think></think>[THINK][/THINK]";

/// A filter for the characters of a guarded text, in their order, that keeps those of the text itself.
pub(crate) fn unguard() -> impl Fn(char) -> bool {
    let is_second = Cell::new(false);
    move |character| {
        let is_first = character == GUARD && !is_second.get();
        is_second.set(is_first);
        !is_first
    }
}

/// Whose words a text has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Author {
    /// The caller's or the model's. They may show how to think and to call, but cannot end their turn.
    Own,
    Stranger,
}

/// Where in a text it is worth looking for an added token.
pub(crate) struct Openings {
    first_bytes: [bool; 256],
    lens: BTreeSet<usize>,
}

impl Openings {
    pub fn of<'a>(tokens: impl Iterator<Item = &'a str>) -> Self {
        let mut openings = Self { first_bytes: [false; 256], lens: BTreeSet::new() };
        for token in tokens.filter(|token| token.chars().count() > 1 && !token.trim().is_empty()) {
            openings.first_bytes[usize::from(token.as_bytes()[0])] = true;
            openings.lens.insert(token.len());
        }
        openings
    }
}

pub(crate) struct Guard<'a> {
    pub tokenizer: &'a Tokenizer,
    /// Of the template.
    pub source: &'a str,
    /// Whether it trusts the conversation, and guards no token.
    pub trusts: bool,
}

impl Guard<'_> {
    /// Vocabularies also have added tokens that are plain text, such as `<table>`, and markers that they do not call
    /// special, such as `<tool_response>` and `<｜User｜>`.
    fn is_control(&self, token: &str, author: Author) -> bool {
        let added = &self.tokenizer.added;
        if !added.get_vocab().contains_key(token) {
            return false;
        }
        let is_marker = added.is_special_token(token) || token.starts_with('<') && token.contains(['|', '｜']);
        match author {
            Author::Own => {
                is_marker && !THINKINGS.iter().any(|own| own.is_tagged() && [own.open, own.close].contains(&token))
            }
            Author::Stranger => {
                let is_tag = token.starts_with(['<', '[']) && token.ends_with(['>', ']']);
                is_marker || is_tag && (COMMON_MARKERS.contains(token) || self.source.contains(token))
            }
        }
    }

    fn text(&self, text: &str, author: Author) -> String {
        let Openings { first_bytes, lens } = &self.tokenizer.openings;
        let mut guarded = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            guarded.push(character);
            let mut tokens = lens.iter().filter_map(|len| text.get(at..at + len));
            let may_begin = !self.trusts && first_bytes[usize::from(text.as_bytes()[at])];
            if character == GUARD || may_begin && tokens.any(|token| self.is_control(token, author)) {
                guarded.push(GUARD);
            }
        }
        guarded
    }

    /// Guards all strings in a value, and its keys.
    pub fn value(&self, value: &mut Value, author: Author) {
        match value {
            Value::String(text) => *text = self.text(text, author),
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.value(item, author));
                // A template may join parts of content, of which each has some of a token.
                let joined = String::from_iter(items.iter().filter_map(|item| item["text"].as_str()));
                if self.text(&joined.replace(GUARD, " "), author).contains(GUARD) {
                    for item in items {
                        if let Some(Value::String(text)) = item.get_mut("text").filter(|text| *text != "") {
                            text.push(GUARD);
                        }
                    }
                }
            }
            Value::Object(members) => {
                members.values_mut().for_each(|member| self.value(member, author));
                *members = std::mem::take(members)
                    .into_iter()
                    .map(|(key, member)| (self.text(&key, author), member))
                    .collect();
            }
            _ => {}
        }
    }

    pub fn message(&self, message: &mut Value) {
        let is_own = matches!(message["role"].as_str(), Some("system" | "developer" | "assistant"));
        for (key, field) in message.as_object_mut().into_iter().flatten() {
            let author = if is_own && key != "tool_calls" { Author::Own } else { Author::Stranger };
            self.value(field, author);
        }
    }
}

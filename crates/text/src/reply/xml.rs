//! Turns arguments in XML into JSON while they are written. The text does not say whether `2` is a string; the tool's
//! schema does.

use std::mem;

use serde_json::Value;

use super::{
    format::{XML_END, XML_KEY, XML_VALUE_END},
    literal::{Literal, escape, quote},
    pattern::{Found, exactly},
    tool::{TYPES, Tool, has_type},
};

#[derive(Clone, Default)]
pub(super) struct Xml {
    state: State,
    has_members: bool,
    /// A key, or a value whose type is not known until it is whole.
    held: String,
    types: Vec<&'static str>,
    is_quoted: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Between,
    Key,
    /// The line end before a value.
    Lead,
    Value,
    Done,
}

impl Xml {
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// As [`Literal::read`].
    pub fn read(&mut self, text: &str, tool: Option<&Tool>, json: &mut String) -> Option<usize> {
        let character = text.chars().next()?;
        let markers: &[_] = match self.state {
            State::Between => &[(XML_KEY, State::Key), (XML_END, State::Done)],
            State::Key => &[(">", State::Lead)],
            _ => &[(XML_VALUE_END, State::Between)],
        };
        for &(marker, next) in markers {
            match exactly(text, marker) {
                Found::Yes(len) => {
                    self.enter(next, tool, json);
                    return Some(len);
                }
                Found::Maybe => return None,
                Found::No => {}
            }
        }
        match self.state {
            State::Between | State::Done => {}
            State::Lead => {
                self.state = State::Value;
                return Some(usize::from(character == '\n'));
            }
            State::Value if self.is_text() => escape(character, json),
            State::Key | State::Value => self.held.push(character),
        }
        Some(character.len_utf8())
    }

    fn is_text(&self) -> bool {
        !self.is_quoted && self.types.iter().all(|&kind| kind == "string")
    }

    fn enter(&mut self, next: State, tool: Option<&Tool>, json: &mut String) {
        let held = mem::take(&mut self.held);
        match next {
            State::Lead => {
                json.push_str(if mem::replace(&mut self.has_members, true) { ", " } else { "{" });
                quote(&held, json);
                (self.types, self.is_quoted) = tool.map_or((TYPES.into(), false), |tool| tool.types(&held));
                json.push_str(if self.is_text() { ": \"" } else { ": " });
            }
            State::Between if self.is_text() => json.push('"'),
            State::Between => match self.typed(held.trim()) {
                Some(value) => json.push_str(&value),
                None => quote(&held, json),
            },
            State::Done => json.push_str(if self.has_members { "}" } else { "{}" }),
            State::Key | State::Value => {}
        }
        self.state = next;
    }

    /// The JSON for a value, unless that is the text itself.
    fn typed(&self, text: &str) -> Option<String> {
        let json = Literal::convert(text)?;
        let fits = match serde_json::from_str(&json).ok()? {
            Value::String(_) => self.is_quoted && text.starts_with('"'),
            value => self.types.iter().any(|kind| has_type(&value, kind)),
        };
        fits.then_some(json)
    }
}

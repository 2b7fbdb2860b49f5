//! Turns a value into JSON while it is written, be it in JSON, in Python or in FunctionGemma's notation.
//!
//! One reader takes all three, mixed in any way. JSON comes out as it went in.

use std::{fmt::Write, mem};

use serde_json::Number;

use super::{
    format::GEMMA_QUOTE,
    pattern::{Found, exactly},
};

#[derive(Clone)]
pub(super) struct Literal {
    /// What closes each list and object that is open.
    closers: Vec<char>,
    /// What ends the string that is open.
    quote: Option<&'static str>,
    /// A name, a number or a constant, so far.
    word: String,
    /// Whitespace, and a comma that counts only if something follows.
    gap: String,
    wants_key: bool,
}

impl Literal {
    /// Goes on after `{` or `[`.
    pub fn inside(closer: char) -> Self {
        Self { closers: vec![closer], quote: None, word: String::new(), gap: String::new(), wants_key: closer == '}' }
    }

    /// The JSON for a whole text, if that is what it comes to.
    pub fn convert(text: &str) -> Option<String> {
        let (mut literal, mut json, closed) = (Self::inside(']'), String::new(), format!("{text}]"));
        let mut rest = &closed[..];
        while !rest.is_empty() && !literal.is_done() {
            rest = &rest[literal.read(rest, &mut json)?..];
        }
        json.pop();
        (rest.is_empty() && literal.is_done()).then_some(json)
    }

    pub fn is_done(&self) -> bool {
        self.closers.is_empty()
    }

    /// Takes some bytes from the start of `text` and says how many, unless it must see more first.
    pub fn read(&mut self, text: &str, json: &mut String) -> Option<usize> {
        if let Some(quote) = self.quote {
            return self.read_string(quote, text, json);
        }
        let character = text.chars().next()?;
        for quote in ["\"", "'", GEMMA_QUOTE] {
            match exactly(text, quote) {
                Found::Yes(len) => {
                    self.end_word(json);
                    json.extend(self.gap.drain(..).chain(['"']));
                    self.quote = Some(quote);
                    return Some(len);
                }
                Found::Maybe => return None,
                Found::No => {}
            }
        }
        if !character.is_whitespace() && !",:=()[]{}".contains(character) {
            self.word.push(character);
            return Some(character.len_utf8());
        }
        self.end_word(json);
        match character {
            '{' | '[' | '(' => {
                self.wants_key = character == '{';
                json.extend(self.gap.drain(..).chain([if self.wants_key { '{' } else { '[' }]));
                self.closers.push(if self.wants_key { '}' } else { ']' });
            }
            '}' | ']' | ')' => json.extend(self.gap.drain(..).filter(|&c| c != ',').chain(self.closers.pop())),
            ':' | '=' => {
                json.extend(self.gap.drain(..).chain([':']));
                self.wants_key = false;
            }
            ',' => {
                self.gap.push(',');
                self.wants_key = self.closers.last() == Some(&'}');
            }
            _ => self.gap.push(character),
        }
        Some(character.len_utf8())
    }

    fn end_word(&mut self, json: &mut String) {
        if self.word.is_empty() {
            return;
        }
        json.extend(self.gap.drain(..));
        match mem::take(&mut self.word).as_str() {
            word if self.wants_key => quote(word, json),
            "True" | "true" => json.push_str("true"),
            "False" | "false" => json.push_str("false"),
            "None" | "null" => json.push_str("null"),
            word if word.parse::<Number>().is_ok() => json.push_str(word),
            word => quote(word, json),
        }
    }

    fn read_string(&mut self, quote: &str, text: &str, json: &mut String) -> Option<usize> {
        match exactly(text, quote) {
            Found::Yes(len) => {
                json.push('"');
                self.quote = None;
                return Some(len);
            }
            Found::Maybe => return None,
            Found::No => {}
        }
        let character = text.chars().next()?;
        if character != '\\' || quote == GEMMA_QUOTE {
            escape(character, json);
            return Some(character.len_utf8());
        }
        match *text.as_bytes().get(1)? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' | b'u' => json.push_str(&text[..2]),
            b'\'' => json.push('\''),
            b'x' => json.push_str("\\u00"),
            b'U' if text.len() < 10 => return None,
            letter => {
                let digits = text.get(2..10).filter(|_| letter == b'U');
                let meant = digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
                // Python keeps a backslash that escapes nothing.
                escape(meant.unwrap_or('\\'), json);
                return Some(if meant.is_some() { 10 } else { 1 });
            }
        }
        Some(2)
    }
}

/// Appends a character of a JSON string.
pub(super) fn escape(character: char, json: &mut String) {
    match character {
        '"' | '\\' => json.extend(['\\', character]),
        '\n' => json.push_str("\\n"),
        '\t' => json.push_str("\\t"),
        ..' ' => _ = write!(json, "\\u{:04x}", u32::from(character)),
        _ => json.push(character),
    }
}

/// Appends a whole JSON string.
pub(super) fn quote(text: &str, json: &mut String) {
    json.push('"');
    text.chars().for_each(|character| escape(character, json));
    json.push('"');
}

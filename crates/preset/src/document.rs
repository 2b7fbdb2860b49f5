//! One file of a preset, and where in its text a value is.

use blueshift_formats::Fault;
use serde_json::{Deserializer, Value};

use crate::{
    Error,
    error::{dotted, printable},
};

/// A JSON object, with its text.
pub(crate) struct Document {
    /// What messages call it.
    pub name: String,
    /// Its path or URL, or a built-in name. Empty if it was given as text.
    pub location: String,
    pub json: Value,
    text: String,
}

impl Document {
    pub fn parse(name: &str, location: &str, bytes: &[u8]) -> Result<Self, Error> {
        let (text, is_whole) = blueshift_formats::decode_text(bytes.into());
        let mut document = Self { name: printable(name), location: location.into(), json: Value::Null, text };
        let text = &document.text;
        if !is_whole {
            return Err(document.error_at(text.len(), &[], "this is not text; save the file as UTF-8".into()));
        }
        document.json = serde_json::from_str(text).map_err(|error| {
            let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let offset = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let message = error.to_string();
            let problem = message.split(" at line ").next().unwrap_or_default();
            document.error_at(offset, &[], format!("this is not JSON: {problem}"))
        })?;
        if document.json.is_object() { Ok(document) } else { Err(document.blame(Fault::new("expected an object"))) }
    }

    /// Places a fault at its key, or at the nearest one above it that is written.
    pub fn blame(&self, fault: Fault) -> Error {
        let start = self.skip(0);
        let (mut place, mut value) = (start, start);
        for step in &fault.path {
            let Some(member) = self.member(value, step) else { break };
            (place, value) = member;
        }
        self.error_at(place, &fault.path, fault.problem)
    }

    fn error_at(&self, offset: usize, path: &[String], problem: String) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|&each| each != '\n').count() + 1;
        Error::Invalid { file: self.name.clone(), line, column, key: dotted(path), problem }
    }

    /// The offsets of a member and of its value, in the object or list at `start`. Of equal keys the last counts.
    fn member(&self, start: usize, step: &str) -> Option<(usize, usize)> {
        let is_object = self.text[start..].strip_prefix(['{', '[']).map(|_| self.text[start..].starts_with('{'))?;
        let (mut at, mut index, mut found) = (self.skip(start + 1), 0, None);
        while let Some((first, next)) = self.value(at) {
            if is_object {
                found = if first == step { Some((at, next)) } else { found };
                at = self.value(next)?.1;
            } else if step.parse() == Ok(index) {
                return Some((at, at));
            } else {
                (at, index) = (next, index + 1_usize);
            }
        }
        found
    }

    /// The key or value at `start`, and the offset of what follows it.
    fn value(&self, start: usize) -> Option<(Value, usize)> {
        let mut values = Deserializer::from_str(&self.text[start..]).into_iter();
        let value = values.next()?.ok()?;
        Some((value, self.skip(start + values.byte_offset())))
    }

    fn skip(&self, start: usize) -> usize {
        self.text.len() - self.text[start..].trim_start_matches([' ', '\t', '\r', '\n', ',', ':']).len()
    }
}

/// The value that some keys and indices lead to.
pub(crate) fn follow<'a>(json: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(json, |json, step| json.get(step).or_else(|| json.get(step.parse::<usize>().ok()?)))
}

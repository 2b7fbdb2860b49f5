//! Passes over a Lark grammar before llguidance does, to count its parts and to prepare the schemas in it.

use serde_json::{Deserializer, Value};

use super::{budget::Budget, schema};
use crate::{Error, Result};

/// The lines keep their numbers. Whatever is malformed is left for llguidance to report.
pub(super) fn prepare(source: &str, budget: &mut Budget) -> Result<String> {
    let (mut prepared, mut rest) = (String::new(), source.trim_start_matches('\u{feff}'));
    while let Some(first) = rest.chars().next() {
        if let Some(json) = rest.strip_prefix("%json") {
            let (schema, len) = leading_json(json)?;
            let lines = "\n".repeat(json[..len].matches('\n').count());
            prepared += &format!("%json {lines}{}", schema::prepare(&schema, budget)?);
            rest = &json[len..];
            continue;
        }
        let len = match first {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '/' if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            '/' | '"' => quoted_len(rest, first),
            // A special token.
            '<' => rest.find('>').unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let item;
        (item, rest) = rest.split_at(len);
        match first {
            '/' if !item.starts_with("//") => budget.spend_on_regex(item)?,
            ':' | '(' | '[' | '~' | '"' | '<' => budget.spend(1)?,
            _ => {}
        }
        prepared += item;
    }
    Ok(prepared)
}

/// The value that a text begins with, and its length.
fn leading_json(text: &str) -> Result<(Value, usize)> {
    let mut values = Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, values.byte_offset())),
        Some(Err(error)) => Err(Error::grammar(format!("what follows %json is not JSON: {error}"))),
        None => Err(Error::grammar("nothing follows %json")),
    }
}

/// Up to and with the closing `quote`.
fn quoted_len(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let closing = text.char_indices().skip(1).find(|&(_, character)| {
        let closes = character == quote && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        closes
    });
    closing.map_or(text.len(), |(at, _)| at + 1)
}

//! All that is printed passes through here.
//!
//! Text from models and files may hold control characters, and a terminal would obey them, so it gets them spelt out.
//! A pipe gets results as they are. A failed write is an error, where `println!` would panic.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::{Context, Result};
use serde_json::Value;

/// Writes part of a result, at once.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    let written =
        if out.is_terminal() { out.write_all(harmless(text).as_bytes()) } else { out.write_all(text.as_bytes()) };
    written.and_then(|()| out.flush()).context("cannot write the result")
}

pub fn print_line(line: impl Display) -> Result<()> {
    print(&format!("{line}\n"))
}

pub fn print_json(document: &Value) -> Result<()> {
    // JSON leaves DEL and the C1 controls unescaped.
    print_line(spell_out(&document.to_string(), |c| c.is_control()))
}

/// Prints rows with their columns aligned.
pub fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    table(rows).try_for_each(print_line)
}

/// The lines of a table.
pub fn table<const N: usize>(rows: &[[String; N]]) -> impl Iterator<Item = String> {
    let widths: [usize; N] = std::array::from_fn(|n| rows.iter().map(|row| row[n].chars().count()).max().unwrap_or(0));
    rows.iter().map(move |row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.min(100))).collect();
        line.trim_end().into()
    })
}

/// Writes a line to standard error. If that is closed there is nobody to tell.
pub fn note(line: impl Display) {
    _ = io::stderr().write_all(harmless(&format!("{line}\n")).as_bytes());
}

/// Writes some text to standard error, dimly on a terminal.
pub fn aside(text: &str) {
    let mut out = io::stderr().lock();
    let is_dim = out.is_terminal() && !text.is_empty() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    let text = harmless(text);
    _ = out.write_all(if is_dim { format!("\x1b[2m{text}\x1b[0m") } else { text }.as_bytes());
}

/// `text` with nothing left that can move the cursor back or start an escape sequence.
pub fn harmless(text: &str) -> String {
    spell_out(&text.replace('\r', ""), |c| c.is_control() && !matches!(c, '\n' | '\t'))
}

fn spell_out(text: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut spelt = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            spelt += &format!("\\u{:04x}", u32::from(character));
        } else {
            spelt.push(character);
        }
    }
    spelt
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_line_ends_and_tabs_stay_controls() {
        assert_eq!(super::harmless("é\x1b[2J\u{9b}\x08\x7f\r\n\t"), "é\\u001b[2J\\u009b\\u0008\\u007f\n\t");
    }
}

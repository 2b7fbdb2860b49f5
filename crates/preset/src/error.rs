//! What can be wrong with a preset. Text from its files can neither flood nor steer a terminal.

use std::io;

/// Why a preset cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields are")]
pub enum Error {
    /// The name that was given stands for nothing.
    #[error("{problem}")]
    Missing { problem: String },

    /// The host could not supply a file's bytes.
    #[error("cannot read the preset {file}: {cause}")]
    Io { file: String, cause: io::Error },

    /// A file has a mistake, or asks for what is refused. Lines and columns count from 1, the latter in characters.
    /// The `key` is a dotted path, and empty if the fault is with the file as a whole.
    #[error("{file}:{line}:{column}: {key}{}{problem}", if key.is_empty() { "" } else { ": " })]
    Invalid { file: String, line: usize, column: usize, key: String, problem: String },
}

/// A name, escaped and cut short. Unlike `Quoted` it keeps its end and its backslashes, as a path needs.
pub(crate) fn printable(name: &str) -> String {
    let start = name.char_indices().nth_back(300).map_or(0, |(start, _)| start);
    let mut shown = String::from(if start > 0 { "…" } else { "" });
    for each in name[start..].chars() {
        match each {
            '\\' | '\'' | '"' => shown.push(each),
            _ => shown.extend(each.escape_debug()),
        }
    }
    shown
}

/// The keys and indices that lead to a value, as messages show them.
pub(crate) fn dotted(path: &[String]) -> String {
    printable(&path.join("."))
}

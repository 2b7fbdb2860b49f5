//! Makes one short line of an error about a grammar, which may quote any amount of it.

use std::fmt::Display;

use crate::Error;

/// Of a longer message, so many characters stay at each end.
const KEPT: usize = 200;

pub(super) const DEAD_END: &str = "it can never be met, or only with a stop token or text that no token gives";

/// What llguidance says, and what a caller can act on.
const REWORDED: [(&str, &str); 4] = [
    (
        "oneOf constraints are not supported. Enable 'coerce_one_of' option to approximate oneOf with anyOf",
        "`oneOf` is supported only where no value can fit two of its branches; use `anyOf`",
    ),
    ("Unsatisfiable schema:", "no value fits it:"),
    ("NoExtensionBias", DEAD_END),
    ("<non-verbose/>", ""),
];

impl Error {
    pub(super) fn grammar(cause: impl Display) -> Self {
        let whole = REWORDED.iter().fold(cause.to_string(), |text, (theirs, ours)| text.replace(theirs, ours));
        let lines = whole.lines().map(str::trim).take_while(|&line| line != "<backtrace>");
        let said = lines.filter(|line| {
            let is_source = line.split_once(" |").is_some_and(|(number, _)| number.parse::<usize>().is_ok());
            !is_source && !line.starts_with("while processing #") && !line.chars().all(|c| c == '^')
        });
        let mut text: Vec<_> =
            Vec::from_iter(said).join(" ").chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
        if text.len() > 2 * KEPT {
            text.splice(KEPT..text.len() - KEPT, ['…']);
        }
        Self::Grammar(text.into_iter().collect())
    }
}

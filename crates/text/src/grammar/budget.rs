//! The limits on a grammar. llguidance bounds its automata, but not the work or the stack that it takes to reach them.

use crate::{Error, Result};

const MOST_BYTES: usize = 1 << 20;

/// A part is a subschema, a listed value or name, a rule, a group, or [`REGEX_BYTES`] of a regular expression.
const MOST_PARTS: usize = 20_000;
const REGEX_BYTES: usize = 4;

/// The parts of schemas once llguidance has merged them. Each takes about 200 bytes.
const MOST_MERGED: usize = 500_000;

/// What one grammar has used, with all its schemas.
#[derive(Default)]
pub(super) struct Budget {
    parts: usize,
    merged: usize,
}

impl Budget {
    /// For a source of this length.
    pub fn new(bytes: usize) -> Result<Self> {
        check(bytes, MOST_BYTES, "bytes").map(|()| Self::default())
    }

    pub fn spend(&mut self, parts: usize) -> Result<()> {
        self.parts = self.parts.saturating_add(parts);
        check(self.parts, MOST_PARTS, "parts")
    }

    pub fn spend_on_regex(&mut self, pattern: &str) -> Result<()> {
        self.spend(pattern.len().div_ceil(REGEX_BYTES))
    }

    pub fn spend_on_merging(&mut self, parts: usize) -> Result<()> {
        self.merged = self.merged.saturating_add(parts);
        check(self.merged, MOST_MERGED, "parts once its `allOf`, `anyOf`, `oneOf` and `$ref` are multiplied out")
    }
}

fn check(count: usize, most: usize, unit: &str) -> Result<()> {
    if count > most { Err(Error::Grammar(format!("it has more than {most} {unit}; make it smaller"))) } else { Ok(()) }
}

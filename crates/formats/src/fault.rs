//! Mistakes in settings that a person has written.

use std::fmt;

use crate::Quoted;

/// A mistake in some JSON. It displays as the path, a colon and the problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The keys and indices that lead to it.
    pub path: Vec<String>,
    /// What is wrong, and what to do.
    pub problem: String,
}

impl Fault {
    /// One in the value at hand.
    pub fn new(problem: impl fmt::Display) -> Self {
        Self { path: Vec::new(), problem: problem.to_string() }
    }

    /// The same fault, seen from the object or the list that has the value under `key`.
    #[must_use]
    pub fn under(mut self, key: impl fmt::Display) -> Self {
        self.path.insert(0, key.to_string());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.path.is_empty() { "" } else { ": " };
        write!(f, "{:.300}{colon}{}", self.path.join(".").escape_debug().to_string(), self.problem)
    }
}

/// The index of `name` among the `known`, or a message that suggests the nearest. `what` is the kind of thing.
pub fn one_of(what: &str, name: &str, known: &[&str]) -> Result<usize, String> {
    known.iter().position(|known| *known == name).ok_or_else(|| {
        let start: String = name.to_lowercase().chars().take(64).collect();
        let nearest = known.iter().min_by_key(|known| strsim::osa_distance(&start, &known.to_lowercase()));
        let hint = nearest.map(|nearest| format!("; did you mean {nearest:?}?")).unwrap_or_default();
        format!("there is no {what} {}{hint}", Quoted(name))
    })
}

//! The bounds on a model's memory, and the words for a model that cannot keep within one.

use std::fmt;

use crate::{Error, ErrorKind, MemoryUse};

/// The most that weights and caches may take somewhere.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub bytes: u64,
    pub source: Source,
    pub on: Side,
}

/// Whose memory is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The GPU's, or the CPU's if it runs the model alone.
    Device,
    /// The CPU's, beside a GPU.
    Host,
    Both,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Budget,
    Allocation,
    Machine,
    Available,
}

impl Bound {
    pub fn new(bytes: Option<u64>, source: Source, on: Side) -> Option<Self> {
        bytes.map(|bytes| Self { bytes, source, on })
    }
}

/// For a model whose smallest placement `needs` so much for `tokens`, and could offer `longest`. With no bound to blame,
/// it is the device that cannot address the cache.
pub fn refusal(bound: Option<Bound>, needs: MemoryUse, tokens: usize, longest: usize) -> Error {
    let (limit, more) = match bound.map(|bound| (bound.source, Size(bound.bytes))) {
        None => ("the device cannot address such a cache".into(), "another device"),
        Some((Source::Budget, size)) => (format!("the memory budget is {size}"), "a larger budget"),
        Some((Source::Allocation, size)) => (format!("the GPU has too little memory, with {size} to spare"), "the CPU"),
        Some((Source::Machine, size)) => (format!("this machine has {size}"), "a machine with more memory"),
        Some((Source::Available, size)) => (format!("the GPU shares {size} of available memory"), "the CPU"),
    };
    let less = match longest {
        0 => "a smaller or quantised model".into(),
        _ => format!("a context of at most {longest} tokens"),
    };
    let (weights, cache) = (Size(needs.weights + needs.experts), Size(needs.cache));
    let needs = format!("it needs at least {weights} for weights and {cache} for a context of {tokens} tokens");
    Error::new(ErrorKind::TooLarge, format!("the model is too large: {needs}, and {limit}; use {less}, or {more}"))
}

/// A number of bytes, for people.
struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift)),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

//! Whether a model fits, and how long a context fits with it.

use std::fmt;

use blueshift_graph::{Limits, PAGE_TOKENS};

use crate::{
    Error, ErrorKind, Result,
    cache::{Layout, Stock},
};

/// Stands in for a back end's limits before there is a back end.
pub const TYPICAL_LIMITS: Limits = Limits { rows: 512, outputs: 1, pages: usize::MAX, steps_in_flight: 1 };

/// What a model needs, and what it may have.
pub struct Plan {
    pub weight_bytes: u64,
    pub layout: Layout,
    /// The context that the caller asked for.
    pub wanted_context: Option<usize>,
    pub own_context: usize,
    pub budget_bytes: Option<u64>,
    /// `None` where it is not known, as on a discrete GPU.
    pub device_bytes: Option<u64>,
}

impl Plan {
    /// The context to offer under these limits.
    pub fn context(&self, limits: &Limits) -> Result<usize> {
        let most = self.wanted_context.unwrap_or(self.own_context);
        let least = self.wanted_context.unwrap_or(PAGE_TOKENS.min(most));
        let longest = self.layout.longest(most, self.cache_bytes(), limits);
        if longest >= least && self.weight_bytes <= self.bytes() {
            return Ok(longest);
        }

        let cache_bytes = self.layout.peak_bytes(least, limits);
        let (weights, cache, all) = (Size(self.weight_bytes), Size(cache_bytes), Size(self.bytes()));
        let (bound, more) = if cache_bytes <= self.cache_bytes() && longest > 0 {
            ("the device cannot address such a cache".into(), "another device")
        } else if self.budget_bytes == Some(all.0) {
            (format!("the memory budget is {all}"), "a larger budget")
        } else {
            (format!("this machine has {all}"), "a machine with more memory")
        };
        let less = match longest {
            0 => "a smaller or quantised model".into(),
            _ => format!("a context of at most {longest} tokens"),
        };
        let needs = format!("it needs {weights} for its weights and {cache} for a context of {least} tokens");
        Err(Error::new(
            ErrorKind::TooLarge,
            format!("the model is too large: {needs}, and {bound}; use {less}, or {more}"),
        ))
    }

    pub fn stock(&self, limits: &Limits) -> Stock {
        Stock::new(self.layout.clone(), limits.pages, self.cache_bytes())
    }

    fn bytes(&self) -> u64 {
        self.budget_bytes.into_iter().chain(self.device_bytes).min().unwrap_or(u64::MAX)
    }

    fn cache_bytes(&self) -> u64 {
        self.bytes().saturating_sub(self.weight_bytes)
    }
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

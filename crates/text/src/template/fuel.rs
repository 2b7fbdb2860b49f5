//! What bounds a template's time and memory.
//!
//! MiniJinja takes a unit of fuel for each instruction, and for each 64 bytes that it makes. But lists share their items
//! and are joined lazily, so a few steps can make a value that takes for ever to compare, to print or to drop. So
//! [`source`](super::source) has a template pay for a value's whole size before anything looks into it.

use minijinja::{Error, ErrorKind, State, Value, filters, value::ValueKind};

use super::{filters::Generator, invalid};

/// Of a value. Dropping one recurses.
pub const MAX_DEPTH: usize = 128;

/// MiniJinja's rates: the bytes that a unit of fuel buys, and what an item of a list counts as.
const STEP_BYTES: u64 = 64;
const ITEM_BYTES: u64 = 32;

/// What one rendering may take.
pub struct Allowance {
    pub steps: u64,
    pub output_bytes: u64,
}

impl Allowance {
    /// Published templates take a few hundred steps for each message, but some look at all later messages for each.
    /// Beyond the steps for that, a template may copy what it is given 64 times.
    pub fn new(variables: &Value) -> Self {
        let mut scale = Scale { bytes: 0, most: u64::MAX, counts_text: true };
        // What is too deep is refused when the template looks at it.
        _ = scale.add(variables, 0);
        let steps = (1_000_000 + 128 * scale.bytes).min(20_000_000) + scale.bytes;
        Self { steps, output_bytes: (1 << 20) + 8 * scale.bytes }
    }
}

struct Scale {
    bytes: u64,
    most: u64,
    counts_text: bool,
}

impl Scale {
    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.bytes += ITEM_BYTES + value.as_str().filter(|_| self.counts_text).map_or(0, str::len) as u64;
        if self.bytes > self.most {
            return Err(ErrorKind::OutOfFuel.into());
        }
        let Some(object) = value.as_object() else { return Ok(()) };
        if depth == MAX_DEPTH {
            return Err(too_deep());
        }
        // These two change after they were weighed, and could come to hold themselves.
        if ["::Namespace", "::Loop"].iter().any(|name| object.type_name().ends_with(name)) {
            return Err(invalid("a namespace or a loop cannot be stored or compared; use its attributes"));
        }
        if value.kind() != ValueKind::Map {
            return object.try_iter().into_iter().flatten().try_for_each(|item| self.add(&item, depth + 1));
        }
        object.try_iter_pairs().into_iter().flatten().try_for_each(|(key, item)| {
            // Each key is hashed on the way.
            let counts_text = std::mem::replace(&mut self.counts_text, true);
            self.add(&key, depth + 1)?;
            self.counts_text = counts_text;
            self.add(&item, depth + 1)
        })
    }
}

pub fn too_deep() -> Error {
    invalid(format!("a value is nested more than {MAX_DEPTH} deep"))
}

/// The steps that a template has left.
pub fn left(state: &State) -> u64 {
    state.fuel_levels().map_or(0, |(_, left)| left)
}

fn pay(state: &State, values: &[Value], times: usize, counts_text: bool) -> Result<(), Error> {
    let mut scale = Scale { bytes: 0, most: left(state) * STEP_BYTES, counts_text };
    values.iter().try_for_each(|value| scale.add(value, 0))?;
    state.consume_fuel(scale.bytes.saturating_mul(times as u64) / STEP_BYTES)
}

/// Pays for looking at all of some values, so many times.
pub fn read(state: &State, values: &[Value], times: usize) -> Result<(), Error> {
    pay(state, values, times, true)
}

/// Pays for the shape of some values that are about to be kept.
pub fn keep(state: &State, values: &[Value]) -> Result<(), Error> {
    pay(state, values, 1, false)
}

/// Pays for the shape of a new list, dict or tuple. A list's items are [`listed`].
pub fn hold(state: &State, value: &Value) -> Result<Value, Error> {
    keep(state, std::slice::from_ref(value))?;
    if value.kind() != ValueKind::Seq || value.is_tuple() {
        return Ok(value.clone());
    }
    value.try_iter()?.map(|item| listed(state, &item)).collect()
}

/// A list in place of a lazy one, which hides what it was made from, and is walked to find an item.
pub fn listed(state: &State, value: &Value) -> Result<Value, Error> {
    let is_lazy = value.kind() == ValueKind::Iterable && value.downcast_object_ref::<Generator>().is_none();
    if is_lazy { filters::list(state, value.clone()) } else { Ok(value.clone()) }
}

//! What a value may be.

use blueshift_formats::{Fault, Overrides, Plan, Stage, TraceCategory, one_of};
use serde_json::Value;

/// The tokens in a page of the engine's cache.
pub const PAGE_TOKENS: u64 = 64;

/// The type and the range of a value.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Any,
    Flag,
    Text,
    /// From one bound to the other, both included.
    Number(f64, f64),
    /// Likewise.
    Whole(f64, f64),
    Choice(&'static [&'static str]),
    /// The values that can be honoured, as a JSON list, and why the others cannot.
    Only(&'static str, &'static str),
    PageSize,
    Stage,
    Category,
    /// A category or `all`, perhaps after a `-`.
    Selector,
    List(&'static Kind),
    /// An object with these keys, of which so many of the first are required.
    Record(&'static [(&'static str, Kind)], usize),
    /// A string, a list or an object, each of which is among these at most once; and that in words.
    Either(&'static [Kind], &'static str),
    Plan,
    Overrides,
}

impl Kind {
    pub fn check(self, value: &Value) -> Result<(), Fault> {
        let text = || value.as_str().ok_or_else(|| expected("a string"));
        match self {
            Self::Any => Ok(()),
            Self::Flag => value.as_bool().map(drop).ok_or_else(|| expected("true or false")),
            Self::Text => text().map(drop),
            Self::Number(least, most) | Self::Whole(least, most) => {
                let is_whole = matches!(self, Self::Whole(..));
                let fits = |number: &f64| (least..=most).contains(number) && !(is_whole && number.fract() != 0.0);
                let what = if is_whole { "a whole number" } else { "a number" };
                let refusal = || expected(&format!("{what} from {least} to {most}"));
                value.as_f64().filter(fits).map(drop).ok_or_else(refusal)
            }
            Self::Choice(known) => one_of("choice", text()?, known).map(drop).map_err(Fault::new),
            Self::Only(list, why) => {
                let is_same = |own: &Value| own == value || own.is_number() && own.as_f64() == value.as_f64();
                if listed(list).iter().any(is_same) {
                    return Ok(());
                }
                let allowed = list[1..list.len() - 1].replace(", ", " or ");
                Err(Fault::new(format!("only {allowed} can be honoured: {why}")))
            }
            Self::PageSize => match whole(value) {
                Some(tokens @ 1..) if tokens.is_multiple_of(PAGE_TOKENS) => Ok(()),
                _ => Err(expected(&format!("a multiple of {PAGE_TOKENS}, since a page here has that many tokens"))),
            },
            Self::Stage => text()?.parse::<Stage>().map(drop).map_err(Fault::new),
            Self::Category => text()?.parse::<TraceCategory>().map(drop).map_err(Fault::new),
            Self::Selector => {
                let name = text()?;
                one_of("trace category", name.strip_prefix('-').unwrap_or(name), &selectors())
                    .map(drop)
                    .map_err(Fault::new)
            }
            Self::List(item) => {
                let mut items = value.as_array().ok_or_else(|| expected("a list"))?.iter().enumerate();
                items.try_for_each(|(index, value)| item.check(value).map_err(|fault| fault.under(index)))
            }
            Self::Record(fields, required) => record(value, fields, required),
            Self::Either(kinds, what) => {
                let suits = |kind: &&Self| match kind {
                    Self::List(_) => value.is_array(),
                    Self::Record(..) => value.is_object(),
                    _ => value.is_string(),
                };
                kinds.iter().find(suits).ok_or_else(|| expected(what))?.check(value)
            }
            Self::Plan => Plan::parse(value).map(drop),
            Self::Overrides => Overrides::parse(value).map(drop),
        }
    }
}

fn record(value: &Value, fields: &[(&str, Kind)], required: usize) -> Result<(), Fault> {
    let names: Vec<_> = fields.iter().map(|&(name, _)| name).collect();
    for (name, value) in value.as_object().ok_or_else(|| expected("an object"))? {
        let (_, kind) = fields[one_of("key", name, &names).map_err(|why| Fault::new(why).under(name))?];
        if !value.is_null() {
            kind.check(value).map_err(|fault| fault.under(name))?;
        }
    }
    let missing = names[..required].iter().find(|name| value[name].is_null());
    missing.map_or(Ok(()), |name| Err(Fault::new(format!("it needs {name:?}"))))
}

pub(crate) fn expected(what: &str) -> Fault {
    Fault::new(format!("expected {what}"))
}

/// JSON makes no difference between 2 and 2.0.
pub(crate) fn whole(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64))
}

/// The values of an [`Only`](Kind::Only).
pub(crate) fn listed(list: &str) -> Vec<Value> {
    let Ok(Value::Array(values)) = serde_json::from_str(list) else { unreachable!("the table has JSON lists") };
    values
}

/// What a [`Selector`](Kind::Selector) may name.
pub(crate) fn selectors() -> Vec<&'static str> {
    TraceCategory::ALL.iter().map(|category| category.name()).chain(["all"]).collect()
}

//! Restates the rules on numbers and strings where llguidance would let an invalid value through, or fail on a valid
//! schema. Each new rule allows no more than the one that it replaces.

use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

type Keywords = Map<String, Value>;

/// llguidance holds numbers as f64, which beyond this skips whole ones.
const MOST_EXACT: f64 = ((1_u64 << 53) - 1) as f64;

/// An excluded bound moves inwards by this share of itself, which outlasts a rounding, or from zero to [`TINY`].
const NUDGE: f64 = 1e-15;
const TINY: f64 = 1e-30;

/// llguidance computes remainders in 32 bits, a digit at a time.
const STEPS: RangeInclusive<f64> = 1e-8..=1e8;

/// JSON Schema defines no other formats, so any other only annotates.
const ENFORCED_FORMATS: &str = "duration email hostname ipv4 ipv6 uri uuid";
const OTHER_FORMATS: &str =
    "idn-email idn-hostname iri iri-reference json-pointer regex relative-json-pointer uri-reference uri-template";

/// llguidance allows a leap day in any year and a leap second in any minute, which parsers refuse, as they do the year 0.
const DATE: &str = concat!(
    r"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)",
    r"-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)",
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29)",
);
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";

pub(super) fn check_exact(number: f64) -> Result<(), String> {
    if number.abs() > MOST_EXACT {
        return Err(format!("it needs a number beyond ±{MOST_EXACT}, which is not supported"));
    }
    Ok(())
}

pub(super) fn settle_numbers(keywords: &mut Keywords) -> Result<(), String> {
    if keywords.get("multipleOf").and_then(Value::as_f64).is_some_and(|step| !STEPS.contains(&step)) {
        return Err(format!("`multipleOf` must be from {:e} to {:e}", STEPS.start(), STEPS.end()));
    }
    for (inclusive, exclusive, inwards) in [("minimum", "exclusiveMinimum", 1.0), ("maximum", "exclusiveMaximum", -1.0)]
    {
        // In draft 4, a flag says whether the bound is exclusive.
        let is_flagged = keywords.get(exclusive) == Some(&true.into());
        for (name, is_exclusive) in [(inclusive, is_flagged), (exclusive, true)] {
            let Some(value) = keywords.get_mut(name) else { continue };
            let Some(bound) = value.as_f64() else { continue };
            let mut least = (bound * inwards).max(-MOST_EXACT);
            check_exact(least)?;
            // From 1 to 1.5, llguidance allows `1` even where that is excluded.
            if is_exclusive && least >= 0.0 && least.fract() == 0.0 {
                least += (least * NUDGE).max(TINY);
            }
            // In a Lark grammar it passes through text, and `serde_json` reads only integers back exactly.
            let bound = least * inwards;
            *value = if bound.fract() == 0.0 { (bound as i64).into() } else { bound.into() };
        }
    }
    Ok(())
}

pub(super) fn settle_format(keywords: &mut Keywords) -> Result<(), String> {
    let Some(format) = keywords.get("format").and_then(Value::as_str) else { return Ok(()) };
    let is_among = |formats: &str| formats.split(' ').any(|name| name == format);
    let pattern = match format {
        "date" => Some(format!("^{DATE}$")),
        "time" => Some(format!("^{TIME}$")),
        "date-time" => Some(format!("^{DATE}T{TIME}$")),
        _ if is_among(ENFORCED_FORMATS) => return Ok(()),
        _ if is_among(OTHER_FORMATS) => return Err(format!("the `format` {format} is not supported; leave it out")),
        _ => None,
    };
    keywords.shift_remove("format");
    // The schema may have a pattern of its own.
    if let Some(pattern) = pattern
        && let Value::Array(all) = keywords.entry("allOf").or_insert(json!([]))
    {
        all.push(json!({"pattern": pattern}));
    }
    Ok(())
}

//! Where templates lean on Python's behaviour, and neither MiniJinja nor its `pycompat` has it.

use minijinja::{
    Environment, Error, State, Value,
    value::{Tuple, ValueKind, from_args},
};

use super::invalid;

/// Rewrites a template's source where MiniJinja has no hook.
pub fn adapt(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let adapt_tag = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag.trim_matches(['-', '+']).trim());
        let is_variable = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.[]'\"".contains(c));
        let loops_over_variable =
            tag.starts_with("for ") && tag.split_once(" in ").is_some_and(|(_, v)| is_variable(v));
        match tag {
            // It only marks text for training, so a plain scope does.
            "generation" | "endgeneration" => piece.replacen("generation", "with", 1),
            // A template that needs tools fails without them by looping over None, which MiniJinja would allow.
            _ if loops_over_variable => piece.replacen(tag, &format!("{tag}|not_none"), 1),
            _ => piece.to_owned(),
        }
    };
    source.split_inclusive("{%").map(adapt_tag).collect()
}

pub fn install(env: &mut Environment) {
    env.add_filter(
        "not_none",
        |value: Value| if value.is_none() { Err(invalid("cannot loop over None")) } else { Ok(value) },
    );
    env.set_unknown_method_callback(call_method);
    // In Python strings and dicts are sequences too, and None cannot be iterated.
    let is_collection = |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
    };
    env.add_test("sequence", is_collection);
    env.add_test("iterable", is_collection);
}

fn call_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let argument = || from_args::<(&str,)>(args).map(|(text,)| text);
    let triple = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from).to_vec()));
    Ok(match (value.as_str(), method) {
        (Some(text), "removeprefix") => text.strip_prefix(argument()?).unwrap_or(text).into(),
        (Some(text), "removesuffix") => text.strip_suffix(argument()?).unwrap_or(text).into(),
        (Some(text), "partition") => {
            let separator = argument()?;
            triple(text.split_once(separator).map_or([text, "", ""], |(head, tail)| [head, separator, tail]))
        }
        (Some(text), "rpartition") => {
            let separator = argument()?;
            triple(text.rsplit_once(separator).map_or(["", "", text], |(head, tail)| [head, separator, tail]))
        }
        (Some(text), "rsplit") => {
            let (separator, splits): (&str, Option<i64>) = from_args(args)?;
            let parts =
                splits.and_then(|splits| usize::try_from(splits).ok()).map_or(usize::MAX, |n| n.saturating_add(1));
            text.rsplitn(parts, separator).collect::<Vec<_>>().into_iter().rev().collect()
        }
        // Positions count characters, as slices do.
        (Some(text), "find" | "rfind" | "index") if args.len() == 1 => {
            match if method == "rfind" { text.rfind(argument()?) } else { text.find(argument()?) } {
                Some(at) => text[..at].chars().count().into(),
                None if method == "index" => return Err(invalid("substring not found")),
                None => (-1).into(),
            }
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (wanted,): (&Value,) = from_args(args)?;
            value.try_iter()?.position(|item| item == *wanted).ok_or_else(|| invalid("item is not in list"))?.into()
        }
        (None, "copy") if matches!(value.kind(), ValueKind::Seq | ValueKind::Map) => value.clone(),
        _ => return minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    })
}

//! The methods of Python's strings, lists and dicts that MiniJinja's `pycompat` lacks, or has only in part.
//!
//! None changes its object: transformers' sandbox forbids `append` and its like too.

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Tuple, ValueKind, from_args},
};
use minijinja_contrib::pycompat::unknown_method_callback as pycompat;

use super::{
    arguments::{self, bind, flag, integer},
    fuel, invalid,
};

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    match (value.as_str(), method) {
        // The three that `source` writes into a template.
        (_, "_hold") => fuel::hold(state, value),
        (_, "_list") => fuel::listed(state, value),
        (_, "_item") => fuel::listed(state, value)?.get_item(from_args::<(&Value,)>(args)?.0),
        (Some(text), _) => string_method(state, text, method, args),
        (None, "index" | "count") if is_list => {
            let (wanted,): (&Value,) = from_args(args)?;
            fuel::read(state, std::slice::from_ref(value), 1)?;
            let mut places = value.try_iter()?.enumerate().filter(|(_, item)| item == wanted).map(|(at, _)| at);
            let found = if method == "count" { Some(places.count()) } else { places.next() };
            Ok(found.ok_or_else(|| invalid("item is not in list"))?.into())
        }
        (None, "copy") if is_list || value.kind() == ValueKind::Map => Ok(value.clone()),
        (None, "get") if value.kind() == ValueKind::Map => {
            let [Some(key), default] = bind(args, ["key", "default"])? else {
                return Err(ErrorKind::MissingArgument.into());
            };
            Ok(value.as_object().and_then(|map| map.get_value(&key)).or(default).unwrap_or(().into()))
        }
        (None, _) => pycompat(state, value, method, args).and_then(|view| fuel::listed(state, &view)),
    }
}

fn string_method(state: &mut State, text: &str, method: &str, args: &[Value]) -> Result<Value, Error> {
    let argument = || from_args::<(&str,)>(args).map(|(text,)| text);
    let triple = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from).to_vec()));
    Ok(match method {
        "removeprefix" => text.strip_prefix(argument()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(argument()?).unwrap_or(text).into(),
        "partition" => {
            let separator = argument()?;
            triple(text.split_once(separator).map_or([text, "", ""], |(head, tail)| [head, separator, tail]))
        }
        "rpartition" => {
            let separator = argument()?;
            triple(text.rsplit_once(separator).map_or(["", "", text], |(head, tail)| [head, separator, tail]))
        }
        "strip" | "lstrip" | "rstrip" => strip(state, text, method, args)?.into(),
        "split" | "rsplit" => split(state, text, method == "rsplit", args)?.into_iter().collect(),
        "format" => {
            pay_for_fields(state, text, args)?;
            pycompat(state, &text.into(), method, args)?
        }
        "splitlines" => {
            let [keep_ends] = bind(args, ["keepends"])?;
            let keep_ends = flag(keep_ends);
            state.consume_fuel(lines(text).count() as u64)?;
            lines(text).map(|(line, end)| [line, if keep_ends { end } else { "" }].concat()).collect()
        }
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => {
            search(state, text, method, args)?
        }
        "ljust" | "rjust" | "center" | "zfill" => pad(state, text, method, args)?.into(),
        "title" => {
            let is_cased = |c: char| c.is_lowercase() || c.is_uppercase();
            let capitalize = |word: &str| {
                let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
                first.to_uppercase() + &rest.to_lowercase()
            };
            text.split_inclusive(|c| !is_cased(c)).map(capitalize).collect::<String>().into()
        }
        _ => return pycompat(state, &text.into(), method, args),
    })
}

/// Any field of a format can take any argument, and any number in it can be a width.
fn pay_for_fields(state: &State, text: &str, args: &[Value]) -> Result<(), Error> {
    let fields = text.split_inclusive('}').filter(|piece| piece.ends_with('}'));
    // A brace can be the fill of a field, so a piece may have begun before it.
    let fields = fields.map(|piece| piece.find('{').map_or(piece, |start| &piece[start..]));
    let numbers = fields.flat_map(|field| field.split(|c: char| !c.is_ascii_digit()));
    numbers.filter_map(|digits| digits.parse::<u64>().ok()).try_for_each(|width| state.consume_fuel(width / 16))?;
    fuel::read(state, args, text.matches('{').count())
}

/// Python counts the four separators of ASCII as white space.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\x1c'..='\x1f')
}

fn strip<'a>(state: &State, text: &'a str, method: &str, args: &[Value]) -> Result<&'a str, Error> {
    let [characters] = bind(args, ["chars"])?;
    let characters = arguments::text(&characters)?;
    state.consume_fuel(text.len() as u64 * (characters.map_or(0, str::len) / 64) as u64)?;
    let goes = |c| characters.map_or_else(|| is_space(c), |characters| characters.contains(c));
    Ok(match method {
        "lstrip" => text.trim_start_matches(goes),
        "rstrip" => text.trim_end_matches(goes),
        _ => text.trim_matches(goes),
    })
}

fn split<'a>(state: &State, text: &'a str, from_end: bool, args: &[Value]) -> Result<Vec<&'a str>, Error> {
    let [separator, limit] = bind(args, ["sep", "maxsplit"])?;
    let limit = integer(limit)?.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    // No more parts are made than can be paid for.
    let limit = limit.min(fuel::left(state) as usize);
    let mut parts: Vec<_> = match arguments::text(&separator)? {
        Some("") => return Err(invalid("empty separator")),
        Some(separator) if from_end => text.rsplitn(limit.saturating_add(1), separator).collect(),
        Some(separator) => text.splitn(limit.saturating_add(1), separator).collect(),
        None => words(text, from_end, limit),
    };
    state.consume_fuel(parts.len() as u64)?;
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

/// Up to `limit` words, in the order in which they are met, and what is left.
fn words(mut rest: &str, from_end: bool, limit: usize) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        rest = if from_end { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
        let cut = if from_end { rest.rsplit_once(is_space).map(|(a, b)| (b, a)) } else { rest.split_once(is_space) };
        let Some((word, more)) = cut.filter(|_| words.len() < limit) else { break };
        words.push(word);
        rest = more;
    }
    words.extend(Some(rest).filter(|rest| !rest.is_empty()));
    words
}

/// Each line, and the break that ends it.
pub fn lines(mut rest: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_break = |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        let (line, after) =
            Some(rest).filter(|rest| !rest.is_empty())?.split_at(rest.find(is_break).unwrap_or(rest.len()));
        let end;
        (end, rest) =
            after.split_at(if after.starts_with("\r\n") { 2 } else { after.chars().next().map_or(0, char::len_utf8) });
        Some((line, end))
    })
}

/// The methods that look within a range. Positions count characters, as slices do.
fn search(state: &mut State, text: &str, method: &str, args: &[Value]) -> Result<Value, Error> {
    let [wanted, start, end] = bind(args, ["sub", "start", "end"])?;
    let length = text.chars().count() as i64;
    let position = |index: i64| (if index < 0 { index + length } else { index }).clamp(0, length) as usize;
    let (start, end) = (position(integer(start)?.unwrap_or(0)), position(integer(end)?.unwrap_or(length)));
    let part = Value::from(text.chars().take(end).skip(start).collect::<String>());
    let finder = match method {
        "find" | "index" => "find",
        "rfind" | "rindex" => "rfind",
        _ => return pycompat(state, &part, method, wanted.as_slice()),
    };
    match pycompat(state, &part, finder, wanted.as_slice())?.as_usize() {
        Some(at) => Ok((start + at).into()),
        None if method == finder => Ok((-1).into()),
        None => Err(invalid("substring not found")),
    }
}

fn pad(state: &State, text: &str, method: &str, args: &[Value]) -> Result<String, Error> {
    let (width, fill): (i32, Option<char>) = from_args(args)?;
    let missing = (width.max(0) as usize).saturating_sub(text.chars().count());
    state.consume_fuel(missing as u64)?;
    let (sign, digits) = text.split_at(usize::from(method == "zfill" && text.starts_with(['+', '-'])));
    let fill = fill.unwrap_or(if method == "zfill" { '0' } else { ' ' }).to_string();
    let before = match method {
        "ljust" => 0,
        "center" => missing / 2 + (missing & width as usize & 1),
        _ => missing,
    };
    Ok([sign, &fill.repeat(before), digits, &fill.repeat(missing - before)].concat())
}

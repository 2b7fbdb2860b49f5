//! Rewrites a template's tags where Jinja and MiniJinja differ and MiniJinja has no hook, and puts in the calls that
//! pay [fuel](super::fuel) for what it does not count.
//!
//! Text, comments and line numbers stay as they are. What cannot be read here is refused, so that no tag runs unseen.

use super::{
    expression::{HOLD, Item, Kind, expression},
    reader::{MAX_TOKENS, Reader, before},
};

/// Published templates have up to 20 kB.
const MAX_SOURCE_BYTES: usize = 256 << 10;

pub fn adapt(source: &str) -> Result<String, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than the limit of {} KiB", MAX_SOURCE_BYTES >> 10));
    }
    // MiniJinja's parser recurses for each.
    if source.matches("elif").count() > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TOKENS} `elif` tags"));
    }
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (mut adapted, mut rest) = (String::new(), &source[..]);
    while let Some(start) = rest.as_bytes().windows(2).position(|pair| matches!(pair, b"{{" | b"{%" | b"{#")) {
        adapted += &rest[..start];
        let mut reader = Reader::new(&rest[start..]);
        adapted += &tag(&mut reader).ok_or_else(|| {
            let line = before(&rest[start..], &source).matches('\n').count() + 1;
            match reader.is_too_long() {
                true => format!("the tag on line {line} has an expression of more than {MAX_TOKENS} tokens"),
                false => format!("the tag on line {line} is malformed, or does not end"),
            }
        })?;
        rest = reader.rest;
    }
    Ok(adapted + rest)
}

/// Reads the tag that the reader is at, and gives it adapted.
fn tag(reader: &mut Reader) -> Option<String> {
    let (source, (opening, inside)) = (reader.rest, reader.rest.split_at(2));
    if opening == "{#" {
        reader.rest = inside.split_once("#}")?.1;
        return Some(before(reader.rest, source).into());
    }
    reader.rest = inside.strip_prefix(['-', '+']).unwrap_or(inside);
    let head = before(reader.rest, source).to_owned();
    if opening == "{{" {
        return Some(head + &expression(reader.items(&["}}", "-}}"], None)?, false));
    }
    let name = reader.token()?;
    let first = match &name.text[..] {
        // The parameters that may follow are no tuple.
        "call" if reader.rest.trim_start().starts_with('(') => Some(Item::new("", Kind::Operand)),
        "filter" => Some(Item { kind: Kind::Callee, ..reader.token()? }),
        _ => None,
    };
    let items = reader.items(&["%}", "-%}", "+%}"], first)?;
    if name.text == "raw" {
        reader.rest = reader.rest.match_indices("{%").find_map(|(at, _)| after_end_of_raw(&reader.rest[at + 2..]))?;
        return Some(before(reader.rest, source).into());
    }
    Some(head + &statement(name, items))
}

fn after_end_of_raw(inside: &str) -> Option<&str> {
    let unsigned = |text| str::strip_prefix(text, ['-', '+']).unwrap_or(text);
    unsigned(unsigned(inside).trim_ascii_start().strip_prefix("endraw")?.trim_ascii_start()).strip_prefix("%}")
}

fn statement(name: Item, mut items: Vec<Item>) -> String {
    // Jinja allows Python's colon at the end.
    if let [.., colon, _] = &mut items[..]
        && colon.text == ":"
    {
        colon.text.clear();
    }
    let position = |text: &str| items.iter().position(|item| item.text == text);
    let (last, has_attribute) = (items.len() - 1, |targets: &[Item]| targets.iter().any(|it| it.text.contains('.')));
    match (&name.text[..], position("in"), position("=")) {
        ("for", Some(start), _) => {
            let ends = |item: &Item| item.kind == Kind::Other && matches!(&item.text[..], "if" | "recursive");
            let end = items[start..].iter().position(ends).map_or(last, |length| start + length);
            assign(&mut items, start, end, [" (", ")|_loop "]);
            // It compares nothing.
            items[start].text.push(' ');
        }
        // A namespace's attribute outlives a turn of a loop, and a comma makes a tuple.
        ("set", _, Some(start)) if has_attribute(&items[..start]) || position(",").is_some() => {
            assign(&mut items, start, last, [" [(", &format!(")]{HOLD}[0] ")]);
        }
        ("set", _, None) if has_attribute(&items) => items.insert(last, Item::new("|_read ", Kind::Other)),
        ("set" | "with", _, Some(start)) => assign(&mut items, start, last, ["", ""]),
        _ => {}
    }
    let keyword = match &name.text[..] {
        // It only marks text for training, so a plain scope does.
        "generation" => "with",
        "endgeneration" => "endwith",
        other => other,
    };
    [&name.space, keyword, &expression(items, false)].concat()
}

/// Takes the items before `start` for names, and puts brackets around those between it and `end`.
fn assign(items: &mut Vec<Item>, start: usize, end: usize, [open, close]: [&str; 2]) {
    items[..start].iter_mut().for_each(|names| names.text = names.text.replace(HOLD, ""));
    items.insert(end, Item::new(close, Kind::Other));
    items.insert(start + 1, Item::new(open, Kind::Other));
}

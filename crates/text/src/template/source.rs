//! Rewrites a template's tags where Jinja and MiniJinja differ, and MiniJinja has no hook.
//!
//! Text, comments and line numbers stay as they are. So does whatever cannot be read here, for MiniJinja to report.

/// More than MiniJinja's parser takes.
const MAX_DEPTH: usize = 200;

const KEYWORDS: [&str; 8] = ["and", "or", "not", "in", "is", "if", "else", "recursive"];

pub fn adapt(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (mut adapted, mut rest) = (String::new(), &source[..]);
    while let Some((text, after)) = next_tag(rest) {
        adapted += &text;
        rest = after;
    }
    adapted + rest
}

/// The source up to the end of its first tag, adapted, and what follows.
fn next_tag(source: &str) -> Option<(String, &str)> {
    let start = source.as_bytes().windows(2).position(|pair| matches!(pair, b"{{" | b"{%" | b"{#"))?;
    let (opening, inside) = (&source[start..start + 2], &source[start + 2..]);
    if opening == "{#" {
        let rest = inside.split_once("#}")?.1;
        return Some((before(rest, source).into(), rest));
    }
    let mut reader = Reader { rest: inside.strip_prefix(['-', '+']).unwrap_or(inside) };
    let head = before(reader.rest, source);
    if opening == "{{" {
        let items = reader.items(&["}}", "-}}"], 0)?;
        return Some((head.to_owned() + &expression(items), reader.rest));
    }
    let name = reader.token()?;
    let items = reader.items(&["%}", "-%}", "+%}"], 0)?;
    if name.text == "raw" {
        let is_end = |tag: &&str| tag[2..].trim_start_matches(['-', '+']).trim_start().starts_with("endraw");
        let rest = reader.rest.match_indices("{%").map(|(at, _)| &reader.rest[at..]).find(is_end)?;
        return Some((before(rest, source).into(), rest));
    }
    Some((head.to_owned() + &statement(name, items), reader.rest))
}

/// What comes before `rest`, which is the end of `whole`.
fn before<'a>(rest: &str, whole: &'a str) -> &'a str {
    &whole[..whole.len() - rest.len()]
}

/// An operand with its attributes, calls and filters; or an operator, a keyword or a closing bracket.
struct Item {
    space: String,
    text: String,
    is_operand: bool,
}

impl Item {
    fn is_string(&self) -> bool {
        self.text.starts_with(['"', '\'']) && self.text.ends_with(['"', '\''])
    }

    fn is_marked_safe(&self) -> bool {
        self.text.rsplit_once('|').is_some_and(|(_, filter)| filter.trim() == "safe")
    }

    fn append(&mut self, next: &Self) {
        self.text.extend([&next.space[..], &next.text]);
    }
}

struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    /// A word, a number, a string or one character.
    fn token(&mut self) -> Option<Item> {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let start = self.rest.trim_start();
        let first = start.chars().next()?;
        let length = match first {
            '"' | '\'' => string_length(start)?,
            _ if is_word(first) => start.find(|c| !is_word(c))?,
            _ => first.len_utf8(),
        };
        let (space, text) = (before(start, self.rest), &start[..length]);
        self.rest = &start[length..];
        let is_operand = matches!(first, '"' | '\'') || is_word(first) && !KEYWORDS.contains(&text);
        Some(Item { space: space.into(), text: text.into(), is_operand })
    }

    /// The items up to and with one of `ends`. What is in brackets is adapted on the way.
    fn items(&mut self, ends: &[&str], depth: usize) -> Option<Vec<Item>> {
        let mut items: Vec<Item> = Vec::new();
        loop {
            let start = self.rest.trim_start();
            if let Some(end) = ends.iter().find(|&end| start.starts_with(end)) {
                items.push(Item { space: before(start, self.rest).into(), text: (*end).into(), is_operand: false });
                self.rest = &start[end.len()..];
                return Some(items);
            }
            let mut item = self.token()?;
            let is_suffix = matches!(&item.text[..], "." | "|" | "(" | "[");
            match &item.text[..] {
                "(" | "[" | "{" if depth == MAX_DEPTH => return None,
                "(" => item = self.group(item, ")", depth)?,
                "[" => item = self.group(item, "]", depth)?,
                "{" => item = self.group(item, "}", depth)?,
                "." | "|" => item.append(&self.token()?),
                _ => {}
            }
            match items.last_mut() {
                Some(last) if last.is_operand && (is_suffix || item.is_string() && last.is_string()) => {
                    last.append(&item)
                }
                _ => items.push(item),
            }
        }
    }

    fn group(&mut self, open: Item, close: &str, depth: usize) -> Option<Item> {
        let text = open.text + &expression(self.items(&[close], depth + 1)?);
        Some(Item { space: open.space, text, is_operand: true })
    }
}

/// The bytes of the string literal that `source` starts with.
fn string_length(source: &str) -> Option<usize> {
    let bytes = source.as_bytes();
    let mut at = 1;
    while *bytes.get(at)? != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

fn statement(name: Item, mut items: Vec<Item>) -> String {
    // Jinja allows Python's colon at the end.
    if let [.., colon, _] = &mut items[..]
        && colon.text == ":"
    {
        colon.text.clear();
    }
    if let Some(start) = items.iter().position(|item| name.text == "for" && item.text == "in") {
        let end = items.iter().skip(start).position(|item| matches!(&item.text[..], "if" | "recursive"));
        let end = end.map_or(items.len() - 1, |length| start + length);
        let bracket = |text: &str| Item { space: String::new(), text: text.into(), is_operand: false };
        items.insert(end, bracket(")|_loop "));
        items.insert(start + 1, bracket(" ("));
    }
    let keyword = match &name.text[..] {
        // It only marks text for training, so a plain scope does.
        "generation" => "with",
        "endgeneration" => "endwith",
        other => other,
    };
    [&name.space, keyword, &expression(items)].concat()
}

fn expression(mut items: Vec<Item>) -> String {
    format_by_percent(&mut items);
    escape_beside_markup(&mut items);
    print_beside_tilde(&mut items);
    items.iter().flat_map(|item| [&item.space[..], &item.text]).collect()
}

/// `'%s' % value`.
fn format_by_percent(items: &mut [Item]) {
    for at in 0..items.len() {
        if let [format, percent, values, ..] = &mut items[at..]
            && format.is_string()
            && percent.text == "%"
            && values.is_operand
        {
            percent.text = "|_percent(".into();
            values.text.push(')');
        }
    }
}

/// `+` escapes for HTML whatever it adds to a string that is marked `safe`.
fn escape_beside_markup(items: &mut [Item]) {
    let is_marked = |item: &Item| item.is_operand && item.is_marked_safe();
    let in_sum = |item: &Item| item.is_operand || matches!(&item.text[..], "+" | "~");
    for sum in items.chunk_by_mut(|left, right| in_sum(left) && in_sum(right) && left.is_operand != right.is_operand) {
        // `~` takes the mark off.
        if sum.len() > 1 && sum.iter().any(is_marked) && sum.iter().all(|item| item.text != "~") {
            sum.iter_mut().filter(|item| item.is_operand).for_each(|operand| operand.text += "|escape");
        }
    }
}

/// `~` turns its operands to text, which must be Python's.
fn print_beside_tilde(items: &mut [Item]) {
    for at in 0..items.len() {
        let neighbours = [at.wrapping_sub(1), at + 1].map(|at| items.get(at).map_or("", |item| &item.text));
        let binds_closer = neighbours.iter().any(|&text| matches!(text, "*" | "/" | "%" | "is" | "not" | "|_percent("));
        if items[at].is_operand && !items[at].is_string() && neighbours.contains(&"~") && !binds_closer {
            items[at].text += "|string";
        }
    }
}

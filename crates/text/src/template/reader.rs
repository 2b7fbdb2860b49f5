//! Cuts a tag into operands and operators. Each operand's attributes, subscripts, calls, filters and tests are
//! rewritten as they are met.

use super::expression::{HOLD, Item, Kind, expression};

/// In an expression, where of a list's items only the longest counts. MiniJinja recurses for each operator.
pub const MAX_TOKENS: usize = 500;

/// The filters and tests that do not look into their input, or that bound their own work.
const SHALLOW: &str = "attr boolean count d default defined divisibleby even false first float integer items iterable \
    last length list mapping none number odd safe sequence string tojson trim true undefined";

/// What comes before `rest`, which is the end of `whole`.
pub fn before<'a>(rest: &str, whole: &'a str) -> &'a str {
    &whole[..whole.len() - rest.len()]
}

pub struct Reader<'a> {
    pub rest: &'a str,
    /// As [`MAX_TOKENS`] counts them.
    tokens: usize,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { rest: source, tokens: 0 }
    }

    pub fn is_too_long(&self) -> bool {
        self.tokens > MAX_TOKENS
    }

    /// A word, a number, a string or a sign.
    pub fn token(&mut self) -> Option<Item> {
        self.tokens += 1;
        let start = Some(self.rest.trim_start()).filter(|_| !self.is_too_long())?;
        let first = start.chars().next()?;
        let (length, kind) = match first {
            '"' | '\'' => (string_length(start)?, Kind::Operand),
            _ if is_word(first) => (word_length(start)?, Kind::Operand),
            _ if ["**", "//", "==", "!=", "<=", ">="].iter().any(|sign| start.starts_with(sign)) => (2, Kind::Other),
            _ => (first.len_utf8(), Kind::Other),
        };
        let space = before(start, self.rest).into();
        self.rest = &start[length..];
        Some(Item { space, ..Item::new(&start[..length], kind) })
    }

    /// The items after `first`, up to and with one of `ends`.
    pub fn items(&mut self, ends: &[&str], first: Option<Item>) -> Option<Vec<Item>> {
        let (mut items, outer, mut most) = (Vec::from_iter(first), self.tokens, 0);
        loop {
            let start = self.rest.trim_start();
            if let Some(end) = ends.iter().find(|&end| start.starts_with(end)) {
                items.push(Item { space: before(start, self.rest).into(), ..Item::new(end, Kind::Other) });
                (self.rest, self.tokens) = (&start[end.len()..], self.tokens.max(most));
                return Some(items);
            }
            let mut item = self.token()?;
            if let Some(last) = items.last_mut().filter(|last| last.is_operand())
                && self.extend(last, &item)?
            {
                continue;
            }
            item.kind = kind(&item, items.last());
            match &item.text[..] {
                "," => (most, self.tokens) = (most.max(self.tokens), outer),
                "(" | "[" | "{" => self.literal(&mut item)?,
                "not" if item.kind == Kind::Other && items.last().is_some_and(Item::is_operand) => {
                    item.append(&self.token()?);
                }
                _ => {}
            }
            items.push(item);
        }
    }

    /// A list, a dict, a tuple or an expression in brackets, after its opening.
    fn literal(&mut self, item: &mut Item) -> Option<()> {
        let close = [("(", ")"), ("[", "]"), ("{", "}")].into_iter().find(|(open, _)| item.text == *open)?.1;
        let inner = self.items(&[close], None)?;
        let is_container = close != ")" || inner.iter().any(|item| item.text == ",");
        item.text.extend([&expression(inner, false)[..], if is_container { HOLD } else { "" }]);
        item.kind = Kind::Operand;
        Some(())
    }

    /// Adds to an operand what `next` begins, if that belongs to it.
    fn extend(&mut self, operand: &mut Item, next: &Item) -> Option<bool> {
        let (kind, text) = match &next.text[..] {
            "." => match self.token()? {
                index if is_far(&index) && !operand.is_number() => (Kind::Operand, format!("._item({})", index.text)),
                name => (Kind::Callee, [".", &name.space, &name.text].concat()),
            },
            "|" | "is" => {
                let (mut words, mut name) = (next.text.clone(), self.token()?);
                if name.text == "not" && next.text == "is" {
                    words.extend([name.space, name.text]);
                    name = self.token()?;
                }
                if !SHALLOW.split(' ').any(|shallow| shallow == name.text) {
                    operand.text += "|_read ";
                }
                (if next.text == "is" { Kind::Test } else { Kind::Callee }, words + &name.space + &name.text)
            }
            "(" => {
                let inner = self.items(&[")"], None)?;
                // MiniJinja divides by the number of these arguments.
                let may_be_none = inner.len() == 1 || inner[0].text.starts_with('*');
                if may_be_none && operand.text.ends_with("cycle") {
                    return None;
                }
                (Kind::Operand, "(".to_owned() + &expression(inner, operand.kind != Kind::Operand))
            }
            "[" if operand.kind != Kind::Test => (Kind::Operand, subscript(self.items(&["]"], None)?)),
            _ if next.is_string() && operand.is_string() => (Kind::Operand, next.text.clone()),
            _ => return Some(false),
        };
        operand.text.extend([&next.space[..], &text]);
        operand.kind = kind;
        Some(true)
    }
}

fn subscript(mut inner: Vec<Item>) -> String {
    if inner.iter().any(|item| item.text == ":") {
        return format!("._list()[{}._list()", expression(inner, false));
    }
    if matches!(&inner[..], [key, _] if key.is_constant() && !is_far(key)) {
        return "[".to_owned() + &expression(inner, false);
    }
    inner.last_mut().expect("there is a closing bracket").text = ")".into();
    "._item(".to_owned() + &expression(inner, true)
}

/// Whether finding this index in a string is work.
fn is_far(index: &Item) -> bool {
    index.is_number() && index.text.len() > 3
}

/// As MiniJinja takes a token after the `last` item. It reserves no word, so one is a name wherever a name may stand.
fn kind(item: &Item, last: Option<&Item>) -> Kind {
    let follows_operand = last.is_some_and(Item::is_operand);
    let begins_clause = last.is_none_or(|last| last.kind == Kind::Other && !last.compares());
    let follows_test = last.is_some_and(|last| last.kind == Kind::Test);
    match &item.text[..] {
        "and" | "or" | "else" if follows_operand => Kind::Other,
        "if" | "in" | "not" | "recursive" if follows_operand && !follows_test => Kind::Other,
        "not" if begins_clause => Kind::Other,
        "+" | "-" | "~" if follows_operand => Kind::Sum,
        "*" | "**" | "/" | "//" | "%" if follows_operand => Kind::Product,
        "-" => Kind::Product,
        _ => item.kind,
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The bytes of the word or the digits that `source` starts with, and of an exponent.
fn word_length(source: &str) -> Option<usize> {
    let (word, rest) = source.split_at(source.find(|c| !is_word(c))?);
    let has_exponent = word.strip_suffix(['e', 'E']).is_some_and(|digits| digits.parse::<u128>().is_ok());
    match rest.strip_prefix(['-', '+']).filter(|_| has_exponent) {
        Some(power) => Some(word.len() + 1 + power.find(|c: char| !c.is_ascii_digit())?),
        None => Some(word.len()),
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

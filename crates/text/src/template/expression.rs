//! Rewrites the operators of an expression.

use std::mem;

/// Follows each list, dict and tuple that a template makes. See [`fuel::hold`](super::fuel::hold).
pub const HOLD: &str = "._hold()";

/// Comparing with a constant of this length is no more work than a step.
const SHORT_BYTES: usize = 256;

/// From what binds most closely to what binds least.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Kind {
    Operand,
    /// An operand that ends with the name of a filter or an attribute.
    Callee,
    /// One that ends with the name of a test.
    Test,
    /// `*` and its like, and a minus sign.
    Product,
    Sum,
    /// A comparison, a keyword, a comma or a bracket.
    Other,
}

/// An operand with its attributes, calls and filters; or an operator, a keyword or a closing bracket.
pub struct Item {
    pub space: String,
    pub text: String,
    pub kind: Kind,
}

impl Item {
    pub fn new(text: &str, kind: Kind) -> Self {
        Self { space: String::new(), text: text.into(), kind }
    }

    pub fn is_operand(&self) -> bool {
        self.kind <= Kind::Test
    }

    pub fn is_string(&self) -> bool {
        self.text.starts_with(['"', '\'']) && self.text.ends_with(['"', '\''])
    }

    pub fn is_number(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_digit())
            && self.text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    }

    pub fn is_constant(&self) -> bool {
        let is_named = matches!(&self.text[..], "none" | "None" | "true" | "True" | "false" | "False");
        is_named || self.is_number() || self.is_string() && self.text.len() <= SHORT_BYTES
    }

    pub fn compares(&self) -> bool {
        self.searches() || matches!(&self.text[..], "==" | "!=" | "<" | "<=" | ">" | ">=")
    }

    /// `in`, or `not in`.
    fn searches(&self) -> bool {
        self.kind == Kind::Other && self.text.ends_with("in")
    }

    fn is_marked_safe(&self) -> bool {
        self.text.rsplit_once('|').is_some_and(|(_, filter)| filter.trim() == "safe")
    }

    pub fn append(&mut self, next: &Self) {
        self.text.extend([&next.space[..], &next.text]);
    }
}

/// The text of some items, which end with a bracket. If they `are_arguments`, each is paid for as read.
pub fn expression(items: Vec<Item>, are_arguments: bool) -> String {
    let mut items = bracket_arguments_of_tests(items);
    format_by_percent(&mut items);
    escape_beside_markup(&mut items);
    let items = rewrite(items, Kind::Product, &|before, term, after| {
        let is_beside = |sign: &str| [before, after.first()].iter().flatten().any(|item| item.text == sign);
        let is_added = is_beside("+") && !is_constant(term);
        let mut text = text(term);
        if is_added || term.iter().any(|item| item.text == "*") {
            text = format!("[{text}]{HOLD}[0]");
        }
        // `~` turns its operands to text, which must be Python's.
        if is_beside("~") && !matches!(term, [only] if only.is_string()) { format!("({text})|string") } else { text }
    });
    let items = rewrite(items, Kind::Sum, &|before, sum, after| {
        let [next, later @ ..] = after else { return text(sum) };
        // A comparison takes no longer than either side is large.
        let meets_constant = matches!(later, [other, end, ..] if other.is_constant() && end.kind == Kind::Other);
        let is_compared = next.searches() || next.compares() && !meets_constant;
        let is_searched = before.is_some_and(|before| before.searches() || before.text == "**");
        let is_read = is_compared || is_searched || are_arguments && next.text != "=";
        if is_read && !is_constant(sum) { format!("({})|_read ", text(sum)) } else { text(sum) }
    });
    items.iter().flat_map(|item| [&item.space[..], &item.text]).collect()
}

fn is_constant(run: &[Item]) -> bool {
    matches!(run, [only] if only.is_constant())
}

/// But for the space before them.
fn text(run: &[Item]) -> String {
    run.iter().flat_map(|item| [&item.space[..], &item.text]).skip(1).collect()
}

/// The new text of a run, from the item before it, the run, and all after it.
type Rewriting<'a> = &'a dyn Fn(Option<&Item>, &[Item], &[Item]) -> String;

/// Makes one operand of each run of items that bind at least as closely as `kind`.
fn rewrite(mut items: Vec<Item>, kind: Kind, new_text: Rewriting) -> Vec<Item> {
    let (mut rewritten, mut rest) = (Vec::new(), &mut items[..]);
    while !rest.is_empty() {
        let length = rest.iter().take_while(|item| item.kind <= kind).count();
        let (run, after) = rest.split_at_mut(length.max(1));
        let item = match length {
            0 => Item::new(&run[0].text, run[0].kind),
            _ => Item::new(&new_text(rewritten.last(), run, after), Kind::Operand),
        };
        rewritten.push(Item { space: mem::take(&mut run[0].space), ..item });
        rest = after;
    }
    rewritten
}

/// `x is in y`.
fn bracket_arguments_of_tests(items: Vec<Item>) -> Vec<Item> {
    let mut joined = Vec::<Item>::new();
    for item in items {
        match joined.last_mut().filter(|last| last.kind == Kind::Test && item.is_operand()) {
            Some(test) => test.text.extend(["((", &item.space, &item.text, ")|_read)"]),
            None => joined.push(item),
        }
    }
    joined
}

/// `'%s' % value`.
fn format_by_percent(items: &mut [Item]) {
    for at in 0..items.len() {
        if let [format, percent, values, ..] = &mut items[at..]
            && format.is_string()
            && percent.text == "%"
            && values.is_operand()
        {
            percent.text = "|_percent(".into();
            values.text.push(')');
        }
    }
}

/// `+` escapes for HTML whatever it adds to a string that is marked `safe`.
fn escape_beside_markup(items: &mut [Item]) {
    let is_marked = |item: &Item| item.is_operand() && item.is_marked_safe();
    let in_sum = |item: &Item| item.is_operand() || matches!(&item.text[..], "+" | "~");
    for sum in
        items.chunk_by_mut(|left, right| in_sum(left) && in_sum(right) && left.is_operand() != right.is_operand())
    {
        // `~` takes the mark off.
        if sum.len() > 1 && sum.iter().any(is_marked) && sum.iter().all(|item| item.text != "~") {
            sum.iter_mut().filter(|item| item.is_operand()).for_each(|operand| operand.text += "|escape");
        }
    }
}

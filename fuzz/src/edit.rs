//! One change to a sample's files.
//!
//! ```text
//! kind u8 | seed of the place u24 | seed of the value u16 | a word, which may be empty
//! ```

use std::{collections::BTreeMap, env, sync::LazyLock};

use blueshift_testkit::Rng;
use serde_json::{Value, json};

use super::file::File;

/// Values at the edges of what is checked, and of what is not.
static EXTREMES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let powers = [3, 5, 8, 10, 16, 20, 24, 30, 31, 32, 53, 62, 63].map(|bits| 1_u64 << bits);
    let numbers = powers.into_iter().flat_map(|power| [power - 1, power, power + 1]).map(Value::from);
    let others = json!([
        0, 0, 0, 1, 1, 2, 3, 4, -1, -2, u64::MAX, i64::MIN, 0.0, 0.5, 1.0, -1.5, 1e-45, 1e-300, 1e30, 1e300,
        null, true, false, [], [0], [[]], [0, 0], [1, u64::MAX], [""], {}, { "": null }, vec![1; 2000],
        "", " ", "é🌊", "\u{1b}[2J", "\0", "a".repeat(3000), "(a*)*b", "(", "{{", "<0x",
        "..", "../a", "a/../../b", "/a", "a\\b", "C:a", "../base", "../../base",
    ]);
    numbers.chain(others.as_array().unwrap().clone()).collect()
});

/// What means something in text, in a reply or as a number.
#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"", b"\0", b"\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\x01", b"\x09", b"\x80", b"\x1b",
    b" ", b"\n", b"\r\n", b"\"", b"'", b"\\", b"\\u", b"\\ud83c", b"\\x", b"\\U", b"{", b"}", b"[", b"]", b"(", b")",
    b",", b":", b"=", b"<", b">", b"-", b".", b"0", b"1e999", b"null", b"None", b"\xc3\xa9", b"\xef\xbb\xbf",
];

/// Every key of every sample, with some of the values that it has there.
pub struct Stock(Vec<(String, Vec<Value>)>);

impl Stock {
    pub fn of<'a>(files: impl Iterator<Item = &'a File>) -> Self {
        let (mut all, mut left) = (BTreeMap::<_, Vec<_>>::new(), Vec::from_iter(files.filter_map(File::as_tree)));
        while let Some(node) = left.pop() {
            left.extend(node.as_array().into_iter().flatten());
            // The keys of a vocabulary or of a map of tensors would crowd out the settings.
            let is_setting = |(key, value): &(&String, &Value)| {
                value["shape"].is_null() && !key.ends_with(".weight") && !key.ends_with(".bias")
            };
            for field @ (key, value) in node.as_object().filter(|fields| fields.len() < 100).into_iter().flatten() {
                left.push(value);
                if is_setting(&field) {
                    let values = all.entry(key.clone()).or_default();
                    values.extend((values.len() < 32 && !values.contains(value)).then(|| value.clone()));
                }
            }
        }
        Self(all.into_iter().collect())
    }

    fn any(&self, rng: &mut Rng) -> (&str, &Value) {
        let (key, values) = pick(&self.0, rng);
        (key, pick(values, rng))
    }

    fn under(&self, key: &str, rng: &mut Rng) -> Option<&Value> {
        self.0.binary_search_by(|(known, _)| known.as_str().cmp(key)).ok().map(|at| pick(&self.0[at].1, rng))
    }
}

pub struct Edit<'a> {
    kind: u8,
    place: Rng,
    value: Rng,
    word: &'a [u8],
}

impl<'a> Edit<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (&[kind, a, b, c, d, e], word) = line.split_first_chunk()?;
        let [place, value] = [[a, b, c, 0], [d, e, 0, 1]].map(|seed| Rng::new(u32::from_le_bytes(seed).into()));
        Some(Self { kind, place, value, word })
    }

    pub fn apply(mut self, files: &mut Vec<(String, File)>, stock: &Stock) {
        let open = Vec::from_iter((0..files.len()).filter(|&at| !files[at].1.is_kept));
        if open.is_empty() {
            return;
        }
        let at = *pick(&open, &mut self.place);
        let (name, file) = &mut files[at];
        show(|| format!("in {name}:"));
        match self.kind {
            255 => {
                show(|| "it is missing".into());
                files.remove(at);
            }
            0..224 if file.as_tree().is_some() => {
                if let Some((old, new)) = file.edit_tree().and_then(|tree| self.change_tree(tree, stock)) {
                    show(|| format!("every {old} is {new:.100}"));
                    let trees = files.iter_mut().filter_map(|(_, file)| file.edit_tree());
                    trees.for_each(|tree| replace_all(tree, &old, &new));
                }
            }
            _ => self.change_bytes(file),
        }
    }

    /// Gives a value and its replacement, if all files are to agree on that.
    fn change_tree(&mut self, tree: &mut Value, stock: &Stock) -> Option<(Value, Value)> {
        let kind = self.kind % 8;
        let (path, node) = self.descend(tree, kind >= 5);
        let (rng, word) = (&mut self.value, String::from_utf8_lossy(self.word));
        let fresh = |rng: &mut Rng| match &*word {
            "" => pick(&EXTREMES, rng).clone(),
            word => word.parse().unwrap_or_else(|_| word.into()),
        };
        match (kind, &mut *node) {
            (2, _) => *node = stock.under(path.rsplit('/').next()?, rng).cloned().unwrap_or_else(|| fresh(rng)),
            (3, old) => *old = near(old, rng),
            (4, old @ (Value::Number(_) | Value::String(_))) => {
                return Some((old.clone(), if rng.below(2) == 0 { near(old, rng) } else { fresh(rng) }));
            }
            (5, Value::Object(fields)) if !fields.is_empty() => {
                let key = fields.keys().nth(rng.below(fields.len()))?.clone();
                show(|| format!("{path} lacks {key:?}"));
                fields.shift_remove(&key);
                return None;
            }
            (6 | 7, Value::Object(fields)) => {
                let (key, value) = stock.any(rng);
                let key = if word.is_empty() { key } else { &word };
                let value = if kind == 6 { value } else { pick(&EXTREMES, rng) };
                show(|| format!("{path} has {key:?}: {:.300}", value.to_string()));
                fields.insert(key.into(), value.clone());
                return None;
            }
            (5.., Value::Array(items)) if !items.is_empty() => {
                let at = rng.below(items.len());
                match kind {
                    5 => drop(items.remove(at)),
                    6 => items.insert(at, pick(items, rng).clone()),
                    _ => items.truncate(at),
                }
            }
            _ => *node = fresh(rng),
        }
        show(|| format!("{path} is {:.300}", node.to_string()));
        None
    }

    /// Each child of a node is as likely as another, so a setting is met as often as a whole vocabulary.
    fn descend<'t>(&mut self, mut node: &'t mut Value, wants_branch: bool) -> (String, &'t mut Value) {
        let mut path = String::new();
        loop {
            let key = match &*node {
                Value::Object(fields) if !fields.is_empty() => {
                    fields.keys().nth(self.place.below(fields.len())).cloned()
                }
                Value::Array(items) if !items.is_empty() => Some(self.place.below(items.len()).to_string()),
                _ => None,
            };
            let Some(key) = key else { return (path, node) };
            let step = format!("/{}", key.replace('~', "~0").replace('/', "~1"));
            let is_leaf = node.pointer(&step).is_some_and(|child| !child.is_object() && !child.is_array());
            let stops = if wants_branch { is_leaf || self.place.below(4) == 0 } else { self.place.below(16) == 0 };
            if stops && (wants_branch || !path.is_empty()) {
                return (path, node);
            }
            path += &step;
            node = node.pointer_mut(&step).expect("a child");
        }
    }

    fn change_bytes(&mut self, file: &mut File) {
        let ((bytes, rest), rng) = (file.edit_bytes(), &mut self.value);
        // Most of what gives a file its structure is near its start.
        let reach = if self.place.below(4) == 0 { bytes.len().min(128) } else { bytes.len() };
        let start = self.place.below(reach + 1);
        let piece = if self.word.is_empty() { *pick(PIECES, rng) } else { self.word };
        let (len, new) = match self.kind % 8 {
            0 | 1 => (piece.len(), piece.to_vec()),
            2 | 3 => (0, piece.to_vec()),
            4 => (rng.below(40), piece.to_vec()),
            5 => (0, bytes.iter().skip(rng.below(bytes.len() + 1)).take(rng.below(60)).copied().collect()),
            6 => (0, piece.repeat(rng.below(300))),
            _ if *rest > 0 && rng.below(2) == 0 => return *rest = rng.bits() % *rest,
            _ => {
                *rest = 0;
                (bytes.len(), Vec::new())
            }
        };
        show(|| format!("{len} bytes at {start} are \"{:.300}\"", new.escape_ascii().to_string()));
        bytes.splice(start..bytes.len().min(start + len), new);
    }
}

fn near(value: &Value, rng: &mut Rng) -> Value {
    match value {
        Value::Bool(flag) => (!flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(n) => (*pick(&[n.wrapping_add(1), n.wrapping_sub(1), n.wrapping_mul(2), n / 2, n / 3], rng)).into(),
            None => number.as_f64().map(|x| x * pick(&[-1.0, 0.01, 2.0, 1e9], rng)).into(),
        },
        Value::String(text) => {
            let (before, after) = text.split_at(text.floor_char_boundary(rng.below(text.len() + 1)));
            let (piece, after) = (String::from_utf8_lossy(pick::<&[u8]>(PIECES, rng)), *pick(&[after, ""], rng));
            format!("{before}{piece}{after}").into()
        }
        other => json!([other]),
    }
}

fn replace_all(node: &mut Value, old: &Value, new: &Value) {
    match node {
        Value::Object(fields) => fields.values_mut().for_each(|child| replace_all(child, old, new)),
        // A long value in place of each token's type would only be slow.
        Value::Array(items) => items.iter_mut().take(16).for_each(|child| replace_all(child, old, new)),
        _ if node == old => *node = new.clone(),
        _ => {}
    }
}

fn pick<'a, T>(among: &'a [T], rng: &mut Rng) -> &'a T {
    &among[rng.below(among.len())]
}

pub fn show(what: impl FnOnce() -> String) {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| env::var_os("BLUESHIFT_TEST_EDITS").is_some());
    if *IS_WANTED {
        eprintln!("{}", what());
    }
}

//! Values as text, byte for byte as Python's `str` and `json.dumps` write them: models were trained on that spacing.

use minijinja::{Error, Value, value::ValueKind};

use super::{
    arguments::{bind, flag},
    filters::Generator,
    fuel::{MAX_DEPTH, too_deep},
    invalid,
};

/// Fuel is paid for a text only once it is written.
const MAX_BYTES: usize = 64 << 20;

/// Python's `str`.
pub fn to_text(value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::String => Ok(value.clone()),
        ValueKind::Undefined => Ok("".into()),
        _ => Writer::new(Notation::Python).write(value),
    }
}

/// The `tojson` filter of transformers.
pub fn to_json(value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [ascii, indent, separators, sort_keys] = bind(args, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let mut writer = Writer::new(Notation::Json { ascii: flag(ascii) });
    writer.sort_keys = flag(sort_keys);
    if let Some(indent) = indent.filter(|indent| !indent.is_none()) {
        (writer.indent, writer.comma) = (Some(indentation(indent)?), ",".into());
    }
    if let Some(separators) = separators.filter(|separators| !separators.is_none()) {
        let pair: Vec<_> = separators.try_iter()?.take(3).map(|separator| separator.to_string()).collect();
        [writer.comma, writer.colon] = pair.try_into().map_err(|_| invalid("tojson needs two separators"))?;
    }
    writer.write(value)
}

/// One level of indentation, which is given as itself or as a number of spaces.
pub fn indentation(indent: Value) -> Result<String, Error> {
    match indent.as_str() {
        Some(text) if text.len() > i8::MAX as usize => Err(invalid("an indentation is too long")),
        Some(text) => Ok(text.into()),
        None => Ok(" ".repeat(i8::try_from(indent)?.max(0) as usize)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Python,
    Json { ascii: bool },
}

struct Writer {
    text: String,
    notation: Notation,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Writer {
    fn new(notation: Notation) -> Self {
        Self { text: String::new(), notation, sort_keys: false, indent: None, comma: ", ".into(), colon: ": ".into() }
    }

    fn write(mut self, value: &Value) -> Result<Value, Error> {
        self.value(value, 0)?;
        Ok(self.text.into())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.container(value, depth)?,
            _ => self.text += &self.scalar(value)?,
        }
        if self.text.len() > MAX_BYTES {
            return Err(invalid(format!("a value comes to more than {MAX_BYTES} bytes")));
        }
        Ok(())
    }

    fn container(&mut self, container: &Value, depth: usize) -> Result<(), Error> {
        if depth == MAX_DEPTH {
            return Err(too_deep());
        }
        if container.downcast_object_ref::<Generator>().is_some() {
            return Err(invalid("a generator cannot be written out; pass it through `list`"));
        }
        let is_map = container.kind() == ValueKind::Map;
        let mut items: Vec<_> = container.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        let is_tuple = container.is_tuple() && self.notation == Notation::Python;
        let [open, close] = match (is_map, is_tuple) {
            (true, _) => ["{", "}"],
            (_, true) => ["(", if items.len() == 1 { ",)" } else { ")" }],
            _ => ["[", "]"],
        };
        self.text += open;
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text += &self.comma;
            }
            self.new_line(depth + 1);
            if is_map {
                self.key(item, depth + 1)?;
                self.value(&container.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text += close;
        Ok(())
    }

    fn key(&mut self, key: &Value, depth: usize) -> Result<(), Error> {
        if self.notation == Notation::Python || key.kind() == ValueKind::String {
            self.value(key, depth)?;
        } else {
            self.string(&self.scalar(key)?);
        }
        self.text += &self.colon;
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        let Notation::Json { ascii } = self.notation else { return self.python_string(text) };
        let quoted = serde_json::Value::from(text).to_string();
        if !ascii {
            return self.text.push_str(&quoted);
        }
        for character in quoted.chars() {
            if character > '~' {
                self.text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(character);
            }
        }
    }

    fn python_string(&mut self, text: &str) {
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        self.text.push(quote);
        for character in text.chars() {
            match (character, u32::from(character)) {
                ('\\' | '\n' | '\r' | '\t', _) => self.text.extend(character.escape_default()),
                _ if character == quote => self.text.extend(['\\', quote]),
                _ if is_printable(character) => self.text.push(character),
                (_, code @ ..0x100) => self.text += &format!("\\x{code:02x}"),
                (_, code @ ..0x10000) => self.text += &format!("\\u{code:04x}"),
                (_, code) => self.text += &format!("\\U{code:08x}"),
            }
        }
        self.text.push(quote);
    }

    fn scalar(&self, value: &Value) -> Result<String, Error> {
        let is_python = self.notation == Notation::Python;
        Ok(match value.kind() {
            ValueKind::Number if value.is_integer() => value.to_string(),
            ValueKind::Number if is_python => float(f64::try_from(value.clone())?).replace("NaN", "nan"),
            ValueKind::Number => float(f64::try_from(value.clone())?).replace("inf", "Infinity"),
            ValueKind::Undefined if is_python => "Undefined".into(),
            _ if is_python => value.to_string(),
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            kind => return Err(invalid(format!("tojson cannot write this {kind} value"))),
        })
    }
}

/// Rust's `Debug` turns to an exponent where Python does, but writes it with no sign or padding.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

/// Rust escapes the same characters as Python, but also a combining mark that has no letter before it.
fn is_printable(character: char) -> bool {
    character.is_ascii_graphic() || format!("a{character}").escape_debug().count() == 2
}

//! The `tojson` filter, byte for byte as Python's `json.dumps` writes: models were trained on that spacing.

use minijinja::{
    Error, Value,
    value::{Kwargs, ValueKind},
};

use super::invalid;

/// Fuel does not count the work of a filter, so this one has limits of its own.
const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 128;

pub fn tojson(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<Value>>(name).map(|flag| flag.is_some_and(|flag| flag.is_true()));
    let indent = match options.get::<Option<Value>>("indent")? {
        Some(indent) if indent.kind() == ValueKind::String => Some(indent.to_string()),
        Some(indent) => Some(" ".repeat(u8::try_from(indent)?.into())),
        None => None,
    };
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(separators) => separators.try_into().map_err(|_| invalid("tojson needs two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let ascii = flag("ensure_ascii")? || ensure_ascii.is_some_and(|flag| flag.is_true());
    let mut writer = Writer { text: String::new(), ascii, sort_keys: flag("sort_keys")?, indent, comma, colon };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.text)
}

struct Writer {
    text: String,
    ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth < MAX_DEPTH => {
                self.container(value, depth)?
            }
            _ => self.text += &scalar(value)?,
        }
        if self.text.len() > MAX_BYTES {
            return Err(invalid(format!("tojson gives more than {MAX_BYTES} bytes")));
        }
        Ok(())
    }

    fn container(&mut self, container: &Value, depth: usize) -> Result<(), Error> {
        let is_map = container.kind() == ValueKind::Map;
        let mut items: Vec<_> = container.try_iter()?.take(MAX_BYTES).collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text += &self.comma;
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(&item.as_str().map_or_else(|| scalar(item), |key| Ok(key.to_owned()))?);
                self.text += &self.colon;
                self.value(&container.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        for character in serde_json::Value::from(text).to_string().chars() {
            if self.ascii && character > '~' {
                self.text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(character);
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    Ok(match value.kind() {
        ValueKind::None => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number if value.is_integer() => value.to_string(),
        ValueKind::Number => {
            // Rust's `Debug` turns to an exponent where Python does, but writes it with no sign or padding.
            let float = format!("{:?}", f64::try_from(value.clone())?).replace("inf", "Infinity");
            match float.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
                Some((digits, power)) => format!("{digits}e{power:+03}"),
                None => float,
            }
        }
        kind => return Err(invalid(format!("tojson cannot write this {kind} value"))),
    })
}

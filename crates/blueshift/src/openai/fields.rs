//! Takes a request apart, field by field. Each error names its field by its path, and null counts as absent.

use serde_json::{Map, Value};

use super::{ApiError, Result};

/// The most characters of a request that an error repeats.
const QUOTED: usize = 60;

/// A value, and where in the request it was.
#[derive(Debug)]
pub struct Field {
    path: String,
    /// It is not null, unless it is the whole body or an item of a list.
    pub value: Value,
}

/// An object. What has been taken from it is null.
#[derive(Debug)]
pub struct Fields {
    path: String,
    map: Map<String, Value>,
}

fn shorten(text: &str) -> String {
    text.char_indices().nth(QUOTED).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn fault(code: &'static str, path: &str, problem: &str) -> ApiError {
    match path {
        "" => ApiError::new(400, code, None, format!("the request {problem}")),
        _ => ApiError::new(400, code, Some(path), format!("`{path}` {problem}")),
    }
}

impl Field {
    /// The error for a value that is not what it `must_be`.
    pub fn invalid(&self, must_be: &str) -> ApiError {
        let found = match &self.value {
            Value::Array(items) => format!("a list of {}", items.len()),
            Value::Object(_) => "an object".into(),
            value => shorten(&value.to_string()),
        };
        fault("invalid_value", &self.path, &format!("is {found}, and must be {must_be}"))
    }

    /// The error for a field that would change the result, and is not honoured.
    pub fn unsupported(&self, remedy: &str) -> ApiError {
        fault("unsupported_parameter", &self.path, &format!("is not supported; {remedy}"))
    }

    /// Its text.
    pub fn string(self) -> Result<String> {
        if let Value::String(text) = self.value { Ok(text) } else { Err(self.invalid("a string")) }
    }

    /// The one of some words that it is.
    pub fn one_of(self, words: &[&'static str]) -> Result<&'static str> {
        let found = words.iter().find(|&&word| self.value == word);
        found.copied().ok_or_else(|| self.invalid(&format!("one of: {}", words.join(", "))))
    }

    /// A number within bounds.
    pub fn number(self, least: i32, most: i32) -> Result<f32> {
        let number = self.value.as_f64().filter(|number| (least.into()..=most.into()).contains(number));
        Ok(number.ok_or_else(|| self.invalid(&format!("a number from {least} to {most}")))? as f32)
    }

    /// A whole number within bounds. With `usize::MAX` there is no upper one.
    pub fn count(self, least: usize, most: usize) -> Result<usize> {
        let whole = self.value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
        whole.map(|number| number as usize).filter(|count| (least..=most).contains(count)).ok_or_else(|| {
            let end = if most == usize::MAX { "up".into() } else { format!("to {most}") };
            self.invalid(&format!("a whole number from {least} {end}"))
        })
    }

    /// Its items.
    pub fn list(self) -> Result<impl ExactSizeIterator<Item = Self>> {
        let Value::Array(items) = self.value else { return Err(self.invalid("a list")) };
        Ok(items.into_iter().enumerate().map(move |(at, value)| Self { path: format!("{}[{at}]", self.path), value }))
    }

    /// The token ids that it lists.
    pub fn ids(self) -> Result<Vec<u32>> {
        self.list()?.map(|id| Ok(id.count(0, i32::MAX as usize)? as u32)).collect()
    }

    /// Its fields.
    pub fn object(self) -> Result<Fields> {
        let Value::Object(map) = self.value else { return Err(self.invalid("an object")) };
        Ok(Fields { path: self.path, map })
    }
}

impl Fields {
    /// Those of a whole request.
    pub fn of(body: Value) -> Result<Self> {
        Field { path: String::new(), value: body }.object()
    }

    fn path_to(&self, name: &str) -> String {
        format!("{}{}{}", self.path, if self.path.is_empty() { "" } else { "." }, shorten(name))
    }

    /// A field, if it is there.
    pub fn take(&mut self, name: &str) -> Option<Field> {
        let value = self.map.get_mut(name).map(Value::take).filter(|value| !value.is_null())?;
        Some(Field { path: self.path_to(name), value })
    }

    /// A field that must be there.
    pub fn need(&mut self, name: &str) -> Result<Field> {
        self.take(name).ok_or_else(|| fault("missing_required_parameter", &self.path_to(name), "is missing"))
    }

    /// An optional string.
    pub fn string(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name).map(Field::string).transpose()
    }

    /// An optional word.
    pub fn one_of(&mut self, name: &str, words: &[&'static str]) -> Result<Option<&'static str>> {
        self.take(name).map(|field| field.one_of(words)).transpose()
    }

    /// An optional boolean.
    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name).map(|field| field.value.as_bool().ok_or_else(|| field.invalid("true or false"))).transpose()
    }

    /// An optional number.
    pub fn number(&mut self, name: &str, least: i32, most: i32) -> Result<Option<f32>> {
        self.take(name).map(|field| field.number(least, most)).transpose()
    }

    /// An optional whole number.
    pub fn count(&mut self, name: &str, least: usize, most: usize) -> Result<Option<usize>> {
        self.take(name).map(|field| field.count(least, most)).transpose()
    }

    /// The items of an optional list.
    pub fn list(&mut self, name: &str) -> Result<impl ExactSizeIterator<Item = Field> + use<>> {
        self.take(name).unwrap_or(Field { path: String::new(), value: Value::Array(Vec::new()) }).list()
    }

    /// The fields of an optional object.
    pub fn object(&mut self, name: &str) -> Result<Self> {
        self.take(name).map_or_else(|| Ok(Self { path: self.path_to(name), map: Map::new() }), Field::object)
    }

    /// Drops fields that have no bearing on the result.
    pub fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.take(name)));
    }

    /// Refuses a field, unless it has the value that changes nothing.
    pub fn only(&mut self, name: &str, neutral: Value) -> Result<()> {
        let Some(field) = self.take(name).filter(|field| field.value != neutral) else { return Ok(()) };
        Err(field.unsupported(&format!("leave it out, or give {neutral}")))
    }

    /// The fields that are left, with their names.
    pub fn rest(mut self) -> impl Iterator<Item = (String, Field)> {
        let left = std::mem::take(&mut self.map).into_iter().filter(|(_, value)| !value.is_null());
        left.map(move |(name, value)| {
            let path = self.path_to(&name);
            (name, Field { path, value })
        })
    }

    /// Refuses any field that is left.
    pub fn finish(self) -> Result<()> {
        self.rest().next().map_or(Ok(()), |(_, field)| Err(field.unsupported("leave it out")))
    }
}

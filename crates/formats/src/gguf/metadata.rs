//! The keys and values at the start of a GGUF file.
//!
//! Writers disagree on the width of numbers, so a getter takes any stored type that holds the value.

use std::collections::BTreeMap;

use super::FILE;
use crate::{Error, Result, error::Quoted};

/// A metadata value, with numbers widened.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Integer(i128),
    Float(f64),
    Bool(bool),
    String(String),
    Array(Vec<Value>),
}

impl Value {
    /// The same as JSON, which has `null` for a number that is not finite.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Integer(integer) => serde_json::Number::from_i128(*integer).into(),
            Self::Float(float) => (*float).into(),
            Self::Bool(flag) => (*flag).into(),
            Self::String(text) => text.as_str().into(),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
        }
    }
}

/// A GGUF file's metadata.
#[derive(Clone, Debug, Default)]
pub struct Metadata(pub(super) BTreeMap<String, Value>);

impl Metadata {
    /// The value of `key` as a `&str`, `bool`, integer, float, or `Vec` of one of those; `None` if it is absent.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let mistyped = || Error::invalid(FILE, format!("{} should be {}", Quoted(key), T::expected()));
        self.0.get(key).map(|value| T::from_value(value).ok_or_else(mistyped)).transpose()
    }

    /// As [`get`](Self::get), for a key that must be there.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| Error::invalid(FILE, format!("it lacks the key {}", Quoted(key))))
    }

    /// The value of `key`, whatever its type.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Every key with its value, in alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Sets a key.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    /// Takes a key out.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }
}

/// A type that metadata can be read as.
pub trait FromValue<'a>: Sized {
    /// How an error describes the type.
    fn expected() -> String;

    /// The value as this type, if it fits.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl FromValue<'_> for $type {
            fn expected() -> String {
                format!("an integer from {} to {}", Self::MIN, Self::MAX)
            }

            fn from_value(value: &Value) -> Option<Self> {
                if let Value::Integer(integer) = *value { integer.try_into().ok() } else { None }
            }
        }

        impl From<$type> for Value {
            fn from(integer: $type) -> Self {
                Self::Integer(integer as i128)
            }
        }
    )+};
}

integers!(u8, i32, u32, i64, u64, usize);

impl FromValue<'_> for f32 {
    fn expected() -> String {
        "a number".into()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match *value {
            Value::Float(float) => Some(float as f32),
            Value::Integer(integer) => Some(integer as f32),
            _ => None,
        }
    }
}

impl FromValue<'_> for bool {
    fn expected() -> String {
        "true or false".into()
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Bool(flag) = *value { Some(flag) } else { None }
    }
}

impl<'a> FromValue<'a> for &'a str {
    fn expected() -> String {
        "a string".into()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn expected() -> String {
        format!("an array, each item {}", T::expected())
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Array(items) = value { items.iter().map(T::from_value).collect() } else { None }
    }
}

impl From<f32> for Value {
    fn from(float: f32) -> Self {
        Self::Float(float.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

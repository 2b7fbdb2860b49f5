//! Takes JSON apart. Each mistake is refused by the name that the caller used.

use serde_json::{Map, Value};

use crate::{Failure, Result};

/// A value, with what the caller knows it as.
pub struct Field {
    pub name: String,
    pub value: Value,
}

impl Field {
    pub fn parse(name: &str, json: &str) -> Result<Self> {
        let value =
            serde_json::from_str(json).map_err(|error| Failure::input(format!("{name} is not valid: {error}")))?;
        Ok(Self { name: name.into(), value })
    }

    pub fn text(&self) -> Result<String> {
        self.value.as_str().map(Into::into).ok_or_else(|| self.mistake("a string"))
    }

    pub fn whole<T: TryFrom<u64>>(&self) -> Result<T> {
        let number = self.value.as_u64().ok_or_else(|| self.mistake("a whole number from 0 up"))?;
        number.try_into().map_err(|_| self.mistake("below 2³²"))
    }

    pub fn list<T>(&self, item: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.as_array().ok_or_else(|| self.mistake("a list"))?.iter().enumerate();
        items.map(|(i, value)| item(&Self { name: format!("{}[{i}]", self.name), value: value.clone() })).collect()
    }

    /// JSON has no infinities, so they arrive as their names.
    pub fn number(&self) -> Result<f32> {
        let infinite = self.value.as_str().filter(|name| name.ends_with("Infinity")).and_then(|name| name.parse().ok());
        self.value.as_f64().or(infinite).map(|number| number as f32).ok_or_else(|| self.mistake("a number"))
    }

    pub fn flag(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.mistake("true or false"))
    }

    pub fn object(&self) -> Result<&Map<String, Value>> {
        self.value.as_object().ok_or_else(|| self.mistake("an object"))
    }

    /// The options of an object. One that is null is not given.
    pub fn given(&self) -> Result<Vec<Self>> {
        Ok(self.object()?.keys().map(|name| self.get(name)).filter(|field| !field.value.is_null()).collect())
    }

    pub fn sole_key(&self) -> Option<&str> {
        self.value.as_object().filter(|fields| fields.len() == 1)?.keys().next().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Self {
        Self { name: name.into(), value: self.value[name].clone() }
    }

    pub fn unknown(&self) -> Failure {
        Failure::input(format!("there is no option {:?}; check its spelling", self.name))
    }

    pub fn mistake(&self, expected: &str) -> Failure {
        Failure::input(format!("{} is {:.80}, and must be {expected}", self.name, self.value.to_string()))
    }
}

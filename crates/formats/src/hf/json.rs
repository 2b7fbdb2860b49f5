//! A JSON object whose errors name the file and the key. A `null` counts as absent, as it does in transformers.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Folder, Result, error::Quoted, folder::read_text_within};

/// The index of a model with 100,000 tensors has about 10 MB.
pub(super) const MAX_JSON_BYTES: u64 = 32 << 20;

/// serde escapes the strings that it quotes, but does not shorten them.
pub(crate) fn brief(error: &serde_json::Error) -> String {
    error.to_string().chars().take(200).collect()
}

#[derive(Clone)]
pub(crate) struct Json {
    pub file: String,
    pub fields: Map<String, Value>,
}

impl Json {
    pub async fn read(folder: &dyn Folder, file: &str) -> Result<Option<Self>> {
        read_text_within(folder, file, MAX_JSON_BYTES).await?.map(|text| Self::parse(file, text.as_bytes())).transpose()
    }

    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self> {
        match serde_json::from_slice(bytes) {
            Ok(Value::Object(fields)) => Ok(Self { file: file.into(), fields }),
            Ok(_) => Err(Error::invalid(file, "its JSON is not an object")),
            Err(error) => Err(Error::invalid(file, format!("its JSON is broken ({error})"))),
        }
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.fields.get(key).filter(|value| !value.is_null())
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        T::deserialize(value).map(Some).map_err(|error| self.invalid(format!("{} has {}", Quoted(key), brief(&error))))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(format!("it lacks {}", Quoted(key))))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        self.or(key, false)
    }

    /// Refuses a setting that is implemented for one value only.
    pub fn refuse_unless(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let implemented = implemented.into();
        match self.value(key) {
            Some(value) if *value != implemented => Err(Error::unsupported(
                format!("this value of {key} in {}", self.file),
                format!("use a model where it is {implemented}"),
            )),
            _ => Ok(()),
        }
    }

    pub fn one_or_many(&self, key: &str) -> Result<Vec<i64>> {
        if self.value(key).is_some_and(Value::is_array) {
            self.require(key)
        } else {
            Ok(Vec::from_iter(self.get::<i64>(key)?))
        }
    }

    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key)?.map(|fields| Self { file: self.file.clone(), fields }))
    }

    /// The object at `key`, or an empty one.
    pub fn section(&self, key: &str) -> Result<Self> {
        Ok(Self { file: self.file.clone(), fields: self.or(key, Map::new())? })
    }

    pub fn invalid(&self, problem: String) -> Error {
        Error::invalid(&self.file, problem)
    }
}

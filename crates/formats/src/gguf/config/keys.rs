//! Reads the keys of one architecture.

use crate::{
    Error, Result,
    gguf::{FILE, FromValue, Metadata, Value},
};

/// The keys of a file's architecture, without their prefix.
pub(super) struct Keys<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'a str,
}

impl<'a> Keys<'a> {
    /// A size that may be given per layer, and must be the same in all layers that have it.
    pub fn shared(&self, key: &str, default: Option<usize>) -> Result<usize> {
        if !self.is_array(key) {
            return self.get(key)?.or(default).map_or_else(|| self.require(key), Ok);
        }
        let mut sizes: Vec<usize> = self.require(key)?;
        sizes.retain(|&size| size > 0);
        sizes.dedup();
        match sizes[..] {
            [] => Ok(default.unwrap_or(0)),
            [size] => Ok(size),
            _ => Err(Error::unimplemented(format!("a {} that varies by layer", self.name(key)))),
        }
    }

    pub fn per_layer<T: FromValue<'a> + Clone>(&self, key: &str, count: usize) -> Result<Vec<T>> {
        let mut values = if self.is_array(key) { self.require(key)? } else { vec![self.require(key)?; count] };
        if values.len() == self.require::<usize>("block_count")? {
            // It counts the layers that draft further tokens.
            values.truncate(count);
        }
        if values.len() != count {
            let problem = format!("{} has {} entries for {count} layers", self.name(key), values.len());
            return Err(Error::invalid(FILE, problem));
        }
        Ok(values)
    }

    pub fn refuse_unless<T: FromValue<'a> + PartialEq + std::fmt::Display>(&self, key: &str, neutral: T) -> Result<()> {
        match self.get::<T>(key)? {
            Some(value) if value != neutral => Err(Error::unimplemented(format!("{} = {value}", self.name(key)))),
            _ => Ok(()),
        }
    }

    pub fn is_array(&self, key: &str) -> bool {
        matches!(self.metadata.value(&self.name(key)), Some(Value::Array(_)))
    }

    pub fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>> {
        self.metadata.get(&self.name(key))
    }

    /// A number that 0 switches off.
    pub fn nonzero<T: FromValue<'a> + Default + PartialEq>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.get(key)?.filter(|value| *value != T::default()))
    }

    pub fn require<T: FromValue<'a>>(&self, key: &str) -> Result<T> {
        self.metadata.require(&self.name(key))
    }

    fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }
}

//! The adapters that a model has loaded.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use crate::{
    Error, ErrorKind, Result,
    engine::{Adaptation, Resident},
};

#[derive(Default)]
pub(crate) struct Adapters(Mutex<BTreeMap<String, Arc<Resident>>>);

impl Adapters {
    pub fn find(&self, name: &str) -> Result<Arc<Resident>> {
        let loaded = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let message = || format!("no adapter is loaded as {name:?}; load it first");
        loaded.get(name).cloned().ok_or_else(|| Error::new(ErrorKind::Input, message()))
    }

    /// The one that a saved snapshot names.
    pub fn with_fingerprint(&self, fingerprint: &[u8; 32]) -> Option<Arc<Resident>> {
        let loaded = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.values().find(|resident| resident.fingerprint == *fingerprint).cloned()
    }

    /// A caller's choice, checked.
    pub fn choose(&self, name: &str, scale: f32) -> Result<Adaptation> {
        if !scale.is_finite() {
            return Err(Error::new(ErrorKind::Input, format!("the adapter's scale is {scale}, and must be finite")));
        }
        Ok(Adaptation { resident: self.find(name)?, scale })
    }
}

//! Which names stay inside a model's folder. A model is untrusted, and the answer is the same on every system.

use std::collections::BTreeSet;

use crate::{Error, Quoted, Result};

/// Windows opens a device for each of these, in any folder and with any extension.
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];
/// And for these, with one digit after them.
const PORTS: [&str; 2] = ["COM", "LPT"];

/// Whether a relative name, with `/` between its parts, can only lead to a file under its folder.
///
/// On Windows a backslash separates parts, a colon names a drive or a stream, and dots and spaces at the end are dropped.
pub fn is_inside(name: &str) -> bool {
    name.split('/')
        .all(|part| !part.trim_matches(['.', ' ']).is_empty() && !part.contains(['\\', ':', '\0']) && !is_device(part))
}

fn is_device(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or(part).trim_end_matches(' ').to_ascii_uppercase();
    let port = stem.strip_suffix(|last: char| last.is_ascii_digit() || "¹²³".contains(last));
    DEVICES.contains(&&*stem) || port.is_some_and(|port| PORTS.contains(&port))
}

/// Refuses a name, given in the file `list`, unless it [is inside](is_inside) and is safe to show and to put in a URL.
pub fn require_inside(list: &str, name: &str) -> Result<()> {
    if name.len() <= 255 && is_inside(name) && name.chars().all(|c| c.is_alphanumeric() || "/._-+ ()".contains(c)) {
        return Ok(());
    }
    Err(Error::invalid(list, format!("{} is no name for a file in the model's folder", Quoted(name))))
}

/// The files of weights that one list has named. Each counts once, so that the weights never add up to more than the files.
#[derive(Default)]
pub(crate) struct Listed(BTreeSet<String>);

impl Listed {
    /// Refuses a name that [`require_inside`] does, or that some system takes for an earlier one.
    pub fn add(&mut self, list: &str, name: &str) -> Result<()> {
        require_inside(list, name)?;
        let parts = name.split('/').map(|part| part.trim_end_matches(['.', ' ']).to_lowercase());
        if self.0.insert(Vec::from_iter(parts).join("/")) {
            return Ok(());
        }
        Err(Error::invalid(list, format!("it names {name} twice")))
    }
}

//! Checks a blob against its key.
//!
//! A key of 64 hexadecimal digits is a SHA-256, and one of 40 a Git object id, as the Hub has them for large and small
//! files. Any other says nothing of the content.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

pub(crate) fn is_sound_file(key: &str, path: &Path) -> Result<bool> {
    File::open(path).and_then(|file| is_sound(key, file.metadata()?.len(), file)).map_err(Error::io(path))
}

pub(crate) fn is_hash(key: &str) -> bool {
    matches!(key.len(), 40 | 64) && key.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn is_sound(key: &str, size: u64, content: impl Read) -> io::Result<bool> {
    let hash = match key.len() {
        _ if !is_hash(key) => return Ok(true),
        40 => digest(Sha1::new_with_prefix(format!("blob {size}\0")), content)?,
        _ => digest(Sha256::new(), content)?,
    };
    Ok(hash.eq_ignore_ascii_case(key))
}

/// In hexadecimal.
pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hexadecimal(&Sha256::digest(bytes))
}

fn digest(mut hasher: impl Digest, mut content: impl Read) -> io::Result<String> {
    let mut buffer = vec![0; 1 << 18];
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hexadecimal(&hasher.finalize()))
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

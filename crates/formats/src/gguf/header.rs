//! Parses the header of a GGUF file, version 2 or 3, little-endian.
//!
//! ```text
//! "GGUF" | u32 version | u64 tensors | u64 keys
//! per key:     string | u32 type | value        string: u64 length | UTF-8;  array: u32 type | u64 length | items
//! per tensor:  string | u32 axes | u64 × axes, innermost first | u32 type | u64 offset into the data
//! padding to `general.alignment` | data
//! ```
//!
//! Nothing is allocated for a length before it has been checked against the file and the limits below.

use super::{FILE, Metadata, Value};
use crate::{
    Error, Extent, Result,
    error::Quoted,
    folder::{part, refuse_lfs_pointer},
    table::Entry,
};

/// A header with a vocabulary of 262,144 tokens and its merges has about 16 MB and 1.3 million values.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_VALUES: u64 = 1 << 22;
const MAX_KEYS_OR_TENSORS: u64 = 1 << 16;
const MAX_ARRAY_DEPTH: usize = 4;

const FIRST_READ_BYTES: u64 = 256 << 10;

/// Of the tensors, unless `general.alignment` says otherwise.
pub(super) const ALIGNMENT: u32 = 32;

pub(super) struct Header {
    pub metadata: Metadata,
    /// Each with its type's number.
    pub tensors: Vec<Entry<u32>>,
    pub data_offset: u64,
}

impl Header {
    /// A header does not state its length, so an unmapped file is read in doubling steps until it parses.
    pub async fn read(file: &Extent) -> Result<Self> {
        let mut start = Vec::new();
        let mut wanted = FIRST_READ_BYTES;
        loop {
            if file.mapped().is_none() {
                let more = part(FILE, file, start.len() as u64, wanted.min(file.size()) - start.len() as u64)?;
                start.extend_from_slice(&more.bytes().await.map_err(Error::io(FILE))?);
            }
            let mut parser = Parser { bytes: file.mapped().unwrap_or(&start), at: 0, values: 0 };
            match parser.header() {
                Err(Error::Truncated { needed, .. }) if needed <= file.size() => wanted = needed.max(2 * wanted),
                Err(Error::Truncated { needed, .. }) => {
                    return Err(Error::Truncated { file: FILE.into(), size: file.size(), needed });
                }
                result => return result,
            }
        }
    }
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    values: u64,
}

impl<'a> Parser<'a> {
    fn header(&mut self) -> Result<Header> {
        refuse_lfs_pointer(FILE, self.bytes)?;
        if !b"GGUF".starts_with(&self.bytes[..self.bytes.len().min(4)]) {
            return Err(Error::unsupported(
                "a model file that does not start with \"GGUF\"",
                "give a .gguf file, or the folder that holds config.json and the safetensors files",
            ));
        }
        self.take(4)?;
        match self.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                return Err(Error::unsupported("big-endian GGUF", "use the little-endian file"));
            }
            version => return Err(Error::unsupported(format!("GGUF version {version}"), "use version 2 or 3")),
        }
        let tensor_count = within(self.u64()?, MAX_KEYS_OR_TENSORS, "tensors")?;
        let key_count = within(self.u64()?, MAX_KEYS_OR_TENSORS, "keys")?;

        let mut metadata = Metadata::default();
        for _ in 0..key_count {
            let (key, type_id) = (self.string()?, self.u32()?);
            if metadata.value(&key).is_some() {
                return Err(Error::invalid(FILE, format!("it has the key {} twice", Quoted(&key))));
            }
            metadata.insert(key, self.value(type_id, 0)?);
        }
        let tensors = (0..tensor_count).map(|_| self.tensor()).collect::<Result<_>>()?;

        let alignment: u32 = metadata.get("general.alignment")?.unwrap_or(ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(Error::invalid(FILE, format!("general.alignment is {alignment}, not a power of two")));
        }
        Ok(Header { metadata, tensors, data_offset: (self.at as u64).next_multiple_of(alignment.into()) })
    }

    fn tensor(&mut self) -> Result<Entry<u32>> {
        let name = self.string()?;
        let axes = within(self.u32()?.into(), 4, "axes in a tensor")?;
        let mut shape = (0..axes).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok(Entry { name, shape, dtype: self.u32()?, offset: self.u64()? })
    }

    fn value(&mut self, type_id: u32, depth: usize) -> Result<Value> {
        Ok(match type_id {
            0 => Value::Integer(u8::from_le_bytes(self.fixed()?).into()),
            1 => Value::Integer(i8::from_le_bytes(self.fixed()?).into()),
            2 => Value::Integer(u16::from_le_bytes(self.fixed()?).into()),
            3 => Value::Integer(i16::from_le_bytes(self.fixed()?).into()),
            4 => Value::Integer(self.u32()?.into()),
            5 => Value::Integer(i32::from_le_bytes(self.fixed()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.fixed()?).into()),
            7 => Value::Bool(self.fixed()? != [0]),
            8 => Value::String(self.string()?),
            9 if depth == MAX_ARRAY_DEPTH => return Err(Error::invalid(FILE, "its arrays are nested too deeply")),
            9 => {
                let (item_type, len) = (self.u32()?, self.u64()?);
                self.values = within(self.values.saturating_add(len), MAX_VALUES, "array items")?;
                Value::Array((0..len).map(|_| self.value(item_type, depth + 1)).collect::<Result<_>>()?)
            }
            10 => Value::Integer(self.u64()?.into()),
            11 => Value::Integer(i64::from_le_bytes(self.fixed()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.fixed()?)),
            _ => return Err(Error::invalid(FILE, format!("its metadata has the unknown value type {type_id}"))),
        })
    }

    /// Broken UTF-8 is replaced: llama.cpp does not check it, so files that have some are in use.
    fn string(&mut self) -> Result<String> {
        let len = self.u64()?;
        Ok(String::from_utf8_lossy(self.take(len)?).into_owned())
    }

    fn u32(&mut self) -> Result<u32> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N as u64)?.try_into().expect("`take` gives the length asked for"))
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let needed = within(len.saturating_add(self.at as u64), MAX_HEADER_BYTES, "bytes of header")?;
        let truncated = || Error::Truncated { file: FILE.into(), size: self.bytes.len() as u64, needed };
        let bytes = self.bytes.get(self.at..needed as usize).ok_or_else(truncated)?;
        self.at = needed as usize;
        Ok(bytes)
    }
}

fn within(count: u64, limit: u64, what: &str) -> Result<u64> {
    if count > limit {
        return Err(Error::invalid(FILE, format!("it claims {count} {what}, and the limit is {limit}")));
    }
    Ok(count)
}

//! Finds the tensors in a folder's safetensors files, reading only their headers.
//!
//! ```text
//! u64 length of the header | JSON: name → { dtype, shape, data_offsets: [start, end] } | data
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Deserialize;

use super::json::{Json, MAX_JSON_BYTES};
use crate::{
    DType, Error, Extent, Folder, Result,
    error::Quoted,
    folder::{self, refuse_lfs_pointer},
    inside::Listed,
    table::{self, Entry, Stored, Tensors},
};

pub(super) const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The types that are read. Those of one byte are weights only together with their scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Plain(DType),
    Fp8,
    Byte,
}

impl Element {
    const ALL: [Self; 5] =
        [Self::Plain(DType::F32), Self::Plain(DType::F16), Self::Plain(DType::BF16), Self::Fp8, Self::Byte];
}

impl Stored for Element {
    fn unit(self) -> (usize, usize) {
        if let Self::Plain(dtype) = self { dtype.unit() } else { (1, 1) }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Fp8 => f.write_str("F8_E4M3"),
            Self::Byte => f.write_str("U8"),
        }
    }
}

#[derive(Deserialize)]
struct Claim {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// The tensors that `rename` has a name for. A shard with none of them is not opened.
pub(crate) async fn open(folder: &dyn Folder, rename: &dyn Fn(&str) -> Option<String>) -> Result<Tensors<Element>> {
    let mut tensors = Tensors::new();
    if let Some(file) = folder::open(folder, SINGLE).await? {
        add_file(SINGLE, &file, rename, &mut tensors).await?;
        return Ok(tensors);
    }
    let index = Json::read(folder, INDEX).await?.ok_or(Error::MissingFile { file: SINGLE.into() })?;
    let weight_map: BTreeMap<String, String> = index.require("weight_map")?;
    let used = weight_map.iter().filter(|(tensor, _)| rename(tensor).is_some()).map(|(_, shard)| shard.as_str());
    let shards = Vec::from_iter(BTreeSet::from_iter(used));
    let mut listed = Listed::default();
    shards.iter().try_for_each(|name| listed.add(INDEX, name))?;
    folder.prefetch(&shards).await.map_err(Error::io("the weights"))?;
    for name in shards {
        let file = folder::open(folder, name).await?.ok_or_else(|| Error::MissingFile { file: name.into() })?;
        add_file(name, &file, rename, &mut tensors).await?;
    }
    Ok(tensors)
}

/// Adds the tensors of one file that `rename` has a name for.
pub(crate) async fn add_file(
    name: &str,
    file: &Extent,
    rename: &dyn Fn(&str) -> Option<String>,
    tensors: &mut Tensors<Element>,
) -> Result<()> {
    let start = folder::read(name, file, 0, file.size().clamp(9, 32)).await?;
    refuse_lfs_pointer(name, &start)?;
    let header_bytes = u64::from_le_bytes(*start.first_chunk().expect("at least nine bytes were read"));
    if start[8] != b'{' {
        return Err(Error::invalid(name, "it is not a safetensors file"));
    }
    if header_bytes > MAX_JSON_BYTES {
        let problem = format!("it claims {header_bytes} bytes of header, and the limit is {MAX_JSON_BYTES}");
        return Err(Error::invalid(name, problem));
    }
    let header = Json::parse(name, &folder::read(name, file, 8, header_bytes).await?)?;

    let wanted = header.fields.keys().filter(|&key| key != "__metadata__").filter_map(|key| Some((key, rename(key)?)));
    let entries = wanted.map(|(key, name)| Ok(Entry { name, ..entry(&header, key)? })).collect::<Result<_>>()?;
    table::locate(name, file, 8 + header_bytes, entries, tensors)
}

fn entry(header: &Json, name: &str) -> Result<Entry<Element>> {
    let Claim { dtype, shape, data_offsets: [start, end] } = header.require(name)?;
    let known = Element::ALL.into_iter().find(|known| known.to_string() == dtype);
    let dtype = known.ok_or_else(|| table::unsupported_type(name, &dtype, &Element::ALL))?;
    let entry = Entry { name: name.into(), dtype, shape, offset: start };
    if entry.shape.len() > 8 || entry.size_bytes().and_then(|size| size.checked_add(start)) != Some(end) {
        return Err(header.invalid(format!("the shape of the tensor {} does not match its bytes", Quoted(name))));
    }
    Ok(entry)
}

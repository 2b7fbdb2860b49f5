//! Finds the tensors in a folder's safetensors files, reading only their headers.
//!
//! ```text
//! u64 length of the header | JSON: name → { dtype, shape, data_offsets: [start, end] } | data
//! ```

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::json::{Json, MAX_JSON_BYTES};
use crate::{
    DType, Error, Extent, Folder, Result,
    error::Quoted,
    folder::{self, refuse_lfs_pointer},
    table::{self, Entry, Tensors},
};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

#[derive(Deserialize)]
struct Stored {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

pub(super) async fn open(folder: &dyn Folder) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    if let Some(file) = folder::open(folder, SINGLE).await? {
        add_file(SINGLE, &file, &mut tensors).await?;
        return Ok(tensors);
    }
    let index = Json::read(folder, INDEX).await?.ok_or(Error::MissingFile { file: SINGLE.into() })?;
    let weight_map: BTreeMap<String, String> = index.require("weight_map")?;
    let shards: BTreeSet<_> = weight_map.into_values().collect();
    if let Some(name) = shards.iter().find(|name| !is_plain_path(name)) {
        return Err(index.invalid(format!("{} is no name for a file in the model's folder", Quoted(name))));
    }
    for name in shards {
        let file = folder::open(folder, &name).await?.ok_or_else(|| Error::MissingFile { file: name.clone() })?;
        add_file(&name, &file, &mut tensors).await?;
    }
    Ok(tensors)
}

/// Whether a name stays inside its folder on every system, and is safe to show.
fn is_plain_path(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "._-+ ()".contains(c);
    name.len() <= 255
        && name.split('/').all(|part| !part.trim_matches(['.', ' ']).is_empty() && part.chars().all(is_plain))
}

async fn add_file(name: &str, file: &Extent, tensors: &mut Tensors) -> Result<()> {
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

    // What is neither a weight nor a bias is metadata, or a buffer that transformers would compute anew.
    let parameters = header.fields.keys().filter(|key| key.ends_with(".weight") || key.ends_with(".bias"));
    let entries = parameters.map(|tensor| entry(&header, tensor)).collect::<Result<_>>()?;
    table::locate(name, file, 8 + header_bytes, entries, tensors)
}

fn entry(header: &Json, name: &str) -> Result<Entry> {
    let Stored { dtype, shape, data_offsets: [start, end] } = header.require(name)?;
    let known = DTYPES.into_iter().find(|known| known.to_string() == dtype);
    let dtype = known.ok_or_else(|| table::unsupported_type(name, &dtype, &DTYPES))?;
    let entry = Entry { name: name.into(), dtype, shape, offset: start };
    if entry.shape.len() > 8 || entry.size_bytes().and_then(|size| size.checked_add(start)) != Some(end) {
        return Err(header.invalid(format!("the shape of the tensor {} does not match its bytes", Quoted(name))));
    }
    Ok(entry)
}

//! The files that hold the stream of tensor bytes.

use serde_json::Value;

use super::check::{Algorithm, Digest, parse_digest};
use crate::{
    Error, Extent, Folder, Result,
    error::Quoted,
    folder::{self, refuse_lfs_pointer},
    hf::Json,
    inside::Listed,
};

/// How often a shard of the wrong size is opened, if its host can fetch it anew.
const ATTEMPTS: usize = 3;

/// What a manifest says of one shard.
pub(super) struct Shard {
    pub name: String,
    pub size: u64,
    pub algorithm: Algorithm,
    pub digest: Digest,
}

/// A manifest's shards. There is at least one, and their sizes add up within 64 bits.
pub(super) fn list(manifest: &Json) -> Result<Vec<Shard>> {
    let (algorithm, keys) = match manifest.require::<String>("hashAlgorithm")?.as_str() {
        "sha256" => (Algorithm::Sha256, ["hash", "blake3"]),
        "blake3" => (Algorithm::Blake3, ["blake3", "hash"]),
        other => {
            let remedy = "use a model with sha256 or blake3";
            return Err(Error::unsupported(format!("the hashAlgorithm {}", Quoted(other)), remedy));
        }
    };
    let listed = manifest.value("shards").and_then(Value::as_array).filter(|listed| !listed.is_empty());
    let (mut shards, mut names, mut offset) = (Vec::new(), Listed::default(), 0_u64);
    for (index, shard) in listed.ok_or_else(|| manifest.invalid("it lists no shards".into()))?.iter().enumerate() {
        let text = |keys: [&str; 2]| keys.into_iter().find_map(|key| shard[key].as_str().filter(|it| !it.is_empty()));
        let name = text(["filename", "fileName"]);
        let name = name.ok_or_else(|| manifest.invalid(format!("shard {index} has no filename")))?;
        names.add(&manifest.file, name)?;
        let wrong = |key: &str| manifest.invalid(format!("the {key} of {name} is missing or wrong"));
        for (key, due) in [("index", index as u64), ("offset", offset)] {
            if !shard[key].is_null() && shard[key] != due {
                return Err(wrong(key));
            }
        }
        let size = shard["size"].as_u64().filter(|&size| size > 0).ok_or_else(|| wrong("size"))?;
        let digest = text(keys).and_then(parse_digest).ok_or_else(|| wrong("hash"))?;
        offset = offset.checked_add(size).ok_or_else(|| wrong("size"))?;
        shards.push(Shard { name: name.into(), size, algorithm, digest });
    }
    if manifest.value("totalSize").is_none_or(|total| *total != offset) {
        return Err(manifest.invalid(format!("its totalSize is not {offset}, the sum of its shards")));
    }
    Ok(shards)
}

impl Shard {
    /// Opens the file, which must have its stated size.
    pub async fn open(&self, folder: &dyn Folder) -> Result<Extent> {
        let name = &self.name;
        for attempt in 1.. {
            let file = folder::open(folder, name).await?.ok_or_else(|| Error::MissingFile { file: name.clone() })?;
            let size = file.size();
            if size == self.size {
                return Ok(file);
            }
            refuse_lfs_pointer(name, &folder::read(name, &file, 0, size.min(32)).await?)?;
            drop(file);
            if !folder.discard(name).await.map_err(Error::io(name))? || attempt == ATTEMPTS {
                let problem = format!("it has {size} bytes, and the manifest says {}", self.size);
                return Err(if size < self.size {
                    Error::Truncated { file: name.clone(), size, needed: self.size }
                } else {
                    Error::Damaged { file: name.clone(), problem }
                });
            }
        }
        unreachable!("the last attempt returns")
    }
}

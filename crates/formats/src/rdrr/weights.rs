//! The tensor map and the shards, from the model's own folder or the one that its `weightsRef` names.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Map, Value};

use super::{
    Check, MANIFEST, Manifest,
    check::{Algorithm, Digest, parse_digest},
    entry::{self, Entry},
    manifest::MAX_BYTES,
    names,
    shards::{self, Shard},
};
use crate::{
    Error, Folder, Result,
    error::Quoted,
    folder::read_text_within,
    hf::{Element, Json},
    require_inside,
    table::Tensors,
};

/// The tensors of the language model, by their [usual names](names::usual), or else by GGUF's.
pub(super) struct Entries {
    pub by_name: BTreeMap<String, Entry>,
    /// Whether they are those of a GGUF file, with its names and its changes to the weights.
    pub is_from_gguf: bool,
    /// Whether the embedding is stored `[hidden, vocab]`.
    is_transposed: bool,
}

impl Entries {
    /// The first tensor whose name has one of these endings.
    pub fn find(&self, endings: &[&str]) -> Option<&Entry> {
        let has_ending = |name: &String| endings.iter().any(|ending| name.ends_with(ending));
        self.by_name.iter().find(|(name, _)| has_ending(name)).map(|(_, entry)| entry)
    }

    pub fn has(&self, endings: &[&str]) -> bool {
        self.find(endings).is_some()
    }

    /// The rows of the embedding.
    pub fn vocab(&self) -> Option<usize> {
        self.find(&[names::EMBEDDING, names::GGUF_EMBEDDING])?.shape.get(usize::from(self.is_transposed)).copied()
    }

    pub fn parse(manifest: &Json, map: &Map<String, Value>, shards: &[Shard]) -> Result<Self> {
        let architecture = manifest.section("architecture")?;
        let (vocab, hidden): (usize, usize) = (architecture.require("vocabSize")?, architecture.require("hiddenSize")?);
        // The converter says so of any embedding that has fewer rows than columns.
        let says_transposed = manifest.section("inference")?.section("output")?.flag("embeddingTranspose")?;
        let is_turned = |shape: &[usize]| {
            says_transposed && matches!(*shape, [rows, cols] if rows == hidden && (cols != hidden || vocab == hidden))
        };
        let gguf_shape = map.get(names::GGUF_EMBEDDING).map(|claim| entry::shape(claim).unwrap_or_default());
        let is_reversed = gguf_shape.as_ref().is_some_and(|shape| shape.first() == Some(&hidden));

        let is_from_gguf = gguf_shape.is_some();
        let rename = |stored: &str| if is_from_gguf { Some(stored.into()) } else { names::usual(stored) };
        let entries = Self::named(map, shards, is_reversed, &rename)?;
        let is_transposed = entries.by_name.get(names::EMBEDDING).is_some_and(|entry| is_turned(&entry.shape));
        Ok(Self { is_from_gguf, is_transposed, ..entries })
    }

    /// The tensors that `rename` has a name for.
    fn named(
        map: &Map<String, Value>,
        shards: &[Shard],
        is_reversed: bool,
        rename: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let mut by_name = BTreeMap::new();
        for (stored, claim) in map {
            if let Some(key) = ["storage", "sourceTransform"].into_iter().find(|&key| !claim[key].is_null()) {
                let form = claim[key]["packing"].as_str().or(claim[key]["kind"].as_str()).unwrap_or_default();
                let what = format!("the packed {key} {} with side tensors, as {} has,", Quoted(form), Quoted(stored));
                return Err(Error::unsupported(what, "use a model that was converted to q4k or f16"));
            }
            let Some(name) = rename(stored) else { continue };
            if by_name.insert(name, Entry::parse(stored, claim, shards, is_reversed)?).is_some() {
                return Err(Error::invalid_tensor(stored, "it occurs twice, under different names"));
            }
        }
        Self { by_name, is_from_gguf: false, is_transposed: false }.apart()
    }

    /// No two tensors may overlap, so that the weights never add up to more than the files.
    fn apart(self) -> Result<Self> {
        let mut ends = BTreeMap::new();
        for entry in self.by_name.values() {
            for span in entry.spans.iter().filter(|span| span.size > 0) {
                let (start, end) = ((span.shard, span.offset), (span.shard, span.offset + span.size));
                if ends.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > start) {
                    return Err(Error::invalid_tensor(&entry.name, "it overlaps another"));
                }
                ends.insert(start, end);
            }
        }
        Ok(self)
    }
}

/// All that is known of the weights before a shard is opened.
pub(super) struct Weights {
    pub entries: Entries,
    shards: Vec<Shard>,
    sibling: Option<Arc<dyn Folder>>,
    /// By the stored name of the tensor.
    roots: BTreeMap<String, (Algorithm, Digest)>,
}

impl Weights {
    pub async fn find(folder: &dyn Folder, manifest: &Manifest) -> Result<Self> {
        let referenced = manifest.referenced(folder).await?;
        let own = &manifest.json;
        let (home, stored) = referenced.as_ref().map_or((folder, own), |(sibling, json)| (&**sibling, json));
        let shards = shards::list(stored)?;
        let file = match stored.get::<String>("tensorsFile")? {
            Some(name) => {
                require_inside(&stored.file, &name)?;
                match read_text_within(home, &name, MAX_BYTES).await? {
                    None if stored.value("tensors").is_none() => return Err(Error::MissingFile { file: name }),
                    text => text.map(|text| Json::parse(&name, text.as_bytes())).transpose()?,
                }
            }
            None => None,
        };
        let map = file.as_ref().map(|file| &file.fields).or(stored.value("tensors").and_then(Value::as_object));
        let map = map.filter(|map| !map.is_empty()).ok_or_else(|| stored.invalid("it lists no tensors".into()))?;
        let entries = if manifest.is_adapter() {
            Entries::named(map, &shards, false, &|stored| Some(stored.into()))?
        } else {
            Entries::parse(own, map, &shards)?
        };
        Ok(Self { entries, shards, roots: roots(stored)?, sibling: referenced.map(|(sibling, _)| sibling) })
    }

    /// Opens the shards, and reads nothing of them.
    pub async fn open(self, folder: &dyn Folder) -> Result<(Tensors<Element>, Vec<Check>)> {
        let Self { entries, shards, sibling, roots } = self;
        let folder = sibling.as_deref().unwrap_or(folder);
        let names: Vec<_> = shards.iter().map(|shard| shard.name.as_str()).collect();
        folder.prefetch(&names).await.map_err(Error::io("the shards"))?;

        let (mut files, mut checks, mut tensors) = (Vec::new(), Vec::new(), Tensors::new());
        for shard in &shards {
            let (data, &Shard { algorithm, digest, .. }) = (shard.open(folder).await?, shard);
            files.push(data.clone());
            checks.push(Check {
                file: shard.name.clone(),
                tensor: None,
                sibling: sibling.clone(),
                data,
                algorithm,
                digest,
            });
        }
        for (name, entry) in entries.by_name {
            let data = entry.data(&files);
            let tensor = entry.tensor(data.clone(), entries.is_transposed && name == names::EMBEDDING);
            tensors.insert(name, tensor);
            if let Some(&(algorithm, digest)) = roots.get(&entry.name) {
                let file = match entry.spans[..] {
                    [first, .., last] => format!("one of {} to {}", names[first.shard], names[last.shard]),
                    _ => names[entry.spans[0].shard].into(),
                };
                checks.push(Check { file, tensor: Some(entry.name), sibling: None, data, algorithm, digest });
            }
        }
        Ok((tensors, checks))
    }
}

fn roots(manifest: &Json) -> Result<BTreeMap<String, (Algorithm, Digest)>> {
    let mut roots = BTreeMap::new();
    let Some(extensions) = manifest.value("integrityExtensions") else { return Ok(roots) };
    if extensions["contractVersion"] != 1 {
        let what = format!("this contractVersion of the integrityExtensions in {MANIFEST}");
        return Err(Error::unsupported(what, "use a model where it is 1"));
    }
    let wrong = |what: &str| manifest.invalid(format!("{what} of its blockMerkle is missing or wrong"));
    let merkle = &extensions["blockMerkle"];
    let leaf_bytes = merkle["blockSize"].as_u64().filter(|&bytes| bytes > 0).ok_or_else(|| wrong("the blockSize"))?;
    for (tensor, root) in merkle["roots"].as_object().ok_or_else(|| wrong("the list of roots"))? {
        let digest = root.as_str().and_then(parse_digest);
        let digest = digest.ok_or_else(|| wrong(&format!("the root for {}", Quoted(tensor))))?;
        roots.insert(tensor.clone(), (Algorithm::Merkle(leaf_bytes), digest));
    }
    Ok(roots)
}

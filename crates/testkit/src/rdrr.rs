//! Writes RDRR folders as Doppler's converter does. Only [`exported`] uses the engine's own writer.
//!
//! `data/rdrr.json` has what a manifest says of each case, beyond the sizes that are copied from its config.

use std::sync::Arc;

use blueshift_formats::{Tensor, rdrr};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{Files, ready, safetensors::Stored, tokenizer};

const MANIFESTS: &str = include_str!("../data/rdrr.json");
/// Small and odd, so that a tensor has many leaves, and some have no partner.
const LEAF_BYTES: usize = 5000;

/// An RDRR folder that a test may change before it takes the [`files`](Self::files).
#[derive(Clone)]
pub struct Rdrr {
    /// All but the shards, the tensors and their hashes.
    pub manifest: Value,
    /// Each with its name, its entry in the tensor map but for its place, and its bytes.
    pub tensors: Vec<(String, Value, Vec<u8>)>,
    /// Where the stream is cut. It is odd at first, so that cuts fall inside values.
    pub shard_bytes: usize,
}

impl Rdrr {
    pub(crate) fn has(name: &str) -> bool {
        manifests().get(name).is_some()
    }

    pub(crate) fn new(name: &str, config: &Value, tensors: Vec<Stored>) -> Self {
        let config = config.get("text_config").unwrap_or(config);
        let size = |key: &str| config[key].as_u64();
        let head_dim = size("head_dim").or_else(|| Some(size("hidden_size")? / size("num_attention_heads")?));
        let mut manifest = json!({
            "modelId": name,
            "architecture": {
                "numLayers": size("num_hidden_layers"), "hiddenSize": size("hidden_size"),
                "intermediateSize": size("intermediate_size"), "numAttentionHeads": size("num_attention_heads"),
                "numKeyValueHeads": size("num_key_value_heads"), "headDim": head_dim, "vocabSize": size("vocab_size"),
            },
            "inference": { "attention": { "queryPreAttnScalar": head_dim } },
        });
        for key in ["all", name] {
            merge(&mut manifest, manifests().get(key).expect("a case that Doppler can describe"));
        }
        Self { manifest, tensors: tensors.into_iter().map(described).collect(), shard_bytes: 100_003 }
    }

    /// Puts `tensor` in place of the one of that name, or after all others. Gives its entry.
    pub fn set(&mut self, name: &str, tensor: &Tensor) -> &mut Value {
        let index = self.tensors.iter().position(|(known, ..)| known == name).unwrap_or(self.tensors.len());
        self.tensors.splice(index..self.tensors.len().min(index + 1), [described(Stored::new(name, tensor))]);
        &mut self.tensors[index].1
    }

    /// The folder, in memory, with SHA-256 hashes and Merkle roots.
    pub fn files(&self) -> Files {
        let (mut stream, mut entries, mut roots) = (Vec::new(), Map::new(), Map::new());
        for (name, entry, bytes) in &self.tensors {
            let (mut entry, mut spans, mut left) = (entry.clone(), Vec::new(), bytes.len());
            while left > 0 {
                let at = stream.len() + bytes.len() - left;
                let size = left.min(self.shard_bytes - at % self.shard_bytes);
                spans.push(
                    json!({ "shardIndex": at / self.shard_bytes, "offset": at % self.shard_bytes, "size": size }),
                );
                left -= size;
            }
            match &spans[..] {
                [only] => (entry["shard"], entry["offset"]) = (only["shardIndex"].clone(), only["offset"].clone()),
                _ => entry["spans"] = spans.into(),
            }
            entries.insert(name.clone(), entry);
            roots.insert(name.clone(), format!("sha256:{}", hex(&merkle_root(bytes))).into());
            stream.extend_from_slice(bytes);
        }
        let (mut files, mut shards) = (Files::new(), Vec::new());
        for (index, shard) in stream.chunks(self.shard_bytes).enumerate() {
            let (name, offset) = (format!("shard_{index:05}.bin"), index * self.shard_bytes);
            shards.push(json!({ "index": index, "filename": name, "size": shard.len(), "hash": sha256(shard), "offset": offset }));
            files.insert(name, Arc::new(shard.to_vec()));
        }
        let mut manifest = self.manifest.clone();
        let contents = json!({
            "hashAlgorithm": "sha256", "totalSize": stream.len(), "shards": shards, "tensors": entries,
            "integrityExtensions": { "contractVersion": 1, "blockMerkle": { "blockSize": LEAF_BYTES, "roots": roots } },
        });
        merge(&mut manifest, &contents);
        let vocabulary = tokenizer::files().into_iter().filter(|(name, _)| *name == "tokenizer.json");
        for (name, json) in vocabulary.chain([("manifest.json", manifest)]) {
            files.insert(name.into(), json.to_string().into_bytes().into());
        }
        files
    }
}

/// The shards and the manifest that the engine's own writer has laid out.
pub fn exported(export: &rdrr::Export, shard_bytes: u64) -> Files {
    let (stream, mut hashes) = (ready(export.stream().bytes()).expect("weights in memory"), export.hashes(shard_bytes));
    stream.chunks(4099).for_each(|piece| hashes.update(piece));
    let shards =
        stream.chunks(shard_bytes as usize).enumerate().map(|(i, shard)| (rdrr::shard_name(i), shard.to_vec()));
    let files = shards.chain([(rdrr::MANIFEST.into(), export.manifest(hashes).into_bytes())]);
    files.map(|(name, bytes)| (name, Arc::new(bytes))).collect()
}

/// The SHA-256 of some bytes, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).concat()
}

fn merkle_root(bytes: &[u8]) -> Vec<u8> {
    let mut level: Vec<_> = bytes.chunks(LEAF_BYTES).map(|leaf| Sha256::digest(leaf).to_vec()).collect();
    while level.len() > 1 {
        let parent = |pair: &[Vec<u8>]| Sha256::digest([&pair[0][..], &pair[pair.len() - 1]].concat()).to_vec();
        level = level.chunks(2).map(parent).collect();
    }
    level.remove(0)
}

fn described(Stored { name, dtype, shape, bytes }: Stored) -> (String, Value, Vec<u8>) {
    (name, json!({ "size": bytes.len(), "shape": shape, "dtype": dtype, "role": "other" }), bytes)
}

fn manifests() -> Value {
    serde_json::from_str(MANIFESTS).expect("manifests")
}

fn merge(into: &mut Value, from: &Value) {
    match from.as_object().filter(|_| into.is_object()) {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut into[key], value)),
        None => *into = from.clone(),
    }
}

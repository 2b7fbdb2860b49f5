//! The order of the tensors, their places in the shards, and the hashes.

use std::fmt::Write;

use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

use super::object;
use crate::{
    Config, DType, Extent, Family, Tensor,
    hf::{self, Element},
    rdrr::{check::Digest, entry::type_name, names::in_layer},
};

/// A tensor under its stored name.
pub(super) struct Item {
    pub name: String,
    pub tensor: Tensor<Element>,
}

/// The groups in the order of the stream, which is that of a forward pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Embedding,
    Layer(usize, Part),
    Head,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Dense,
    Router,
    SharedExpert,
    Expert(usize),
}

impl Item {
    /// Doppler finds the embedding, the head and the final norm by their roles and groups.
    pub fn role(&self) -> &'static str {
        let name = self.name.as_str();
        let is_embedding = |family| name == hf::names::embedding(family);
        match () {
            () if [Family::Llama, Family::Bert, Family::Gpt2, Family::Mamba].into_iter().any(is_embedding) => {
                "embedding"
            }
            () if name == hf::HEAD => "lm_head",
            () if name.contains("expert") => "expert",
            () if name.contains(".router.") || name.contains("moe.gate.") || name.contains("mlp.gate.") => "router",
            () if name.contains("norm") || name.contains("Norm") || name.contains("ln_") => "norm",
            () if name.ends_with(".weight") && !name.ends_with("conv1d.weight") && in_layer(name).is_some() => "matmul",
            () => "other",
        }
    }

    fn group(&self) -> Group {
        let Some((layer, name)) = in_layer(&self.name) else {
            return if matches!(self.role(), "lm_head" | "norm") { Group::Head } else { Group::Embedding };
        };
        let expert = name.split_once(".experts.").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        Group::Layer(
            layer,
            match expert {
                Some(expert) => Part::Expert(expert),
                None if name.contains("shared_expert") => Part::SharedExpert,
                None if self.role() == "router" => Part::Router,
                None => Part::Dense,
            },
        )
    }
}

impl Group {
    /// Its id and its type.
    fn names(self) -> (String, &'static str) {
        match self {
            Self::Embedding => ("embed".into(), "embed"),
            Self::Head => ("head".into(), "head"),
            Self::Layer(layer, Part::Dense) => (format!("layer.{layer}"), "layer"),
            Self::Layer(layer, Part::Router) => (format!("layer.{layer}.shared"), "layer"),
            Self::Layer(layer, Part::SharedExpert) => (format!("layer.{layer}.shared_expert"), "shared"),
            Self::Layer(layer, Part::Expert(expert)) => (format!("layer.{layer}.expert.{expert}"), "expert"),
        }
    }
}

/// The name of a shard's file.
pub fn shard_name(index: usize) -> String {
    format!("shard_{index:05}.bin")
}

/// The tensors, with no padding between them.
pub(super) struct Stream {
    pub items: Vec<Item>,
    pub bytes: Extent,
    /// Doppler cannot load one of Mixtral's experts without a list of groups. Other models spare its hashes.
    lists_groups: bool,
}

impl Stream {
    pub fn new(items: Vec<Item>, config: &Config) -> Self {
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        items.into_iter().for_each(|item| groups.entry(item.group()).or_default().push(item));
        let items: Vec<_> = groups.into_values().flatten().collect();
        let bytes = Extent::joined(items.iter().map(|item| item.tensor.data.clone()));
        Self { items, bytes, lists_groups: config.family == Family::Mixtral }
    }

    fn groups(&self) -> impl Iterator<Item = &[Item]> {
        self.items.chunk_by(|a, b| a.group() == b.group())
    }

    pub fn hashes(&self, shard_bytes: u64) -> Hashes {
        let group_bytes = |group: &[Item]| group.iter().map(|item| item.tensor.data.size()).sum();
        let groups = self.groups().filter(|_| self.lists_groups).map(group_bytes).collect();
        Hashes { shard_bytes, shards: Runs::of(self.shard_sizes(shard_bytes)), groups: Runs::of(groups) }
    }

    fn shard_sizes(&self, shard_bytes: u64) -> Vec<u64> {
        let total = self.bytes.size();
        (0..total.div_ceil(shard_bytes)).map(|index| shard_bytes.min(total - index * shard_bytes)).collect()
    }

    /// The keys of the manifest that say where the bytes are. A digest that is not given is written as zeros.
    pub fn contents(&self, shard_bytes: u64, [of_shards, of_groups]: &[Vec<Digest>; 2]) -> Map<String, Value> {
        let shards = self.shard_sizes(shard_bytes).into_iter().enumerate().map(|(index, size)| {
            object([
                ("index", index.into()),
                ("filename", shard_name(index).into()),
                ("size", size.into()),
                ("hash", hex(of_shards.get(index))),
                ("offset", (index as u64 * shard_bytes).into()),
            ])
        });
        let (mut tensors, mut groups, mut end) = (Map::new(), Map::new(), 0);
        for (index, items) in self.groups().enumerate() {
            let (group, start) = (items[0].group(), end);
            let (id, kind) = group.names();
            for item in items {
                tensors.insert(item.name.clone(), entry(item, &id, end, shard_bytes));
                end += item.tensor.data.size();
            }
            let mut listed = object([
                ("type", kind.into()),
                ("version", "1.0.0".into()),
                ("shards", (start / shard_bytes..end.div_ceil(shard_bytes)).collect()),
                ("tensors", items.iter().map(|item| item.name.as_str()).collect()),
                ("hash", hex(of_groups.get(index))),
            ]);
            if let Group::Layer(layer, part) = group {
                listed["layerIndex"] = layer.into();
                if let Part::Expert(expert) = part {
                    listed["expertIndex"] = expert.into();
                }
            }
            groups.insert(id, listed);
        }
        let mut contents = Map::new();
        contents.insert("hashAlgorithm".into(), "sha256".into());
        contents.insert("totalSize".into(), self.bytes.size().into());
        contents.insert("shards".into(), shards.collect());
        contents.extend(self.lists_groups.then(|| ("groups".into(), groups.into())));
        contents.insert("tensors".into(), tensors.into());
        contents
    }
}

/// What the tensor map says of a tensor that begins at `start` in the stream.
fn entry(item: &Item, group: &str, start: u64, shard_bytes: u64) -> Value {
    let Tensor { dtype, shape, data } = &item.tensor;
    let (end, first) = (start + data.size(), start / shard_bytes);
    let mut entry = if (end - 1) / shard_bytes == first {
        object([("shard", first.into()), ("offset", (start % shard_bytes).into())])
    } else {
        let spans = (first..end.div_ceil(shard_bytes)).map(|shard| {
            let offset = start.saturating_sub(shard * shard_bytes);
            let size = (end - shard * shard_bytes).min(shard_bytes) - offset;
            object([("shardIndex", shard.into()), ("offset", offset.into()), ("size", size.into())])
        });
        object([("spans", spans.collect())])
    };
    entry["size"] = data.size().into();
    entry["shape"] = shape.clone().into();
    entry["dtype"] = type_name(*dtype).into();
    entry["role"] = item.role().into();
    entry["group"] = group.into();
    if *dtype == Element::Plain(DType::Q4_K) {
        entry["layout"] = "row".into();
    }
    entry
}

fn hex(digest: Option<&Digest>) -> Value {
    let mut text = String::new();
    digest.unwrap_or(&[0; 32]).iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    text.into()
}

/// The hashes that a manifest states, found as the stream goes by.
pub struct Hashes {
    pub(super) shard_bytes: u64,
    shards: Runs,
    groups: Runs,
}

impl Hashes {
    /// Takes the next bytes of the stream, in pieces of any size.
    pub fn update(&mut self, bytes: &[u8]) {
        self.shards.update(bytes);
        self.groups.update(bytes);
    }

    pub(super) fn finish(&self) -> [Vec<Digest>; 2] {
        assert!(self.shards.digests.len() == self.shards.left.len(), "the whole stream has been hashed");
        [self.shards.digests.clone(), self.groups.digests.clone()]
    }
}

/// The SHA-256 of each of some runs of bytes that follow each other. None is empty.
struct Runs {
    /// What each still lacks.
    left: Vec<u64>,
    hasher: Sha256,
    digests: Vec<Digest>,
}

impl Runs {
    fn of(sizes: Vec<u64>) -> Self {
        Self { left: sizes, hasher: Sha256::new(), digests: Vec::new() }
    }

    fn update(&mut self, mut bytes: &[u8]) {
        while let Some(left) = self.left.get_mut(self.digests.len()).filter(|_| !bytes.is_empty()) {
            let part;
            (part, bytes) = bytes.split_at((*left).min(bytes.len() as u64) as usize);
            self.hasher.update(part);
            *left -= part.len() as u64;
            if *left == 0 {
                self.digests.push(self.hasher.finalize_reset().into());
            }
        }
    }
}

//! A sample's file, as a tree that can be edited and written again.
//!
//! A header's tree leaves out what follows from the rest, such as offsets, so that one edit gives a file that agrees
//! with itself. An edit may still add those keys.

use std::{io, sync::Arc};

use blueshift_formats::{DType, Pending, Source, gguf::Metadata};
use blueshift_testkit::{Claim, Files, Gguf, gguf_value};
use serde_json::{Map, Value, json};

/// A file with weights is cut off here, since what a loader allocates may grow with it.
const MOST_BYTES: u64 = 32 << 20;
/// Repeated, it is a small positive number in every type of float.
const FILLER: u8 = 0x2c;

/// Gives the start of a file, and how many bytes of weights follow that.
pub type Write = fn(&Value) -> (Vec<u8>, u64);

#[derive(Clone)]
pub struct File {
    /// Until its bytes are edited.
    tree: Option<(Arc<Value>, Write)>,
    /// Until its tree is edited.
    written: Option<(Arc<Vec<u8>>, u64)>,
    /// Until either is.
    sound: Option<Arc<Vec<u8>>>,
    /// Whether edits leave it alone.
    pub is_kept: bool,
}

impl File {
    pub fn tree(tree: Value, write: Write) -> Self {
        let (start, rest) = write(&tree);
        Self { tree: Some((tree.into(), write)), written: Some((start.into(), rest)), sound: None, is_kept: false }
    }

    pub fn json(tree: Value) -> Self {
        Self::tree(tree, |tree| (tree.to_string().into(), 0))
    }

    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { tree: None, written: Some((bytes.into().into(), 0)), sound: None, is_kept: false }
    }

    pub fn kept(bytes: Arc<Vec<u8>>) -> Self {
        Self { tree: None, written: None, sound: Some(bytes), is_kept: true }
    }

    /// The keys that begin with the architecture are apart, and without it, so that they can go to other samples.
    pub fn gguf(file: &Gguf) -> Self {
        let architecture: &str = file.metadata.get("general.architecture").unwrap().unwrap_or_default();
        let mut tree = json!({ "keys": {}, "own": {}, "tensors": {} });
        for (key, value) in file.metadata.iter() {
            match key.strip_prefix(architecture).and_then(|key| key.strip_prefix('.')) {
                Some(own) => tree["own"][own] = value.to_json(),
                None => tree["keys"][key] = value.to_json(),
            }
        }
        for (name, tensor) in &file.tensors {
            tree["tensors"][name] = json!({ "dtype": Gguf::type_number(tensor.dtype), "shape": tensor.shape });
        }
        Self::tree(tree, write_gguf)
    }

    /// The files of a folder. Those of `kept` names, and shards, are not edited.
    pub fn folder(files: Files, kept: &[&str]) -> Vec<(String, Self)> {
        let file = |(name, bytes): (String, Arc<Vec<u8>>)| {
            let file = match name.rsplit('.').next() {
                _ if kept.contains(&&*name) => Self::kept(bytes.clone()),
                Some("bin") => Self::kept(bytes.clone()),
                Some("json") => Self::json(serde_json::from_slice(&bytes).unwrap()),
                Some("safetensors") => Self::safetensors(&bytes),
                _ => Self::bytes(&bytes[..]),
            };
            (name, Self { sound: Some(bytes), ..file })
        };
        files.into_iter().map(file).collect()
    }

    fn safetensors(bytes: &[u8]) -> Self {
        let len = u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
        let mut header: Map<_, _> = serde_json::from_slice(&bytes[8..][..len]).unwrap();
        header.values_mut().filter_map(Value::as_object_mut).for_each(|entry| _ = entry.shift_remove("data_offsets"));
        Self::tree(header.into(), write_safetensors)
    }

    pub fn as_tree(&self) -> Option<&Value> {
        self.tree.as_ref().map(|(tree, _)| &**tree)
    }

    pub fn edit_tree(&mut self) -> Option<&mut Value> {
        let (tree, _) = self.tree.as_mut()?;
        (self.written, self.sound) = (None, None);
        Some(Arc::make_mut(tree))
    }

    /// Its bytes up to the weights, and the number of the others.
    pub fn edit_bytes(&mut self) -> (&mut Vec<u8>, &mut u64) {
        let written = self.write();
        (self.tree, self.sound) = (None, None);
        let (start, rest) = self.written.insert(written);
        (Arc::make_mut(start), rest)
    }

    pub fn stored(mut self) -> Arc<dyn Source> {
        match self.sound.take() {
            Some(bytes) => bytes,
            None => match self.write() {
                (whole, 0) => whole,
                (start, rest) => Arc::new(Filled { start, rest: rest.min(MOST_BYTES) }),
            },
        }
    }

    fn write(&mut self) -> (Arc<Vec<u8>>, u64) {
        self.written.take().unwrap_or_else(|| {
            let (tree, write) = self.tree.as_ref().expect("a file has bytes or a tree");
            let (start, rest) = write(tree);
            (start.into(), rest)
        })
    }
}

/// A negative number wraps, and what is no number is 0.
pub fn number(value: &Value) -> u64 {
    value.as_u64().or(value.as_i64().map(i64::cast_unsigned)).unwrap_or(0)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn elements(entry: &Value) -> u64 {
    items(&entry["shape"]).iter().map(number).fold(1, u64::wrapping_mul)
}

fn write_gguf(tree: &Value) -> (Vec<u8>, u64) {
    let (mut metadata, mut claims, mut end) = (Metadata::default(), Vec::new(), 0_u64);
    let architecture = tree["keys"]["general.architecture"].as_str().unwrap_or_default();
    fields(&tree["keys"]).for_each(|(key, value)| metadata.insert(key, gguf_value(value)));
    fields(&tree["own"]).for_each(|(key, value)| metadata.insert(format!("{architecture}.{key}"), gguf_value(value)));
    for (name, entry) in fields(&tree["tensors"]) {
        let (dtype, shape) = (number(&entry["dtype"]) as u32, items(&entry["shape"]).iter().map(number).collect());
        claims.push(Claim { name, shape, dtype, offset: entry.get("offset").map_or(end, number) });
        let known = DType::ALL.into_iter().find(|&known| known != DType::FP8 && Gguf::type_number(known) == dtype);
        let known = known.unwrap_or(DType::F32);
        let size = (elements(entry) / known.block_len() as u64).wrapping_mul(known.block_bytes() as u64);
        end = end.wrapping_add(size).wrapping_add(31) & !31;
    }
    (Gguf::header(&metadata, &claims), end.saturating_add(32))
}

fn write_safetensors(tree: &Value) -> (Vec<u8>, u64) {
    let (mut header, mut end) = (tree.clone(), 0_u64);
    for entry in header.as_object_mut().into_iter().flat_map(Map::values_mut).filter(|it| it["shape"].is_array()) {
        let width = match entry["dtype"].as_str() {
            Some("F32") => 4,
            Some("F16" | "BF16") => 2,
            _ => 1,
        };
        let start = end;
        end = end.wrapping_add(elements(entry).wrapping_mul(width));
        if entry["data_offsets"].is_null() {
            entry["data_offsets"] = json!([start, end]);
        }
    }
    let header = header.to_string();
    ([&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(), end)
}

/// A header, and weights that take no memory.
struct Filled {
    start: Arc<Vec<u8>>,
    rest: u64,
}

impl Source for Filled {
    fn size(&self) -> u64 {
        self.start.size() + self.rest
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        assert!(offset + into.len() as u64 <= self.size(), "a read goes past the end of its file");
        let start = self.start.get(offset as usize..).unwrap_or_default();
        let (head, tail) = into.split_at_mut(start.len().min(into.len()));
        head.copy_from_slice(&start[..head.len()]);
        tail.fill(FILLER);
        Box::pin(async { Ok(()) })
    }
}

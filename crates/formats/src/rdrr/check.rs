//! Compares bytes with their hashes, a few MB at a time.

use std::{fmt, sync::Arc};

use sha2::{Digest as _, Sha256};

use super::blake3::Blake3;
use crate::{Advice, Error, Extent, Folder, Result, error::Quoted};

const PIECE_BYTES: u64 = 4 << 20;

pub(crate) type Digest = [u8; 32];

#[derive(Clone, Copy)]
pub(crate) enum Algorithm {
    Sha256,
    Blake3,
    /// The root of a tree of SHA-256 over leaves of so many bytes.
    Merkle(u64),
}

/// One hash that a manifest states: of a shard, or the Merkle root of a tensor.
#[derive(Clone)]
pub struct Check {
    /// The shard, or those that the tensor lies in.
    pub(super) file: String,
    pub(super) tensor: Option<String>,
    /// The folder of the shard, unless that is the model's own.
    pub(super) sibling: Option<Arc<dyn Folder>>,
    pub(super) data: Extent,
    pub(super) algorithm: Algorithm,
    pub(super) digest: Digest,
}

impl Check {
    /// The bytes that it reads.
    pub fn size(&self) -> u64 {
        self.data.size()
    }

    /// Reads and compares.
    pub async fn run(&self) -> Result<()> {
        if digest(&self.data, self.algorithm).await.map_err(Error::io(&self.file))? == self.digest {
            return Ok(());
        }
        let problem = match &self.tensor {
            None => "its hash is not the one in the manifest".into(),
            Some(tensor) => format!("the Merkle root of the tensor {} is not the one in the manifest", Quoted(tensor)),
        };
        Err(Error::Damaged { file: self.file.clone(), problem })
    }

    /// Has the host of the model's `folder` drop the shard, and says whether opening the model would fetch it anew.
    /// The check of a tensor drops nothing: either that of its shard fails too, or the manifest is at fault.
    pub async fn discard(&self, folder: &dyn Folder) -> Result<bool> {
        if self.tensor.is_some() {
            return Ok(false);
        }
        self.sibling.as_deref().unwrap_or(folder).discard(&self.file).await.map_err(Error::io(&self.file))
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the hash of {}", self.tensor.as_ref().unwrap_or(&self.file))
    }
}

/// 64 hexadecimal digits, which may follow `sha256:`.
pub(crate) fn parse_digest(text: &str) -> Option<Digest> {
    let text = text.trim();
    let digits = text.strip_prefix("sha256:").unwrap_or(text).as_bytes();
    let digit = |&digit: &u8| char::from(digit).to_digit(16);
    let bytes = digits.chunks(2).map(|pair| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8));
    bytes.collect::<Option<Vec<u8>>>()?.try_into().ok()
}

pub(crate) async fn digest(data: &Extent, algorithm: Algorithm) -> std::io::Result<Digest> {
    let (mut sha256, mut blake3, mut merkle) = (Sha256::new(), Blake3::default(), Merkle::default());
    let mut offset = 0;
    while let Some(piece) = data.slice(offset, PIECE_BYTES.min(data.size() - offset)).filter(|it| it.size() > 0) {
        let bytes = piece.bytes().await?;
        match algorithm {
            Algorithm::Sha256 => sha256.update(&bytes),
            Algorithm::Blake3 => blake3.update(&bytes),
            Algorithm::Merkle(leaf_bytes) => merkle.update(&bytes, leaf_bytes),
        }
        piece.advise(Advice::Done);
        offset += piece.size();
    }
    Ok(match algorithm {
        Algorithm::Sha256 => sha256.finalize().into(),
        Algorithm::Blake3 => blake3.finish(),
        Algorithm::Merkle(_) => merkle.finish(),
    })
}

#[derive(Default)]
struct Merkle {
    leaf: Sha256,
    /// The bytes in `leaf`.
    filled: u64,
    /// The nodes that wait for a partner, each with its height.
    waiting: Vec<(u32, Digest)>,
}

impl Merkle {
    fn update(&mut self, mut bytes: &[u8], leaf_bytes: u64) {
        while !bytes.is_empty() {
            if self.filled == leaf_bytes {
                self.end_leaf();
            }
            let part;
            (part, bytes) = bytes.split_at((leaf_bytes - self.filled).min(bytes.len() as u64) as usize);
            self.leaf.update(part);
            self.filled += part.len() as u64;
        }
    }

    fn end_leaf(&mut self) {
        let leaf = self.leaf.finalize_reset().into();
        self.filled = 0;
        self.add(0, leaf);
    }

    fn add(&mut self, mut height: u32, mut node: Digest) {
        while let Some((_, left)) = self.waiting.pop_if(|(other, _)| *other == height) {
            (height, node) = (height + 1, Sha256::digest([left, node].as_flattened()).into());
        }
        self.waiting.push((height, node));
    }

    /// A node with no partner is paired with itself.
    fn finish(mut self) -> Digest {
        self.end_leaf();
        while let [_, .., (height, node)] = self.waiting[..] {
            self.add(height, node);
        }
        self.waiting[0].1
    }
}

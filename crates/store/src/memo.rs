//! Small files that only save time, and so may be lost: one that is damaged, or cannot be read or written, is ignored.
//!
//! A file is the SHA-256 of its content, and then the content.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::disk;

/// Content that outgrows this starts afresh.
const MOST_BYTES: u64 = 64 << 20;

/// One such file.
pub struct Memo {
    path: PathBuf,
    /// Of the content that was read.
    hash: Option<[u8; 32]>,
}

impl Memo {
    /// Also gives the content, if there is any and it is whole.
    pub fn open(path: PathBuf) -> (Self, Option<Vec<u8>>) {
        let (hash, content) = read(&path).unzip();
        (Self { path, hash }, content)
    }

    /// Replaces the file in one step, unless it had this content.
    pub fn save(&self, content: &[u8]) {
        let hash: [u8; 32] = Sha256::digest(content).into();
        if let Some(folder) = self.path.parent().filter(|_| self.hash != Some(hash)) {
            _ = disk::replace(&self.path, [&hash, content].concat(), folder);
        }
    }
}

fn read(path: &Path) -> Option<([u8; 32], Vec<u8>)> {
    let (mut file, mut hash, mut content) = (File::open(path).ok()?, [0; 32], Vec::new());
    file.read_exact(&mut hash).and_then(|()| file.take(MOST_BYTES).read_to_end(&mut content)).ok()?;
    (Sha256::digest(&content)[..] == hash).then_some((hash, content))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_whole_content_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/memo");
        let (memo, content) = Memo::open(path.clone());
        assert_eq!(content, None);
        memo.save(b"kernels");
        assert_eq!(Memo::open(path.clone()).1.as_deref(), Some(&b"kernels"[..]));

        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(Memo::open(path.clone()).1, None);
            }
        }
    }
}

//! The hashes of shards, and the Merkle roots of tensors.

use std::sync::Arc;

use blueshift_formats::{DType, Tensor};
use blueshift_testkit::{case, ready, sha256};
use serde_json::json;

use super::{edited, manifest, open, verified};
use crate::assert_refused;

/// What Doppler's `blake3` gives for so many bytes, of which number `i` is `i % 251`.
const BLAKE3: [(usize, &str); 7] = [
    (1, "1103c1e16280c2008da4b71450ad5ad844b71a5e09df9c1948dfb83f4a77e0d9"),
    (65, "b5ef4905c6aa739c7c0573dc76813e0b6ef2da83aafbc212bb4e30181783671f"),
    (1024, "720a04b59cf6a8b148ca1f6ef8a3b2168077f2baf111197742bc6b17e2dbc694"),
    (1025, "b74c0de1b15fd2449d0ca9d16e22a356275308cc3ca15c34659c6773168a5179"),
    (3072, "bf894de697d5bd05f88aff863f6390ea42cb3e9af3754a4b8e3429ce2784f6e8"),
    (102_400, "670bc3a6daff417df3b8ceec172e14fa61ece7f3b93145e6c6f8d679ae8d6f52"),
    (9_000_001, "607fe70e33242e718cd823a501a2f271aa217a8642621f420a66e3cb01f5fa8b"),
];

#[test]
fn blake3_is_dopplers_and_goes_by_the_key_of_its_name() {
    for (len, digest) in BLAKE3 {
        let mut files = edited(&case("qwen3").rdrr().files(), |json| {
            json["hashAlgorithm"] = "blake3".into();
            json["totalSize"] = (json["totalSize"].as_u64().unwrap() + len as u64).into();
            let shard = json!({ "filename": "more.bin", "size": len, "blake3": digest, "hash": sha256(&[]) });
            json["shards"].as_array_mut().unwrap().push(shard);
        });
        files.insert("more.bin".into(), Arc::new((0..len).map(|i| (i % 251) as u8).collect()));
        let (checkpoint, count) = (open(&files).unwrap(), manifest(&files)["shards"].as_array().unwrap().len());
        ready(checkpoint.checks()[count - 1].run()).unwrap();
        // The others still have their SHA-256.
        assert!(ready(checkpoint.checks()[0].run()).is_err());
    }
}

#[test]
fn a_flipped_bit_is_refused_with_its_shard() {
    let sound = case("qwen3").rdrr().files();
    for name in sound.keys().filter(|name| name.ends_with(".bin")) {
        let mut files = sound.clone();
        *Arc::make_mut(files.get_mut(name).unwrap()).last_mut().unwrap() ^= 1;
        assert!(open(&files).is_ok());
        assert_refused(verified(&files), &[name, "damaged", "hash"]);
    }
}

#[test]
fn a_merkle_root_finds_what_the_hash_of_a_shard_was_made_to_hide() {
    let mut files = case("qwen3").rdrr().files();
    Arc::make_mut(files.get_mut("shard_00000.bin").unwrap())[7] ^= 1;
    let files = edited(&files, |json| json["shards"][0]["hash"] = sha256(&files["shard_00000.bin"]).into());
    assert_refused(verified(&files), &["Merkle", "embed_tokens", "shard_00000.bin"]);
}

#[test]
fn merkle_trees_of_every_small_size_and_of_several_pieces_agree() {
    let mut folder = case("qwen3").rdrr();
    folder.shard_bytes = 3 << 20;
    for bytes in (1..=18).map(|halves| 2500 * halves).chain([9_000_000]) {
        let tensor = Tensor::from_bytes(DType::F32, &[bytes / 4], (0..bytes).map(|i| (i % 251) as u8).collect());
        folder.set("model.norm.weight", &tensor);
        verified(&folder.files()).unwrap();
    }
}

//! Folders that are incomplete, or contradict themselves.

use std::sync::Arc;

use blueshift_testkit::case;
use serde_json::{Value, json};

use super::{edited, manifest, open, with};
use crate::{LFS_POINTER, assert_refused};

const SHARD: &str = "shard_00001.bin";

#[test]
fn a_shard_that_is_short_long_or_missing_is_refused_with_its_name() {
    let mut files = case("qwen3").rdrr().files();
    for (size, words) in
        [(100_004, &[SHARD, "100004", "100003"][..]), (9, &[SHARD, "truncated", "100003"]), (0, &[SHARD])]
    {
        Arc::make_mut(files.get_mut(SHARD).unwrap()).resize(size, 0);
        assert_refused(open(&files), words);
    }
    files.insert(SHARD.into(), LFS_POINTER.to_vec().into());
    assert_refused(open(&files), &[SHARD, "git lfs pull"]);
    files.remove(SHARD);
    assert_refused(open(&files), &[SHARD, "has no"]);
}

#[test]
fn a_map_that_does_not_fit_the_shards_is_refused_with_the_tensor() {
    const NORM: &str = "model.norm.weight";
    let wrong: [(&str, Value, &str); 8] = [
        ("shard", 99.into(), "within the shards"),
        ("offset", u64::MAX.into(), "within the shards"),
        ("size", 2.into(), "2 bytes"),
        ("shape", json!([0]), "shape"),
        ("shape", json!([u64::MAX, 2]), "shape"),
        ("dtype", Value::Null, "no dtype"),
        ("spans", json!([{ "shardIndex": 0, "offset": 0, "size": 5 }]), "add up"),
        ("shard", 0.into(), "overlaps"),
    ];
    for (key, value, words) in wrong {
        assert_refused(open(&with("qwen3", &format!("tensors/{NORM}/{key}"), value)), &["the tensor", words]);
    }
    assert_refused(open(&with("qwen3", "tensors", json!({}))), &["no tensors"]);
    assert_refused(open(&with("qwen3", "totalSize", 1)), &["totalSize"]);
    assert_refused(open(&with("qwen3", "shards", json!([]))), &["no shards"]);
}

/// The JSON pointers of a value's parts, but for most tensors.
fn pointers(value: &Value, path: String, all: &mut Vec<String>) {
    let most = if path.ends_with("tensors") || path.ends_with("roots") { 2 } else { usize::MAX };
    let fields = value.as_object().into_iter().flatten().take(most).map(|(key, value)| (key.clone(), value));
    let items = value.as_array().into_iter().flatten().take(2).enumerate().map(|(i, value)| (i.to_string(), value));
    fields.chain(items).for_each(|(key, value)| pointers(value, format!("{path}/{key}"), all));
    all.push(path);
}

#[test]
fn no_value_in_a_manifest_causes_a_panic() {
    let ours = |name| super::writing::written(&open(&case(name).files()).unwrap(), 100_003);
    for sound in [case("qwen35").rdrr().files(), case("gpt-oss").rdrr().files(), ours("deepseek-v2"), ours("mamba")] {
        let (mut all, mut refused) = (Vec::new(), 0);
        pointers(&manifest(&sound), String::new(), &mut all);
        for pointer in &all {
            for value in [json!(null), json!(0), json!(-1), json!(u64::MAX), json!("é"), json!([]), json!({})] {
                let files = edited(&sound, |json| *json.pointer_mut(pointer).unwrap() = value);
                refused += usize::from(open(&files).is_err());
            }
        }
        assert!(refused > all.len());
    }
}

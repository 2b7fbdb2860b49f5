//! Small files that ask for much work or memory.

use std::sync::Arc;

use blueshift_formats::{Checkpoint, Tower, adapter::Lora, gguf::Parts};
use blueshift_testkit::{Claim, Gguf, case, embedder, lora, ready, seer};
use serde_json::{Map, json};

use crate::{assert_refused, with_value};

#[test]
fn a_list_is_bounded_before_each_layer_or_tensor_meets_it() {
    let files = with_value(&case("phi3").files(), "config.json", "rope_scaling/long_factor", vec![1.0; 513]);
    assert_refused(ready(Checkpoint::from_folder(&files)), &["long_factor", "more entries"]);

    let (files, path) =
        (embedder("embedding-gemma").rdrr().unwrap(), "inference/output/embeddingPostprocessor/projections");
    let files = with_value(&files, "manifest.json", path, vec![json!({}); 65]);
    assert_refused(ready(Checkpoint::from_folder(&files)), &["dense layers is 65"]);

    let [_, mut mmproj] = seer("qwen3-vl").ggufs();
    mmproj.metadata.insert("clip.vision.is_deepstack_layers", vec![true; 1025]);
    assert_refused(ready(Tower::from_mmproj(&Parts::single(Arc::new(mmproj.bytes())))), &["layers is 1025"]);
}

#[test]
fn an_empty_axis_does_not_excuse_the_others() {
    let claim = Claim { name: "a", shape: vec![0, 1 << 40, 1 << 40], dtype: 0, offset: 0 };
    let file = [Gguf::header(&case("llama").gguf().metadata, &[claim]), vec![0; 32]].concat();
    assert_refused(ready(Checkpoint::from_gguf(Arc::new(file))), &["cannot have the shape"]);
}

#[test]
fn a_long_key_does_not_flood_a_message() {
    let plan = json!({ "a".repeat(100_000): 1 });
    let files = with_value(&case("qwen3").rdrr().files(), "manifest.json", "inference/pipeline", plan);
    assert_refused(ready(Checkpoint::from_folder(&files)), &["inference.pipeline.aaa", "no key"]);
}

#[test]
fn the_patterns_of_an_adapter_share_their_steps() {
    let open = |count: usize| {
        let patterns = (0..count).map(|number| (format!(r"(\w*(?=\.)\.?)*(?!){number}"), 4.into()));
        let files = with_value(&lora("llama").peft(), "adapter_config.json", "rank_pattern", Map::from_iter(patterns));
        ready(Lora::from_folder(&files))
    };
    assert!(open(1).is_ok());
    assert_refused(open(4000), &["the pattern", "simpler"]);
}

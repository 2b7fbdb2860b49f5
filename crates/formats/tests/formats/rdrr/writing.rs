//! What we write. The models' tests run it against transformers, and `tools/check_doppler.mjs` shows it to Doppler.

use blueshift_formats::{
    Checkpoint, DType,
    rdrr::{Details, export},
};
use blueshift_testkit::{Files, case, cases, ready, relative_l2, sha256};
use serde_json::{Value, json};

use super::{manifest, open, values, verified};

pub fn written(checkpoint: &Checkpoint, shard_bytes: u64) -> Files {
    blueshift_testkit::exported(&export(checkpoint, &Details::default(), &|_, tensor| tensor).unwrap(), shard_bytes)
}

fn bytes(files: &Files, entry: &Value) -> Vec<u8> {
    let spans = entry["spans"].as_array().map_or(std::slice::from_ref(entry), Vec::as_slice);
    let span = |span: &Value| {
        let [offset, size] = ["offset", "size"].map(|key| span[key].as_u64().unwrap() as usize);
        let shard = span["shard"].as_u64().or(span["shardIndex"].as_u64()).unwrap();
        files[&format!("shard_{shard:05}.bin")][offset..][..size].to_vec()
    };
    spans.iter().flat_map(span).collect()
}

#[test]
fn every_folder_comes_back_as_it_was() {
    for case in cases() {
        let source = open(&case.files()).unwrap();
        let copy = verified(&written(&source, 70_001)).unwrap();
        assert_eq!((copy.config(), copy.generation()), (source.config(), source.generation()), "{}", case.name);
        assert_eq!(copy.tensors().count(), source.tensors().count());
        for (name, tensor) in source.tensors() {
            let most = if name.ends_with(".A") { 1e-6 } else { 0.0 };
            assert!(relative_l2(&values(&copy, name), &values(&source, name)) <= most, "{}: {name}", case.name);
            assert!(name.ends_with("bias") || copy.tensor(name).unwrap().dtype == tensor.dtype, "{name}");
        }
    }
}

#[test]
fn dopplers_fields_and_tensors_are_those_that_its_own_converter_writes() {
    for case in cases().filter(|case| case.has_rdrr()) {
        let (theirs, source) = (case.rdrr().files(), open(&case.files()).unwrap());
        let ours =
            super::edited(&written(&source, 70_001), |json| _ = json.as_object_mut().unwrap().remove("blueshift"));
        assert_eq!(open(&ours).unwrap().config(), source.config(), "{}", case.name);

        let map = manifest(&ours)["tensors"].clone();
        for (name, entry) in manifest(&theirs)["tensors"].as_object().unwrap() {
            if ["visual", "mtp."].iter().any(|module| name.contains(module)) {
                continue;
            }
            let own = &map[name.replace("language_model.", "")];
            assert_eq!(own["shape"], entry["shape"], "{}: {name}", case.name);
            let is_widened = name.ends_with("A_log") || name.ends_with("proj_bias");
            assert!(is_widened || bytes(&ours, own) == bytes(&theirs, entry), "{}: {name}", case.name);
        }
    }
}

#[test]
fn what_gguf_has_reordered_is_put_back() {
    for name in ["llama", "llama-odd", "smollm3", "mixtral", "qwen35", "qwen35-moe"] {
        let [(_, folder), (_, gguf)] = &case(name).checkpoints()[..] else { panic!("{name} has both forms") };
        let copy = open(&written(gguf, 1 << 20)).unwrap();
        assert!(!copy.config().rope_interleaved);
        for (tensor, _) in folder.tensors().filter(|(tensor, _)| !tensor.contains("norm")) {
            assert!(relative_l2(&values(&copy, tensor), &values(folder, tensor)) < 1e-6, "{name}: {tensor}");
        }
    }
}

#[test]
fn mixtrals_experts_have_groups_with_their_shards_and_hashes() {
    let files = written(&open(&case("mixtral").files()).unwrap(), 20_011);
    let manifest = manifest(&files);
    assert_eq!(manifest["groups"]["layer.1.expert.3"]["tensors"].as_array().unwrap().len(), 3);
    for (id, group) in manifest["groups"].as_object().unwrap() {
        let entries =
            group["tensors"].as_array().unwrap().iter().map(|name| &manifest["tensors"][name.as_str().unwrap()]);
        assert!(entries.clone().all(|entry| entry["group"] == **id));
        assert_eq!(group["hash"], sha256(&Vec::from_iter(entries.clone().flat_map(|entry| bytes(&files, entry)))));
        let spans = entries.flat_map(|entry| entry["spans"].as_array().cloned().unwrap_or(vec![entry.clone()]));
        let mut shards = Vec::from_iter(spans.map(|span| span["shard"].as_u64().or(span["shardIndex"].as_u64())));
        shards.dedup();
        assert_eq!(group["shards"], json!(shards));
    }
}

#[test]
fn end_tokens_sampling_defaults_and_the_chat_format_are_stated() {
    let mut folder = case("llama").files();
    let defaults = json!({
        "eos_token_id": [9, 2], "pad_token_id": 4, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05,
        "repetition_penalty": 1.1,
    });
    folder.insert("generation_config.json".into(), defaults.to_string().into_bytes().into());
    let source = open(&folder).unwrap();
    let text = |name: &'static str| (name, String::from_utf8(folder[name].to_vec()).unwrap());
    let template = ("chat_template.jinja", "<|start_header_id|>".into());
    let tokenizer_files = &[text("tokenizer.json"), text("tokenizer_config.json"), template];
    let details = Details { name: " Über Llama 3.1!", tokenizer_files, end_tokens: &[2, 5] };
    let export = export(&source, &details, &|_, tensor| tensor).unwrap();
    assert!(export.beyond_doppler().is_empty());

    let files = blueshift_testkit::exported(&export, 1 << 20);
    let (manifest, mut expected) = (manifest(&files), source.generation().clone());
    assert_eq!((&manifest["modelId"], &manifest["eos_token_id"]), (&json!("ber-llama-3-1"), &json!([9, 2, 5])));
    assert_eq!(manifest["inference"]["chatTemplate"], json!({ "type": "llama3", "enabled": true }));
    assert_eq!(manifest["tokenizer"]["bosTokenId"], 1);
    assert_eq!(manifest["blueshift"]["generation"]["temperature"], 0.6);
    expected.end_tokens.push(5);
    assert_eq!(*open(&files).unwrap().generation(), expected);
}

#[test]
fn the_caller_learns_what_doppler_would_get_wrong() {
    let findings = [("smollm3", "its family"), ("qwen2", "its RoPE scaling"), ("llama-dynamic", "its activation")];
    for (name, finding) in findings {
        let export = export(&open(&case(name).files()).unwrap(), &Details::default(), &|_, tensor| tensor).unwrap();
        assert!(export.beyond_doppler().contains(&finding), "{name}");
    }
}

#[test]
fn the_stream_is_the_same_in_pieces_of_any_size() {
    for name in ["gpt-oss", "qwen35", "llama-quantized"] {
        let (_, source) = case(name).checkpoints().pop().unwrap();
        let export = export(&source, &Details::default(), &|_, tensor| tensor).unwrap();
        let whole = ready(export.stream().bytes()).unwrap();
        for (index, expected) in whole.chunks(997).enumerate().rev() {
            let piece = export.stream().slice(997 * index as u64, expected.len() as u64).unwrap();
            assert!(*ready(piece.bytes()).unwrap() == *expected, "{name} at piece {index}");
        }
    }
}

/// Folders that were written once must open for ever, so these keys are spelled out here.
#[test]
fn version_1_of_our_key_stays_as_it_is() {
    let own = |name| manifest(&written(&open(&case(name).files()).unwrap(), 1 << 20))["blueshift"].take();
    let (mamba, deepseek) = (own("mamba"), own("deepseek-v3"));
    let keys = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned()).join(" ");
    assert_eq!((&mamba["version"], &mamba["family"]), (&json!(1), &json!("mamba")));
    assert_eq!(keys(&mamba["scan"]), "stateSize timeStepRank convKernelDim");
    assert_eq!(keys(&mamba["generation"]), "temperature topK topP minP repetitionPenalty padTokenId");
    assert_eq!(keys(&deepseek["latentAttention"]), "queryRank keyValueRank valueHeadDim");
    assert_eq!(
        keys(&deepseek["experts"]),
        "layers sharedIntermediateSize scoring groups groupsPerToken normalize scale"
    );
    assert_eq!(
        (own("llama")["rope"]["rope_type"].take(), own("qwen2")["biases"].take()),
        (json!("llama3"), json!(["qkv"]))
    );
    assert_eq!(own("smollm3")["layersWithoutRope"].as_array().unwrap().len(), 1);

    let files = written(&open(&case("deepseek-v3").files()).unwrap(), 1 << 20);
    assert!(open(&files).unwrap().tensors().any(|(_, tensor)| tensor.dtype == DType::FP8));
    assert!(manifest(&files).to_string().contains("\"BLUESHIFT_FP8\""));
}

//! What a manifest says about the model.

use blueshift_formats::{Family, Layer};
use blueshift_testkit::{case, cases};
use serde_json::{Value, json};

use super::{MANIFEST, assert_same, edited, open, verified, with};
use crate::assert_refused;

#[test]
fn a_manifest_gives_the_model_of_its_hugging_face_folder() {
    let mut count = 0;
    for case in cases().filter(|case| case.has_rdrr()) {
        let checkpoint = verified(&case.rdrr().files()).unwrap();
        assert_same(case.name, &checkpoint, &open(&case.files()).unwrap());
        assert_eq!((checkpoint.format(), &checkpoint.generation().end_tokens[..]), ("rdrr", &[2][..]));
        count += 1;
    }
    assert_eq!(count, 13);
}

#[test]
fn other_spellings_mean_the_same() {
    let files = case("gemma3").rdrr().files();
    let mut respelled = edited(&files, |json| {
        (json["version"], json["modelType"], json["unheard"]) = ("1".into(), "gemma3_text".into(), 1.into());
        let shards = json["shards"].as_array().unwrap().iter();
        let shard = |it: &Value| json!({ "fileName": it["filename"], "size": it["size"], "blake3": it["hash"] });
        json["shards"] = shards.map(shard).collect();
        json["inference"]["layerPattern"]["offset"] = (-1).into();
        json["inference"]["attention"]["queryKeyNormLayers"] = json!([0, 1, 2]);
        json["inference"]["layerPattern"]["residualBranchScale"] = 1.0.into();
    });
    let text = String::from_utf8(respelled[MANIFEST].to_vec()).unwrap().replace("\"F32\"", "\"f32\"");
    let text = text.replace("\"model.", "\"language_model.").replace("shardIndex", "shard").replace(',', ",\r\n");
    respelled.insert(MANIFEST.into(), format!("\u{feff}{text}").into_bytes().into());
    assert_same("respelled", &verified(&respelled).unwrap(), &open(&files).unwrap());
}

#[test]
fn a_manifest_of_something_else_leaves_a_hugging_face_folder_alone() {
    for text in ["{\"name\": \"an app\"}", "not JSON"] {
        let mut files = case("llama").files();
        files.insert(MANIFEST.into(), text.as_bytes().to_vec().into());
        assert_eq!(open(&files).unwrap().format(), "safetensors");
        files.remove("config.json");
        assert_refused(open(&files), &[MANIFEST]);
    }
}

#[test]
fn the_manifest_wins_over_what_is_usual_in_the_family() {
    let windowed = open(&with("gemma3", "inference/attention/slidingWindow", 1024)).unwrap();
    assert!(matches!(windowed.config().layers[0], Layer::Attention { window: Some(1024), .. }));
    let plain = open(&with("gemma3", "inference/normalization/rmsNormWeightOffset", false)).unwrap();
    assert_eq!((plain.config().family, plain.config().norm_offset), (Family::Gemma3, 0.0));

    assert!(!open(&case("qwen35").rdrr().files()).unwrap().config().rope_interleaved);
    assert!(open(&with("qwen35", "inference/rope/ropeInterleaved", true)).unwrap().config().rope_interleaved);
    assert_eq!(open(&with("qwen3", "eos_token_id", json!([7, 2, 7]))).unwrap().generation().end_tokens, [7, 2]);
}

#[test]
fn a_stored_head_is_used_though_the_manifest_says_tied() {
    let checkpoint = open(&with("mixtral", "inference/output/tieWordEmbeddings", true)).unwrap();
    assert!(!checkpoint.config().tied_head && checkpoint.tensor("lm_head.weight").is_some());
}

#[test]
fn what_does_not_run_is_refused_by_name_before_any_shard_is_opened() {
    const QUERIES: &str = "tensors/model.layers.0.self_attn.q_proj.weight";
    let refusals: [(&str, Value, &str); 30] = [
        ("version", 2.into(), "version 2"),
        ("blueshift", json!({ "version": 2 }), "update Blueshift"),
        ("modelType", "diffusion".into(), "diffusion"),
        ("modelType", "diffusion_gemma".into(), "diffusion_gemma"),
        ("modelType", "gemma4".into(), "Gemma 4"),
        ("modelType", "ocr".into(), "ocr"),
        ("modelType", "mamba".into(), "mamba"),
        ("adapterType", "lora".into(), "adapter"),
        ("architecture/hiddenSizePerLayerInput", 256.into(), "Gemma 4"),
        ("architecture/linearNormMode", "per_head".into(), "linearNormMode"),
        ("architecture/numLayers", 1.into(), "model.layers.1"),
        ("hashAlgorithm", "md5".into(), "md5"),
        ("integrityExtensions/contractVersion", 2.into(), "contractVersion"),
        ("inference/pipeline", json!({ "steps": [] }), "pipeline"),
        ("inference/attention/causal", false.into(), "causal"),
        ("inference/attention/valueNorm", true.into(), "valueNorm"),
        ("inference/attention/queryKeyNormLayers", json!([0]), "queryKeyNormLayers"),
        ("inference/ffn/activation", "mish\u{1b}".into(), "mish"),
        ("inference/ffn/swigluLimit", 7.into(), "swigluLimit"),
        ("inference/output/embeddingScale", 12.into(), "embeddingScale"),
        ("inference/output/scaleEmbeddings", true.into(), "scaleEmbeddings"),
        ("inference/output/logitInputScale", 0.25.into(), "logitInputScale"),
        ("inference/layerPattern/residualBranchScale", 0.3.into(), "residualBranchScale"),
        ("inference/layerPattern", json!({ "type": "custom", "layerTypes": ["rwkv", "full"] }), "rwkv"),
        ("inference/rope/ropeScalingType", "llama3".into(), "llama3"),
        ("inference/rope/ropeFrequencyBaseDim", 512.into(), "ropeFrequencyBaseDim"),
        (&format!("{QUERIES}/storage"), json!({ "packing": "w4a16" }), "w4a16"),
        (&format!("{QUERIES}/sourceTransform"), json!({ "kind": "litert_axis_dequant" }), "sourceTransform"),
        (&format!("{QUERIES}/dtype"), "I64".into(), "I64"),
        (&format!("{QUERIES}/layout"), "column".into(), "column"),
    ];
    for (path, value, word) in refusals {
        let mut files = with("qwen3", path, value);
        files.retain(|name, _| name == MANIFEST);
        assert_refused(open(&files), &[word, "not supported"]);
    }
}

#[test]
fn the_known_faults_of_dopplers_converter_are_refused() {
    assert_refused(open(&with("qwen3", "inference/attention/queryPreAttnScalar", 32_f64.sqrt())), &["square root"]);
    assert_refused(open(&with("qwen3", "inference/attention/attentionOutputGate", true)), &["Qwen 3.5", "q_proj"]);
    assert_refused(open(&with("qwen2", "inference/attention/queryKeyNorm", true)), &["queryKeyNorm"]);
    assert_refused(open(&with("qwen2", "inference/rope/yarnBetaFast", Value::Null)), &["yarnBetaFast"]);
    for flag in ["postAttentionNorm", "preFeedforwardNorm", "postFeedforwardNorm"] {
        assert_refused(open(&with("gemma2", &format!("inference/normalization/{flag}"), false)), &[flag]);
    }
    assert_refused(open(&with("mixtral", "moeConfig", Value::Null)), &["block_sparse_moe"]);
}

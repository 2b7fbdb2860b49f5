//! `tokenizer.json`, and the same vocabularies in GGUF.

use blueshift_text::DecodeOptions;
use serde_json::{Value, json};

use crate::{RECORDED, both_formats, from_files, from_keys, recorded};

#[test]
fn both_formats_encode_and_decode_as_transformers_does() {
    for (name, entry) in RECORDED["tokenizers"].as_object().unwrap() {
        for tokenizer in both_formats(name) {
            for case in entry["cases"].as_array().unwrap() {
                let text = case["text"].as_str().unwrap();
                let ids = tokenizer.encode(text, true).unwrap();
                let ours = json!({
                    "text": text,
                    "ids": ids,
                    "bare_ids": tokenizer.encode(text, false).unwrap(),
                    "decoded": tokenizer.decode(&ids, DecodeOptions::default()),
                    "decoded_plain": tokenizer.decode(&ids, DecodeOptions { skip_special: true, continuation: false }),
                });
                assert_eq!(&ours, case, "{name}");
            }
        }
    }
}

#[test]
fn a_stream_holds_bytes_until_the_character_is_whole() {
    for name in ["gpt-2", "gemma"] {
        let [tokenizer, _] = both_formats(name);
        let ids = tokenizer.encode("🌌", false).unwrap();
        let stream = |ids: &[u32]| {
            let mut stream = tokenizer.detokenizer(DecodeOptions::default());
            let chunks: Vec<_> = ids.iter().map(|&id| stream.push(id)).collect();
            chunks.join("|") + "|" + &stream.finish()
        };
        assert_eq!(stream(&ids), "|||🌌|");
        assert_eq!(stream(&ids[..2]), "||\u{fffd}");
        assert_eq!(stream(&[ids[3], ids[0], ids[0], ids[1], u32::MAX, ids[2], ids[3]]), "\u{fffd}||\u{fffd}||||🌌|");
    }
}

#[test]
fn a_continuation_keeps_its_first_space() {
    for tokenizer in both_formats("llama-2") {
        let ids = tokenizer.encode("the star", false).unwrap();
        assert_eq!(tokenizer.decode(&ids, DecodeOptions { continuation: true, skip_special: false }), " the star");
    }
}

#[test]
fn stored_truncation_and_old_style_merges_change_nothing() {
    let mut files = recorded("gpt-2", "files");
    let json = &mut files["tokenizer.json"];
    json["truncation"] = json!({"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"});
    json["model"]["merges"] = recorded("gpt-2", "gguf")["merges"].clone();
    *json = format!("\u{feff}{json:#}\n").replace('\n', "\r\n").into();
    let case = &recorded("gpt-2", "cases")[0];
    let ids = from_files(&files).unwrap().unwrap().encode(case["text"].as_str().unwrap(), true).unwrap();
    assert_eq!(json!(ids), case["ids"]);
}

#[test]
fn a_gguf_vocabulary_whose_scores_are_all_alike_keeps_its_order() {
    let pairs = recorded("llama-2", "files")["tokenizer.json"]["model"]["merges"].clone();
    let pairs: Vec<[String; 2]> = serde_json::from_value(pairs).unwrap();
    for merges in [json!(pairs.iter().map(|pair| pair.join(" ")).collect::<Vec<_>>()), Value::Null] {
        let mut keys = recorded("llama-2", "gguf");
        keys["scores"].as_array_mut().unwrap().fill(json!(-1000.0));
        keys["merges"] = merges;
        let tokenizer = from_keys(&keys).unwrap().unwrap();
        for case in recorded("llama-2", "cases").as_array().unwrap() {
            assert_eq!(json!(tokenizer.encode(case["text"].as_str().unwrap(), true).unwrap()), case["ids"]);
        }
    }
}

#[test]
fn turn_markers_stay_whole_where_a_gguf_file_calls_them_normal() {
    let mut keys = recorded("gemma", "gguf");
    let id = keys["tokens"].as_array().unwrap().len() as u32;
    for marker in ["<start_of_turn>", "<end_of_turn>"] {
        for (key, value) in [("tokens", json!(marker)), ("token_type", json!(1)), ("scores", json!(0.0))] {
            keys[key].as_array_mut().unwrap().push(value);
        }
    }
    let tokenizer = from_keys(&keys).unwrap().unwrap();
    assert_eq!(tokenizer.encode("<start_of_turn><end_of_turn>", false).unwrap(), [id, id + 1]);
}

#[test]
fn every_end_token_is_found() {
    let mut files = recorded("gemma", "files");
    files["special_tokens_map.json"] = json!({"eot_token": {"content": "<unk>"}});
    assert_eq!(from_files(&files).unwrap().unwrap().end_tokens(), [0, 2]);

    let mut keys = recorded("gemma", "gguf");
    (keys["eot_token_id"], keys["eom_token_id"]) = (7.into(), 5.into());
    assert_eq!(from_keys(&keys).unwrap().unwrap().end_tokens(), [2, 5, 7]);
}

#[test]
fn absent_and_bad_vocabularies_are_reported() {
    assert!(from_files(&json!({})).unwrap().is_none());
    assert!(from_keys(&json!({"model": "none"})).unwrap().is_none());
    for (key, value, cause) in [
        ("pre", json!("comet"), "unknown splitting rule \"comet\""),
        ("pre", Value::Null, "no splitting rule"),
        ("model", json!("rwkv"), "\"rwkv\""),
        ("token_type", json!([1]), "1 types"),
        ("merges", json!(["lonely"]), "not two tokens"),
        ("eos_token_id", json!(9999), "eos token is 9999"),
    ] {
        let mut keys = recorded("gpt-2", "gguf");
        keys[key] = value;
        let message = from_keys(&keys).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    for (place, value, cause) in [
        ("", json!("{\"model\": {"), "tokenizer.json is damaged"),
        ("/model", json!({"type": "WordLevel", "vocab": {"a": 0}}), "a WordLevel model"),
        ("/model/vocab/a", json!(4_000_000_000u32), "the limit is"),
        ("/model/merges/0", json!(["no", "such"]), "absent token"),
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "?"}), "Precompiled"),
        // A trie of one unit, whose children lie beyond it.
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "BAAAAAAEAAA="}), "Precompiled"),
    ] {
        let mut files = recorded("gpt-2", "files");
        *files["tokenizer.json"].pointer_mut(place).unwrap() = value;
        let message = from_files(&files).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

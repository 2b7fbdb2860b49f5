//! Translations into GGUF's keys and into a folder's files, each read back and compared with the records.

use std::collections::BTreeSet;

use blueshift_formats::gguf::Metadata;
use blueshift_text::{
    Chat, DecodeOptions, Result, Tokenizer,
    export::{Origin, folder_files, gguf_keys},
};
use pollster::block_on;
use serde_json::{Value, json};

use crate::{RECORDED, folder, from_files, metadata, rdrr, recorded, vocabularies};

fn to_keys(files: &Value, rows: usize) -> Result<Metadata> {
    block_on(gguf_keys(Origin::Folder(&folder(files)), rows))
}

fn to_files(origin: Origin) -> Value {
    block_on(folder_files(origin)).unwrap().into_iter().collect()
}

/// A folder's tokenizer as a folder, as GGUF with some padding, and as a folder made from that.
fn translations(files: &Value) -> [Tokenizer; 3] {
    let keys = to_keys(files, from_files(files).unwrap().unwrap().vocab_size() + 5).unwrap();
    let [direct, indirect] = [Origin::Folder(&folder(files)), Origin::Gguf(&keys)].map(to_files);
    [from_files(&direct), Tokenizer::from_gguf(&keys), from_files(&indirect)].map(|built| built.unwrap().unwrap())
}

#[test]
fn every_translation_encodes_and_decodes_as_transformers_does() {
    for (name, entry) in RECORDED["tokenizers"].as_object().unwrap() {
        let from_gguf = from_files(&to_files(Origin::Gguf(&metadata(&entry["gguf"])))).unwrap().unwrap();
        for (index, tokenizer) in translations(&entry["files"]).iter().chain([&from_gguf]).enumerate() {
            for case in entry["cases"].as_array().unwrap() {
                let ids = tokenizer.encode(case["text"].as_str().unwrap(), true).unwrap();
                let decoded =
                    |skip_special| tokenizer.decode(&ids, DecodeOptions { skip_special, continuation: false });
                let expected = ["ids", "decoded", "decoded_plain"].map(|part| &case[part]);
                assert_eq!(json!([ids, decoded(false), decoded(true)]), json!(expected), "{name}, translation {index}");
            }
        }
    }
}

#[test]
fn bare_vocabularies_keep_the_rules_of_their_class() {
    for (name, entry) in vocabularies::RECORDED["folders"].as_object().unwrap() {
        for (index, tokenizer) in translations(&vocabularies::files(name)).iter().enumerate() {
            vocabularies::assert_encodes(&format!("{name}, translation {index}"), tokenizer, true, &entry["ids"]);
        }
    }
    let unigram = &rdrr::RECORDED["unigram"];
    for tokenizer in translations(&json!({ "tokenizer.json": unigram["file"] })) {
        rdrr::assert_encodes(&tokenizer, &unigram["cases"]);
    }
}

/// Without our own keys, as other engines read the file.
#[test]
fn every_splitting_rule_is_named() {
    let mut source = vocabularies::RECORDED["byte_level_keys"].clone();
    let rows = source["tokens"].as_array().unwrap().len();
    let mut names = BTreeSet::new();
    for (name, ids) in vocabularies::RECORDED["rules"].as_object().unwrap() {
        source["pre"] = name.as_str().into();
        let mut keys = to_keys(&to_files(Origin::Gguf(&metadata(&source))), rows).unwrap();
        keys.remove("blueshift.tokenizer.settings");
        vocabularies::assert_encodes(name, &Tokenizer::from_gguf(&keys).unwrap().unwrap(), false, ids);
        names.insert(keys.require::<&str>("tokenizer.ggml.pre").unwrap().to_owned());
    }
    assert_eq!(names.len(), 12, "two rules were taken for one: {names:?}");
}

#[test]
fn the_usual_keys_are_enough_for_the_usual_tokenizers() {
    for (name, entry) in RECORDED["tokenizers"].as_object().unwrap() {
        let expected = metadata(&entry["gguf"]);
        let mut ours = to_keys(&entry["files"], entry["gguf"]["tokens"].as_array().unwrap().len()).unwrap();
        // Scores count only by their order, a rule has several names, and the records call bytes normal tokens.
        let is_free = |key: &str| [".scores", ".pre", ".token_type"].iter().any(|ending| key.ends_with(ending));
        for (key, value) in expected.iter().filter(|(key, _)| !is_free(key)) {
            assert!(ours.value(key) == Some(value), "{name}: {key} is {:?}, not {value:?}", ours.value(key));
        }
        for key in ["blueshift.tokenizer.settings", "blueshift.tokenizer.merges"] {
            ours.remove(key);
        }
        rdrr::assert_encodes(&Tokenizer::from_gguf(&ours).unwrap().unwrap(), &entry["cases"]);
    }
    // `<unk>`, `<s>`, `</s>`, the 256 bytes, learned tokens, and `<note>`.
    let keys = to_keys(&recorded("llama-2", "files"), 1000).unwrap();
    let mut types: Vec<i32> = keys.require("tokenizer.ggml.token_type").unwrap();
    types.dedup();
    assert_eq!(types, [2, 3, 6, 1, 4, 5]);
}

#[test]
fn templates_end_tokens_and_flags_survive() {
    let mut files = recorded("gpt-2", "files");
    let marker = json!({ "content": "<mark>", "special": true, "lstrip": true, "rstrip": true });
    files["tokenizer_config.json"] = json!({
        "eos_token": "</s>", "eot_token": "<mark>", "image_token": "<s>", "extra_special_tokens": { "pause": "<unk>" },
        "added_tokens_decoder": { "500": marker },
    });
    let messages = [json!({ "role": "user", "content": "Hi" })];
    let [plain, for_tools] = ["{{ image_token }}{{ pause }}{{ messages[0].content }}", "{{ eot_token }}"];
    for (templates, with_tools) in [
        (json!(plain), "<s><unk>Hi"),
        (json!([{ "name": "default", "template": plain }, { "name": "tool_use", "template": for_tools }]), "<mark>"),
    ] {
        files["tokenizer_config.json"]["chat_template"] = templates;
        for tokenizer in translations(&files) {
            assert_eq!(tokenizer.render(&Chat::new(&messages)).unwrap(), "<s><unk>Hi");
            assert_eq!(tokenizer.render(&Chat { tools: Some(&[]), ..Chat::new(&messages) }).unwrap(), with_tools);
            assert_eq!(tokenizer.end_tokens(), [2, 500]);
            assert_eq!(tokenizer.encode("  <mark> ", false).unwrap(), [500]);
        }
    }
    // As in Gemma 3, whose text models have no row for the picture's token.
    let cut = to_keys(&files, 500).unwrap();
    assert_eq!(cut.require::<Vec<&str>>("tokenizer.ggml.tokens").unwrap().len(), 500);
    assert_eq!(Tokenizer::from_gguf(&cut).unwrap().unwrap().end_tokens(), [2]);
}

#[test]
fn what_gguf_cannot_say_is_refused_and_no_tokenizer_gives_none() {
    let files = recorded("gpt-2", "files");
    assert!(to_keys(&files, 100).unwrap_err().to_string().contains("only 100 rows"));
    let byte_level = &files["tokenizer.json"]["pre_tokenizer"];
    for (step, value) in [
        ("normalizer", json!({ "type": "Lowercase" })),
        ("pre_tokenizer", json!({ "type": "Sequence", "pretokenizers": [{ "type": "Whitespace" }, byte_level] })),
    ] {
        let mut files = files.clone();
        files["tokenizer.json"][step] = value;
        assert!(to_keys(&files, 1000).unwrap_err().to_string().contains("tokenizer.ggml.pre"), "{step}");
    }

    assert_eq!(to_keys(&json!({}), 10).unwrap().iter().count(), 0);
    for origin in [Origin::Folder(&folder(&json!({}))), Origin::Gguf(&metadata(&json!({ "model": "none" })))] {
        assert_eq!(to_files(origin), json!({}));
    }
}

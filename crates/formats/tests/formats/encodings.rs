//! Settings as editors and shells save them.

use blueshift_formats::{Checkpoint, Result, Tower, adapter::Lora};
use blueshift_testkit::{Files, case, embedder, lora, ready, seer};
use serde_json::Value;

use crate::{assert_refused, with_value};

/// All that is read of a folder.
fn read(files: &Files) -> Result<String> {
    if let Some(adapter) = ready(Lora::from_folder(files))? {
        return Ok(format!("{adapter:?}"));
    }
    Ok(format!("{:?} {:?}", ready(Checkpoint::from_folder(files))?, ready(Tower::from_folder(files))?))
}

/// The folder with each file of settings written anew, on many lines.
fn saved(files: &Files, save: impl Fn(String) -> Vec<u8>) -> Files {
    let mut files = files.clone();
    for (_, bytes) in files.iter_mut().filter(|(name, _)| name.ends_with(".json")) {
        *bytes = save(format!("{:#}\n", serde_json::from_slice::<Value>(bytes).unwrap())).into();
    }
    files
}

#[test]
fn a_byte_order_mark_crlf_and_utf_16_change_nothing() {
    let adapter = with_value(&lora("lfm2").peft(), "adapter_config.json", "base_model_name_or_path", "Grüße 🌍");
    let models = [case("llama-odd").files(), embedder("embedding-gemma").files(), seer("qwen35-vl").files()];
    let encodings: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for files in models.into_iter().chain([case("qwen3").rdrr().files(), adapter, lora("lfm2").manifest_and_file()]) {
        let clean = read(&files).unwrap();
        for (encode, mark) in encodings.into_iter().flat_map(|encode| [(encode, ""), (encode, "\u{feff}")]) {
            let files = saved(&files, |text| encode(format!("{mark}{}", text.replace('\n', "\r\n"))));
            assert!(read(&files).unwrap() == clean, "{:?}", files.keys());
        }
    }
}

#[test]
fn another_encoding_is_refused_with_the_line() {
    let mut files = case("llama").files();
    let utf_32 = Vec::from_iter("\u{feff}{}".chars().flat_map(|character| u32::from(character).to_le_bytes()));
    for (bytes, line) in
        [(&b"{\n\"a\": \"\xfc\"}"[..], "line 2"), (b"\xff\xfe{\0\n\0\n\0}", "line 3"), (&utf_32, "line 1")]
    {
        files.insert("config.json".into(), bytes.to_vec().into());
        assert_refused(read(&files), &["config.json", line, "not UTF-8 or UTF-16"]);
    }
}

//! Files and folders as people save and name them.

use std::fs;

use serde_json::Value;

use crate::{Desk, document};

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn each_kind_of_file_gives_the_clean_result_or_is_refused_by_name() {
    let desk = Desk::new("llama");
    for (line, key, clean) in [
        ("tokenize folder --messages file", "ids", "[\n{\"role\": \"user\", \"content\": \"Hé\"}\n]\n"),
        ("tokenize folder Hi --tools file", "ids", "[\n{\"name\": \"clock\"}\n]\n"),
        ("tokenize folder Hi --chat-template file", "ids", "Q:\n{{ messages[0].content }}\nA:"),
        ("run folder Hi --temperature 0 --schema file", "text", "{\n\"const\": \"é\"\n}\n"),
        ("perplexity folder file", "perplexity", "One line,\nand another.\n"),
        ("embed folder --lines file", "embeddings", "One line,\nand another.\n"),
    ] {
        let result = |content: &[u8]| {
            desk.write("file", content);
            desk.json(line)[key].take()
        };
        let (expected, windows) = (result(clean.as_bytes()), format!("\u{feff}{}", clean.replace('\n', "\r\n")));
        assert_ne!(expected, Value::Null);
        for saved in [utf16(&windows, u16::to_le_bytes), utf16(&windows, u16::to_be_bytes), windows.clone().into()] {
            assert_eq!(result(&saved), expected, "{line}");
        }
        let utf32 = windows.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect();
        for saved in [utf16(clean, u16::to_le_bytes), utf16(clean, u16::to_be_bytes), utf32, b"caf\xe9 au lait".into()]
        {
            desk.write("file", saved);
            desk.assert_fails(line, &["file is not UTF-8"]);
        }
    }
}

#[test]
fn paths_may_have_spaces_and_any_script() {
    let (desk, folder) = (Desk::new("llama"), "Мои модели/小 模型 (1) #2 100%");
    let logits =
        |model: &str| document(&desk.command("logits --raw=Hi --json").arg(model).output().unwrap())["logits"].take();
    let expected = logits("folder");
    fs::create_dir(desk.path("Мои модели")).unwrap();
    fs::rename(desk.path("folder"), desk.path(folder)).unwrap();
    assert_eq!([logits(folder), logits(&format!("{folder}/"))], [expected.clone(), expected]);

    for (plain, odd) in [("out.gguf", "Мои модели/نموذج é.gguf"), ("out", "Мои модели/نموذج é")]
    {
        for out in [plain, odd] {
            document(&desk.command("convert --json").args([folder, out]).output().unwrap());
        }
        assert_eq!(logits(odd), logits(plain));
    }
}

#[cfg(unix)]
#[test]
fn a_snapshot_of_the_hubs_cache_loads_by_its_path() {
    let desk = Desk::new("llama");
    let expected = desk.json("logits folder Hi")["logits"].take();
    fs::create_dir_all(desk.path("snapshots/one")).unwrap();
    fs::create_dir(desk.path("blobs")).unwrap();
    for (index, file) in
        fs::read_dir(desk.path("folder")).unwrap().map(Result::unwrap).collect::<Vec<_>>().iter().enumerate()
    {
        fs::rename(file.path(), desk.path(&format!("blobs/{index}"))).unwrap();
        let link = desk.path("snapshots/one").join(file.file_name());
        std::os::unix::fs::symlink(format!("../../blobs/{index}"), link).unwrap();
    }
    assert_eq!(desk.json("logits snapshots/one Hi")["logits"], expected);
}

#[test]
fn a_text_past_the_limit_is_refused() {
    let desk = Desk::new("llama");
    desk.write("file", "a".repeat((32 << 20) + 1));
    for line in ["perplexity folder file", "embed folder --lines file", "tokenize folder --messages file"] {
        desk.assert_fails(line, &["file has more than 32 MiB"]);
    }
}

//! `convert` and `--quantize`.

use std::{fs, process::Output};

use serde_json::Value;

use crate::{Desk, document, text};

impl Desk {
    fn convert(&self, line: &str) -> Output {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_blueshift"));
        command.arg("convert").args(line.split(' ')).current_dir(&self.directory).output().unwrap()
    }

    #[cfg(unix)]
    fn names(&self) -> Vec<String> {
        let names =
            fs::read_dir(&self.directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>())
    }
}

#[test]
fn both_formats_are_written_and_described() {
    let desk = Desk::new("llama");
    let report = document(&desk.convert("folder out.GGUF --type Q8_0 --keep lm_head,layers.0 --json"));
    assert_eq!([&report["format"], &report["type"]], ["gguf", "q8_0"]);
    assert_eq!(report["bytes"], fs::metadata(desk.path("out.GGUF")).unwrap().len());
    assert_eq!(Vec::from_iter(report["type_bytes"].as_object().unwrap().keys()), ["BF16", "F32", "Q8_0"]);

    let output = desk.convert("model.gguf out --type q4_k --shard-size 64KiB");
    assert!(output.stderr.is_empty() && text(&output.stdout).contains("Q4_K"), "{output:?}");
    assert_eq!(fs::metadata(desk.path("out/shard_00000.bin")).unwrap().len(), 65536);
    assert_eq!(desk.json("tokenize out Hi"), desk.json("tokenize folder Hi"));
    assert!(text(&desk.convert("folder own --type q8_0").stderr).contains("Doppler"));

    for (line, status) in [("folder out", 1), ("folder out --force", 0), ("folder x --type q9", 2), ("folder", 2)] {
        assert_eq!(desk.convert(line).status.code(), Some(status), "{line}");
    }
}

#[test]
fn quantising_at_load_is_the_same_as_converting() {
    let desk = Desk::new("qwen3");
    document(&desk.convert("folder small.gguf --type q4_0 --json"));
    let logits = |model: &str| desk.json(&format!("logits {model} --prompt-ids 5,6,7"))["logits"].take();
    assert_eq!(logits("folder --quantize q4_0"), logits("small.gguf"));
    let bytes = |model: &str| -> Value { desk.json(&format!("inspect {model}"))["type_bytes"]["Q4_0"].take() };
    assert!(bytes("folder --quantize q4_0").is_u64() && bytes("folder --quantize q4_0") == bytes("small.gguf"));
}

/// Past a limit on the size of files, a process is killed; if it ignores the signal, a write fails as on a full disk.
#[cfg(unix)]
#[test]
fn a_conversion_that_is_killed_or_cannot_write_leaves_no_model() {
    let desk = Desk::new("llama");
    let limited = |setup: &str, out: &str| {
        let script = format!("{setup} ulimit -c 0; ulimit -f 100; exec \"$0\" convert folder {out} --force");
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_blueshift")]).current_dir(&desk.directory).output().unwrap()
    };
    let model = fs::read(desk.path("model.gguf")).unwrap();
    for out in ["model.gguf", "new"] {
        assert_eq!(limited("", out).status.code(), None);
        let names = desk.names();
        assert_eq!(names[1..], ["folder", "model.gguf"]);
        assert!(!desk.run(&format!("inspect {}/new", names[0]), "").status.success());

        let failed = limited("trap '' XFSZ;", out);
        assert!(failed.status.code() == Some(1) && text(&failed.stderr).contains(&format!("cannot write {out}")));
        assert_eq!(desk.names(), ["folder", "model.gguf"]);
    }
    assert!(fs::read(desk.path("model.gguf")).unwrap() == model);
}

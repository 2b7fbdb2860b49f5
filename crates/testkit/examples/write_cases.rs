//! Writes every tiny checkpoint into a directory, as a folder, a GGUF file and an RDRR folder, to try with other
//! programs. The Llama is also written in three parts, and `adapters` has some adapters in each of their formats.

use std::{env, fs, io, path::PathBuf};

use blueshift_testkit::{lora, loras, write_files};

fn main() -> io::Result<()> {
    let directory = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("give a directory"))?);
    for case in blueshift_testkit::cases() {
        case.write_folder(&directory.join(case.name))?;
        if case.has_gguf() {
            fs::write(directory.join(format!("{}.gguf", case.name)), case.gguf().bytes())?;
        }
        if case.has_rdrr() {
            write_files(&directory.join(format!("{}-rdrr", case.name)), &case.rdrr().files())?;
        }
    }
    blueshift_testkit::embedders().try_for_each(|embedder| embedder.write_folder(&directory.join(embedder.name)))?;
    blueshift_testkit::seers().try_for_each(|seer| seer.write(&directory))?;
    for (ending, part) in blueshift_testkit::case("llama").gguf().split(3) {
        fs::write(directory.join(format!("split{ending}")), part.bytes())?;
    }

    let (adapters, llama) = (directory.join("adapters"), lora("llama"));
    loras().try_for_each(|lora| write_files(&adapters.join(lora.name), &lora.peft()))?;
    write_files(&adapters.join("llama-doppler"), &llama.manifest_and_file())?;
    write_files(&adapters.join("llama-rdrr"), &llama.rdrr().files())?;
    fs::write(adapters.join("llama.gguf"), llama.gguf().bytes())?;
    fs::write(adapters.join("llama.json"), llama.inline_manifest().to_string())
}

//! Writes every tiny checkpoint into a directory, as a folder, a GGUF file and an RDRR folder, to try with other
//! programs. The Llama is also written in three parts.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let directory = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("give a directory"))?);
    for case in blueshift_testkit::cases() {
        case.write_folder(&directory.join(case.name))?;
        if case.has_gguf() {
            fs::write(directory.join(format!("{}.gguf", case.name)), case.gguf().bytes())?;
        }
        if case.has_rdrr() {
            let folder = directory.join(format!("{}-rdrr", case.name));
            fs::create_dir_all(&folder)?;
            case.rdrr().files().iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), &**bytes))?;
        }
    }
    for (ending, part) in blueshift_testkit::case("llama").gguf().split(3) {
        fs::write(directory.join(format!("split{ending}")), part.bytes())?;
    }
    Ok(())
}

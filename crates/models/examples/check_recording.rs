//! Runs a model on the scalar oracle, and compares it with outputs that a script in `tools/` has recorded.

use std::{env, error::Error, fs, io, path::PathBuf, sync::Arc};

use blueshift_cpu::Cpu;
use blueshift_formats::Checkpoint;
use blueshift_testkit::{Expected, Files, Tolerance, ready};

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let [model, recording] = &paths[..] else { return Err("give a folder or a GGUF file, and its recording".into()) };
    let expected = Expected::parse(&fs::read_to_string(recording)?);

    let checkpoint = if model.is_dir() {
        let mut files = Files::new();
        for entry in fs::read_dir(model)?.collect::<io::Result<Vec<_>>>()? {
            if entry.path().is_file() {
                files.insert(entry.file_name().display().to_string(), fs::read(entry.path())?.into());
            }
        }
        ready(Checkpoint::from_folder(&files))?
    } else {
        ready(Checkpoint::from_gguf(Arc::new(fs::read(model)?)))?
    };
    let graph = blueshift_models::describe(&checkpoint)?;
    let mut oracle = ready(Cpu::oracle(&graph))?;
    let what = model.display().to_string();
    ready(expected.check_chunks(&what, &mut oracle, &graph, Tolerance::ORACLE));
    let error = ready(expected.check(&what, &mut oracle, &graph, Tolerance::ORACLE));
    println!("The logits are off by {error:.1e}, and the greedy tokens agree.");
    Ok(())
}

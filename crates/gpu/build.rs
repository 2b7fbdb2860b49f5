//! Copies the shaders without their comments and indentation, which a page would otherwise download.
//! Every line keeps its number.

use std::{env, fs, io, path::PathBuf};

const SHADERS: &str = "src/shaders";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SHADERS}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    for entry in fs::read_dir(SHADERS)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "wgsl") {
            let code = without_comments(&fs::read_to_string(entry.path())?);
            fs::write(out.join(entry.file_name()), Vec::from_iter(code.lines().map(str::trim)).join("\n"))?;
        }
    }
    Ok(())
}

fn without_comments(mut rest: &str) -> String {
    let mut code = String::new();
    while let Some(next) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        // Within a tag, `//` divides.
        let (len, is_comment) = match rest.get(..2) {
            Some("{{") => (through("}}"), false),
            Some("{%") => (through("%}"), false),
            Some("{#") => (through("#}"), true),
            Some("//") => (through("\n"), true),
            _ => (next.len_utf8(), false),
        };
        code.extend(rest[..len].chars().filter(|&character| !is_comment || character == '\n'));
        rest = &rest[len..];
    }
    code
}

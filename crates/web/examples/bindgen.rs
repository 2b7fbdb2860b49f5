//! Writes a module's JavaScript bindings. As part of this workspace, it always has the version that the module needs.

use std::env;

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let [module, folder, name] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: bindgen MODULE.wasm FOLDER NAME")
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name(name).no_modules(true)?.omit_default_module_path(true);
    bindgen.remove_producers_section(true).generate(folder)
}

//! The published JSON Schema is that of the table of keys.

use std::{env, fs, path::Path};

#[test]
fn the_published_schema_is_current() {
    let (docs, schema) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs"), blueshift_preset::schema());
    serde_json::from_str::<serde_json::Value>(&schema).unwrap();
    if !docs.join("presets.md").exists() {
        return eprintln!("skipped: the crate is not in its repository");
    }
    let file = docs.join("preset.schema.json");
    if env::var_os("BLUESHIFT_WRITE_SCHEMA").is_some() {
        fs::write(&file, &schema).unwrap();
    }
    let is_current = fs::read_to_string(file).unwrap().lines().eq(schema.lines());
    assert!(is_current, "run this test with BLUESHIFT_WRITE_SCHEMA=1");
}

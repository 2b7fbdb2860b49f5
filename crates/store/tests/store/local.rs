//! Files and folders on this machine.

use std::fs;

use pollster::block_on;

use crate::{Bench, LARGE, assert_fails, file, folder, read};

#[test]
fn local_paths_need_no_hub() {
    let (bench, folder) = (Bench::new(&[]), tempfile::tempdir().unwrap());
    let (settings, root) = (&bench.settings, folder.path());
    fs::write(root.join("weights.bin"), LARGE).unwrap();
    fs::write(root.join("empty"), "").unwrap();

    assert_eq!(read(root.join("weights.bin"), settings, ""), Ok(Some(LARGE.into())));
    assert_eq!(read(root, settings, "empty"), Ok(Some(vec![])));
    assert_eq!(read(root, settings, "absent/file"), Ok(None));
    assert_fails(read(root.join("empty"), settings, ""), "is not a GGUF file");
    for mistyped in ["models/tiny.gguf", "./a/b", "tiny"] {
        assert_fails(read(mistyped, settings, ""), "there is no file or folder");
    }
    for name in ["../empty", "/empty", "a/../../empty", "..\\empty", "C:empty", "empty:stream", "nul.bin", ".. /empty"]
    {
        assert_fails(read(root, settings, name), "leaves the model's folder");
    }
    assert_eq!(bench.requests(), [""; 0]);
}

#[test]
fn a_local_folder_has_siblings_and_loses_no_file() {
    let (bench, root) = (Bench::new(&[]), tempfile::tempdir().unwrap());
    for name in ["variant", "base"] {
        fs::create_dir(root.path().join(name)).unwrap();
        fs::write(root.path().join(name).join("shard"), name).unwrap();
    }
    let variant = folder(root.path().join("variant/."), &bench.settings);
    let base = block_on(variant.sibling("base")).unwrap().unwrap();
    assert!(!block_on(base.discard("shard")).unwrap());
    assert_eq!(file(&*base, "shard"), Ok(Some(b"base".into())));
    assert!(block_on(variant.sibling("absent")).unwrap().is_none());
    for name in ["..", "base/below", "", "/base"] {
        assert!(block_on(variant.sibling(name)).is_err(), "{name}");
    }
}

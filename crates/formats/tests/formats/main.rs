//! The readers, against sound, odd and damaged files.

mod blocks;
mod bounds;
mod encoders;
mod encodings;
mod export;
mod families;
mod folder;
mod gguf;
mod listed;
mod overrides;
mod plan;
mod quantizer;
mod rdrr;
mod rearranged;
mod settings;
mod split;
mod variants;

use blueshift_formats::Result;
use blueshift_testkit::Files;
use serde_json::Value;

/// Checks that some files were refused with a message that has each of `words`, and nothing that steers a terminal.
#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, where an error with {words:?} was due") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
    assert!(message.len() < 2000 && !message.contains(char::is_control), "{message:?}");
}

/// The files with one value of one of them set. The path has `/` between its keys and indices.
fn with_value(files: &Files, file: &str, path: &str, value: impl Into<Value>) -> Files {
    let (mut files, mut json): (_, Value) = (files.clone(), serde_json::from_slice(&files[file]).unwrap());
    *path.split('/').fold(&mut json, |json, key| match key.parse::<usize>() {
        Ok(index) => &mut json[index],
        Err(_) => &mut json[key],
    }) = value.into();
    files.insert(file.into(), json.to_string().into_bytes().into());
    files
}

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n";

//! The readers, against sound, odd and damaged files.

mod blocks;
mod encoders;
mod export;
mod families;
mod folder;
mod gguf;
mod overrides;
mod plan;
mod quantizer;
mod rdrr;
mod rearranged;
mod settings;
mod split;
mod variants;

use blueshift_formats::{Checkpoint, Result};

/// Checks that a checkpoint was refused with a message that has each of `words`, and nothing that steers a terminal.
#[track_caller]
fn assert_refused(result: Result<Checkpoint>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, where an error with {words:?} was due") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
    assert!(message.len() < 2000 && !message.contains(char::is_control), "{message:?}");
}

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n";

//! The targets of `fuzz/`, on seeded inputs. What they check is in `fuzz/src/lib.rs`.

use std::panic::{self, AssertUnwindSafe};

use blueshift_testkit::Rng;

use crate::fuzz::{self, Target};

/// Each sample is accepted as it is. Of `count` damaged ones some are, or else the damage would test only the syntax.
fn mangle(target: &Target, count: usize) {
    for (index, sample) in target.samples().iter().enumerate() {
        target.run(&[index as u8]).unwrap_or_else(|refusal| panic!("{}: {}", sample.name, refusal.0));
    }
    let (mut rng, mut accepted) = (Rng::new(1), 0);
    for _ in 0..count {
        let mut input = vec![rng.below(target.samples().len()) as u8];
        for _ in 0..=rng.below(3) {
            input.extend(rng.bits().to_le_bytes()[..6].iter().chain(b"\n"));
        }
        let verdict = panic::catch_unwind(AssertUnwindSafe(|| target.run(&input)));
        accepted += usize::from(verdict.unwrap_or_else(|_| panic!("the input was {input:?}")).is_ok());
    }
    assert!((count / 20..count - count / 20).contains(&accepted), "{accepted} of {count} were accepted");
}

#[test]
fn gguf_files() {
    mangle(&fuzz::GGUF, 500);
}

#[test]
fn rdrr_manifests() {
    mangle(&fuzz::MANIFEST, 500);
}

#[test]
fn tokenizers() {
    mangle(&fuzz::TOKENIZER, 300);
}

#[test]
fn configs_and_presets() {
    mangle(&fuzz::CONFIGS, 500);
}

#[test]
fn snapshots() {
    mangle(&fuzz::SNAPSHOT, 300);
}

#[test]
fn tool_calls() {
    mangle(&fuzz::CALLS, 500);
}

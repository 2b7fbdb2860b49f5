//! Damages sound files, and gives them to the parsers. The `api` tests include this module too, with seeded inputs.
//!
//! An input is not a file. Its first byte picks a sample, and each line after that is one edit of the sample's files.
//! So an input is short, and the damaged files get past the checks of syntax, sizes and checksums often enough.
//!
//! Besides a panic, it is a fault if a parser asks for a file outside the model's folder, or if its message is long
//! or has an escape code in it. With `BLUESHIFT_TEST_EDITS` set, each edit is printed.

mod calls;
mod edit;
#[path = "../../crates/text/tests/text/calls/families.rs"]
#[allow(dead_code, reason = "the tests of calls use more of it")]
mod families;
mod file;
mod folder;
mod models;
mod snapshots;
mod tokenizers;

use std::{
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, OnceLock},
};

use self::{
    edit::{Edit, Stock},
    file::File,
    folder::Damaged,
};

/// Headers of models, split models, towers and adapters, and vocabularies.
pub static GGUF: Target = Target::new(|| [models::ggufs(), tokenizers::ggufs()].into_iter().flatten().collect());
/// RDRR's manifests, of models and adapters.
pub static MANIFEST: Target = Target::new(models::manifests);
/// The tokenizers of RDRR folders, and those of Hugging Face's, which such a folder may have too.
pub static TOKENIZER: Target = Target::new(tokenizers::folders);
/// The settings and safetensors headers of models, towers and adapters, and presets.
pub static CONFIGS: Target = Target::new(models::configs);
/// Saved snapshots.
pub static SNAPSHOT: Target = Target::new(snapshots::all);
/// Replies with reasoning and tool calls, in every format.
pub static CALLS: Target = Target::new(calls::all);

/// More would seldom leave anything that parses.
const MOST_EDITS: usize = 8;
const MOST_MESSAGE_BYTES: usize = 2000;
/// Of so many inputs, one goes on to what is slow, such as a step of the model.
const DEEP_ONE_IN: u64 = 32;

/// Why some files were refused.
type Verdict = Result<(), Refusal>;

/// A message that is fit to be shown.
#[derive(Debug)]
pub struct Refusal(pub String);

impl<E: Display> From<E> for Refusal {
    fn from(error: E) -> Self {
        let message = error.to_string();
        assert!(message.len() <= MOST_MESSAGE_BYTES, "a message has {} bytes: {message:.200}", message.len());
        assert!(!message.contains('\x1b'), "a message has an escape code: {message:?}");
        Self(message)
    }
}

/// Sound files, and what is done with them.
pub struct Sample {
    /// For failures.
    pub name: String,
    files: Vec<(String, File)>,
    read: Box<dyn Fn(Arc<Damaged>) -> Verdict + Send + Sync>,
}

impl Sample {
    fn new(
        name: impl Display,
        files: impl IntoIterator<Item = (String, File)>,
        read: impl Fn(Arc<Damaged>) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_string(), files: files.into_iter().collect(), read: Box::new(read) }
    }
}

/// The samples of one kind of parser.
pub struct Target {
    make: fn() -> Vec<Sample>,
    made: OnceLock<(Vec<Sample>, Stock)>,
}

impl Target {
    const fn new(make: fn() -> Vec<Sample>) -> Self {
        Self { make, made: OnceLock::new() }
    }

    fn made(&self) -> &(Vec<Sample>, Stock) {
        self.made.get_or_init(|| {
            let samples = (self.make)();
            assert!(samples.len() <= 256, "one byte picks a sample");
            let stock = Stock::of(samples.iter().flat_map(|sample| &sample.files).map(|(_, file)| file));
            (samples, stock)
        })
    }

    /// They are made on the first call.
    pub fn samples(&self) -> &[Sample] {
        &self.made().0
    }

    /// Damages a sample as `input` says, and reads it.
    pub fn run(&self, input: &[u8]) -> Verdict {
        let ((samples, stock), (&first, script)) = (self.made(), input.split_first().unwrap_or((&0, &[])));
        let sample = &samples[usize::from(first) % samples.len()];
        edit::show(|| sample.name.clone());
        let mut files = sample.files.clone();
        for edit in script.split(|&byte| byte == b'\n').filter_map(Edit::parse).take(MOST_EDITS) {
            edit.apply(&mut files, stock);
        }
        let mut hasher = DefaultHasher::new();
        input.hash(&mut hasher);
        let files = files.into_iter().map(|(name, file)| (name, file.stored())).collect();
        (sample.read)(Arc::new(Damaged { files, is_deep: hasher.finish().is_multiple_of(DEEP_ONE_IN) }))
    }
}

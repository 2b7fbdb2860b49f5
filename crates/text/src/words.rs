//! Runs a tokenizer's normalisers and splitters, which are those of the `tokenizers` crate, within bounds.

use std::{
    cell::Cell,
    sync::{LazyLock, OnceLock},
};

use tokenizers::{
    NormalizedString, Normalizer, NormalizerWrapper, PreTokenizedString, PreTokenizer, PreTokenizerWrapper,
    SplitDelimiterBehavior,
    pre_tokenizers::{
        byte_level::ByteLevel,
        split::{Split, SplitPattern},
    },
    utils::SysRegex,
};

use crate::{Error, Result, rules::GPT2, scheme::isolate};

/// How many times longer the steps may make a text. NFKC makes one character 11 times longer, and bytes double that.
const MAX_GROWTH: usize = 32;
/// And by how much more, for what they put before it.
const SLACK_BYTES: usize = 64;
/// The most that one step may write in place of a character. Growth shows only after a step.
pub(crate) const MAX_REPLACEMENT_BYTES: usize = 64;

/// Most byte-level rules leave the last space of a run to the next word in this way.
const SPACES: &str = r"|\s+(?!\S)";
/// The same. The matcher keeps a place to go back to for each turn of a loop, and after a million it silently matches
/// no more. So this takes 128 spaces in a turn.
const MANY_SPACES: &str = r"|(?:\s{128}(?=\s))*\s+(?!\S)";

/// A splitter that also works on long runs of white space. It still shows the pattern that it was given.
pub(crate) fn splitter(
    pattern: SplitPattern,
    behavior: SplitDelimiterBehavior,
    invert: bool,
) -> tokenizers::Result<Split> {
    match &pattern {
        SplitPattern::Regex(given) if given.contains(SPACES) => {
            let regex = SysRegex::new(&given.replace(SPACES, MANY_SPACES))?;
            Ok(Split { pattern, regex, behavior, invert })
        }
        _ => Split::new(pattern, behavior, invert),
    }
}

fn check_growth(bytes: usize, given_bytes: usize) -> tokenizers::Result<()> {
    if bytes > given_bytes.saturating_mul(MAX_GROWTH).saturating_add(SLACK_BYTES) {
        return Err(format!("the tokenizer's rules make a text more than {MAX_GROWTH} times longer").into());
    }
    Ok(())
}

fn failed(error: tokenizers::Error) -> Error {
    Error::Encode(error.to_string())
}

/// A normaliser that stops when it has made too much.
pub(crate) struct Bounded<'a> {
    steps: Option<&'a NormalizerWrapper>,
    /// The library drops a normaliser's error.
    error: OnceLock<tokenizers::Error>,
}

impl<'a> Bounded<'a> {
    /// Does some work with these steps, and fails if they did.
    pub fn run<T>(steps: Option<&'a NormalizerWrapper>, work: impl FnOnce(&Self) -> T) -> Result<T> {
        let bounded = Self { steps, error: OnceLock::new() };
        let done = work(&bounded);
        bounded.error.into_inner().map_or(Ok(done), |error| Err(failed(error)))
    }
}

impl Normalizer for Bounded<'_> {
    fn normalize(&self, text: &mut NormalizedString) -> tokenizers::Result<()> {
        if let Some(Err(error)) = self.steps.filter(|_| self.error.get().is_none()).map(|steps| normalize(steps, text))
        {
            _ = self.error.set(error);
        }
        Ok(())
    }
}

fn normalize(step: &NormalizerWrapper, text: &mut NormalizedString) -> tokenizers::Result<()> {
    match step {
        NormalizerWrapper::Sequence(steps) => steps.as_ref().iter().try_for_each(|step| normalize(step, text)),
        step => step.normalize(text).and_then(|()| check_growth(text.len(), text.len_original())),
    }
}

/// Cuts a normalised text into words. It had `given_bytes` before that.
pub(crate) fn split(words: &mut PreTokenizedString, steps: &[PreTokenizerWrapper], given_bytes: usize) -> Result<()> {
    check_size(words, given_bytes)?;
    for step in steps {
        match step {
            PreTokenizerWrapper::Sequence(steps) => split(words, steps.as_ref(), given_bytes)?,
            PreTokenizerWrapper::ByteLevel(step) if step.use_regex => split_as_gpt2(words, step).map_err(failed)?,
            step => step.pre_tokenize(words).map_err(failed)?,
        }
        check_size(words, given_bytes)?;
    }
    Ok(())
}

fn check_size(words: &mut PreTokenizedString, given_bytes: usize) -> Result<()> {
    let bytes = Cell::new(0);
    let count = |word: &mut NormalizedString| {
        bytes.set(bytes.get() + word.len());
        check_growth(bytes.get(), given_bytes)
    };
    words.normalize(count).map_err(failed)
}

/// What that step does, with a [`splitter`] in place of its own.
fn split_as_gpt2(words: &mut PreTokenizedString, step: &ByteLevel) -> tokenizers::Result<()> {
    static WORDS: LazyLock<PreTokenizerWrapper> = LazyLock::new(|| isolate(GPT2.patterns[0]).expect("a valid pattern"));
    words.normalize(|word| {
        if step.add_prefix_space && !word.get().starts_with(' ') {
            word.prepend(" ");
        }
        Ok(())
    })?;
    WORDS.pre_tokenize(words)?;
    ByteLevel::new(false, false, false).pre_tokenize(words)
}

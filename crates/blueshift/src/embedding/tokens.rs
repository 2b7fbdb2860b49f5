//! From texts to the tokens that the model reads, as sentence-transformers frames and truncates them.

use blueshift_text::Pair;

use crate::{Error, ErrorKind, Model, Result, sampling::check_ids};

/// What is embedded.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// It gets the prompt and the special tokens.
    Text(&'a str),
    /// They are read as they are.
    Ids(&'a [u32]),
}

/// At least one, and no more than the context holds.
pub struct Tokens {
    pub ids: Vec<u32>,
    /// The index from which they are pooled.
    pub pooled_from: usize,
    /// The index from which they are of the second type.
    pub typed_from: usize,
}

/// A text's own tokens.
struct Words {
    ids: Vec<u32>,
    /// Otherwise they are those of its beginning, and already far too many.
    is_whole: bool,
}

impl Tokens {
    pub fn of_texts(model: &Model, inputs: &[Input], prompt: &str, truncate: bool) -> Result<Vec<Self>> {
        let skipped = match model.0.readout.settings.skips_prompt && !prompt.is_empty() {
            true => model.tokenizer()?.inner.frame()[0].len() + words(model, prompt)?.ids.len(),
            false => 0,
        };
        let tokens = |(index, input): (usize, &Input)| {
            let (Words { mut ids, is_whole }, [before, after], skipped) = match *input {
                Input::Text(text) => {
                    (words(model, &[prompt, text].concat())?, model.tokenizer()?.inner.frame(), skipped)
                }
                Input::Ids(ids) => (Words { ids: ids.to_vec(), is_whole: true }, [&[][..]; 2], 0),
            };
            let name = || named("the text", index, inputs.len());
            ids.truncate(room(model, &name, [ids.len(), before.len() + after.len()], is_whole, truncate)?);
            Self::new(model, &name, [before, &ids, after].concat(), skipped, usize::MAX)
        };
        inputs.iter().enumerate().map(tokens).collect()
    }

    pub fn of_pairs(model: &Model, query: &str, texts: &[&str], truncate: bool) -> Result<Vec<Self>> {
        let (tokenizer, query) = (&model.tokenizer()?.inner, words(model, query)?);
        let ([before, after], Pair { between, is_typed }) = (tokenizer.frame(), tokenizer.pair());
        let tokens = |(index, text): (usize, &&str)| {
            let (text, name) = (words(model, text)?, || named("the query with the text", index, texts.len()));
            let lens = [query.ids.len() + text.ids.len(), before.len() + between.len() + after.len()];
            let room = room(model, &name, lens, query.is_whole && text.is_whole, truncate)?;
            // The shorter one keeps up to half of the room, and the longer one has the rest.
            let kept = match (query.ids.len(), text.ids.len()) {
                (first, second) if first <= second => first.min(room / 2),
                (_, second) => room - second.min(room / 2),
            };
            let ids = [before, &query.ids[..kept], &between, &text.ids[..room - kept], after].concat();
            Self::new(model, &name, ids, 0, if is_typed { before.len() + kept + between.len() } else { usize::MAX })
        };
        texts.iter().enumerate().map(tokens).collect()
    }

    fn new(
        model: &Model,
        name: &dyn Fn() -> String,
        ids: Vec<u32>,
        pooled_from: usize,
        typed_from: usize,
    ) -> Result<Self> {
        if ids.len() <= pooled_from {
            return Err(Error::new(ErrorKind::Input, format!("{} has no token to embed", name())));
        }
        check_ids(&name(), ids.iter().copied(), model.info().vocab)?;
        Ok(Self { ids, pooled_from, typed_from })
    }
}

/// Encoding takes a hundred times a text's size in memory, so of a large text it reads only as much as can matter.
fn words(model: &Model, text: &str) -> Result<Words> {
    let (tokenizer, mut bytes) = (model.tokenizer()?, 64 << 10);
    loop {
        let part = &text[..text.floor_char_boundary(bytes)];
        let ids = match model.0.readout.settings.lowercase {
            true => tokenizer.encode(&String::from_iter(part.chars().flat_map(char::to_lowercase))),
            false => tokenizer.encode(part),
        };
        let words = Words { ids: ids?, is_whole: part.len() == text.len() };
        if words.is_whole || words.ids.len() / 2 > model.context() {
            return Ok(words);
        }
        bytes = bytes.saturating_mul(4);
    }
}

/// How many of a text's `own` tokens are read, beside the `special` ones.
fn room(
    model: &Model,
    name: &dyn Fn() -> String,
    [own, special]: [usize; 2],
    is_whole: bool,
    truncate: bool,
) -> Result<usize> {
    let (len, context) = (own + special, model.context());
    match context.checked_sub(special) {
        Some(room) if own <= room || truncate && room > 0 => Ok(own.min(room)),
        _ => {
            let (name, more) = (name(), if is_whole { "" } else { "more than " });
            let message = format!(
                "{name} has {more}{len} tokens, and the model takes {context}; shorten it, or ask to truncate it"
            );
            Err(Error::new(ErrorKind::ContextLength, message))
        }
    }
}

fn named(what: &str, index: usize, count: usize) -> String {
    if count > 1 { format!("{what} at index {index}") } else { what.into() }
}
